//! The tables of spending, and of the blocks that runs have drawn from allowances.

use depute_config::Day;
use depute_subagent::{
    RunId, Tenant,
    accounts::{Amount, Balance, Block, BlockChange, Draw, Line, Postings, Span, Standing},
};
use rusqlite::{Connection, OptionalExtension, Row, types::Type};
use serde::{Serialize, de::DeserializeOwned};

/// The most that a column holds, so that no count which a server reports can make a sum overflow.
const MOST: i64 = 1 << 60;
const BLOCK_COLUMNS: &str = "id, run, free_tokens, free_nanos, in_flight_tokens, in_flight_nanos";

/// An amount as SQLite holds it.
struct Columns {
    tokens: i64,
    nanos: i64,
}

/// What names a row of `lines`. The tenant and the labels are JSON.
struct LineKey<'a> {
    tenant: String,
    day: Day,
    labels: String,
    model: &'a str,
}

/// Adds an append's postings, within the caller's transaction.
pub(crate) fn post(db: &Connection, postings: &Postings) -> rusqlite::Result<()> {
    for posting in &postings.each {
        let tenant = to_json(&postings.tenant)?;
        let labels = to_json(&postings.labels)?;
        let key = LineKey { tenant, day: posting.day, labels, model: &posting.model };
        change_line(db, &key, |balance| balance.post(posting))?;
        let [debit, credit] = [posting.debit(), posting.credit()].map(columns);
        let added = Columns { tokens: debit.tokens - credit.tokens, nanos: debit.nanos - credit.nanos };
        for whose in postings.tenant.as_ref().map(Some).into_iter().chain([None]) {
            let sql = "INSERT INTO sums VALUES (?1, ?2, max(0, ?3), max(0, ?4)) ON CONFLICT
                       DO UPDATE SET tokens = max(0, min(?5, tokens + ?3)), nanos = max(0, min(?5, nanos + ?4))";
            let change = (to_json(&whose)?, posting.day.number(), added.tokens, added.nanos, MOST);
            db.prepare_cached(sql)?.execute(change)?;
        }
        let Some(id) = posting.block else { continue };
        let mut select = db.prepare_cached(&format!("SELECT {BLOCK_COLUMNS} FROM blocks WHERE id = ?1"))?;
        if let Some(mut block) = select.query_row([id.to_string()], block_in).optional()? {
            block.post(posting);
            let free = columns(block.free);
            let in_flight = columns(block.in_flight);
            let sql = "UPDATE blocks SET free_tokens = ?2, free_nanos = ?3, in_flight_tokens = ?4, in_flight_nanos = ?5
                       WHERE id = ?1";
            let row = (id.to_string(), free.tokens, free.nanos, in_flight.tokens, in_flight.nanos);
            db.prepare_cached(sql)?.execute(row)?;
        }
    }
    Ok(())
}

fn change_line(db: &Connection, key: &LineKey<'_>, change: impl FnOnce(&mut Balance)) -> rusqlite::Result<()> {
    let LineKey { tenant, day, labels, model } = key;
    let day = day.number();
    let sql = "SELECT balance FROM lines WHERE tenant = ?1 AND day = ?2 AND labels = ?3 AND model = ?4";
    let mut select = db.prepare_cached(sql)?;
    let stored = select.query_row((tenant, day, labels, model), |row| json_in::<Balance>(row, 0)).optional()?;
    let mut balance = stored.unwrap_or_default();
    change(&mut balance);
    let sql = "INSERT INTO lines VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET balance = ?5";
    db.prepare_cached(sql)?.execute((tenant, day, labels, model, to_json(&balance)?)).map(drop)
}

pub(crate) fn end_blocks_of(db: &Connection, run: RunId) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM blocks WHERE run = ?1")?.execute([run.to_string()]).map(drop)
}

/// Within a transaction that holds the write lock, so that no other draw comes between the check and the change.
pub(crate) fn change_block(db: &Connection, change: &BlockChange) -> rusqlite::Result<bool> {
    let Draw { block, run, tenant, day, amount, quotas } = match change {
        BlockChange::Draw(draw) => draw,
        BlockChange::End(id) => {
            return db.prepare_cached("DELETE FROM blocks WHERE id = ?1")?.execute([id.to_string()]).map(|_| true);
        }
    };
    for quota in quotas {
        if !amount.fits(standing(db, &quota.span(*day))?.left_of(quota)) {
            return Ok(false);
        }
    }
    let Columns { tokens, nanos } = columns(*amount);
    let sql = "INSERT INTO blocks VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, 0) ON CONFLICT
               DO UPDATE SET free_tokens = min(?7, free_tokens + ?5), free_nanos = min(?7, free_nanos + ?6)";
    let row = (block.to_string(), run.to_string(), to_json(tenant)?, day.number(), tokens, nanos, MOST);
    db.prepare_cached(sql)?.execute(row).map(|_| true)
}

/// Within the caller's transaction, so that both queries see the same moment.
pub(crate) fn standing(db: &Connection, span: &Span) -> rusqlite::Result<Standing> {
    let arguments = (to_json(&span.tenant)?, span.since.number());
    let mut select = db.prepare_cached("SELECT tokens, nanos FROM sums WHERE tenant = ?1 AND day >= ?2")?;
    let mut sums = select.query_map(arguments.clone(), |row| amount_in(row, 0))?;
    let posted = sums.try_fold(Amount::default(), |total, sum| sum.map(|sum| total.plus(sum)))?;

    let mut select = db.prepare_cached(&format!("SELECT {BLOCK_COLUMNS} FROM blocks WHERE {}", covered_by(span)))?;
    let blocks = select.query_map(arguments, block_in)?.collect::<Result<_, _>>()?;
    Ok(Standing { posted, blocks })
}

pub(crate) fn lines(db: &Connection, span: &Span) -> rusqlite::Result<Vec<Line>> {
    let sql = format!("SELECT day, tenant, labels, model, balance FROM lines WHERE {}", covered_by(span));
    let line_in = |row: &Row<'_>| {
        Ok(Line {
            day: Day::from_number(row.get(0)?),
            tenant: json_in(row, 1)?,
            labels: json_in(row, 2)?,
            model: row.get(3)?,
            balance: json_in(row, 4)?,
        })
    };
    db.prepare_cached(&sql)?.query_map((to_json(&span.tenant)?, span.since.number()), line_in)?.collect()
}

pub(crate) fn delete_spending(db: &Connection, tenant: &Tenant) -> rusqlite::Result<()> {
    for line in lines(db, &Span { tenant: Some(tenant.clone()), since: Day::from_number(0) })? {
        let nobodys = LineKey { tenant: "null".into(), day: line.day, labels: "{}".into(), model: &line.model };
        change_line(db, &nobodys, |sum| sum.add(&line.balance))?;
    }
    db.execute("DELETE FROM lines WHERE tenant = ?1", [to_json(tenant)?])?;
    db.execute("DELETE FROM sums WHERE tenant = ?1", [to_json(tenant)?]).map(drop)
}

/// The condition on a row, with the span's tenant as `?1` and its first day as `?2`.
fn covered_by(span: &Span) -> &'static str {
    if span.tenant.is_some() { "tenant = ?1 AND day >= ?2" } else { "day >= ?2" }
}

fn block_in(row: &Row<'_>) -> rusqlite::Result<Block> {
    let (id, run): (String, String) = (row.get(0)?, row.get(1)?);
    Ok(Block {
        id: id.parse().map_err(unreadable(0))?,
        run: run.parse().map_err(unreadable(1))?,
        free: amount_in(row, 2)?,
        in_flight: amount_in(row, 4)?,
    })
}

fn columns(amount: Amount) -> Columns {
    let column = |count: u64| i64::try_from(count).unwrap_or(MOST).min(MOST);
    Columns { tokens: column(amount.tokens), nanos: column(amount.nanos) }
}

/// From the column at `index` and the next.
fn amount_in(row: &Row<'_>, index: usize) -> rusqlite::Result<Amount> {
    let count = |index| row.get::<_, i64>(index).map(i64::unsigned_abs);
    Ok(Amount { tokens: count(index)?, nanos: count(index + 1)? })
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn json_in<T: DeserializeOwned>(row: &Row<'_>, index: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(index)?.as_str()?).map_err(unreadable(index))
}

fn unreadable<E: std::error::Error + Send + Sync + 'static>(index: usize) -> impl Fn(E) -> rusqlite::Error {
    move |error| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, error.into())
}
