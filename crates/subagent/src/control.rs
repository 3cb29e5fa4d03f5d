//! The handles on one launch of an agent: how it is stopped, and how it is awaited.

use std::sync::{Arc, OnceLock};

use depute_turn_runner::{AgentId, DelegateRecord, Stop};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

/// A started agent. Clones can all be awaited. Dropping one leaves the agent running.
#[derive(Clone, Debug)]
pub struct AgentHandle {
    id: AgentId,
    done: Arc<SetOnce<Box<DelegateRecord>>>,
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

    /// Waits as [`wait`](Self::wait) does, without copying the record.
    pub(crate) async fn stopped(&self) {
        self.done.wait().await;
    }

    /// Its record, if it has stopped.
    pub(crate) fn record(&self) -> Option<&DelegateRecord> {
        self.done.get().map(|record| &**record)
    }

    pub(crate) fn resolve(&self, record: DelegateRecord) {
        // An agent ends once, so this is the first.
        let _ = self.done.set(record.into());
    }
}

/// The run's hold on a live agent. An agent gets a new one each time that it starts or resumes.
#[derive(Debug)]
pub(crate) struct Control {
    handle: AgentHandle,
    /// A child of the parent's token, so that a child spawned during a cancellation is born cancelled.
    cancel: CancellationToken,
    /// Why it was cancelled, if that began here and not above.
    reason: OnceLock<Box<Stop>>,
    awaited: Mutex<Awaited>,
}

/// The children that an agent waits for, or is about to.
#[derive(Debug, Default)]
struct Awaited {
    all_of: Vec<AgentId>,
    first_of: Vec<AgentId>,
}

impl Control {
    pub(crate) fn new(id: AgentId, above: &CancellationToken) -> Arc<Self> {
        let handle = AgentHandle::new(id);
        let cancel = above.child_token();
        Arc::new(Self { handle, cancel, reason: OnceLock::new(), awaited: Mutex::default() })
    }

    pub(crate) fn handle(&self) -> &AgentHandle {
        &self.handle
    }

    /// Fires when the agent is told to stop, or is ending by itself.
    pub(crate) fn token(&self) -> &CancellationToken {
        &self.cancel
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.cancel.is_cancelled()
    }

    pub(crate) fn stop(&self, reason: Stop) {
        if !self.is_ending() {
            self.reason.get_or_init(|| reason.into());
            self.cancel.cancel();
        }
    }

    pub(crate) fn reason(&self) -> Option<Stop> {
        self.reason.get().map(|reason| Stop::clone(reason))
    }

    pub(crate) fn will_await(&self, child: AgentId) {
        self.awaited.lock().all_of.push(child);
    }

    pub(crate) fn will_await_first_of(&self, children: Vec<AgentId>) {
        self.awaited.lock().first_of = children;
    }

    pub(crate) fn clear_awaited(&self) {
        *self.awaited.lock() = Awaited::default();
    }

    /// Whether its wait lasts for as long as the children that are live stay so.
    pub(crate) fn must_keep_waiting(&self, is_live: impl Fn(&AgentId) -> bool) -> bool {
        let Awaited { all_of, first_of } = &*self.awaited.lock();
        // Children tend to stop in the order of their admission, so a live one is found soonest from the end.
        all_of.iter().rev().any(&is_live) || (!first_of.is_empty() && first_of.iter().all(is_live))
    }
}
