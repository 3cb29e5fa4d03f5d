//! The handle on one life of an agent: how it is stopped, how it is awaited, and how long it has worked.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use depute_turn_runner::{AgentId, DelegateRecord, Stop};
use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::Instant};
use tokio_util::sync::CancellationToken;

/// A started agent. Clones can all be awaited. Dropping one leaves the agent running.
#[derive(Clone, Debug)]
pub struct AgentHandle {
    pub(crate) id: AgentId,
    pub(crate) done: Arc<SetOnce<Box<DelegateRecord>>>,
}

impl AgentHandle {
    pub(crate) fn new(id: AgentId) -> Self {
        Self { id, done: Arc::default() }
    }

    pub(crate) fn finished(record: DelegateRecord) -> Self {
        Self { id: record.id, done: Arc::new(SetOnce::new_with(Some(record.into()))) }
    }

    /// The agent's id.
    pub fn id(&self) -> AgentId {
        self.id
    }

    /// Waits until the agent and all its descendants have stopped. Dropping the future changes nothing.
    pub async fn wait(&self) -> DelegateRecord {
        DelegateRecord::clone(self.done.wait().await)
    }
}

/// Lineage as the manager holds it. An agent gets a new one each time that it starts or resumes.
#[derive(Debug)]
pub(crate) struct Control {
    pub(crate) handle: AgentHandle,
    /// A child of the parent's token, so that a child spawned during a cancellation is born cancelled.
    pub(crate) cancel: CancellationToken,
    /// Why it was cancelled, if that began here and not above.
    pub(crate) reason: OnceLock<Stop>,
    parent: Option<Arc<Control>>,
    clock: Mutex<Clock>,
}

/// Runs while the agent, or a descendant, is working. So time in the queue or at the approver counts against nobody.
#[derive(Debug, Default)]
struct Clock {
    /// The agent itself if it works, and each child whose clock runs.
    busy: isize,
    since: Option<Instant>,
    used: Duration,
}

impl Control {
    pub(crate) fn new(id: AgentId, parent: Option<Arc<Self>>, run: &CancellationToken) -> Arc<Self> {
        let cancel = parent.as_ref().map_or(run, |parent| &parent.cancel).child_token();
        Arc::new(Self {
            handle: AgentHandle::new(id),
            cancel,
            reason: OnceLock::new(),
            parent,
            clock: Mutex::default(),
        })
    }

    pub(crate) fn stop(&self, reason: Stop) {
        if !self.cancel.is_cancelled() {
            self.reason.get_or_init(|| reason);
            self.cancel.cancel();
        }
    }

    /// The time on the clock, and whether it is running.
    pub(crate) fn worked(&self) -> (Duration, bool) {
        let clock = self.clock.lock();
        (clock.used + clock.since.map_or(Duration::ZERO, |since| since.elapsed()), clock.since.is_some())
    }

    /// Counts the agent as working until the guard is dropped.
    pub(crate) fn work(self: &Arc<Self>) -> Shift {
        Shift::new(self, 1)
    }

    /// Counts a working agent as idle until the guard is dropped.
    pub(crate) fn rest(self: &Arc<Self>) -> Shift {
        Shift::new(self, -1)
    }

    fn shift(&self, by: isize) {
        for control in std::iter::successors(Some(self), |control| control.parent.as_deref()) {
            let mut clock = control.clock.lock();
            clock.busy += by;
            match (clock.busy > 0, clock.since) {
                (true, None) => clock.since = Some(Instant::now()),
                (false, Some(since)) => (clock.used, clock.since) = (clock.used + since.elapsed(), None),
                _ => return,
            }
        }
    }
}

#[derive(Debug)]
#[must_use]
pub(crate) struct Shift {
    control: Arc<Control>,
    by: isize,
}

impl Shift {
    fn new(control: &Arc<Control>, by: isize) -> Self {
        control.shift(by);
        Self { control: control.clone(), by }
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        self.control.shift(-self.by);
    }
}
