//! The calls of one reply. Consecutive reads and delegations run together; any other call runs alone.

use std::{collections::HashSet, mem};

use depute_config::Access;
use depute_llm::{Finish, Message, Reply, ToolCall, ToolOutput, ToolResult, ToolSpec, group};
use futures_util::future::join_all;
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    Answer, ApprovalRequest, Decision, DelegatorCall, FIND_TOOL_NAME, Stop, TurnEvent, render_answers, results_of,
    spans, turn::Turn,
};

/// How many of one agent's reads run at once.
const PARALLEL_READS: usize = 16;

/// What to do with a call.
enum Move<'a> {
    /// Answer it without running anything.
    Reply(ToolResult),
    Read,
    Delegate(Box<DelegatorCall>),
    /// Run it alone, after approval if it needs that.
    Act {
        spec: &'a ToolSpec,
        ask: bool,
    },
}

/// The calls since the last barrier.
#[derive(Default)]
struct Batch<'a> {
    replies: Vec<ToolResult>,
    reads: Vec<&'a ToolCall>,
    delegations: Vec<(&'a ToolCall, DelegatorCall)>,
}

/// The step's delegations so far. They share one allowance, so they are rendered only when all are known.
#[derive(Default)]
struct Answers<'a> {
    calls: Vec<&'a ToolCall>,
    answers: Vec<Answer>,
}

impl<'t> Turn<'t> {
    /// Answers every open call of `reply`. Unless it `is_fresh`, it comes from before an interruption.
    pub(crate) async fn run_step(&mut self, reply: &Reply, is_fresh: bool) -> Result<(), Stop> {
        let open = (!is_fresh).then(|| self.history.open_calls().map(|call| call.id.clone()).collect::<HashSet<_>>());
        let (mut batch, mut answers) = (Batch::default(), Answers::default());
        for call in reply.calls.iter().filter(|call| open.as_ref().is_none_or(|open| open.contains(&call.id))) {
            match self.choose(call, reply.finish, is_fresh) {
                Move::Reply(result) => batch.replies.push(result),
                Move::Read => batch.reads.push(call),
                Move::Delegate(request) if !request.is_barrier() => batch.delegations.push((call, *request)),
                Move::Delegate(request) => {
                    self.run_batch(mem::take(&mut batch), &mut answers).await?;
                    Box::pin(self.delegate_alone(call, *request, &mut answers)).await?;
                }
                Move::Act { spec, ask } => {
                    self.run_batch(mem::take(&mut batch), &mut answers).await?;
                    Box::pin(self.act(call, spec, ask)).await?;
                }
            }
        }
        self.run_batch(batch, &mut answers).await?;

        self.push_results(results_of(&answers.calls, &answers.answers, self.result_allowance(answers.calls.len())))
            .await
    }

    fn choose(&self, call: &ToolCall, finish: Finish, is_fresh: bool) -> Move<'t> {
        let refuse = |why: &str| Move::Reply(ToolResult::error(call, why));
        let interrupted = || refuse("This call was interrupted. It may or may not have taken effect: check first.");
        let options = &self.agent.options;
        match finish {
            Finish::Cut => return refuse("Not run: the output cap cut your reply off. Make fewer or shorter calls."),
            Finish::Filtered => return refuse("Not run: the provider's filter stopped your reply."),
            _ if self.outcome.handoff.is_some() => return refuse("Not run: the conversation was handed off first."),
            Finish::Complete | Finish::Paused => {}
        }
        match DelegatorCall::parse(call) {
            Some(Ok(request @ DelegatorCall::Child(_))) if request.is_barrier() && !is_fresh => return interrupted(),
            Some(Ok(request)) => return Move::Delegate(request.into()),
            Some(Err(why)) => return refuse(&render_answers(&[Answer::Error(why)], 0).concat()),
            None if call.name == FIND_TOOL_NAME => {
                return Move::Reply(result_of(call, options.find_agents(call).into()));
            }
            None => {}
        }
        let spec = options.tool_specs.iter().find(|spec| spec.name() == call.name);
        if !is_fresh && !spec.is_some_and(|spec| spec.is_read_only() && spec.is_in(group::READ)) {
            return interrupted();
        }
        let Some(spec) = spec else {
            let names: Vec<_> = self.agent.preamble.tools().iter().take(50).map(ToolSpec::name).collect();
            return refuse(&format!("Refused: you have no tool `{}`. Yours are: [{}]", call.name, names.join(", ")));
        };
        if let Err(why) = call.parse::<serde::de::IgnoredAny>() {
            return refuse(&why);
        }
        match self.services.tools.verdict(call, &self.context, &spec.policy) {
            Access::Deny => refuse(&format!("Refused: this call is not permitted. {}", spec.policy)),
            Access::Allow if spec.is_read_only() => Move::Read,
            access => Move::Act { spec, ask: access == Access::Ask },
        }
    }

    async fn run_batch<'a>(&mut self, batch: Batch<'a>, answers: &mut Answers<'a>) -> Result<(), Stop> {
        let Batch { mut replies, reads, delegations } = batch;
        let mut pending = Vec::with_capacity(delegations.len());
        for (call, request) in delegations {
            answers.calls.push(call);
            pending.push(self.delegator.begin(&call.id, request).await);
        }
        for calls in reads.chunks(PARALLEL_READS) {
            for call in calls {
                self.services.hooks.record(TurnEvent::Reading(call)).await?;
            }
            let outputs = join_all(calls.iter().map(|call| self.execute(call))).await;
            replies.extend(calls.iter().zip(outputs).map(|(call, output)| result_of(call, output)));
        }
        self.push_results(replies).await?;
        if !pending.is_empty() {
            answers.answers.extend(self.delegator.wait(pending).await);
        }
        Ok(())
    }

    async fn delegate_alone<'a>(
        &mut self,
        call: &'a ToolCall,
        request: DelegatorCall,
        answers: &mut Answers<'a>,
    ) -> Result<(), Stop> {
        let handoff = if let DelegatorCall::Handoff(handoff) = &request { Some(handoff.clone()) } else { None };
        self.run_batch(Batch { delegations: vec![(call, request)], ..Batch::default() }, answers).await?;
        self.outcome.handoff = handoff.filter(|_| answers.answers.last() == Some(&Answer::HandedOff));
        Ok(())
    }

    async fn act(&mut self, call: &ToolCall, spec: &ToolSpec, ask: bool) -> Result<(), Stop> {
        if ask && !self.is_approved(call).await {
            return self
                .push_results(vec![ToolResult::error(call, "Refused: the user did not approve this call.")])
                .await;
        }
        let hooks = &self.services.hooks;
        hooks.record(if spec.is_read_only() { TurnEvent::Reading(call) } else { TurnEvent::Acting(call) }).await?;
        let mut output = self.execute(call).await;
        match (spec.is_read_only(), output.has_unlisted_changes) {
            (true, _) => {}
            (false, true) => self.outcome.has_unlisted_changes = true,
            (false, false) => hooks.record(TurnEvent::FilesChanged(&output.files_changed)).await?,
        }
        self.outcome.files_changed.append(&mut output.files_changed);
        self.push_results(vec![result_of(call, output)]).await
    }

    async fn is_approved(&mut self, call: &ToolCall) -> bool {
        if self.grants.get(&call.name).is_some_and(|(since, length)| since.elapsed() < *length) {
            return true;
        }
        let Some(approver) = &self.services.approver else { return false };
        let context = &self.context;
        let mut request = ApprovalRequest::new(call.clone(), self.services.tools.preview(call, context).await);
        request.lineage.push(context.agent().to_owned());
        let decision = approver.approve(request).await;
        if let Decision::ForAgent(length) = decision {
            self.grants.insert(call.name.clone(), (Instant::now(), length));
        }
        decision.is_granted()
    }

    async fn execute(&self, call: &ToolCall) -> ToolOutput {
        let span = spans::tool(call);
        let output = self.services.tools.execute(call, &self.context).instrument(span.clone()).await;
        if output.is_error {
            spans::record_error(&span, "tool_error");
        }
        output
    }

    async fn push_results(&mut self, results: Vec<ToolResult>) -> Result<(), Stop> {
        self.outcome.tool_calls += results.len();
        if results.is_empty() { Ok(()) } else { self.push(Message::Results(results.into())).await }
    }
}

fn result_of(call: &ToolCall, output: ToolOutput) -> ToolResult {
    ToolResult { is_error: output.is_error, ..ToolResult::ok(call, output.content) }
}
