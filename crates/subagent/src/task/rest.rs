//! A lead that answers while its background children work, so that a person need not wait for them.
//!
//! Such a lead *rests*: it stays live, and with it the run, its budget and its children. Only the host wakes it, with
//! a new prompt or with the children's results, so the two never race. Resting is no record. After a crash the lead
//! is resumed like any other, and waits for its children.

use std::sync::Arc;

use depute_turn_runner::{Outcome, Status, Stop};
use futures_util::future::select_all;

use crate::{
    Activity, AgentHandle, Record, RunReport,
    agent::LiveAgent,
    live::{LiveRun, Rest, RunGuard},
};

/// Whether a lead whose turn ended with `status` should rest. It also does after a failure that the next prompt may
/// not meet, since to end would cancel its children.
pub(crate) fn is_due(agent: &LiveAgent, status: Status) -> bool {
    let can_go_on = matches!(status, Status::Completed | Status::Failed | Status::StepLimit | Status::Cancelled);
    if !agent.may_rest() || !can_go_on {
        return false;
    }
    let guard = agent.run().lock();
    !guard.state().root().thread.history().has_open_calls() && !owed_children(&guard).is_empty()
}

/// Shows the host how the turn ended, and waits until the host wakes the lead.
pub(crate) async fn until_woken(lead: &LiveAgent, outcome: Outcome) {
    let mut rest = lead.run().rest().subscribe();
    let quarter = lead.resolved().map_or(usize::MAX, |resolved| resolved.quarter_of_window());
    let room = lead.run().config().max_result_bytes.min(quarter);
    let woken = async {
        lead.run().rest().send_replace(Rest::Resting { outcome, room });
        let _ = rest.wait_for(|rest| !matches!(rest, Rest::Resting { .. })).await;
    };
    lead.without_slot(Activity::AwaitingChildren, woken).await;
}

/// Cancels the turn of a lead that was woken, and returns whether it was in one.
pub(crate) fn cancel_turn(run: &LiveRun) -> bool {
    run.rest().send_if_modified(|rest| {
        let is_woken = matches!(rest, Rest::Woken);
        if is_woken {
            *rest = Rest::TurnCancelled;
        }
        is_woken
    })
}

/// Resolves once [`cancel_turn`] has cancelled the turn of `agent`, which can only be the lead.
pub(crate) async fn turn_cancelled(agent: &LiveAgent) {
    if !agent.may_rest() {
        return std::future::pending().await;
    }
    let mut rest = agent.run().rest().subscribe();
    let _ = Box::pin(rest.wait_for(|rest| matches!(rest, Rest::TurnCancelled))).await;
}

/// Leaves nothing open of a turn that was dropped. Only the background children go on.
pub(crate) async fn close_cancelled_turn(lead: &LiveAgent) -> Outcome {
    const WHY: &str = "the turn was cancelled";
    let run = lead.run();
    let id = lead.id();
    let in_foreground = run.lock().live_children(id, |_, child| !child.is_owed && !child.start.by_host);
    let stopping: Vec<_> = in_foreground.iter().map(|child| run.lock().cancel(child.id(), WHY)).collect();
    for child in stopping {
        child.stopped().await;
    }
    let guard = &mut run.lock();
    // Whatever it was about to be told is still due.
    guard.commit(id, Record::Delivering { children: Vec::new(), messages: 0 });
    guard.close_open_step(id);
    Outcome::stopped(Stop::new(Status::Cancelled, WHY), guard.agent(id).thread.partial_answer())
}

fn owed_children(guard: &RunGuard<'_>) -> Vec<AgentHandle> {
    let children = guard.state().root().children.iter().filter(|&&child| guard.agent(child).is_owed);
    children.map(|&child| guard.handle(child)).collect()
}

/// The host's hold on a lead that may answer while its background agents work. Made by
/// [`Run::let_lead_rest`](crate::Run::let_lead_rest).
///
/// A resting lead keeps its run open until it is [woken](Self::wake) or the run is stopped.
#[derive(Clone)]
pub struct RestingLead {
    run: Arc<LiveRun>,
}

impl RestingLead {
    pub(crate) fn allow(run: &Arc<LiveRun>) -> Self {
        run.rest().send_if_modified(|rest| {
            let is_first = matches!(rest, Rest::Forbidden);
            if is_first {
                *rest = Rest::Allowed;
            }
            is_first
        });
        Self { run: run.clone() }
    }

    /// Waits until the lead rests, which it may never do. The report has its answer, and its agents as they stand.
    /// Dropping the future changes nothing.
    pub async fn answer(&self) -> RunReport {
        let mut rest = self.run.rest().subscribe();
        loop {
            if let Some((outcome, _)) = self.resting() {
                return RunReport::of_prompt(self.run.lock().state(), outcome);
            }
            // The run holds the sender, and this holds the run.
            let _ = rest.changed().await;
        }
    }

    /// Whether the lead rests, and can be woken.
    pub fn is_resting(&self) -> bool {
        self.resting().is_some() && self.is_live(&self.run.lock())
    }

    /// Whether the lead began to rest, and since then one of its background agents, or the lead itself, has stopped.
    pub fn has_news(&self) -> bool {
        self.resting().is_some() && self.awaited().iter().any(|agent| agent.record().is_some())
    }

    /// Waits until it [has news](Self::has_news), or returns false once it does not rest. Dropping the future changes
    /// nothing.
    pub async fn news(&self) -> bool {
        let mut rest = self.run.rest().subscribe();
        if self.resting().is_none() {
            return false;
        }
        let awaited = self.awaited();
        tokio::select! {
            biased;
            _ = rest.changed() => false,
            _ = select_all(awaited.iter().map(|agent| Box::pin(agent.stopped()))) => true,
        }
    }

    /// Begins the lead's next turn, with the results of the agents that have stopped and then each of `messages`. The
    /// turn has steps of its own, but shares the budget and the spawn count. It does nothing unless the lead rests.
    pub fn wake(&self, messages: impl IntoIterator<Item = Arc<str>>) {
        let root = self.run.id().root();
        let guard = &mut self.run.lock();
        let Some((outcome, room)) = self.resting() else { return };
        if self.is_live(guard) {
            if guard.state().root().thread.should_withdraw(outcome.status) {
                guard.commit(root, Record::Withdrawn);
            }
            guard.tell_owed_results(root, room);
            for text in messages {
                guard.commit(root, Record::Sent { key: None, text });
            }
            guard.commit(root, Record::Woken);
        }
        self.run.rest().send_replace(Rest::Woken);
    }

    fn resting(&self) -> Option<(Outcome, usize)> {
        match &*self.run.rest().borrow() {
            Rest::Resting { outcome, room } => Some((outcome.clone(), *room)),
            _ => None,
        }
    }

    fn is_live(&self, guard: &RunGuard<'_>) -> bool {
        guard.control(self.run.id().root()).is_some_and(|lead| !lead.is_ending())
    }

    /// The lead, and the children whose results it is owed.
    fn awaited(&self) -> Vec<AgentHandle> {
        let guard = self.run.lock();
        let mut agents = owed_children(&guard);
        agents.push(guard.handle(self.run.id().root()));
        agents
    }
}

impl std::fmt::Debug for RestingLead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RestingLead").field(&self.run.id()).finish()
    }
}
