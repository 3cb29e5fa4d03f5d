//! The limit on working sub-agents, shared fairly among runs.

use std::{num::NonZeroUsize, sync::Arc};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// The slots of one manager.
#[derive(Clone, Debug)]
pub(crate) struct Slots(Arc<Semaphore>);

impl Slots {
    pub(crate) fn new(limit: NonZeroUsize) -> Self {
        Self(Arc::new(Semaphore::new(limit.get().min(Semaphore::MAX_PERMITS))))
    }

    pub(crate) fn free(&self) -> usize {
        self.0.available_permits()
    }

    pub(crate) fn queue(&self) -> SlotQueue {
        SlotQueue { slots: self.clone(), turnstile: Mutex::new(()) }
    }
}

/// One run's way to the slots. Only the head of each run's queue waits at the semaphore, which serves in order of
/// arrival, so runs take turns however long their queues are.
#[derive(Debug)]
pub(crate) struct SlotQueue {
    slots: Slots,
    turnstile: Mutex<()>,
}

impl SlotQueue {
    /// Dropping the permit frees the slot; dropping the future leaves the queue.
    pub(crate) async fn acquire(&self) -> Option<OwnedSemaphorePermit> {
        let _head = self.turnstile.lock().await;
        self.slots.0.clone().acquire_owned().await.ok()
    }
}
