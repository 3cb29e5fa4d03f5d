//! Removes runs: those that were settled longer ago than `journal.keep`, and those that a host deletes.

use std::time::{Duration, UNIX_EPOCH};

use depute_subagent::journal::Deletion;
use rusqlite::{Connection, OptionalExtension};

use crate::{accounts, database};

/// How many old runs go for each new one: more than one, so that a backlog shrinks, and few, so that no start is slow.
const PER_NEW_RUN: usize = 8;

/// Only a run with nothing to resume or apply has a `settled_at`, so no other is ever removed.
pub(crate) fn prune(db: &Connection, keep: Duration, new_runs: usize) -> rusqlite::Result<()> {
    let cutoff = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(keep).as_millis() as i64;
    let oldest = || {
        db.prepare_cached("SELECT key FROM runs WHERE settled_at < ?1 ORDER BY settled_at LIMIT 1")?
            .query_row([cutoff], |row| row.get::<_, i64>(0))
            .optional()
    };
    // Most starts find nothing, and need not take the write lock.
    if oldest()?.is_none() {
        return Ok(());
    }
    database::write(db, || {
        for _ in 0..new_runs * PER_NEW_RUN {
            let Some(key) = oldest()? else { break };
            remove_run(db, key)?;
        }
        Ok(())
    })
}

/// This leaves none of the text in the files, unless another process is reading the log just then.
pub(crate) fn delete(db: &Connection, what: &Deletion) -> rusqlite::Result<()> {
    database::write(db, || match what {
        Deletion::Spending(tenant) => accounts::delete_spending(db, tenant),
        Deletion::Run(run) => {
            accounts::end_blocks_of(db, *run)?;
            let key = db.query_row("SELECT key FROM runs WHERE id = ?1", [run.to_string()], |row| row.get(0));
            key.optional()?.map_or(Ok(()), |key| remove_run(db, key))
        }
    })?;
    // To wait for readers would keep every writer out meanwhile.
    db.busy_timeout(Duration::ZERO)?;
    db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}

fn remove_run(db: &Connection, key: i64) -> rusqlite::Result<()> {
    db.execute("DELETE FROM chunks WHERE run = ?1", [key])?;
    db.execute("DELETE FROM agents WHERE run = ?1", [key])?;
    db.execute("DELETE FROM runs WHERE key = ?1", [key]).map(drop)
}
