//! The lines of spending: a balance for each tenant, day, set of labels and model.
//!
//! An append only stores its postings, and they are folded into the lines later, so that no append waits for a line.

use std::collections::{BTreeMap, HashMap};

use deadpool_postgres::Transaction;
use depute_config::Day;
use depute_subagent::{
    JournalError, Tenant,
    accounts::{Balance, Line, Postings, Span},
};
use tokio_postgres::Row;

use crate::{
    Database, Parameters,
    columns::{from_json, to_json},
    database::with_timeout,
    errors,
};

/// How many appends' postings one transaction folds.
const BATCH: i64 = 2_000;

/// What tells one line from another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    tenant: Option<Tenant>,
    day: Day,
    labels: BTreeMap<String, String>,
    model: String,
}

impl Key {
    /// The key of each posting, in their order.
    fn of_each(postings: &Postings) -> impl Iterator<Item = Self> {
        postings.each.iter().map(|posting| Self {
            tenant: postings.tenant.clone(),
            day: posting.day,
            labels: postings.labels.clone(),
            model: posting.model.clone(),
        })
    }

    /// The key without what could tell whose the spending was.
    fn anonymous(&self) -> Self {
        Self { tenant: None, day: self.day, labels: BTreeMap::new(), model: self.model.clone() }
    }
}

/// Some lines, held in memory while they are changed or added up.
#[derive(Default)]
struct Balances(HashMap<Key, Balance>);

/// The same lines as one array for each column, which is how `unnest` takes many rows in one statement.
#[derive(Default)]
struct Columns {
    tenants: Vec<String>,
    days: Vec<i32>,
    /// A line's subject is the JSON array of its labels and its model.
    subjects: Vec<Vec<u8>>,
    balances: Vec<Vec<u8>>,
}

impl Balances {
    /// Takes in rows that begin with a line's tenant, day, subject and balance.
    fn read(&mut self, rows: &[Row]) -> Result<(), JournalError> {
        for row in rows {
            let tenant = from_json(row.get::<_, &str>(0).as_bytes())?;
            let day = Day::from_number(row.get::<_, i32>(1).cast_unsigned());
            let (labels, model) = from_json(row.get(2))?;
            self.0.insert(Key { tenant, day, labels, model }, from_json(row.get(3))?);
        }
        Ok(())
    }

    fn post(&mut self, postings: &Postings) {
        for (key, posting) in Key::of_each(postings).zip(&postings.each) {
            self.0.entry(key).or_default().post(posting);
        }
    }

    /// The stored lines with these keys. One that is not stored yet is empty.
    async fn load(db: &Transaction<'_>, keys: Vec<Key>) -> Result<Self, JournalError> {
        let mut balances = Self(keys.into_iter().map(|key| (key, Balance::default())).collect());
        let Columns { tenants, days, subjects, .. } = balances.columns()?;
        let sql = "SELECT tenant, day, lines.subject, balance
                   FROM unnest($1::text[], $2::integer[], $3::bytea[]) AS wanted (tenant, day, subject)
                   JOIN depute.lines USING (tenant, day) WHERE digest = sha256(wanted.subject)";
        balances.read(&query(db, sql, &[&tenants, &days, &subjects]).await?)?;
        Ok(balances)
    }

    async fn save(&self, db: &Transaction<'_>) -> Result<(), JournalError> {
        let Columns { tenants, days, subjects, balances } = self.columns()?;
        let sql = "INSERT INTO depute.lines SELECT tenant, day, sha256(subject), subject, balance
                   FROM unnest($1::text[], $2::integer[], $3::bytea[], $4::bytea[]) AS new (tenant, day, subject, balance)
                   ON CONFLICT (tenant, day, digest) DO UPDATE SET balance = excluded.balance";
        query(db, sql, &[&tenants, &days, &subjects, &balances]).await.map(drop)
    }

    fn columns(&self) -> Result<Columns, JournalError> {
        let mut columns = Columns::default();
        for (key, balance) in &self.0 {
            columns.tenants.push(to_json(&key.tenant)?);
            columns.days.push(key.day.number().cast_signed());
            columns.subjects.push(to_json(&(&key.labels, &key.model))?.into_bytes());
            columns.balances.push(to_json(balance)?.into_bytes());
        }
        Ok(columns)
    }
}

/// The lines of `span`, with the postings that are not folded yet added in.
///
/// It is one statement, so that no posting is counted twice or missed while it is folded. The lines come first, as
/// their `id` is 0.
pub(crate) async fn covered_by(database: &Database, span: &Span) -> Result<Vec<Line>, JournalError> {
    let whose = if span.tenant.is_some() { "tenant = $1" } else { "$1 = 'null'" };
    let sql = format!(
        "SELECT tenant, day, subject, balance, 0 AS id FROM depute.lines WHERE {whose} AND day >= $2
         UNION ALL SELECT tenant, NULL, NULL, postings, id FROM depute.postings WHERE {whose} ORDER BY id"
    );
    let rows = database.query(&sql, &[&to_json(&span.tenant)?, &span.since.number().cast_signed()]).await?;
    let (folded, waiting) = rows.split_at(rows.partition_point(|row| row.get::<_, i64>(4) == 0));
    let mut balances = Balances::default();
    balances.read(folded)?;
    for row in waiting {
        balances.post(&from_json(row.get(3))?);
    }
    let covered = balances.0.into_iter().filter(|(key, _)| key.day >= span.since);
    let line = |(Key { tenant, day, labels, model }, balance)| Line { day, tenant, labels, model, balance };
    Ok(covered.map(line).collect())
}

/// Folds a batch of the oldest postings, and says whether there may be more.
pub(crate) async fn fold(database: &Database) -> Result<bool, JournalError> {
    fold_under_lock(database, None).await
}

/// Takes a tenant's name off its lines, and removes its sums.
pub(crate) async fn delete_spending(database: &Database, tenant: &Tenant) -> Result<(), JournalError> {
    while fold_under_lock(database, Some(tenant)).await? {}
    Ok(())
}

/// Folds one batch, and says whether there may be more. After the last batch it anonymizes `to_delete`, whose postings
/// would otherwise bring its name back.
///
/// The lock lets only one transaction at a time change lines. No append waits for it.
async fn fold_under_lock(database: &Database, to_delete: Option<&Tenant>) -> Result<bool, JournalError> {
    let mut client = database.connection().await?;
    let work = async {
        let db = client.transaction().await.map_err(errors::of_query)?;
        query(&db, "SELECT pg_advisory_xact_lock(hashtextextended('depute lines', 0))", &[]).await?;
        let has_more = fold_batch(&db).await?;
        if !has_more && let Some(tenant) = to_delete {
            anonymize(&db, tenant).await?;
        }
        db.commit().await.map_err(errors::of_query).map(|()| has_more)
    };
    let has_more = with_timeout(work).await;
    database.release(client, &has_more);
    has_more
}

async fn fold_batch(db: &Transaction<'_>) -> Result<bool, JournalError> {
    // A run's postings must be taken in their order, since a settlement takes off what a reservation has added.
    let sql = "WITH oldest AS (
                   DELETE FROM depute.postings WHERE id IN (SELECT id FROM depute.postings ORDER BY id LIMIT $1)
                   RETURNING id, postings
               ) SELECT postings FROM oldest ORDER BY id";
    let rows = query(db, sql, &[&BATCH]).await?;
    if rows.is_empty() {
        return Ok(false);
    }
    let batch = rows.iter().map(|row| from_json(row.get(0))).collect::<Result<Vec<Postings>, _>>()?;
    let keys: Vec<_> = batch.iter().flat_map(Key::of_each).collect();
    let mut balances = Balances::load(db, keys).await?;
    for postings in &batch {
        balances.post(postings);
    }
    balances.save(db).await?;
    Ok(batch.len() == BATCH as usize)
}

/// Moves a tenant's spending to lines with no tenant and no labels, so that it still counts in the total.
async fn anonymize(db: &Transaction<'_>, tenant: &Tenant) -> Result<(), JournalError> {
    let tenant = to_json(tenant)?;
    let mut own = Balances::default();
    let sql = "DELETE FROM depute.lines WHERE tenant = $1 RETURNING tenant, day, subject, balance";
    own.read(&query(db, sql, &[&tenant]).await?)?;

    let keys = own.0.keys().map(Key::anonymous).collect();
    let mut anonymous = Balances::load(db, keys).await?;
    for (key, balance) in &own.0 {
        anonymous.0.entry(key.anonymous()).or_default().add(balance);
    }
    anonymous.save(db).await?;
    query(db, "DELETE FROM depute.sums WHERE tenant = $1", &[&tenant]).await.map(drop)
}

async fn query(db: &Transaction<'_>, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, JournalError> {
    db.query(sql, parameters).await.map_err(errors::of_query)
}
