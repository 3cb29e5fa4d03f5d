//! Turns one append into rows, and stores them.

use depute_subagent::{
    AgentId, Entry, JournalError, Record, RunId,
    accounts::{Block, Postings},
};
use rusqlite::{Connection, OptionalExtension, types::ValueRef};

use crate::{accounts, database::workspace_key};

/// A row is ended once it has this many bytes. SQLite copies a row whole, so this bounds what a large append costs.
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub(crate) struct Append {
    run: RunId,
    /// The run's length before and after.
    start: i64,
    end: i64,
    entries: Vec<Entry>,
    postings: Postings,
}

/// What an append needs to know of its run's row in `runs`.
struct RunRow {
    key: i64,
    length: i64,
    status: RunStatus,
}

impl RunRow {
    fn find(db: &Connection, id: &str) -> rusqlite::Result<Option<Self>> {
        let mut select = db.prepare_cached("SELECT key, length, unfinished, settled_at FROM runs WHERE id = ?1")?;
        let found = select.query_row([id], |row| {
            let status = RunStatus { unfinished: row.get(2)?, settled_at: row.get(3)? };
            Ok(Self { key: row.get(0)?, length: row.get(1)?, status })
        });
        found.optional()
    }
}

/// The columns of `runs` that follow from a run's last entry.
#[derive(Clone, Copy, PartialEq)]
struct RunStatus {
    unfinished: bool,
    settled_at: Option<i64>,
}

impl RunStatus {
    const OPEN: Self = Self { unfinished: true, settled_at: None };

    fn after(last: &Entry) -> Self {
        match last.record {
            Record::Closed { unfinished, unapplied } => {
                Self { unfinished, settled_at: (!unfinished && !unapplied).then_some(last.at.cast_signed()) }
            }
            _ => Self::OPEN,
        }
    }
}

impl Append {
    pub(crate) fn new(run: RunId, expected_seq: u64, entries: Vec<Entry>, postings: Postings) -> Self {
        let start = expected_seq.cast_signed();
        Self { run, start, end: start.saturating_add(entries.len() as i64), entries, postings }
    }

    pub(crate) fn needs_sync(&self) -> bool {
        self.entries.iter().any(|entry| entry.record.needs_sync())
    }

    pub(crate) fn begins_a_run(&self) -> bool {
        self.start == 0 && !self.entries.is_empty()
    }

    /// Stores the entries within the caller's transaction. The inner error is this append's alone, and leaves the
    /// transaction as it was.
    pub(crate) fn store(&self, db: &Connection, buffer: &mut Vec<u8>) -> rusqlite::Result<Result<(), JournalError>> {
        let id = self.run.to_string();
        let found = RunRow::find(db, &id)?;
        if found.as_ref().map_or(0, |row| row.length) != self.start {
            return Ok(Err(JournalError::Conflict(self.run)));
        }
        let Some(last) = self.entries.last() else { return Ok(Ok(())) };
        let (key, before) = match found {
            Some(row) => (row.key, row.status),
            None => (self.insert_run(db, &id)?, RunStatus::OPEN),
        };
        if let Err(error) = self.insert_chunks(db, key, buffer)? {
            db.execute("DELETE FROM chunks WHERE run = ?1 AND seq >= ?2", [key, self.start])?;
            db.execute("DELETE FROM runs WHERE key = ?1 AND length = 0", [key])?;
            return Ok(Err(JournalError::Io(format!("run {id} cannot be recorded: {error}"))));
        }
        for agent in self.spawned() {
            db.prepare_cached("INSERT OR IGNORE INTO agents VALUES (?1, ?2)")?.execute((key, agent.to_string()))?;
        }
        if self.entries.iter().any(|entry| matches!(entry.record, Record::WorktreeMade(_))) {
            db.prepare_cached("UPDATE runs SET may_have_worktrees = TRUE WHERE key = ?1")?.execute([key])?;
        }
        accounts::post(db, &self.postings)?;
        if self.entries.iter().any(Block::is_ended_by) {
            accounts::end_blocks_of(db, self.run)?;
        }
        db.prepare_cached("UPDATE runs SET length = ?2 WHERE key = ?1")?.execute([key, self.end])?;
        // Setting these columns rewrites their indexes, even if nothing changes.
        let after = RunStatus::after(last);
        if after != before {
            db.prepare_cached("UPDATE runs SET unfinished = ?2, settled_at = ?3 WHERE key = ?1")?.execute((
                key,
                after.unfinished,
                after.settled_at,
            ))?;
        }
        Ok(Ok(()))
    }

    fn insert_run(&self, db: &Connection, id: &str) -> rusqlite::Result<i64> {
        let (workspace, tenant) = match self.entries.first().map(|entry| &entry.record) {
            Some(Record::Opened(header)) => (Some(workspace_key(&header.workspace)), header.tenant()),
            _ => (None, None),
        };
        let sql = "INSERT INTO runs (id, workspace, tenant, length, unfinished, may_have_worktrees)
                   VALUES (?1, ?2, ?3, 0, TRUE, FALSE)";
        db.prepare_cached(sql)?.insert((id, workspace, tenant.as_ref().map(|tenant| tenant.as_str())))
    }

    fn insert_chunks(&self, db: &Connection, key: i64, json: &mut Vec<u8>) -> rusqlite::Result<serde_json::Result<()>> {
        let mut insert = db.prepare_cached("INSERT INTO chunks VALUES (?1, ?2, ?3, ?4)")?;
        let mut first = self.start;
        json.clear();
        for (entry, next) in self.entries.iter().zip(self.start + 1..) {
            json.push(if json.is_empty() { b'[' } else { b',' });
            if let Err(error) = serde_json::to_writer(&mut *json, entry) {
                return Ok(Err(error));
            }
            if json.len() >= CHUNK_BYTES || next == self.end {
                json.push(b']');
                insert.execute((key, first, crc32fast::hash(json), ValueRef::Text(json)))?;
                first = next;
                json.clear();
            }
        }
        Ok(Ok(()))
    }

    fn spawned(&self) -> impl Iterator<Item = AgentId> {
        self.entries.iter().filter(|entry| matches!(entry.record, Record::Spawned(_))).map(|entry| entry.agent)
    }
}
