//! The table of tasks for a server that is one process: `$DEPUTE_HOME/server.db`.

use std::{
    fs::{File, TryLockError},
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    sync::Arc,
};

use async_trait::async_trait;
use depute::{RunId, subagent::JournalError};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, params, params_from_iter, types::Value};
use tokio::sync::Notify;

use crate::{
    error::Error,
    store::{Cursor, Filter, TaskStore},
    task::{Order, State, Task},
};

const SCHEMA: &str = include_str!("tasks.sql");
const FORMAT: i32 = 1;
const COLUMNS: &str = "run, tenant, context, state, submitted_at, updated_at, version, details";
/// Tasks share this many signals, so that none has to be made or removed. A change wakes few that it does not concern.
const SIGNALS: usize = 4096;

pub(super) struct SqliteTasks {
    db: Arc<Mutex<Connection>>,
    signals: Arc<[Notify]>,
    /// No signal would reach a second process, so there must be none.
    _lock: File,
}

/// What can go wrong in one piece of work on the database.
#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a task cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[error("a task has an unknown id or state")]
    Column,
}

impl SqliteTasks {
    /// Opens the table in this folder, or makes it. It fails while another server has it.
    pub(super) fn open(home: &Path) -> Result<Self, Error> {
        let path = home.join("server.db");
        let failure = |why: &dyn std::fmt::Display| Error::Setup(format!("{}: {why}", path.display()));
        let lock = open_private(&home.join("server.lock")).map_err(|error| failure(&error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                failure(&"another depute-server uses it: stop that, or set another DEPUTE_HOME")
            }
            TryLockError::Error(error) => failure(&error),
        })?;
        // SQLite gives its log the mode of the database.
        open_private(&path).map_err(|error| failure(&error))?;
        let (db, format) = connect(&path).map_err(|error| failure(&error))?;
        if format != FORMAT {
            return Err(failure(&"a later version of depute-server has written it"));
        }
        let signals = (0..SIGNALS).map(|_| Notify::new()).collect();
        Ok(Self { db: Arc::new(Mutex::new(db)), signals, _lock: lock })
    }

    /// Does `work` on a thread that may block. It goes on if the future is dropped.
    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, JournalError> {
        let db = self.db.clone();
        match tokio::task::spawn_blocking(move || work(&mut db.lock())).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(QueryError::Sqlite(error))) => Err(JournalError::Io(format!("server.db: {error}"))),
            Ok(Err(damage)) => Err(JournalError::Damaged(format!("in server.db, {damage}"))),
            Err(stopped) => Err(JournalError::Unavailable(stopped.to_string())),
        }
    }
}

#[async_trait]
impl TaskStore for SqliteTasks {
    async fn insert(&self, task: &Task, order: &Order) -> Result<bool, JournalError> {
        let task = task.clone();
        let order = order.clone();
        self.run_blocking(move |db| durably(db, |db| insert(db, &task, &order))).await
    }

    async fn get(&self, run: RunId) -> Result<Option<Task>, JournalError> {
        self.run_blocking(move |db| {
            let mut select = db.prepare_cached(&format!("SELECT {COLUMNS} FROM tasks WHERE run = ?1"))?;
            select.query_and_then([run.to_string()], read_task)?.next().transpose()
        })
        .await
    }

    async fn order(&self, run: RunId) -> Result<Option<Order>, JournalError> {
        self.run_blocking(move |db| {
            let mut select = db.prepare_cached("SELECT json FROM orders WHERE run = ?1")?;
            let json: Option<Vec<u8>> = select.query_row([run.to_string()], |row| row.get(0)).optional()?;
            Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
        })
        .await
    }

    async fn replace(&self, task: &Task) -> Result<bool, JournalError> {
        let task = task.clone();
        let signals = self.signals.clone();
        self.run_blocking(move |db| {
            let has_callers_input = task.details.is_cancel_requested || !task.details.replies.is_empty();
            let is_replaced =
                if has_callers_input { durably(db, |db| replace(db, &task))? } else { replace(db, &task)? };
            signals[signal_of(task.run)].notify_waiters();
            Ok(is_replaced)
        })
        .await
    }

    async fn list(&self, filter: &Filter, after: Option<Cursor>, limit: usize) -> Result<Vec<Task>, JournalError> {
        let (mut source, mut values) = matching(filter);
        if let Some(Cursor { updated_at, run }) = after {
            source.push_str(" AND (updated_at, run) < (?, ?)");
            values.extend([integer(updated_at), run.to_string().into()]);
        }
        values.push(integer(limit as u64));
        let sql = format!("SELECT {COLUMNS} FROM {source} ORDER BY updated_at DESC, run DESC LIMIT ?");
        self.run_blocking(move |db| {
            db.prepare_cached(&sql)?.query_and_then(params_from_iter(values), read_task)?.collect()
        })
        .await
    }

    async fn count(&self, filter: &Filter) -> Result<u64, JournalError> {
        let (source, values) = matching(filter);
        self.run_blocking(move |db| {
            let mut select = db.prepare_cached(&format!("SELECT count(*) FROM {source}"))?;
            Ok(select.query_row(params_from_iter(values), |row| row.get::<_, i64>(0))? as u64)
        })
        .await
    }

    async fn prune(&self, before: u64) -> Result<(), JournalError> {
        let unfinished = sql_list(&State::UNFINISHED);
        let sql = format!(
            "DELETE FROM tasks WHERE run IN
             (SELECT run FROM tasks WHERE updated_at < ?1 AND state NOT IN ({unfinished}) LIMIT 500)"
        );
        // In batches, so that requests are served in between.
        loop {
            let sql = sql.clone();
            if self.run_blocking(move |db| Ok(db.execute(&sql, [integer(before)])?)).await? == 0 {
                return Ok(());
            }
        }
    }

    async fn changed(&self, run: RunId, version: u64) {
        // It hears every change from here on, and the query sees those before.
        let signal = self.signals[signal_of(run)].notified();
        let is_same = self.run_blocking(move |db| {
            let mut select = db.prepare_cached("SELECT 1 FROM tasks WHERE run = ?1 AND version = ?2")?;
            Ok(select.exists(params![run.to_string(), integer(version)])?)
        });
        if is_same.await == Ok(true) {
            signal.await;
        }
    }
}

fn open_private(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

/// Opens the database, makes its tables if it is new, and gives it with the number of its format.
fn connect(path: &Path) -> rusqlite::Result<(Connection, i32)> {
    let db = Connection::open(path)?;
    db.set_prepared_statement_cache_capacity(64);
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216",
    )?;
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => db.execute_batch(&format!("BEGIN; {SCHEMA} COMMIT")).map(|()| (db, FORMAT)),
        format => Ok((db, format)),
    }
}

/// Does `write` so that it survives a power cut, as all that a caller has said must. Any other change that a cut takes
/// back is made again when the task is driven.
fn durably<T>(
    db: &mut Connection,
    write: impl FnOnce(&mut Connection) -> Result<T, QueryError>,
) -> Result<T, QueryError> {
    db.pragma_update(None, "synchronous", "FULL")?;
    let written = write(db);
    db.pragma_update(None, "synchronous", "NORMAL")?;
    written
}

fn replace(db: &Connection, task: &Task) -> Result<bool, QueryError> {
    let Task { run, state, updated_at, version, details, .. } = task;
    let sql = "UPDATE tasks SET state = ?2, updated_at = ?3, version = ?4, details = ?5
               WHERE run = ?1 AND version = ?4 - 1";
    let details = serde_json::to_vec(details)?;
    let values = params![run.to_string(), state.name(), integer(*updated_at), integer(*version), details];
    Ok(db.prepare_cached(sql)?.execute(values)? == 1)
}

fn insert(db: &mut Connection, task: &Task, order: &Order) -> Result<bool, QueryError> {
    let Task { run, tenant, context, state, submitted_at, updated_at, version, details } = task;
    let run = run.to_string();
    let details = serde_json::to_vec(details)?;
    let [submitted_at, updated_at, version] = [*submitted_at, *updated_at, *version].map(integer);
    let values = params![run, tenant.as_str(), context, state.name(), submitted_at, updated_at, version, details];

    let transaction = db.transaction()?;
    let sql = format!("INSERT INTO tasks ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING");
    if transaction.prepare_cached(&sql)?.execute(values)? == 0 {
        return Ok(false);
    }
    transaction
        .prepare_cached("INSERT INTO orders VALUES (?, ?)")?
        .execute(params![run, serde_json::to_vec(order)?])?;
    transaction.commit()?;
    Ok(true)
}

fn read_task(row: &Row<'_>) -> Result<Task, QueryError> {
    let text = |column| row.get::<_, String>(column);
    let number = |column| row.get::<_, i64>(column).map(|number| number as u64);
    Ok(Task {
        run: text(0)?.parse().map_err(|_| QueryError::Column)?,
        tenant: text(1)?.into(),
        context: text(2)?,
        state: State::named(&text(3)?).ok_or(QueryError::Column)?,
        submitted_at: number(4)?,
        updated_at: number(5)?,
        version: number(6)?,
        details: serde_json::from_slice(&row.get::<_, Vec<u8>>(7)?)?,
    })
}

/// What follows `FROM` in a query for these tasks, and its parameters. It names the index, since SQLite would rather
/// read all of a tenant's tasks in order than sort a few.
fn matching(filter: &Filter) -> (String, Vec<Value>) {
    let is_any_state = filter.states == State::ALL;
    let index = match filter.context {
        Some(_) => "tasks_by_context",
        None if is_any_state => "tasks_by_time",
        None => "tasks_by_state",
    };
    let mut sql = format!("tasks INDEXED BY {index} WHERE tenant = ? AND updated_at >= ?");
    let mut values = vec![filter.tenant.to_string().into(), integer(filter.since)];
    if let Some(context) = &filter.context {
        sql.push_str(" AND context = ?");
        values.push(context.clone().into());
    }
    if !is_any_state {
        sql.push_str(&format!(" AND state IN ({})", sql_list(&filter.states)));
    }
    (sql, values)
}

/// The states as a list of SQL literals.
fn sql_list(states: &[State]) -> String {
    states.iter().map(|state| format!("'{}'", state.name())).collect::<Vec<_>>().join(", ")
}

fn integer(number: u64) -> Value {
    i64::try_from(number).unwrap_or(i64::MAX).into()
}

fn signal_of(run: RunId) -> usize {
    let mut hasher = DefaultHasher::new();
    run.hash(&mut hasher);
    hasher.finish() as usize % SIGNALS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_does_what_every_store_must() {
        let home = tempfile::tempdir().unwrap();
        crate::store::tests::check(&SqliteTasks::open(home.path()).unwrap()).await;
    }

    #[test]
    fn a_table_of_a_later_format_is_left_alone() {
        let home = tempfile::tempdir().unwrap();
        Connection::open(home.path().join("server.db")).unwrap().pragma_update(None, "user_version", 2).unwrap();
        assert!(SqliteTasks::open(home.path()).is_err_and(|error| error.to_string().contains("later version")));
    }
}
