//! Removes the runs that were settled longer ago than `journal.keep`.

use std::time::{Duration, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension};

use crate::database;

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
            db.execute("DELETE FROM chunks WHERE run = ?1", [key])?;
            db.execute("DELETE FROM agents WHERE run = ?1", [key])?;
            db.execute("DELETE FROM runs WHERE key = ?1", [key])?;
        }
        Ok(())
    })
}
