//! Tells those who wait for a task that it has changed. One query looks at all the tasks that this process waits for.

use std::{collections::HashMap, time::Duration};

use depute::RunId;
use depute_postgres::Database;
use tokio::sync::{mpsc, oneshot};

/// `NOTIFY` would be sooner, but it makes every transaction that uses it commit in turn.
const POLL: Duration = Duration::from_millis(100);

struct Waiter {
    run: String,
    version: i64,
    /// Dropping it ends the wait.
    waiting: oneshot::Sender<()>,
}

/// A handle on the task that polls the table.
pub(super) struct Changes(mpsc::UnboundedSender<Waiter>);

impl Changes {
    /// Starts a task that ends once this is dropped.
    pub(super) fn start(database: Database) -> Self {
        let (sender, newcomers) = mpsc::unbounded_channel();
        tokio::spawn(look_for_changes(database, newcomers));
        Self(sender)
    }

    /// Waits until the task is gone or has another version. While Postgres is away, it goes on waiting.
    pub(super) async fn after(&self, run: RunId, version: i64) {
        let (waiting, ended) = oneshot::channel();
        let _ = self.0.send(Waiter { run: run.to_string(), version, waiting });
        let _ = ended.await;
    }
}

async fn look_for_changes(database: Database, mut newcomers: mpsc::UnboundedReceiver<Waiter>) {
    let mut waiters = Vec::new();
    loop {
        // While nobody waits, no query is sent.
        if waiters.is_empty() {
            let Some(first) = newcomers.recv().await else { return };
            waiters.push(first);
        }
        tokio::time::sleep(POLL).await;
        while let Ok(newcomer) = newcomers.try_recv() {
            waiters.push(newcomer);
        }
        waiters.retain(|waiter| !waiter.waiting.is_closed());

        let runs: Vec<_> = waiters.iter().map(|waiter| waiter.run.as_str()).collect();
        let found = database.query("SELECT run, version FROM depute.tasks WHERE run = ANY ($1)", &[&runs]).await;
        if let Ok(rows) = found {
            let versions: HashMap<&str, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
            waiters.retain(|waiter| versions.get(waiter.run.as_str()) == Some(&waiter.version));
        }
    }
}
