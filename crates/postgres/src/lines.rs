//! The lines of spending. An append only stores its postings, and they are folded into the lines later.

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
    fault::{self, from_json, to_json},
};

/// How many appends' postings one transaction folds.
const BATCH: i64 = 2_000;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    tenant: Option<Tenant>,
    day: Day,
    /// The labels and the model.
    subject: (BTreeMap<String, String>, String),
}

impl Key {
    fn of_each(postings: &Postings) -> impl Iterator<Item = Self> {
        let (tenant, labels) = (&postings.tenant, &postings.labels);
        let each = postings.each.iter();
        each.map(|it| Self { tenant: tenant.clone(), day: it.day, subject: (labels.clone(), it.model.clone()) })
    }
}

#[derive(Default)]
struct Sheet(HashMap<Key, Balance>);

impl Sheet {
    /// Takes in rows that begin with a line's tenant, day, subject and balance.
    fn read(&mut self, rows: &[Row]) -> Result<(), JournalError> {
        for row in rows {
            let day = Day::from_number(row.get::<_, i32>(1).cast_unsigned());
            let key =
                Key { tenant: from_json(row.get::<_, &str>(0).as_bytes())?, day, subject: from_json(row.get(2))? };
            self.0.insert(key, from_json(row.get(3))?);
        }
        Ok(())
    }

    fn post(&mut self, postings: &Postings) {
        for (key, posting) in Key::of_each(postings).zip(&postings.each) {
            self.0.entry(key).or_default().post(posting);
        }
    }

    /// Fills it with what is stored for these lines.
    async fn load(&mut self, db: &Transaction<'_>, keys: impl Iterator<Item = Key>) -> Result<(), JournalError> {
        self.0.extend(keys.map(|key| (key, Balance::default())));
        let (tenants, days, subjects, _) = self.columns()?;
        let sql = "SELECT tenant, day, lines.subject, balance
                   FROM unnest($1::text[], $2::integer[], $3::bytea[]) AS wanted (tenant, day, subject)
                   JOIN depute.lines USING (tenant, day) WHERE digest = sha256(wanted.subject)";
        self.read(&query(db, sql, &[&tenants, &days, &subjects]).await?)
    }

    async fn save(&self, db: &Transaction<'_>) -> Result<(), JournalError> {
        let (tenants, days, subjects, balances) = self.columns()?;
        let sql = "INSERT INTO depute.lines SELECT tenant, day, sha256(subject), subject, balance
                   FROM unnest($1::text[], $2::integer[], $3::bytea[], $4::bytea[]) AS new (tenant, day, subject, balance)
                   ON CONFLICT (tenant, day, digest) DO UPDATE SET balance = excluded.balance";
        query(db, sql, &[&tenants, &days, &subjects, &balances]).await.map(drop)
    }

    fn columns(&self) -> Result<Columns, JournalError> {
        let row = |(key, balance): (&Key, &Balance)| {
            let day = key.day.number().cast_signed();
            Ok((to_json(&key.tenant)?, day, to_json(&key.subject)?.into_bytes(), to_json(balance)?.into_bytes()))
        };
        self.0.iter().map(row).collect()
    }
}

/// The tenants, days, subjects and balances of some lines.
type Columns = (Vec<String>, Vec<i32>, Vec<Vec<u8>>, Vec<Vec<u8>>);

/// One statement, so that no posting is counted twice or missed while it is folded.
pub(crate) async fn covered_by(database: &Database, span: &Span) -> Result<Vec<Line>, JournalError> {
    let whose = if span.tenant.is_some() { "tenant = $1" } else { "$1 = 'null'" };
    let sql = format!(
        "SELECT tenant, day, subject, balance, 0 AS id FROM depute.lines WHERE {whose} AND day >= $2
         UNION ALL SELECT tenant, NULL, NULL, postings, id FROM depute.postings WHERE {whose} ORDER BY id"
    );
    let rows = database.query(&sql, &[&to_json(&span.tenant)?, &span.since.number().cast_signed()]).await?;
    let (folded, waiting) = rows.split_at(rows.partition_point(|row| row.get::<_, i64>(4) == 0));
    let mut sheet = Sheet::default();
    sheet.read(folded)?;
    for row in waiting {
        sheet.post(&from_json(row.get(3))?);
    }
    let covered = sheet.0.into_iter().filter(|(key, _)| key.day >= span.since);
    let line = |(Key { tenant, day, subject: (labels, model) }, balance)| Line { day, tenant, labels, model, balance };
    Ok(covered.map(line).collect())
}

/// Folds a batch of the oldest postings, and says whether there may be more.
pub(crate) async fn fold(database: &Database) -> Result<bool, JournalError> {
    in_turn(database, None).await
}

/// Takes a tenant's name off its lines, and removes its sums.
pub(crate) async fn delete_spending(database: &Database, tenant: &Tenant) -> Result<(), JournalError> {
    while in_turn(database, Some(tenant)).await? {}
    Ok(())
}

/// Only one transaction at a time changes lines. No append waits for it.
async fn in_turn(database: &Database, to_delete: Option<&Tenant>) -> Result<bool, JournalError> {
    let mut client = database.connection().await?;
    let work = async {
        let db = client.transaction().await.map_err(fault::of_query)?;
        query(&db, "SELECT pg_advisory_xact_lock(hashtextextended('depute lines', 0))", &[]).await?;
        let has_more = fold_batch(&db).await?;
        if let Some(tenant) = to_delete.filter(|_| !has_more) {
            make_nameless(&db, tenant).await?;
        }
        db.commit().await.map_err(fault::of_query).map(|()| has_more)
    };
    let answer = Database::in_time(work).await;
    database.settle(client, answer)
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
    let mut sheet = Sheet::default();
    sheet.load(db, keys.into_iter()).await?;
    batch.iter().for_each(|postings| sheet.post(postings));
    sheet.save(db).await?;
    Ok(batch.len() == BATCH as usize)
}

async fn make_nameless(db: &Transaction<'_>, tenant: &Tenant) -> Result<(), JournalError> {
    let tenant = to_json(tenant)?;
    let mut own = Sheet::default();
    let sql = "DELETE FROM depute.lines WHERE tenant = $1 RETURNING tenant, day, subject, balance";
    own.read(&query(db, sql, &[&tenant]).await?)?;

    let without_name =
        |key: &Key| Key { tenant: None, day: key.day, subject: (BTreeMap::new(), key.subject.1.clone()) };
    let keys: Vec<_> = own.0.keys().map(without_name).collect();
    let mut nameless = Sheet::default();
    nameless.load(db, keys.into_iter()).await?;
    for (key, balance) in &own.0 {
        nameless.0.entry(without_name(key)).or_default().add(balance);
    }
    nameless.save(db).await?;
    query(db, "DELETE FROM depute.sums WHERE tenant = $1", &[&tenant]).await.map(drop)
}

async fn query(db: &Transaction<'_>, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, JournalError> {
    db.query(sql, parameters).await.map_err(fault::of_query)
}
