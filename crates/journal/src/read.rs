//! Reads runs back, and finds them.

use std::path::Path;

use depute_subagent::{Entry, RunId, journal::RunFilter};
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use crate::{database::workspace_key, fault::Fault};

/// A run's entries from the one at `from` on, if every one of them is there and as it was written.
pub(crate) fn load(db: &Connection, run: RunId, from: u64) -> Result<Vec<Entry>, Fault> {
    // Both queries must see the same moment.
    let db = db.unchecked_transaction()?;
    let mut select = db.prepare_cached("SELECT key, length FROM runs WHERE id = ?1")?;
    let found = select.query_row([run.to_string()], |row| <(i64, i64)>::try_from(row)).optional()?;
    let Some((key, length)) = found else { return Ok(Vec::new()) };

    let from = i64::try_from(from).unwrap_or(length).min(length);
    // The first row that is needed may begin with earlier entries.
    let mut select = db.prepare_cached("SELECT max(seq) FROM chunks WHERE run = ?1 AND seq <= ?2")?;
    let start = select.query_row([key, from], |row| row.get::<_, Option<i64>>(0))?.unwrap_or(0);
    let mut select =
        db.prepare_cached("SELECT seq, crc32, entries FROM chunks WHERE run = ?1 AND seq >= ?2 ORDER BY seq")?;
    let mut rows = select.query([key, start])?;
    let mut entries = Vec::new();
    let damaged = |at: i64, how: &str| Fault::Damaged(format!("entry {at} of run {run} {how}"));
    while let Some(row) = rows.next()? {
        let at = start + entries.len() as i64;
        if row.get::<_, i64>(0)? != at {
            return Err(damaged(at, "is missing"));
        }
        let json = row.get_ref(2)?.as_bytes().unwrap_or_default();
        if row.get::<_, u32>(1)? != crc32fast::hash(json) {
            return Err(damaged(at, "is in a row that fails its checksum"));
        }
        let chunk = serde_json::from_slice::<Vec<Entry>>(json);
        entries.extend(chunk.map_err(|error| damaged(at, &format!("is in a row that cannot be read: {error}")))?);
    }
    let end = start + entries.len() as i64;
    if end != length {
        return Err(damaged(end, "is missing"));
    }
    entries.drain(..(from - start) as usize);
    Ok(entries)
}

/// A [`RunFilter`] as SQL that one index answers.
pub(crate) struct Search {
    sql: String,
    arguments: Vec<String>,
}

impl Search {
    /// For a journal of this format. It is `None` if nothing can match.
    pub(crate) fn new(filter: &RunFilter, format: i32) -> Option<Self> {
        let RunFilter { run_prefix, agent_prefix, workspace, tenant, only_unfinished, .. } = filter;
        let mut conditions = vec![if *only_unfinished { "unfinished" } else { "TRUE" }];
        let mut arguments = Vec::new();
        let by_id = [
            (run_prefix, "id >= ? AND id < ?"),
            (agent_prefix, "key IN (SELECT run FROM agents WHERE id >= ? AND id < ?)"),
        ];
        for (prefix, condition) in by_id {
            let Some(prefix) = prefix.as_ref().map(|prefix| prefix.to_ascii_lowercase()) else { continue };
            if prefix.is_empty() {
                return None;
            }
            conditions.push(condition);
            // Ids are hexadecimal, so those with a prefix sort between it and the same with a `g`.
            arguments.extend([prefix.clone(), prefix + "g"]);
        }
        // A `+` keeps SQLite from a column's index, where another finds fewer rows.
        let has_id = !arguments.is_empty();
        let has_tenant_index = tenant.is_some() && format > 1;
        if let Some(tenant) = tenant {
            conditions.push(match has_tenant_index {
                true if has_id => "+tenant = ?",
                true => "tenant = ?",
                false => "'workspace:' || workspace = ?",
            });
            arguments.push(tenant.as_str().to_owned());
        }
        if let Some(folder) = workspace {
            conditions.push(if has_id || has_tenant_index { "+workspace = ?" } else { "workspace = ?" });
            arguments.push(workspace_key(folder));
        }
        let index = match *only_unfinished && !has_id {
            true if has_tenant_index => "INDEXED BY unfinished_runs_by_tenant",
            true => "INDEXED BY unfinished_runs",
            false => "",
        };
        let order = if run_prefix.is_some() { "+key" } else { "key" };
        let sql = format!("SELECT id FROM runs {index} WHERE {} ORDER BY {order} DESC", conditions.join(" AND "));
        Some(Self { sql, arguments })
    }

    /// The runs of a workspace that may hold unapplied work, in a journal of this format.
    pub(crate) fn unapplied(workspace: &Path, format: i32) -> Self {
        let sql = if format == 1 {
            "SELECT id FROM runs WHERE workspace = ? AND settled_at IS NULL ORDER BY key DESC"
        } else {
            "SELECT id FROM runs INDEXED BY unapplied_runs
             WHERE workspace = ? AND may_have_worktrees AND settled_at IS NULL ORDER BY key DESC"
        };
        Self { sql: sql.into(), arguments: vec![workspace_key(workspace)] }
    }

    pub(crate) fn run(&self, db: &Connection, limit: usize) -> Result<Vec<RunId>, Fault> {
        let mut select = db.prepare_cached(&self.sql)?;
        let ids = select.query_and_then(params_from_iter(&self.arguments), |row| {
            let id: String = row.get(0)?;
            id.parse().map_err(|_| Fault::Damaged(format!("{id:?} is not the id of a run")))
        })?;
        ids.take(limit).collect()
    }
}

#[cfg(test)]
mod tests {
    use depute_subagent::RunQuery;

    use super::*;
    use crate::database::{SCHEMA, UPGRADE_TO_2};

    #[test]
    fn no_search_scans_a_table() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(&[SCHEMA, UPGRADE_TO_2].concat()).unwrap();
        let folder = "/w".as_ref();
        let queries =
            [RunQuery::Run("a"), RunQuery::Agent("a"), RunQuery::Workspace(folder), RunQuery::Unfinished(folder)];
        let mut searches = Vec::from([1, 2].map(|format| Search::unapplied(folder, format)));
        for mut filter in queries.map(RunFilter::from) {
            searches.extend(Search::new(&filter, 2));
            filter.tenant = Some("acme".into());
            searches.extend(Search::new(&filter, 2));
        }
        for search in searches {
            let mut explain = db.prepare(&format!("EXPLAIN QUERY PLAN {}", search.sql)).unwrap();
            let steps = explain.query_map(params_from_iter(&search.arguments), |row| row.get::<_, String>("detail"));
            let plan = steps.unwrap().map(Result::unwrap).collect::<Vec<_>>().join("; ");
            assert!(plan.contains("INDEX") && !plan.contains("SCAN"), "{}: {plan}", search.sql);
        }
    }
}
