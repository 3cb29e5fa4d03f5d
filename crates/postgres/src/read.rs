//! Reads runs back, and finds them.

use std::path::Path;

use depute_subagent::{Entry, JournalError, RunId, journal::RunFilter};
use tokio_postgres::{Row, types::ToSql};

use crate::{
    Database,
    columns::{parse_id, to_json, workspace_key},
};

/// A run's entries from the one at `from` on, if every one of them is there.
pub(crate) async fn load(database: &Database, run: RunId, from: u64) -> Result<Vec<Entry>, JournalError> {
    let from = i64::try_from(from).unwrap_or(i64::MAX);
    // A chunk's `length` is where it ends. The outer join gives the run's own length even if no chunk is found.
    let sql = "SELECT runs.length, chunks.length, entries FROM depute.runs
               LEFT JOIN depute.chunks ON run = key AND chunks.length > $2 WHERE id = $1 ORDER BY 2";
    let rows = database.query(sql, &[&run.to_string(), &from]).await?;
    let length = rows.first().map_or(0, |row| row.get(0));
    let mut entries = Vec::new();
    let damaged = |at: i64, how: &str| JournalError::Damaged(format!("entry {at} of run {run} {how}"));
    for row in &rows {
        let Some(end) = row.get::<_, Option<i64>>(1) else { break };
        let next = from + entries.len() as i64;
        let chunk = serde_json::from_slice::<Vec<Entry>>(row.get(2));
        let chunk = chunk.map_err(|error| damaged(next, &format!("is in a row that cannot be read: {error}")))?;
        // The first row that is needed may begin with earlier entries.
        let start = end - chunk.len() as i64;
        let earlier = usize::try_from(next - start).map_err(|_| damaged(next, "is missing"))?;
        entries.extend(chunk.into_iter().skip(earlier));
    }
    let next = from.saturating_add(entries.len() as i64);
    if next < length { Err(damaged(next, "is missing")) } else { Ok(entries) }
}

/// At most `limit` of the runs that match, the one that began last first.
pub(crate) async fn search(database: &Database, filter: &RunFilter, limit: usize) -> Result<Vec<RunId>, JournalError> {
    let RunFilter { run_prefix, agent_prefix, workspace, tenant, only_unfinished, .. } = filter;
    let mut conditions = vec![if *only_unfinished { "unfinished" } else { "true" }.to_owned()];
    let mut values: Vec<Box<dyn ToSql + Send + Sync>> = vec![Box::new(i64::try_from(limit).unwrap_or(i64::MAX))];
    // Each `?` in the condition stands for the value.
    let mut add = |condition: &str, value| {
        values.push(value);
        conditions.push(condition.replace('?', &format!("${}", values.len())));
    };
    // Ids are hexadecimal, so those with a prefix sort between it and the same with a `g`.
    let by_id = [
        (run_prefix, "id >= ? AND id < ? || 'g'"),
        (agent_prefix, "key IN (SELECT run FROM depute.agents WHERE id >= ? AND id < ? || 'g')"),
    ];
    for (prefix, condition) in by_id {
        let Some(prefix) = prefix else { continue };
        if prefix.is_empty() || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Vec::new());
        }
        add(condition, Box::new(prefix.to_ascii_lowercase()));
    }
    if let Some(tenant) = tenant {
        add("tenant = ?", Box::new(to_json(tenant)?));
    }
    if let Some(folder) = workspace {
        add("workspace = sha256(?)", Box::new(workspace_key(folder)));
    }
    // The `+ 0` keeps Postgres from walking all runs in order to find the one that has an id.
    let order = if run_prefix.is_some() || agent_prefix.is_some() { "key + 0" } else { "key" };
    let sql = format!("SELECT id FROM depute.runs WHERE {} ORDER BY {order} DESC LIMIT $1", conditions.join(" AND "));
    let values: Vec<_> = values.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
    ids_in(&database.query(&sql, &values).await?)
}

pub(crate) async fn unapplied(database: &Database, workspace: &Path) -> Result<Vec<RunId>, JournalError> {
    let sql = "SELECT id FROM depute.runs WHERE workspace = sha256($1) AND had_worktrees AND settled_at IS NULL
               ORDER BY key DESC";
    ids_in(&database.query(sql, &[&workspace_key(workspace)]).await?)
}

fn ids_in(rows: &[Row]) -> Result<Vec<RunId>, JournalError> {
    rows.iter().map(|row| parse_id(row.get(0))).collect()
}
