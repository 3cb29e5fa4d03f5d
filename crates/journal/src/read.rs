//! Reads runs back, and finds them.

use std::path::Path;

use depute_subagent::{Entry, RunId, RunQuery};
use rusqlite::{Connection, OptionalExtension};

use crate::{database::workspace_key, fault::Fault};

/// A run's entries, if every one of them is there and as it was written.
pub(crate) fn load(db: &Connection, run: RunId) -> Result<Vec<Entry>, Fault> {
    // Both queries must see the same moment.
    let db = db.unchecked_transaction()?;
    let mut select = db.prepare_cached("SELECT key, length FROM runs WHERE id = ?1")?;
    let found = select.query_row([run.to_string()], |row| <(i64, i64)>::try_from(row)).optional()?;
    let Some((key, length)) = found else { return Ok(Vec::new()) };

    let mut select = db.prepare_cached("SELECT seq, crc32, entries FROM chunks WHERE run = ?1 ORDER BY seq")?;
    let mut rows = select.query([key])?;
    let mut entries = Vec::new();
    let damaged = |at: usize, how: &str| Fault::Damaged(format!("entry {at} of run {run} {how}"));
    while let Some(row) = rows.next()? {
        let at = entries.len();
        if row.get::<_, i64>(0)? != at as i64 {
            return Err(damaged(at, "is missing"));
        }
        let json = row.get_ref(2)?.as_bytes().unwrap_or_default();
        if row.get::<_, u32>(1)? != crc32fast::hash(json) {
            return Err(damaged(at, "is in a row that fails its checksum"));
        }
        let chunk = serde_json::from_slice::<Vec<Entry>>(json);
        entries.extend(chunk.map_err(|error| damaged(at, &format!("is in a row that cannot be read: {error}")))?);
    }
    if entries.len() as i64 == length { Ok(entries) } else { Err(damaged(entries.len(), "is missing")) }
}

/// A [`RunQuery`] as SQL that one index answers.
pub(crate) struct Search {
    sql: &'static str,
    argument: String,
}

impl Search {
    /// `None` if nothing can match.
    pub(crate) fn new(query: RunQuery<'_>) -> Option<Self> {
        // Ids are hexadecimal, so those with a prefix sort between it and the same with a `g`.
        let (sql, argument) = match query {
            RunQuery::Run("") | RunQuery::Agent("") => return None,
            RunQuery::Run(prefix) => (
                "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || 'g' ORDER BY +key DESC LIMIT ?2",
                prefix.to_ascii_lowercase(),
            ),
            RunQuery::Agent(prefix) => (
                "SELECT id FROM runs WHERE key IN (SELECT run FROM agents WHERE id >= ?1 AND id < ?1 || 'g')
                 ORDER BY key DESC LIMIT ?2",
                prefix.to_ascii_lowercase(),
            ),
            RunQuery::Workspace(folder) => {
                ("SELECT id FROM runs WHERE workspace = ?1 ORDER BY key DESC LIMIT ?2", workspace_key(folder))
            }
            RunQuery::Unfinished(folder) => (
                "SELECT id FROM runs INDEXED BY unfinished_runs WHERE workspace = ?1 AND unfinished
                 ORDER BY key DESC LIMIT ?2",
                workspace_key(folder),
            ),
        };
        Some(Self { sql, argument })
    }

    /// The runs of a workspace that may hold unapplied work, in a journal of this format.
    pub(crate) fn unapplied(workspace: &Path, format: i32) -> Self {
        let sql = if format == 1 {
            "SELECT id FROM runs WHERE workspace = ?1 AND settled_at IS NULL ORDER BY key DESC LIMIT ?2"
        } else {
            "SELECT id FROM runs INDEXED BY unapplied_runs
             WHERE workspace = ?1 AND may_have_worktrees AND settled_at IS NULL ORDER BY key DESC LIMIT ?2"
        };
        Self { sql, argument: workspace_key(workspace) }
    }

    pub(crate) fn run(&self, db: &Connection, limit: usize) -> Result<Vec<RunId>, Fault> {
        let mut select = db.prepare_cached(self.sql)?;
        let ids = select.query_and_then((&self.argument, i64::try_from(limit).unwrap_or(i64::MAX)), |row| {
            let id: String = row.get(0)?;
            id.parse().map_err(|_| Fault::Damaged(format!("{id:?} is not the id of a run")))
        })?;
        ids.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::{SCHEMA, UPGRADE_TO_2};

    #[test]
    fn no_search_scans_a_table() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(&[SCHEMA, UPGRADE_TO_2].concat()).unwrap();
        let folder = "/w".as_ref();
        let queries =
            [RunQuery::Run("a"), RunQuery::Agent("a"), RunQuery::Workspace(folder), RunQuery::Unfinished(folder)];
        let searches = queries.map(|query| Search::new(query).unwrap());
        for search in searches.into_iter().chain([1, 2].map(|format| Search::unapplied(folder, format))) {
            let mut explain = db.prepare(&format!("EXPLAIN QUERY PLAN {}", search.sql)).unwrap();
            let steps = explain.query_map((&search.argument, 1), |row| row.get::<_, String>("detail")).unwrap();
            let plan = steps.map(Result::unwrap).collect::<Vec<_>>().join("; ");
            assert!(plan.contains("INDEX") && !plan.contains("SCAN"), "{}: {plan}", search.sql);
        }
    }
}
