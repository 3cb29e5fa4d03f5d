//! What is done in the background: postings are folded, and old runs and dead owners' leases are removed.

use std::time::{Duration, UNIX_EPOCH};

use depute_subagent::{JournalError, RunId};

use crate::{Database, lines};

const INTERVAL: Duration = Duration::from_secs(10);
/// How many runs one statement removes.
const BATCH: i64 = 200;

/// The rest of a statement whose `gone` gives the key and id of runs that it has removed.
const REMOVE_THEIR_ROWS: &str = "
    chunks AS (DELETE FROM depute.chunks WHERE run IN (SELECT key FROM gone)),
    agents AS (DELETE FROM depute.agents WHERE run IN (SELECT key FROM gone)),
    blocks AS (DELETE FROM depute.blocks WHERE run IN (SELECT id FROM gone))
    SELECT FROM gone";

/// It begins at once, so that processes which live only for a moment do their share too.
pub(crate) async fn run_forever(database: Database, keep: Duration) {
    loop {
        if let Err(error) = run_once(&database, keep).await {
            tracing::warn!(%error, "the journal's upkeep is put off");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn run_once(database: &Database, keep: Duration) -> Result<(), JournalError> {
    while lines::fold(database).await? {}

    // An owner that was only cut off for a while can still renew its lease, unless someone has needed the run.
    let sql = "DELETE FROM depute.leases WHERE run IN (
                   SELECT run FROM depute.leases WHERE expires_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)";
    database.query(sql, &[]).await?;

    // Only a run with nothing to resume or apply has a `settled_at`, so no other is ever removed.
    let cutoff = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(keep).as_millis() as i64;
    let sql = format!(
        "WITH gone AS (
             DELETE FROM depute.runs WHERE key IN (
                 SELECT key FROM depute.runs WHERE settled_at < $1 ORDER BY settled_at LIMIT $2 FOR UPDATE SKIP LOCKED
             ) RETURNING key, id
         ), {REMOVE_THEIR_ROWS}"
    );
    while database.query(&sql, &[&cutoff, &BATCH]).await?.len() == BATCH as usize {}
    Ok(())
}

pub(crate) async fn delete_run(database: &Database, run: RunId) -> Result<(), JournalError> {
    let sql = format!("WITH gone AS (DELETE FROM depute.runs WHERE id = $1 RETURNING key, id), {REMOVE_THEIR_ROWS}");
    database.query(&sql, &[&run.to_string()]).await.map(drop)
}
