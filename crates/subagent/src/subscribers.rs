//! Hands events to whoever listens. Nobody waits for a listener.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use depute_turn_runner::AgentId;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, error::TrySendError};

use crate::{Event, EventKind, RunId, Tenant};

/// How far a subscriber may fall behind before it misses events.
const BACKLOG: usize = 1 << 16;

/// A subscription. Dropping it unsubscribes.
#[derive(Debug)]
pub struct Events {
    queue: mpsc::Receiver<Event>,
    missed: Arc<AtomicU64>,
    /// The time, the run and the agent of the last event, which a `Lagged` event borrows.
    last: Option<(u64, RunId, AgentId)>,
}

impl Events {
    /// The next event, or `None` once the run has ended or the manager is gone. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Event> {
        // What is ready is taken without yielding, so that one subscriber keeps up with thousands of agents.
        let event = match self.try_next() {
            Some(event) => event,
            None => self.queue.recv().await?,
        };
        self.last = Some((event.at, event.run, event.agent));
        Some(event)
    }

    fn try_next(&mut self) -> Option<Event> {
        if let Ok(event) = self.queue.try_recv() {
            return Some(event);
        }
        // Whatever was missed came after all that was queued, so this is the place of the gap.
        let (at, run, agent) = self.last?;
        let missed = self.missed.swap(0, Relaxed);
        (missed > 0).then_some(Event { at, run, agent, position: None, kind: EventKind::Lagged { missed } })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Subscribers {
    /// Whether `all` has any, so that a run with no listener takes no lock.
    any: AtomicBool,
    all: Mutex<Vec<Subscriber>>,
}

#[derive(Debug)]
struct Subscriber {
    queue: mpsc::Sender<Event>,
    missed: Arc<AtomicU64>,
    /// Set if it may hear only of this tenant's runs.
    only: Option<Tenant>,
}

impl Subscribers {
    pub(crate) fn subscribe(&self, only: Option<Tenant>) -> Events {
        let (sender, queue) = mpsc::channel(BACKLOG);
        let missed = Arc::<AtomicU64>::default();
        let mut all = self.all.lock();
        all.push(Subscriber { queue: sender, missed: missed.clone(), only });
        self.any.store(true, Relaxed);
        Events { queue, missed, last: None }
    }

    pub(crate) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub(crate) fn send(&self, event: &Event, tenant: Option<&Tenant>) {
        let mut all = self.all.lock();
        // After one miss, all are missed until the subscriber has caught up, so that there is one gap to report.
        all.retain(|Subscriber { queue, missed, only }| match queue.try_reserve() {
            Err(TrySendError::Closed(())) => false,
            _ if only.is_some() && only.as_ref() != tenant => true,
            Ok(place) if missed.load(Relaxed) == 0 => {
                place.send(event.clone());
                true
            }
            _ => {
                missed.fetch_add(1, Relaxed);
                true
            }
        });
        self.any.store(!all.is_empty(), Relaxed);
    }

    pub(crate) fn close(&self) {
        self.all.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_subscriber_holds_a_bounded_backlog_and_is_told_what_it_missed() {
        let (subscribers, run) = (Subscribers::default(), RunId::random());
        let mut events = subscribers.subscribe(None);
        for steps in 0..BACKLOG + 5 {
            subscribers.send(
                &Event { at: 0, run, agent: run.root(), position: None, kind: EventKind::Replied { steps } },
                None,
            );
        }
        subscribers.close();
        for steps in 0..BACKLOG {
            assert_eq!(events.next().await.unwrap().kind, EventKind::Replied { steps });
        }
        assert_eq!(events.next().await.unwrap().kind, EventKind::Lagged { missed: 5 });
        assert_eq!(events.next().await, None);
    }
}
