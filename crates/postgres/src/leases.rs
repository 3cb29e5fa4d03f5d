//! The leases that one process holds, and their inboxes.
//!
//! 1. Each claim gets a new epoch, and an append is stored only while the row of its epoch is there.
//! 2. A process has at most one lease on a run, so a writer never appends under its successor's epoch.
//! 3. One task renews all the leases and reads all the inboxes, on a connection that nothing else can use up.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use depute_subagent::{AgentId, JournalError, Lease, RunId, journal::OwnerRequest};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, timeout},
};

use crate::{
    Database,
    columns::{from_json, to_json},
};

/// How long a lease lasts unless it is renewed, and so how long a dead process's runs stay owned.
const LEASE_TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How often the inboxes are read.
const POLL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Leases {
    database: Database,
    table: Mutex<Table>,
    /// Woken when the first lease is taken, and when one is dropped.
    changed: Notify,
}

#[derive(Debug, Default)]
struct Table {
    held: HashMap<RunId, Held>,
    /// The epochs of leases that were dropped, and whose rows are yet to be removed.
    dropped: HashMap<RunId, i64>,
}

#[derive(Debug)]
struct Held {
    epoch: i64,
    /// Whether the run's closing has removed its row.
    has_ended: bool,
    inbox: mpsc::UnboundedSender<OwnerRequest>,
    /// The requests that were passed on. Their rows stay as long as the lease, so that a lost answer loses none.
    delivered: HashSet<i64>,
}

impl Leases {
    pub(crate) fn new(database: Database) -> Self {
        Self { database, table: Mutex::default(), changed: Notify::new() }
    }

    /// Takes a lease on the run. The lease holds `renewal`, so that it is renewed even after the journal is dropped.
    pub(crate) async fn claim(
        self: &Arc<Self>,
        run: RunId,
        renewal: RenewalTask,
    ) -> Result<Box<dyn Lease>, JournalError> {
        if self.epoch_of(run).is_some() {
            return Err(JournalError::Owned(run));
        }
        self.finish_dropping(run).await?;
        let rows =
            self.database.query("SELECT depute.claim($1, $2)", &[&run.to_string(), &LEASE_TERM.as_secs_f64()]).await?;
        let epoch = rows.first().and_then(|row| row.get(0)).ok_or(JournalError::Owned(run))?;

        let mut table = self.table.lock();
        // Another claim of this process has won meanwhile, and was then revoked.
        if table.held.contains_key(&run) {
            table.dropped.insert(run, epoch);
            return Err(JournalError::Owned(run));
        }
        if table.held.is_empty() {
            self.changed.notify_one();
        }
        let (inbox, requests) = mpsc::unbounded_channel();
        table.held.insert(run, Held { epoch, has_ended: false, inbox, delivered: HashSet::new() });
        Ok(Box::new(PostgresLease { leases: self.clone(), run, requests, _renewal: renewal }))
    }

    pub(crate) fn epoch_of(&self, run: RunId) -> Option<i64> {
        self.table.lock().held.get(&run).map(|held| held.epoch)
    }

    /// Notes that the run's closing has removed the lease's row, so that dropping the lease sends nothing.
    pub(crate) fn note_end(&self, run: RunId) {
        if let Some(held) = self.table.lock().held.get_mut(&run) {
            held.has_ended = true;
        }
    }

    pub(crate) async fn is_owned(&self, run: RunId) -> Result<bool, JournalError> {
        self.finish_dropping(run).await?;
        self.database.holds("SELECT depute.is_owned($1)", &[&run.to_string()]).await
    }

    pub(crate) async fn revoke(&self, run: RunId) -> Result<(), JournalError> {
        self.database.query("DELETE FROM depute.leases WHERE run = $1", &[&run.to_string()]).await.map(drop)
    }

    /// Does nothing if the run has no owner.
    pub(crate) async fn request(&self, run: RunId, request: &OwnerRequest) -> Result<(), JournalError> {
        let sql = "INSERT INTO depute.requests (epoch, request)
                   SELECT epoch, $2 FROM depute.leases WHERE run = $1 FOR KEY SHARE";
        self.database.query(sql, &[&run.to_string(), &to_json(request)?.as_bytes()]).await.map(drop)
    }

    /// Removes the row of a lease on `run` that this process has dropped, if it is still there.
    ///
    /// A drop cannot wait for the database, so without this the process could find its own dropped lease in the way.
    pub(crate) async fn finish_dropping(&self, run: RunId) -> Result<(), JournalError> {
        let epoch = self.table.lock().dropped.get(&run).copied();
        self.remove_rows(&self.database, Vec::from_iter(epoch)).await
    }

    async fn remove_rows(&self, database: &Database, epochs: Vec<i64>) -> Result<(), JournalError> {
        if !epochs.is_empty() {
            database.query("DELETE FROM depute.leases WHERE epoch = ANY($1)", &[&epochs]).await?;
            self.table.lock().dropped.retain(|_, epoch| !epochs.contains(epoch));
        }
        Ok(())
    }

    /// Removes the dropped leases, renews the others and reads their inboxes, on the `dedicated` connection of
    /// invariant 3. While there is no lease, it sends nothing.
    pub(crate) async fn maintain_forever(self: Arc<Self>, dedicated: Database) {
        let mut renewed_at = Instant::now();
        loop {
            let is_idle = {
                let table = self.table.lock();
                table.held.is_empty() && table.dropped.is_empty()
            };
            if is_idle {
                self.changed.notified().await;
                renewed_at = Instant::now();
            } else {
                let _ = timeout(POLL, self.changed.notified()).await;
            }
            if let Err(error) = self.maintain(&dedicated, &mut renewed_at).await {
                tracing::debug!(%error, "the leases could not be maintained, which is tried again");
            }
        }
    }

    async fn maintain(&self, dedicated: &Database, renewed_at: &mut Instant) -> Result<(), JournalError> {
        let dropped = self.table.lock().dropped.values().copied().collect();
        self.remove_rows(dedicated, dropped).await?;
        let epochs: Vec<_> = self.table.lock().held.values().map(|held| held.epoch).collect();
        if epochs.is_empty() {
            return Ok(());
        }
        if renewed_at.elapsed() >= RENEW_EVERY {
            let sql = "UPDATE depute.leases SET expires_at = now() + make_interval(secs => $2) WHERE epoch = ANY($1)";
            dedicated.query(sql, &[&epochs, &LEASE_TERM.as_secs_f64()]).await?;
            *renewed_at = Instant::now();
        }
        self.deliver_requests(dedicated, &epochs).await
    }

    /// Passes each new request to the lease that it is for.
    async fn deliver_requests(&self, dedicated: &Database, epochs: &[i64]) -> Result<(), JournalError> {
        let sql = "SELECT id, epoch, request FROM depute.requests WHERE epoch = ANY($1) ORDER BY id";
        for row in dedicated.query(sql, &[&epochs]).await? {
            let mut table = self.table.lock();
            let held = table.held.values_mut().find(|held| held.epoch == row.get::<_, i64>(1));
            // A request that only a later version knows is passed over.
            if let Some(held) = held
                && held.delivered.insert(row.get(0))
                && let Ok(request) = from_json(row.get(2))
            {
                let _ = held.inbox.send(request);
            }
        }
        Ok(())
    }
}

/// The task that [maintains](Leases::maintain_forever) the leases. It ends when the journal and all its leases are
/// gone.
pub(crate) type RenewalTask = Arc<tokio_util::task::AbortOnDropHandle<()>>;

struct PostgresLease {
    leases: Arc<Leases>,
    run: RunId,
    requests: mpsc::UnboundedReceiver<OwnerRequest>,
    _renewal: RenewalTask,
}

#[async_trait]
impl Lease for PostgresLease {
    async fn cancel_request(&mut self) -> AgentId {
        loop {
            let OwnerRequest::Cancel(agent) = self.next_request().await else { continue };
            return agent;
        }
    }

    async fn next_request(&mut self) -> OwnerRequest {
        match self.requests.recv().await {
            Some(request) => request,
            None => std::future::pending().await,
        }
    }
}

impl Drop for PostgresLease {
    fn drop(&mut self) {
        let mut table = self.leases.table.lock();
        if let Some(held) = table.held.remove(&self.run).filter(|held| !held.has_ended) {
            table.dropped.insert(self.run, held.epoch);
            self.leases.changed.notify_one();
        }
    }
}
