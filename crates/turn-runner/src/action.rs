//! What an agent does next. It follows from its thread and its assignment alone, so a turn can be dropped at any
//! await and taken up again from what was recorded.

use std::{ops::Deref, sync::Arc};

use depute_config::Access;
use depute_llm::{Finish, Reply, ToolCall, ToolResult, ToolSpec, group};

use crate::{
    Answer, Assignment, CallState, DelegatorCall, FIND_TOOL_NAME, OfferedTargets, Outcome, Purpose, Reminder, Status,
    Stop, Thread,
    conclusion::{Conclusion, conclude},
    render_answers,
    targets::READ_ON_TOOL_NAME,
    thread::Remedy,
};

const CLOSING: &str = "You have no steps left and can call no more tools. Say what you found and what remains to do.";
/// How many of its tools a model is reminded of when it calls one that it does not have.
const MAX_NAMED_TOOLS: usize = 50;
/// What a model is told of a call that began and has no result.
pub const IN_DOUBT: &str = "This call was interrupted. It may or may not have taken effect: check first.";

/// An agent's next move.
#[derive(Debug)]
#[non_exhaustive]
pub enum Action {
    /// Ask the model.
    Request {
        /// False for the last request of a turn that has used up its steps, and for a summary.
        may_call_tools: bool,
    },
    /// Tell the model something.
    Remind(Reminder, String),
    /// Get a decision on a call.
    Ask(OpenCall),
    /// Run one call, alone.
    Call(OpenCall, ToolSpec),
    /// Serve calls that may run side by side: reads and delegations.
    Gather(Batch),
    /// Put this summary in place of the history.
    Summarise(String),
    /// End the turn.
    Finish(Outcome),
}

impl Action {
    /// The calls that it would put to an approver or run.
    pub(crate) fn calls(&self) -> Vec<&OpenCall> {
        match self {
            Self::Ask(call) | Self::Call(call, _) => vec![call],
            Self::Gather(Batch { reads, delegations, .. }) => {
                delegations.iter().map(|(call, _)| call).chain(reads.iter().map(|(call, _)| call)).collect()
            }
            Self::Request { .. } | Self::Remind(..) | Self::Summarise(_) | Self::Finish(_) => Vec::new(),
        }
    }
}

/// A call of the last reply. It shares that reply, so that its arguments are not copied.
#[derive(Clone, Debug)]
pub struct OpenCall {
    reply: Arc<Reply>,
    index: usize,
    /// The call as it is judged and run, if its arguments were rewritten or had to be [conformed](ToolSpec::conform).
    revised: Option<Arc<ToolCall>>,
}

impl OpenCall {
    fn conform_to(&mut self, spec: &ToolSpec) -> Result<(), String> {
        if let Some(conformed) = spec.conform(self)? {
            self.revised = Some(Arc::new(conformed));
        }
        Ok(())
    }
}

impl Deref for OpenCall {
    type Target = ToolCall;

    fn deref(&self) -> &ToolCall {
        self.revised.as_deref().unwrap_or(&self.reply.calls[self.index])
    }
}

/// Consecutive calls of which none has to wait for another.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// The results of those that need nothing to run, such as refusals.
    pub(crate) results: Vec<ToolResult>,
    /// The calls that only read.
    pub(crate) reads: Vec<(OpenCall, ToolSpec)>,
    /// The calls for the [`Delegator`](crate::Delegator).
    pub(crate) delegations: Vec<(OpenCall, DelegatorCall)>,
}

/// The verdict of a tool's rules on one call.
pub(crate) type Judge<'a> = &'a dyn Fn(&ToolCall, &ToolSpec) -> Access;

/// What the agent does next. `judge` gives the verdict of a tool's rules on a call, as
/// [`ToolExecutor::verdict`](depute_llm::ToolExecutor::verdict) does. Nothing else is consulted, and nothing changes.
pub fn next_action(thread: &Thread, assignment: &Assignment, judge: &dyn Fn(&ToolCall, &ToolSpec) -> Access) -> Action {
    if let Some(action) = next_calls(thread, assignment.tools(), assignment.targets(), judge) {
        return action;
    }
    if let Some(summary) = thread.summary() {
        return Action::Finish(Outcome::completed(summary.clone()));
    }
    let max_steps = assignment.max_steps();
    let is_task = thread.purpose() == Purpose::Task;
    let fail = |stop| Action::Finish(Outcome::stopped(stop, thread.partial_answer()));
    match thread.final_reply() {
        // This is the reply to the closing request, which says only how far the agent got.
        Some(_) if thread.steps() > max_steps => {
            fail(Stop::new(Status::StepLimit, format_args!("it was not finished after {max_steps} steps")))
        }
        Some(reply) if reply.finish != Finish::Paused => {
            match conclude(thread, reply, assignment.preamble(thread).tools()) {
                Conclusion::Answer(text) if is_task => Action::Finish(Outcome::completed(text)),
                Conclusion::Answer(text) => Action::Summarise(text),
                Conclusion::Remind(reminder, text) => Action::Remind(reminder, text),
                Conclusion::Fail(stop) => fail(stop),
            }
        }
        _ if thread.steps() < max_steps => match thread.remedy() {
            None => Action::Request { may_call_tools: is_task },
            Some(Remedy::Tell(text)) => Action::Remind(Reminder::Repeating, text),
            Some(Remedy::Stop(why)) => fail(Stop::failed(why)),
        },
        // The steps are used up. The agent is told so, and then gets one request in which to sum up.
        _ if thread.was_reminded(Reminder::Closing) => Action::Request { may_call_tools: false },
        _ => Action::Remind(Reminder::Closing, CLOSING.to_owned()),
    }
}

/// What to do about one call.
enum Move {
    /// Answer it without running anything.
    Answer(ToolResult),
    Read(ToolSpec),
    Delegate(DelegatorCall),
    Ask,
    Run(ToolSpec),
}

/// The next move in the open step, if a step is open. Consecutive reads and delegations go together, and any other
/// call alone.
pub(crate) fn next_calls(
    thread: &Thread,
    tools: &[ToolSpec],
    targets: &OfferedTargets,
    judge: Judge<'_>,
) -> Option<Action> {
    let history = thread.history();
    let reply = history.last_reply().filter(|_| history.has_open_calls())?;
    let mut batch = Batch::default();
    let open = reply.calls.iter().enumerate().filter(|(_, call)| history.is_open(&call.id));
    for (position, (index, written)) in open.enumerate() {
        let mut call = OpenCall { reply: reply.clone(), index, revised: thread.rewritten(&written.id).cloned() };
        let is_first = position == 0;
        match choose(thread, &mut call, tools, targets, judge) {
            Move::Answer(result) => batch.results.push(result),
            Move::Read(spec) => batch.reads.push((call, spec)),
            Move::Delegate(request) if !request.is_barrier() => batch.delegations.push((call, request)),
            // A call that must run alone waits for the batch before it.
            _ if !is_first => break,
            Move::Delegate(request) => {
                batch.delegations.push((call, request));
                break;
            }
            Move::Ask => return Some(Action::Ask(call)),
            Move::Run(spec) => return Some(Action::Call(call, spec)),
        }
    }
    Some(Action::Gather(batch))
}

/// Decides on one call. It also conforms the call's arguments, so that the verdict and the tool see the same ones.
fn choose(
    thread: &Thread,
    call: &mut OpenCall,
    tools: &[ToolSpec],
    targets: &OfferedTargets,
    judge: Judge<'_>,
) -> Move {
    let spec = tools.iter().find(|spec| spec.name() == call.name);
    // Wrong arguments are reported only if nothing below refuses the call first.
    let conforming = spec.map_or(Ok(()), |spec| call.conform_to(spec));
    let call = &*call;
    let refuse = |why: &str| Move::Answer(ToolResult::error(call, why));
    let answer = |text: Result<String, String>| match text {
        Ok(text) => Move::Answer(ToolResult::ok(call, text)),
        Err(why) => refuse(&why),
    };
    match (call.reply.finish, thread.handoff_call()) {
        (Finish::Cut, _) => return refuse("Not run: the output cap cut your reply off. Make fewer or shorter calls."),
        (Finish::Filtered, _) => return refuse("Not run: the provider's filter stopped your reply."),
        (_, Some(id)) if id == call.id => return Move::Answer(ToolResult::ok(call, worded(Answer::HandedOff))),
        (_, Some(_)) => return refuse("Not run: the conversation was handed off first."),
        (Finish::Complete | Finish::Paused, None) => {}
    }
    let state = thread.call_state(&call.id);
    let has_started = *state == CallState::Started;
    match DelegatorCall::parse(call) {
        // A delegation finds its child again by the call's id. A merge is a side effect like any other.
        Some(Ok(request @ DelegatorCall::Child(_))) if request.is_barrier() && has_started => return refuse(IN_DOUBT),
        Some(Ok(request)) => return Move::Delegate(request),
        Some(Err(why)) => return refuse(&worded(Answer::Error(why))),
        None if call.name == FIND_TOOL_NAME => return answer(targets.find_agents(call)),
        None if call.name == READ_ON_TOOL_NAME => return answer(thread.cuts().read_on(call)),
        None => {}
    }
    if has_started && !spec.is_some_and(is_repeatable) {
        return refuse(IN_DOUBT);
    }
    let Some(spec) = spec else {
        let offered: Vec<_> = tools.iter().cloned().chain(targets.specs()).take(MAX_NAMED_TOOLS).collect();
        let names: Vec<_> = offered.iter().map(ToolSpec::name).collect();
        return refuse(&format!("Refused: you have no tool `{}`. Yours are: [{}]", call.name, names.join(", ")));
    };
    if let Err(why) = conforming {
        return refuse(&why);
    }
    // Today's rules come first: a yes from before a resume does not outlast a denial.
    match (judge(call, spec), state) {
        (Access::Deny, _) => refuse(&format!("Refused: this call is not permitted. {}", spec.policy)),
        (_, CallState::Decided(ruling)) if !ruling.is_granted() => refuse(&ruling.refusal()),
        (Access::Allow, _) if spec.is_read_only() => Move::Read(spec.clone()),
        (Access::Allow, _) | (Access::Ask, CallState::Decided(_)) => Move::Run(spec.clone()),
        // Nobody knows whether it was approved, and a call that may have begun cannot be asked about.
        (Access::Ask, CallState::Started) => refuse(IN_DOUBT),
        (Access::Ask, _) => Move::Ask,
    }
}

/// Whether a call that was cut off may simply run again. A tool that only claims to read, far away, may not.
pub(crate) fn is_repeatable(spec: &ToolSpec) -> bool {
    spec.is_read_only() && spec.is_in(group::READ)
}

fn worded(answer: Answer) -> String {
    render_answers(&[answer], 0).concat()
}
