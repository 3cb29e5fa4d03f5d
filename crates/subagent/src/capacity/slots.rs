//! The limits on working sub-agents, shared fairly among runs.

use std::{num::NonZeroUsize, sync::Arc};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// The slots of a manager, or a narrower limit within them, such as a tenant's.
#[derive(Clone, Debug)]
pub(crate) struct Slots {
    limit: NonZeroUsize,
    own: Arc<Semaphore>,
    wider: Option<Arc<Slots>>,
}

/// A place under each of the limits. Dropping it frees them.
#[derive(Debug)]
pub(crate) struct Slot {
    _own: OwnedSemaphorePermit,
    _wider: Vec<OwnedSemaphorePermit>,
}

impl Slots {
    pub(crate) fn new(limit: NonZeroUsize) -> Self {
        Self { limit, own: Arc::new(Semaphore::new(limit.get().min(Semaphore::MAX_PERMITS))), wider: None }
    }

    /// At most `limit` of these at once.
    pub(crate) fn at_most(&self, limit: NonZeroUsize) -> Self {
        if limit < self.limit { Self { wider: Some(self.clone().into()), ..Self::new(limit) } } else { self.clone() }
    }

    pub(crate) fn free(&self) -> usize {
        self.own.available_permits().min(self.wider.as_ref().map_or(usize::MAX, |wider| wider.free()))
    }

    pub(crate) fn queue(self) -> SlotQueue {
        SlotQueue { slots: self, turnstile: Mutex::new(()) }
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
    /// Dropping the future leaves the queue. The narrowest limit comes first, so that a tenant at its own limit holds no
    /// slot that another could use.
    pub(crate) async fn acquire(&self) -> Option<Slot> {
        let _head = self.turnstile.lock().await;
        let own = self.slots.own.clone().acquire_owned().await.ok()?;
        let mut wider = Vec::new();
        let mut next = self.slots.wider.as_deref();
        while let Some(slots) = next {
            wider.push(slots.own.clone().acquire_owned().await.ok()?);
            next = slots.wider.as_deref();
        }
        Some(Slot { _own: own, _wider: wider })
    }
}
