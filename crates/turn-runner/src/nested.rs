//! Delegation without a manager: each worker is a nested turn, and depth is one.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use depute_config::IsolationMode;
use depute_llm::{History, Tuning};
use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use crate::{
    AgentId, Answer, ApprovalRequest, Approver, Assignment, Charge, Decision, DelegateDescriptor, DelegateRecord,
    Delegation, Delegator, DelegatorCall, OfferedTargets, Pending, Refusal, RefusalReason, Ruling, Spending, Status,
    Stop, TurnServices, find_by_name, find_descriptor, memory::MemoryThread, spans,
};

/// The [`Delegator`] of a turn that was given none.
pub(crate) struct NestedTurns<'a> {
    targets: &'a OfferedTargets,
    services: &'a TurnServices,
    records: Mutex<Vec<DelegateRecord>>,
}

impl<'a> NestedTurns<'a> {
    pub(crate) fn new(targets: &'a OfferedTargets, services: &'a TurnServices) -> Self {
        Self { targets, services, records: Mutex::default() }
    }

    pub(crate) fn into_records(self) -> Vec<DelegateRecord> {
        self.records.into_inner()
    }

    fn start(&self, delegation: Delegation) -> Result<Pending, Answer> {
        let name = &delegation.target_agent_id;
        let target = find_descriptor(&self.targets.descriptors, name);
        let target = target.map_err(|error| Answer::Refused(Refusal::unmatched(name, &error)))?;
        if delegation.isolation == Some(IsolationMode::Worktree) {
            return Err(Answer::Error("This host has no worktrees.".into()));
        }
        let has_choice = delegation.check.is_some() || delegation.model.is_some() || delegation.effort.is_some();
        if has_choice || delegation.fork == Some(true) {
            return Err(Answer::Error("This host takes no `check`, `fork`, `model` or `effort`.".into()));
        }
        let tools = self.services.tools.clone();
        let context = &self.services.context;
        let under = |approver| Arc::new(WorkerApprover { parent: context.agent().to_owned(), approver }) as _;
        let services = TurnServices {
            approver: self.services.approver.clone().map(under),
            result_schema: delegation.result_schema.clone(),
            ..TurnServices::new(target.agent_id.as_str(), tools, context.folder().clone())
        };
        let span = spans::agent(&Span::current(), &target.agent_id, &target.provider_name, &target.model);
        let worker = work(target.clone(), delegation.prompt(), services).instrument(span);
        let task = AbortOnDropHandle::new(tokio::spawn(worker));
        let answer = task.map(|joined| match joined {
            Ok(record) => Answer::from(record),
            Err(error) => Answer::Error(error.to_string()),
        });
        Ok(Pending::Waiting(answer.boxed()))
    }
}

async fn work(target: DelegateDescriptor, prompt: String, services: TurnServices) -> DelegateRecord {
    let mut record = DelegateRecord::queued(AgentId::random(), target.agent_id.as_str().into());
    record.resolved_provider = target.provider_name.as_str().into();
    record.resolved_model = target.model.as_str().into();

    let assignment = Assignment::new(target, Tuning::default(), OfferedTargets::default());
    let mut history = History::from_prompt(prompt);
    let thread = MemoryThread::new(&mut history, &services);
    let too_deep = TooDeep::default();
    match AssertUnwindSafe(thread.run(&assignment, &too_deep)).catch_unwind().await {
        Ok(outcome) => {
            if let Some(model) = outcome.answered_by {
                record.resolved_provider = model.provider;
                record.resolved_model = model.model;
            }
            record.status = outcome.status;
            record.steps = outcome.steps;
            record.tool_calls = outcome.tool_calls;
            record.files_changed = outcome.files_changed.into_iter().collect();
            record.has_unlisted_changes = outcome.has_unlisted_changes;
            record.charge(outcome.spending);
            record.result = outcome.text.into();
            record.error = outcome.error;
        }
        Err(panic) => {
            let Stop { status, message } = Stop::panicked(&*panic);
            record.status = status;
            record.error = Some(message);
            // It may have been in the middle of a request or a call.
            record.charge(Spending::exact(Charge { cost_usd: None, ..Charge::ZERO }));
            record.has_unlisted_changes = true;
        }
    }
    record.helpers_refused = too_deep.refused.load(Relaxed);
    if record.status != Status::Completed {
        spans::record_error(&Span::current(), record.status);
    }
    record
}

#[async_trait]
impl Delegator for NestedTurns<'_> {
    async fn begin(&self, _: &str, call: DelegatorCall) -> Pending {
        match call {
            DelegatorCall::Delegate(delegation) => self.start(delegation).unwrap_or_else(Pending::Ready),
            DelegatorCall::Child(_) => Pending::Ready(Answer::Error("This host has no such tool.".into())),
            DelegatorCall::Handoff(request) => {
                let name = &request.child_agent_id;
                Pending::Ready(match find_by_name(&self.targets.handoffs, name, |id| id) {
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
}

/// The delegator of a nested worker, which refuses every delegation and counts them.
#[derive(Default)]
struct TooDeep {
    refused: AtomicUsize,
}

#[async_trait]
impl Delegator for TooDeep {
    async fn begin(&self, _: &str, call: DelegatorCall) -> Pending {
        Pending::Ready(match call {
            DelegatorCall::Delegate(delegation) => {
                self.refused.fetch_add(1, Relaxed);
                Answer::Refused(Refusal::new(&delegation.target_agent_id, RefusalReason::DepthLimit))
            }
            DelegatorCall::Child(_) | DelegatorCall::Handoff(_) => Answer::Error("You have no such tool.".into()),
        })
    }

    async fn wait(&self, pending: Vec<Pending>) -> Vec<Answer> {
        join_all(pending.into_iter().map(Pending::answer)).await
    }
}

/// Passes a worker's asks on, with its parent added to the lineage.
struct WorkerApprover {
    parent: String,
    approver: Arc<dyn Approver>,
}

#[async_trait]
impl Approver for WorkerApprover {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        self.decide(request).await.decision()
    }

    async fn decide(&self, mut request: ApprovalRequest) -> Ruling {
        request.lineage.insert(0, self.parent.clone());
        self.approver.decide(request).await
    }
}
