//! Gets a decision on a call: from an earlier yes, from the run's approver, or from whoever decides its question.

use std::sync::Arc;

use async_trait::async_trait;
use depute_config::{PermissionMode, text::digest};
use depute_turn_runner::{AgentId, ApprovalRequest, Approver, Decision, Ruling, Stop};

use crate::{
    Activity, Record,
    agent::LiveAgent,
    live::{LiveRun, RunGuard},
    record::Asked,
};

/// The ruling on the call that `key` names among those of `agent`, or else of the host's own loop. An agent waits for
/// it without its slot.
///
/// Dropping the future leaves the question open.
pub(crate) async fn ask(
    run: &LiveRun,
    agent: Option<&LiveAgent>,
    key: &str,
    request: ApprovalRequest,
) -> Result<Ruling, Stop> {
    let id = agent.map_or(run.id().root(), LiveAgent::id);
    let approval = Approval { run, id, key };
    if let Some(ruling) = approval.decide_or_ask(&request) {
        return run.check_fault().map(|()| ruling).map_err(Stop::failed);
    }
    match agent {
        Some(agent) => Ok(agent.without_slot(Activity::AwaitingApproval, approval.wait(request)).await),
        // No task is there to drop this wait when the run stops.
        None => {
            let ruling = run.token().run_until_cancelled(approval.wait(request)).await;
            ruling.ok_or_else(|| run.halted().unwrap_or_else(|| Stop::failed("the run stopped")))
        }
    }
}

/// The approval of one call, which `key` names among those of the agent `id`.
struct Approval<'a> {
    run: &'a LiveRun,
    id: AgentId,
    key: &'a str,
}

impl Approval<'_> {
    /// Gives the ruling if nobody has to be waited for, and otherwise makes sure that the question is open.
    fn decide_or_ask(&self, request: &ApprovalRequest) -> Option<Ruling> {
        let guard = &mut self.run.lock();
        let agent = guard.agent(self.id);
        // A question is about what the call would do. If that has changed, whoever said yes has not seen it.
        let same = agent.questions.get(self.key).filter(|kept| {
            let is_refused = kept.ruling.as_ref().is_some_and(|ruling| !ruling.is_granted());
            kept.asked.preview == request.preview || is_refused
        });
        if let Some(ruling) = same.and_then(|kept| kept.ruling.clone()) {
            return Some(ruling);
        }
        let is_asked = same.is_some();
        let is_in_thread = agent.thread.history().is_open(self.key);
        let has_question = agent.questions.get(self.key).is_some();
        let at_once = self.decision_without_asking(guard, request);
        // An outdated question is replaced even if nobody need answer, since no question can be decided twice.
        if !is_asked && (at_once.is_none() || has_question) {
            let asked =
                Asked { key: self.key.to_owned(), call: request.call.clone(), preview: request.preview.clone() };
            guard.commit(self.id, Record::Asked(asked.into()));
        }
        let ruling = Ruling::from(at_once?);
        if is_in_thread || has_question {
            self.record_ruling(guard, ruling.clone());
        }
        Some(ruling)
    }

    /// A yes if an earlier one covers the call, and a no if there is nobody to ask.
    fn decision_without_asking(&self, guard: &RunGuard<'_>, request: &ApprovalRequest) -> Option<Decision> {
        if self.is_covered(guard, request) {
            return Some(Decision::Once);
        }
        let options = self.run.options();
        let can_ask = options.approver.is_some() || options.parks;
        if can_ask { None } else { Some(Decision::Deny) }
    }

    fn record_ruling(&self, guard: &mut RunGuard<'_>, ruling: Ruling) {
        guard.commit(self.id, Record::Decided { key: self.key.to_owned(), ruling });
    }

    /// Whether an earlier yes, for a time or for a pattern of commands, covers the call.
    fn is_covered(&self, guard: &RunGuard<'_>, request: &ApprovalRequest) -> bool {
        let patterns = guard.state().approved_commands.get(&request.call.name);
        let is_timed = guard.agent(self.id).thread.has_approval_for(request, self.run.now());
        // Each `apply` brings another agent's work, which a timed yes for an earlier one has not seen.
        (is_timed && !depute_turn_runner::is_reserved_name(&request.call.name))
            || patterns.is_some_and(|patterns| request.is_covered_by(patterns))
    }

    /// Waits until the open question is decided, by whoever is first.
    async fn wait(&self, request: ApprovalRequest) -> Ruling {
        let ruling = tokio::select! {
            biased;
            ruling = self.decided_elsewhere(&request) => ruling,
            ruling = self.put_to_approver(request.clone()) => ruling,
        };
        let guard = &mut self.run.lock();
        if let Some(earlier) = self.ruling(guard) {
            return earlier;
        }
        self.record_ruling(guard, ruling.clone());
        ruling
    }

    /// Waits for a decision that does not come from the approver: the host's, or a yes to another question whose
    /// pattern covers this one.
    async fn decided_elsewhere(&self, request: &ApprovalRequest) -> Ruling {
        loop {
            let next = self.run.next_decision();
            {
                let guard = self.run.lock();
                let covered = || self.is_covered(&guard, request).then(|| Decision::Once.into());
                if let Some(ruling) = self.ruling(&guard).or_else(covered) {
                    return ruling;
                }
            }
            next.await;
        }
    }

    async fn put_to_approver(&self, mut request: ApprovalRequest) -> Ruling {
        let options = self.run.options();
        let Some(approver) = options.approver.as_ref().filter(|_| !options.parks) else {
            return std::future::pending().await;
        };
        request.agent = Some(self.id);
        request.lineage = self.run.lock().state().names_down_to(self.id);
        let _turn = self.run.approver_turn().await;
        let ruling = approver.decide(request).await;
        // Recorded before the turn passes on, so that the next question can be covered by this answer.
        let guard = &mut self.run.lock();
        if self.ruling(guard).is_none() {
            self.record_ruling(guard, ruling.clone());
        }
        ruling
    }

    /// A question that is gone, as when its agent has stopped, counts as refused.
    fn ruling(&self, guard: &RunGuard<'_>) -> Option<Ruling> {
        match guard.agent(self.id).questions.get(self.key) {
            Some(question) => question.ruling.clone(),
            None => Some(Decision::Deny.into()),
        }
    }
}

/// The approver that an external agent is given.
pub(crate) struct ExternalApprover {
    agent: Arc<LiveAgent>,
    /// Whether it can be stopped at a question, and go on later.
    can_be_parked: bool,
}

impl ExternalApprover {
    pub(crate) fn new(agent: Arc<LiveAgent>, can_be_parked: bool) -> Self {
        Self { agent, can_be_parked }
    }

    /// Its clock stands still while any of its questions is open. It keeps its slot, since it may go on working.
    fn update_activity(&self) {
        let id = self.agent.id();
        let mut guard = self.agent.run().lock();
        let agent = guard.agent(id);
        let is_waiting = agent.questions.any_open();
        let activity = if is_waiting { Activity::AwaitingApproval } else { Activity::Working };
        if agent.clock.activity().is_some_and(|present| present != activity) {
            guard.commit(id, Record::Activity(activity));
        }
    }
}

#[async_trait]
impl Approver for ExternalApprover {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        self.decide(request).await.decision()
    }

    async fn decide(&self, request: ApprovalRequest) -> Ruling {
        let run = self.agent.run();
        let parks = run.options().parks;
        let mode = self.agent.resolved().map(|resolved| resolved.authority.mode());
        let may_ask = mode >= Some(PermissionMode::Default) && (self.can_be_parked || !parks);
        if !may_ask || self.agent.control().is_ending() {
            return Decision::Deny.into();
        }
        // Its calls' own ids may be missing or repeated. After a park it makes the call anew, and must find the decision.
        let key = if parks {
            digest(format!("{} {}", request.call.name, request.call.arguments))
        } else {
            AgentId::random().to_string()
        };
        let approval = Approval { run, id: self.agent.id(), key: &key };
        if let Some(ruling) = approval.decide_or_ask(&request) {
            return ruling;
        }
        self.update_activity();
        let _on_any_exit = WithdrawOnDrop { approver: self, approval: &approval };
        approval.wait(request).await
    }
}

/// An external agent may give up a question and go on. It then counts as refused, so that the agent's clock runs again.
struct WithdrawOnDrop<'a> {
    approver: &'a ExternalApprover,
    approval: &'a Approval<'a>,
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        let run = self.approval.run;
        // It is being stopped, perhaps to wait in the journal for this very decision.
        if run.options().parks && self.approver.agent.control().is_ending() {
            return;
        }
        let mut guard = run.lock();
        if self.approval.ruling(&guard).is_none() {
            self.approval.record_ruling(&mut guard, Ruling::deny("the agent withdrew it"));
        }
        drop(guard);
        self.approver.update_activity();
    }
}
