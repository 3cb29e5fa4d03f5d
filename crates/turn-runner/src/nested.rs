//! Delegation without a manager: each worker is a nested turn, and depth is one.

use std::{panic::AssertUnwindSafe, sync::Arc};

use async_trait::async_trait;
use depute_config::IsolationMode;
use depute_llm::History;
use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use crate::{
    AgentId, Answer, ApprovalRequest, Approver, Decision, DelegateDescriptor, DelegateRecord, Delegation, Delegator,
    DelegatorCall, Pending, Refusal, RefusalReason, RunTurnOptions, Status, Stop, TurnOutcome, TurnServices,
    find_by_name, find_descriptor, run_turn_with, spans,
};

pub(crate) struct NestedTurns<'a> {
    options: &'a RunTurnOptions,
    services: &'a TurnServices,
    records: Mutex<Vec<DelegateRecord>>,
}

impl<'a> NestedTurns<'a> {
    pub(crate) fn new(options: &'a RunTurnOptions, services: &'a TurnServices) -> Self {
        Self { options, services, records: Mutex::default() }
    }

    pub(crate) fn into_records(self) -> Vec<DelegateRecord> {
        self.records.into_inner()
    }

    fn start(&self, delegation: Delegation) -> Result<Pending, Answer> {
        let name = &delegation.target_agent_id;
        let target = find_descriptor(&self.options.delegate_descriptors, name);
        let target = target.map_err(|error| Answer::Refused(Refusal::unmatched(name, &error)))?;
        if delegation.isolation == Some(IsolationMode::Worktree) {
            return Err(Answer::Error("This host has no worktrees.".into()));
        }
        let (tools, context) = (self.services.tools.clone(), &self.services.context);
        let under = |approver| Arc::new(Under { parent: context.agent().to_owned(), approver }) as _;
        let services = TurnServices {
            approver: self.services.approver.clone().map(under),
            delegator: Some(Arc::new(TooDeep)),
            result_schema: delegation.result_schema.clone(),
            ..TurnServices::new(target.agent_id.as_str(), tools, context.folder().clone())
        };
        let span = spans::agent(&Span::current(), &target.agent_id, &target.provider_name, &target.model);
        let worker = work(target.clone(), delegation.prompt(), services).instrument(span);
        let task = AbortOnDropHandle::new(tokio::spawn(worker));
        Ok(Pending::Waiting(task.map(|done| done.map_or_else(|e| Answer::Error(e.to_string()), Answer::from)).boxed()))
    }
}

async fn work(target: DelegateDescriptor, prompt: String, services: TurnServices) -> DelegateRecord {
    let mut history = History::from_prompt(prompt);
    let turn = run_turn_with(&target.provider, &mut history, (&target).into(), services);
    let outcome = AssertUnwindSafe(turn).catch_unwind().await.unwrap_or_else(|panic| {
        let Stop { status, message } = Stop::panicked(&*panic);
        // What the turn had done is lost with it.
        TurnOutcome { status, error: Some(message), has_unlisted_changes: true, ..TurnOutcome::running(0) }
    });
    if outcome.status != Status::Completed {
        spans::record_error(&Span::current(), outcome.status);
    }
    let first_choice = || (target.provider_name.as_str().into(), target.model.as_str().into());
    let (resolved_provider, resolved_model) =
        outcome.answered_by.map_or_else(first_choice, |by| (by.provider, by.model));
    DelegateRecord {
        status: outcome.status,
        resolved_provider,
        resolved_model,
        steps: outcome.steps,
        tool_calls: outcome.tool_calls,
        files_changed: outcome.files_changed.into_iter().collect(),
        has_unlisted_changes: outcome.has_unlisted_changes,
        usage: outcome.usage,
        cost_usd: None,
        result: outcome.text.into(),
        error: outcome.error,
        ..DelegateRecord::queued(AgentId::random(), target.agent_id.as_str().into())
    }
}

#[async_trait]
impl Delegator for NestedTurns<'_> {
    async fn begin(&self, _: &str, call: DelegatorCall) -> Pending {
        match call {
            DelegatorCall::Delegate(delegation) => self.start(delegation).unwrap_or_else(Pending::Ready),
            DelegatorCall::Child(_) => Pending::Ready(Answer::Error("This host has no such tool.".into())),
            DelegatorCall::Handoff(request) => {
                let name = &request.child_agent_id;
                Pending::Ready(match find_by_name(&self.options.handoff_targets, name, |id| id) {
                    Ok(_) => Answer::HandedOff,
                    Err(error) => Answer::Refused(Refusal::unmatched(name, &error)),
                })
            }
        }
    }

    async fn wait(&self, pending: Vec<Pending>) -> Vec<Answer> {
        let answers = join_all(pending.into_iter().map(Pending::answer)).await;
        for answer in &answers {
            if let Answer::Agent { record, .. } = answer {
                self.records.lock().push((**record).clone());
            }
        }
        answers
    }

    async fn news(&self, _: bool) -> Option<String> {
        None
    }
}

/// The delegator of a nested worker.
struct TooDeep;

#[async_trait]
impl Delegator for TooDeep {
    async fn begin(&self, _: &str, call: DelegatorCall) -> Pending {
        Pending::Ready(match call {
            DelegatorCall::Delegate(it) => {
                Answer::Refused(Refusal::new(&it.target_agent_id, RefusalReason::DepthLimit))
            }
            DelegatorCall::Child(_) | DelegatorCall::Handoff(_) => Answer::Error("You have no such tool.".into()),
        })
    }

    async fn wait(&self, pending: Vec<Pending>) -> Vec<Answer> {
        join_all(pending.into_iter().map(Pending::answer)).await
    }

    async fn news(&self, _: bool) -> Option<String> {
        None
    }
}

/// Passes a worker's asks on, with its parent added to the lineage.
struct Under {
    parent: String,
    approver: Arc<dyn Approver>,
}

#[async_trait]
impl Approver for Under {
    async fn approve(&self, mut request: ApprovalRequest) -> Decision {
        request.lineage.insert(0, self.parent.clone());
        self.approver.approve(request).await
    }
}
