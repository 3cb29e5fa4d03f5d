//! The runner of a server that is one process. Its tenants take turns.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc, time::Duration};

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

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// Drives each woken task in a tokio task of its own, once there is a slot for it. Clones share it.
#[derive(Clone)]
pub(super) struct LocalRunner(Arc<Shared>);

struct Shared {
    service: Arc<Service>,
    slots: RunSlots,
    /// The tasks that are being driven, or wait for that.
    active: Mutex<HashMap<RunId, DriverState>>,
    drivers: TaskTracker,
}

#[derive(Default)]
struct DriverState {
    /// Whether it was woken again while it had a driver, which must then take another look.
    is_woken: bool,
    /// Fires when it is to be cancelled, which needs no slot.
    cancelled: CancellationToken,
}

impl LocalRunner {
    pub(super) fn new(service: Arc<Service>) -> Self {
        let tenants = service.accounts().map(|account| (account.name().clone(), account.max_runs()));
        let slots = RunSlots::new(service.config().server.max_runs, tenants);
        Self(Arc::new(Shared { service, slots, active: Mutex::default(), drivers: TaskTracker::new() }))
    }

    /// Waits until no task is being driven, which comes soon once the service drains.
    pub(super) async fn until_idle(&self) {
        self.0.drivers.close();
        self.0.drivers.wait().await;
    }
}

#[async_trait]
impl Runner for LocalRunner {
    async fn wake(&self, task: &Task) -> Result<(), Error> {
        let mut active = self.0.active.lock();
        let has_driver = active.contains_key(&task.run);
        let state = active.entry(task.run).or_default();
        state.is_woken = has_driver;
        if task.details.is_cancel_requested {
            state.cancelled.cancel();
        }
        if !has_driver {
            let driving = self.0.clone().keep_driving(task.run, task.tenant.clone(), state.cancelled.clone());
            self.0.drivers.spawn(driving);
        }
        Ok(())
    }
}

impl Shared {
    /// Drives a task until it is done or parked, and backs off after each failure. It gives up only at a drain.
    async fn keep_driving(self: Arc<Self>, run: RunId, tenant: Tenant, cancelled: CancellationToken) {
        let draining = self.service.draining();
        // No other process could take the run over, so only a drain interrupts it.
        let never_interrupted = CancellationToken::new();
        let mut backoff = FIRST_BACKOFF;
        loop {
            let acquiring = cancelled.run_until_cancelled(self.slots.acquire(&tenant));
            let Some(permits) = draining.run_until_cancelled(acquiring).await else { return };
            // Boxed, so that a task which only waits for its slot takes little memory.
            let driven = Box::pin(drive(&self.service, run, &never_interrupted)).await;
            drop(permits);
            match driven {
                Ok(Driven::Done | Driven::Parked) if self.forget_unless_woken(run) => return,
                Ok(Driven::Done | Driven::Parked) => continue,
                Ok(Driven::Interrupted) => {}
                Err(error) => tracing::warn!(%tenant, task = %run, "it is tried again in {backoff:?}: {error}"),
            }
            draining.run_until_cancelled(tokio::time::sleep(backoff)).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Returns false, and keeps the task, if it was woken while it was being driven.
    fn forget_unless_woken(&self, run: RunId) -> bool {
        let mut active = self.active.lock();
        if let Some(state) = active.get_mut(&run)
            && state.is_woken
        {
            state.is_woken = false;
            return false;
        }
        active.remove(&run);
        true
    }
}

/// Bounds the live runs of the process and of each tenant, and lets the tenants take turns.
struct RunSlots {
    process: Semaphore,
    tenants: HashMap<Tenant, TenantSlots>,
}

struct TenantSlots {
    own: Semaphore,
    /// Only the holder queues for one of the process's slots, so that each tenant has at most one task in that queue.
    front: tokio::sync::Mutex<()>,
}

impl RunSlots {
    fn new(max_runs: NonZeroU32, tenants: impl Iterator<Item = (Tenant, Option<NonZeroU32>)>) -> Self {
        let semaphore = |count: NonZeroU32| Semaphore::new(count.get() as usize);
        let tenants = tenants.map(|(name, limit)| {
            (name, TenantSlots { own: semaphore(limit.unwrap_or(max_runs)), front: Default::default() })
        });
        Self { process: semaphore(max_runs), tenants: tenants.collect() }
    }

    /// Waits for a slot of the tenant's and one of the process's. Dropping the future gives up its place in line.
    ///
    /// It gives `None` for a tenant that the settings do not have.
    async fn acquire(&self, tenant: &Tenant) -> Option<[SemaphorePermit<'_>; 2]> {
        let tenant = self.tenants.get(tenant)?;
        let own = tenant.own.acquire().await.ok()?;
        let _front = tenant.front.lock().await;
        let shared = self.process.acquire().await.ok()?;
        Some([own, shared])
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
        let slots =
            RunSlots::new(NonZeroU32::new(4).unwrap(), ["big", "small"].map(|name| (name.into(), None)).into_iter());
        let flood = join_all((0..1000).map(async |_| {
            let _permits = slots.acquire(&"big".into()).await.unwrap();
            sleep(RUN).await;
        }));
        let single = async {
            sleep(RUN * 3 / 2).await;
            let asked = Instant::now();
            drop(slots.acquire(&"small".into()).await.unwrap());
            asked.elapsed()
        };
        assert!(tokio::join!(flood, single).1 <= RUN);
    }
}
