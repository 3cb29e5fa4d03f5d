//! Performs the actions of an open step: approvals, calls, and delegations. No other code dispatches a delegation.

use std::sync::Arc;

use depute_config::Access;
use depute_llm::{Message, Route, ToolCall, ToolContext, ToolOutput, ToolResult, ToolSpec, group};
use futures_util::future::join_all;
use tracing::Instrument;

use super::Surroundings;
use crate::{
    Action, Answer, ApprovalRequest, Batch, DelegatorCall, HandoffRequest, OfferedTargets, OpenCall, Stop,
    ThreadRecord, TurnEvent,
    action::{is_repeatable, next_calls},
    is_reserved_name, results_of, spans,
};

/// How many of one agent's reads run at once.
const PARALLEL_READS: usize = 16;

pub(crate) struct CallRunner<'a> {
    tools: Arc<[ToolSpec]>,
    targets: &'a OfferedTargets,
    around: &'a Surroundings<'a>,
    /// The context of `around`, with this agent's tools.
    context: ToolContext,
    /// Whether any model of the agent can be sent an image or a document.
    takes_attachments: bool,
}

impl<'a> CallRunner<'a> {
    pub(crate) fn new(tools: Arc<[ToolSpec]>, targets: &'a OfferedTargets, around: &'a Surroundings<'a>) -> Self {
        Self {
            context: around.context.clone().with_tools(tools.clone()),
            tools,
            targets,
            around,
            takes_attachments: true,
        }
    }

    /// Keeps attachments out of the results unless one of these models can read them.
    pub(super) fn for_routes(self, routes: &[Route]) -> Self {
        Self { takes_attachments: routes.iter().any(|route| route.endpoint.provider().reads_attachments()), ..self }
    }

    /// Answers every call of the open step, for a caller that makes its own requests.
    pub(crate) async fn close_step(&self) -> Result<(), Stop> {
        loop {
            let thread = self.around.store.thread();
            let action = next_calls(&thread, &self.tools, self.targets, &|call, spec| self.verdict(call, spec));
            drop(thread);
            match action {
                Some(Action::Ask(call)) => self.ask(&call).await?,
                Some(Action::Call(call, spec)) => self.run_alone(&call, &spec).await?,
                Some(Action::Gather(batch)) => {
                    // The caller has its own history, so there is no window to fit and no turn to hand off.
                    self.gather(batch, |_| usize::MAX).await?;
                }
                _ => return Ok(()),
            }
        }
    }

    pub(super) fn verdict(&self, call: &ToolCall, spec: &ToolSpec) -> Access {
        self.around.tools.verdict(call, &self.context, &spec.policy)
    }

    pub(super) async fn ask(&self, call: &ToolCall) -> Result<(), Stop> {
        let executor = self.around.tools;
        let mut request = ApprovalRequest::new(call.clone(), executor.preview(call, &self.context).await);
        request.commands = executor.commands(call);
        if let Some(spec) = self.tools.iter().find(|spec| spec.name() == call.name) {
            request.commands = spec.policy.needing_a_grant(request.commands);
            request.writes_files = spec.is_in(group::WRITE);
            request.is_sensitive = self.is_sensitive(call, spec);
        }
        self.around.store.ask(request).await
    }

    /// Whether the call would still need an approval if only secrets and protected files did.
    fn is_sensitive(&self, call: &ToolCall, spec: &ToolSpec) -> bool {
        let mut lenient = spec.clone();
        lenient.policy = spec.policy.asking_only_to_open();
        let others = self.tools.iter().filter(|other| other.name() != spec.name()).cloned();
        let context = self.context.clone().with_tools(others.chain([lenient.clone()]).collect::<Vec<_>>());
        self.around.tools.verdict(call, &context, &lenient.policy) != Access::Allow
    }

    /// Runs a call that nothing may run beside. Its start is recorded first, so that no resume repeats its effect.
    pub(super) async fn run_alone(&self, call: &OpenCall, spec: &ToolSpec) -> Result<(), Stop> {
        if spec.is_read_only() {
            let results = self.read(&[(call.clone(), spec.clone())]).await?;
            return self.push_results(results).await;
        }
        let Surroundings { store, hooks, .. } = *self.around;
        store.start(vec![ThreadRecord::Started { call: call.id.clone(), may_change_files: true }]).await?;
        hooks.record(TurnEvent::Acting(call)).await?;
        let output = self.execute(call).await;
        let is_exact = !output.has_unlisted_changes;
        store.record(ThreadRecord::Changed { files: output.files_changed.clone(), is_exact })?;
        if is_exact {
            hooks.record(TurnEvent::FilesChanged(&output.files_changed)).await?;
        }
        let results = self.screened([&**call], vec![result_of(call, output)]).await;
        self.push_results(results).await
    }

    /// Serves a batch, and returns the handoff that it made, if any. `room` gives the bytes that the agent can still
    /// read of so many delegations' results.
    pub(super) async fn gather(
        &self,
        batch: Batch,
        room: impl Fn(usize) -> usize,
    ) -> Result<Option<HandoffRequest>, Stop> {
        let Batch { mut results, reads, delegations } = batch;
        let delegator = self.around.delegator;
        let mut handoff = None;
        let mut calls = Vec::with_capacity(delegations.len());
        let mut pending = Vec::with_capacity(delegations.len());
        // Delegations begin first, so that the children work while the reads run.
        for (call, request) in delegations {
            if let DelegatorCall::Handoff(request) = &request {
                handoff = Some(request.clone());
            }
            pending.push(delegator.begin(&call.id, request).await);
            calls.push(call);
        }
        for group in reads.chunks(PARALLEL_READS) {
            results.extend(self.read(group).await?);
        }
        self.push_results(results).await?;
        if pending.is_empty() {
            return Ok(None);
        }
        let answers = delegator.wait(pending).await;
        if let ([call], [Answer::HandedOff]) = (&calls[..], &answers[..]) {
            // From this record, the next action answers the call itself and those after it.
            self.around.store.record(ThreadRecord::HandedOff(call.id.clone()))?;
            return Ok(handoff);
        }
        let allowance = self.allowance(calls.len(), room);
        let calls: Vec<&ToolCall> = calls.iter().map(|call| &**call).collect();
        let results = results_of(&calls, &answers, allowance);
        let results = self.screened(calls, results).await;
        self.push_results(results).await?;
        Ok(None)
    }

    /// The part of the step's one allowance that falls to `count` of its delegations.
    fn allowance(&self, count: usize, room: impl Fn(usize) -> usize) -> usize {
        let thread = self.around.store.thread();
        let calls = thread.history().last_reply().into_iter().flat_map(|reply| &reply.calls);
        let in_step = calls.filter(|call| is_reserved_name(&call.name)).count().max(count);
        let whole = self.targets.max_result_bytes.min(room(in_step));
        // `whole` may be `usize::MAX`, so the product needs the wider type.
        (whole as u128 * count as u128 / in_step as u128) as usize
    }

    /// Runs reads side by side. The start of each that is not safe to repeat is recorded first.
    async fn read(&self, reads: &[(OpenCall, ToolSpec)]) -> Result<Vec<ToolResult>, Stop> {
        let once_only = reads.iter().filter(|(_, spec)| !is_repeatable(spec));
        let started =
            |(call, _): &(OpenCall, _)| ThreadRecord::Started { call: call.id.clone(), may_change_files: false };
        let starts: Vec<_> = once_only.map(started).collect();
        if !starts.is_empty() {
            self.around.store.start(starts).await?;
        }
        for (call, _) in reads {
            self.around.hooks.record(TurnEvent::Reading(call)).await?;
        }
        let outputs = join_all(reads.iter().map(|(call, _)| self.execute(call))).await;
        let calls: Vec<&ToolCall> = reads.iter().map(|(call, _)| &**call).collect();
        let results = calls.iter().zip(outputs).map(|(call, output)| result_of(call, output)).collect();
        Ok(self.screened(calls, results).await)
    }

    /// The results of `calls`, in the same order, as the hooks leave them.
    async fn screened(
        &self,
        calls: impl IntoIterator<Item = &ToolCall>,
        mut results: Vec<ToolResult>,
    ) -> Vec<ToolResult> {
        if let Some(screen) = self.around.hooks.screen() {
            let screenings = calls.into_iter().zip(&mut results).map(|(call, result)| screen.after(call, result));
            Box::pin(join_all(screenings)).await;
        }
        results
    }

    async fn execute(&self, call: &ToolCall) -> ToolOutput {
        let span = spans::tool(call, self.context.agent());
        let mut output = self.around.tools.execute(call, &self.context).instrument(span.clone()).await;
        // In the history, it would fail every later request.
        if !self.takes_attachments && !output.attachments.is_empty() {
            output.attachments.clear();
            output.content += "\n[Your model takes no images or documents, so they are left out.]";
        }
        if output.is_error {
            spans::record_error(&span, "tool_error");
        }
        output
    }

    async fn push_results(&self, results: Vec<ToolResult>) -> Result<(), Stop> {
        if results.is_empty() { Ok(()) } else { self.around.push(Message::Results(results.into())).await }
    }
}

fn result_of(call: &ToolCall, output: ToolOutput) -> ToolResult {
    ToolResult { is_error: output.is_error, attachments: output.attachments, ..ToolResult::ok(call, output.content) }
}
