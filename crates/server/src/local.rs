//! The runner of a server that is one process. Its tenants take turns.

use std::{
    collections::{HashMap, hash_map::Entry},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use depute::{RunId, Tenant};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    drive::{Driven, drive},
    error::Error,
    runner::Runner,
    service::Service,
    task::Task,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Clones share it.
#[derive(Clone)]
pub(crate) struct LocalRunner(Arc<Shared>);

struct Shared {
    service: Arc<Service>,
    turns: Turns,
    /// The tasks that are being driven, or wait for that.
    taken: Mutex<HashMap<RunId, Taken>>,
    drivers: TaskTracker,
}

#[derive(Default)]
struct Taken {
    /// Whether it was woken since it was last driven.
    is_due: bool,
    /// Fires when it is to be cancelled, which needs no turn.
    cancelled: CancellationToken,
}

impl LocalRunner {
    pub(crate) fn new(service: Arc<Service>) -> Self {
        let tenants = service.accounts().map(|account| (account.name.clone(), account.max_runs));
        let turns = Turns::new(service.config.server.max_runs, tenants);
        Self(Arc::new(Shared { service, turns, taken: Mutex::default(), drivers: TaskTracker::new() }))
    }

    /// Waits until no task is being driven, which comes soon once the service drains.
    pub(crate) async fn until_idle(&self) {
        self.0.drivers.close();
        self.0.drivers.wait().await;
    }
}

#[async_trait]
impl Runner for LocalRunner {
    async fn wake(&self, task: &Task) -> Result<(), Error> {
        let mut all = self.0.taken.lock();
        let entry = all.entry(task.run);
        let is_new = matches!(entry, Entry::Vacant(_));
        let taken = entry.or_default();
        taken.is_due = !is_new;
        if task.details.is_cancel_requested {
            taken.cancelled.cancel();
        }
        if is_new {
            self.0.drivers.spawn(self.0.clone().keep_driving(task.run, task.tenant.clone(), taken.cancelled.clone()));
        }
        Ok(())
    }
}

impl Shared {
    async fn keep_driving(self: Arc<Self>, run: RunId, tenant: Tenant, cancelled: CancellationToken) {
        let (draining, never) = (&self.service.draining, CancellationToken::new());
        let mut pause = FIRST_PAUSE;
        loop {
            let turn = cancelled.run_until_cancelled(self.turns.take(&tenant));
            let Some(turn) = draining.run_until_cancelled(turn).await else { return };
            // Boxed, so that a task which only waits for its turn takes little memory.
            let driven = Box::pin(drive(&self.service, run, &never)).await;
            drop(turn);
            match driven {
                Ok(Driven::Done | Driven::Parked) if self.let_go(run) => return,
                Ok(Driven::Done | Driven::Parked) => continue,
                Ok(Driven::Interrupted) => {}
                Err(error) => tracing::warn!(%tenant, task = %run, "it is tried again in {pause:?}: {error}"),
            }
            draining.run_until_cancelled(tokio::time::sleep(pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Forgets a task, unless it was woken meanwhile.
    fn let_go(&self, run: RunId) -> bool {
        let mut all = self.taken.lock();
        let is_due = all.get_mut(&run).is_some_and(|taken| std::mem::take(&mut taken.is_due));
        if !is_due {
            all.remove(&run);
        }
        !is_due
    }
}

/// The places for live runs.
struct Turns {
    places: Semaphore,
    tenants: HashMap<Tenant, Line>,
}

struct Line {
    places: Semaphore,
    /// Only the holder queues for one of the process's places, so that each tenant has at most one task in that queue.
    front: tokio::sync::Mutex<()>,
}

impl Turns {
    fn new(max_runs: NonZeroU32, tenants: impl Iterator<Item = (Tenant, Option<NonZeroU32>)>) -> Self {
        let places = |count: NonZeroU32| Semaphore::new(count.get() as usize);
        let line = |own: Option<_>| Line { places: places(own.unwrap_or(max_runs)), front: Default::default() };
        Self { places: places(max_runs), tenants: tenants.map(|(name, own)| (name, line(own))).collect() }
    }

    /// Waits for a place of the tenant's and one of the process's. Dropping the future gives up its place in line.
    async fn take(&self, tenant: &Tenant) -> Option<[SemaphorePermit<'_>; 2]> {
        let line = self.tenants.get(tenant)?;
        let own = line.places.acquire().await.ok()?;
        let _front = line.front.lock().await;
        Some([own, self.places.acquire().await.ok()?])
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    const RUN: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn a_thousand_queued_runs_delay_another_tenants_by_at_most_one_run() {
        let turns =
            Turns::new(NonZeroU32::new(4).unwrap(), ["big", "small"].map(|name| (name.into(), None)).into_iter());
        let flood = join_all((0..1000).map(async |_| {
            let _turn = turns.take(&"big".into()).await.unwrap();
            sleep(RUN).await;
        }));
        let single = async {
            sleep(RUN * 3 / 2).await;
            let asked = Instant::now();
            drop(turns.take(&"small".into()).await.unwrap());
            asked.elapsed()
        };
        assert!(tokio::join!(flood, single).1 <= RUN);
    }
}
