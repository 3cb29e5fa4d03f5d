//! The table of tasks for a cluster, in Postgres beside the journal.

use std::num::NonZeroU32;

use async_trait::async_trait;
use depute::{RunId, Tenant, subagent::JournalError};
use depute_postgres::{Database, Parameters, Row};
use serde::{Serialize, de::DeserializeOwned};

use super::changes::Changes;
use crate::{
    store::{Cursor, Filter, TaskStore},
    task::{Order, State, Task},
};

const MIGRATIONS: &[&str] = &[include_str!("tasks.sql")];
const COLUMNS: &str = "run, tenant, context, state, submitted_at, updated_at, version, details";

pub(super) struct PostgresTasks {
    database: Database,
    changes: Changes,
}

impl PostgresTasks {
    /// Makes or upgrades the table.
    pub(super) async fn open(database: &Database) -> Result<Self, JournalError> {
        database.migrate("table of tasks", MIGRATIONS).await?;
        Ok(Self { database: database.clone(), changes: Changes::start(database.clone()) })
    }

    /// Notes that Temporal has heard of the task as it is here. If it has changed since, Temporal may be told again.
    pub(super) async fn note_handed_over(&self, task: &Task) -> Result<(), JournalError> {
        let sql = "UPDATE depute.tasks SET handed_over = true WHERE run = $1 AND version = $2 AND NOT handed_over";
        self.database.query(sql, &[&task.run.to_string(), &bigint(task.version)]).await.map(drop)
    }

    /// Some of the tasks that have needed a worker since `before`, and of which Temporal may never have heard.
    pub(super) async fn not_handed_over(&self, before: u64) -> Result<Vec<Task>, JournalError> {
        let source = "depute.tasks WHERE NOT handed_over AND updated_at < $1 ORDER BY updated_at LIMIT 200";
        self.select(source, &[&bigint(before)]).await
    }

    /// Puts `newcomer` in its tenant's line, unless it is there, and gives the tasks whose turn has now come.
    ///
    /// A task keeps its place, also from one worker to the next, until it ends or waits for its caller.
    pub(super) async fn advance_line(
        &self,
        tenant: &Tenant,
        most: NonZeroU32,
        newcomer: Option<RunId>,
    ) -> Result<Vec<Task>, JournalError> {
        let newcomer = newcomer.map(|run| run.to_string());
        self.select("depute.advance_line($1, $2, $3)", &[&tenant.as_str(), &i64::from(most.get()), &newcomer]).await
    }

    pub(super) async fn has_turn(&self, run: RunId) -> Result<bool, JournalError> {
        self.database.holds("SELECT has_turn FROM depute.tasks WHERE run = $1", &[&run.to_string()]).await
    }

    async fn select(&self, source: &str, parameters: Parameters<'_>) -> Result<Vec<Task>, JournalError> {
        let rows = self.database.query(&format!("SELECT {COLUMNS} FROM {source}"), parameters).await?;
        rows.iter().map(read_task).collect()
    }
}

#[async_trait]
impl TaskStore for PostgresTasks {
    async fn insert(&self, task: &Task, order: &Order) -> Result<bool, JournalError> {
        let sql = format!(
            "WITH new AS (
                 INSERT INTO depute.tasks ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
                 ON CONFLICT DO NOTHING RETURNING run
             ) INSERT INTO depute.orders SELECT run, $9 FROM new RETURNING true"
        );
        let parameters: Parameters<'_> = &[
            &task.run.to_string(),
            &task.tenant.as_str(),
            &task.context.as_bytes(),
            &task.state.name(),
            &bigint(task.submitted_at),
            &bigint(task.updated_at),
            &bigint(task.version),
            &to_json(&task.details)?,
            &to_json(order)?,
        ];
        self.database.holds(&sql, parameters).await
    }

    async fn get(&self, run: RunId) -> Result<Option<Task>, JournalError> {
        Ok(self.select("depute.tasks WHERE run = $1", &[&run.to_string()]).await?.pop())
    }

    async fn order(&self, run: RunId) -> Result<Option<Order>, JournalError> {
        let rows = self.database.query("SELECT json FROM depute.orders WHERE run = $1", &[&run.to_string()]).await?;
        rows.first().map(|row| from_json(row.get(0))).transpose()
    }

    async fn replace(&self, task: &Task) -> Result<bool, JournalError> {
        // `$6` says whether the task needs a worker. One that does not has nothing to hand over, and leaves its
        // tenant's line. A parked task has no workflow, so one that leaves that state must be handed over again.
        let sql = "UPDATE depute.tasks SET state = $2, updated_at = $3, version = $4, details = $5,
                       handed_over = NOT $6 OR (handed_over AND state <> 'input_required'),
                       place = CASE WHEN $6 THEN place END, has_turn = has_turn AND $6
                   WHERE run = $1 AND version = $4 - 1::bigint RETURNING true";
        let parameters: Parameters<'_> = &[
            &task.run.to_string(),
            &task.state.name(),
            &bigint(task.updated_at),
            &bigint(task.version),
            &to_json(&task.details)?,
            &task.needs_driving(),
        ];
        self.database.holds(sql, parameters).await
    }

    async fn list(&self, filter: &Filter, after: Option<Cursor>, limit: usize) -> Result<Vec<Task>, JournalError> {
        let (updated_at, run) =
            after.map_or((i64::MAX, String::new()), |it| (bigint(it.updated_at), it.run.to_string()));
        let source = format!(
            "{} AND (updated_at, run) < ($4, $5) ORDER BY updated_at DESC, run DESC LIMIT $6",
            matching(filter)
        );
        let since = bigint(filter.since);
        let context = filter.context.as_ref().map(String::as_bytes);
        let limit = bigint(limit as u64);
        self.select(&source, &[&filter.tenant.as_str(), &since, &context, &updated_at, &run, &limit]).await
    }

    async fn count(&self, filter: &Filter) -> Result<u64, JournalError> {
        let since = bigint(filter.since);
        let context = filter.context.as_ref().map(String::as_bytes);
        let sql = format!("SELECT count(*) FROM {}", matching(filter));
        let rows = self.database.query(&sql, &[&filter.tenant.as_str(), &since, &context]).await?;
        Ok(rows.first().map_or(0, |row| row.get::<_, i64>(0).unsigned_abs()))
    }

    async fn prune(&self, before: u64) -> Result<(), JournalError> {
        let sql = "DELETE FROM depute.tasks WHERE run IN (
                       SELECT run FROM depute.tasks
                       WHERE updated_at < $1 AND state NOT IN ('submitted', 'working', 'input_required')
                       LIMIT 500 FOR UPDATE SKIP LOCKED
                   ) RETURNING true";
        // In batches, until one finds nothing.
        while self.database.holds(sql, &[&bigint(before)]).await? {}
        Ok(())
    }

    async fn changed(&self, run: RunId, version: u64) {
        self.changes.after(run, bigint(version)).await;
    }
}

/// What follows `FROM` in a query for these tasks, with the tenant, the earliest time and the context as `$1` to `$3`.
/// Each kind of filter has a statement of its own, and so a plan with the right index.
fn matching(filter: &Filter) -> String {
    let context = if filter.context.is_some() { "context = $3" } else { "$3::bytea IS NULL" };
    let states: Vec<_> = filter.states.iter().map(|state| state.name()).collect();
    let states = states.join(",");
    format!("depute.tasks WHERE tenant = $1 AND updated_at >= $2 AND {context} AND state = ANY ('{{{states}}}')")
}

fn read_task(row: &Row) -> Result<Task, JournalError> {
    let damaged = || JournalError::Damaged("a task has an unknown id or state".into());
    let number = |column| row.get::<_, i64>(column).unsigned_abs();
    Ok(Task {
        run: row.get::<_, &str>(0).parse().map_err(|_| damaged())?,
        tenant: row.get::<_, &str>(1).into(),
        context: String::from_utf8_lossy(row.get(2)).into_owned(),
        state: State::named(row.get(3)).ok_or_else(damaged)?,
        submitted_at: number(4),
        updated_at: number(5),
        version: number(6),
        details: from_json(row.get(7))?,
    })
}

fn bigint(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>, JournalError> {
    serde_json::to_vec(value).map_err(|error| JournalError::Io(format!("a task cannot be stored: {error}")))
}

fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, JournalError> {
    serde_json::from_slice(json).map_err(|error| JournalError::Damaged(format!("a task cannot be read: {error}")))
}

#[cfg(test)]
mod tests {
    use depute_postgres::PostgresJournal;

    use super::*;
    use crate::{store::update, task::Details};

    /// `cargo xtask cluster journal` starts the server.
    async fn open() -> PostgresTasks {
        let url = format!("{}/postgres", std::env::var("DEPUTE_TEST_POSTGRES").unwrap());
        let journal = PostgresJournal::connect(url.parse().unwrap()).await.unwrap();
        PostgresTasks::open(journal.database()).await.unwrap()
    }

    async fn submit(store: &PostgresTasks, tenant: &Tenant) -> Task {
        let (run, state, details) = (RunId::random(), State::Submitted, Details::default());
        let (tenant, context) = (tenant.clone(), String::new());
        let task = Task { run, tenant, context, state, submitted_at: 5000, updated_at: 5000, version: 0, details };
        assert!(store.insert(&task, &Order { content: "".into(), follows: None }).await.unwrap());
        task
    }

    async fn set_state(store: &PostgresTasks, run: RunId, state: State) -> Task {
        let change = |task: &mut Task| std::mem::replace(&mut task.state, state) != state;
        update(store, run, change).await.unwrap().unwrap()
    }

    async fn is_handed_over(store: &PostgresTasks, run: RunId) -> bool {
        store.not_handed_over(u64::MAX).await.unwrap().iter().all(|task| task.run != run)
    }

    #[tokio::test]
    #[ignore = "needs Postgres"]
    async fn it_does_what_every_store_must() {
        crate::store::tests::check(&open().await).await;
    }

    #[tokio::test]
    #[ignore = "needs Postgres"]
    async fn a_task_is_owed_to_temporal_when_it_is_submitted_and_whenever_it_is_unparked() {
        let store = open().await;
        let submitted = submit(&store, &"owed".into()).await;
        let run = submitted.run;
        assert!(!is_handed_over(&store, run).await);
        store.note_handed_over(&submitted).await.unwrap();
        set_state(&store, run, State::Working).await;
        assert!(is_handed_over(&store, run).await);

        set_state(&store, run, State::InputRequired).await;
        let answered = set_state(&store, run, State::Working).await;
        store.note_handed_over(&submitted).await.unwrap();
        assert!(!is_handed_over(&store, run).await, "a late note is about the earlier wake-up");
        store.note_handed_over(&answered).await.unwrap();
        assert!(is_handed_over(&store, run).await);
    }

    #[tokio::test]
    #[ignore = "needs Postgres"]
    async fn only_the_first_in_line_have_their_turn_and_one_that_parks_goes_to_the_back() {
        let (store, tenant) = (open().await, Tenant::from(RunId::random().to_string()));
        let advance = async |newcomer| {
            let due = store.advance_line(&tenant, NonZeroU32::new(2).unwrap(), newcomer).await.unwrap();
            due.into_iter().map(|task| task.run).collect::<Vec<_>>()
        };
        let mut runs = Vec::new();
        for place in 0..4 {
            let run = submit(&store, &tenant).await.run;
            assert_eq!(advance(Some(run)).await, Vec::from_iter((place < 2).then_some(run)));
            runs.push(run);
        }
        assert!(advance(Some(runs[1])).await.is_empty() && store.has_turn(runs[1]).await.unwrap(), "it has moved");

        set_state(&store, runs[0], State::InputRequired).await;
        set_state(&store, runs[0], State::Working).await;
        assert_eq!(advance(Some(runs[0])).await, [runs[2]]);
        assert!(!store.has_turn(runs[0]).await.unwrap());
        set_state(&store, runs[3], State::Canceled).await;
        set_state(&store, runs[1], State::Completed).await;
        assert_eq!(advance(None).await, [runs[0]]);
    }
}
