//! The handle on one life of an agent: how it is stopped, how it is awaited, and how long it has worked.

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use depute_turn_runner::{AgentId, DelegateRecord, Stop};
use futures_util::FutureExt;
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

/// Stands still while the agent is *stalled*: it queues or waits for an approval, or it waits for children that are
/// all stalled. A change travels up only as far as it changes that, so work that flows costs the same at any depth.
#[derive(Debug, Default)]
struct Clock {
    /// The counts are signed, since changes from several threads may arrive out of order.
    own_stalls: isize,
    waits_for_children: isize,
    children: isize,
    stalled_children: isize,
    /// `None` while it is stalled.
    since: Option<Instant>,
    used: Duration,
}

/// One of a clock's counts.
type Count = fn(&mut Clock) -> &mut isize;

impl Clock {
    fn is_stalled(&self) -> bool {
        self.own_stalls > 0 || (self.waits_for_children > 0 && (1..=self.stalled_children).contains(&self.children))
    }
}

impl Control {
    pub(crate) fn new(id: AgentId, parent: Option<Arc<Self>>, run: &CancellationToken) -> Arc<Self> {
        let cancel = parent.as_ref().map_or(run, |parent| &parent.cancel).child_token();
        let clock = Mutex::new(Clock { since: Some(Instant::now()), ..Clock::default() });
        Arc::new(Self { handle: AgentHandle::new(id), cancel, reason: OnceLock::new(), parent, clock })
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

    /// Counts the agent among its parent's live children.
    pub(crate) fn join_parent(&self) -> Option<Counted> {
        self.parent.as_ref().map(|parent| Counted::new(parent, |clock| &mut clock.children))
    }

    /// Counts the agent as stalled.
    pub(crate) fn stall(self: &Arc<Self>) -> Counted {
        Counted::new(self, |clock| &mut clock.own_stalls)
    }

    /// Counts the agent as waiting for its children.
    pub(crate) fn await_children(self: &Arc<Self>) -> Counted {
        Counted::new(self, |clock| &mut clock.waits_for_children)
    }

    /// Counts the agent as stalled, if it has to wait for `turn`.
    pub(crate) async fn queue<T>(self: &Arc<Self>, turn: impl Future<Output = T>) -> T {
        let mut turn = pin!(turn);
        if let Some(output) = turn.as_mut().now_or_never() {
            return output;
        }
        let _stalled = self.stall();
        turn.await
    }

    fn add(&self, mut count: Count, mut change: isize) {
        for control in std::iter::successors(Some(self), |control| control.parent.as_deref()) {
            let mut clock = control.clock.lock();
            *count(&mut clock) += change;
            match (clock.is_stalled(), clock.since) {
                (false, None) => (clock.since, change) = (Some(Instant::now()), -1),
                (true, Some(since)) => (clock.used, clock.since, change) = (clock.used + since.elapsed(), None, 1),
                _ => return,
            }
            count = |clock| &mut clock.stalled_children;
        }
    }
}

/// Adds one to a count of a clock, until it is dropped.
#[derive(Debug)]
#[must_use]
pub(crate) struct Counted {
    control: Arc<Control>,
    count: Count,
}

impl Counted {
    fn new(control: &Arc<Control>, count: Count) -> Self {
        control.add(count, 1);
        Self { control: control.clone(), count }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.control.add(self.count, -1);
    }
}
