//! One run's events, as the editor's messages and tool calls.

use std::collections::{HashMap, HashSet};

use agent_client_protocol::v1::schema::{
    self as acp, Cost, MessageId, SessionUpdate, ToolCallId, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
    UsageUpdate,
};
use depute::{
    AgentId, ApprovalRequest, Decision, DelegateRecord, Event, EventKind, Host, QuestionId, Run, Status,
    llm::ToolCall,
    subagent::Activity,
    text::one_line,
    turn::{Refusal, is_reserved_name},
};

use super::{
    editor::Editor,
    render::{self, TITLE_CHARS},
};

/// Keeps what it takes to update the editor's messages and tool calls as the run goes on.
///
/// ACP has no sub-agents, so each delegation is shown as one tool call, whose content says what its agent does now.
/// The editor knows every call by a `ToolCallId` of ours, since the ids that models give recur.
pub(super) struct View<'a> {
    editor: &'a Editor,
    host: &'a Host,
    run: Run,
    /// The message that the lead is streaming.
    message: Option<MessageId>,
    streamed: Streamed,
    /// Until the lead has replied, a result is that of a call which an earlier turn has shown and left open.
    has_lead_replied: bool,
    agents: HashMap<AgentId, Agent>,
    /// The call that each open question is about.
    questions: HashMap<QuestionId, CallKey>,
    /// The calls that are shown as waiting for approval.
    waiting: HashMap<CallKey, ToolCallId>,
    /// The calls whose asks showed a diff, which says more than their output would.
    previewed: HashSet<ToolCallId>,
    /// The calls that are shown as denied and have no result yet.
    denied: HashSet<CallKey>,
    /// The lead's running calls, with the start of the arguments that they run with.
    running: HashMap<ToolCallId, ToolCall>,
}

/// Names a call within a run. Its id alone is unique only among its own agent's.
#[derive(Clone, PartialEq, Eq, Hash)]
struct CallKey {
    agent: AgentId,
    call_id: String,
}

/// What the editor has of the lead's text.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Streamed {
    Nothing,
    Everything,
    Gaps,
}

#[derive(Default)]
struct Agent {
    /// The names of the sub-agents down to it. The lead has none.
    path: String,
    /// Its delegation, while that is shown as under way. The lead has none.
    delegation: Option<ToolCallId>,
    steps: usize,
    /// Its calls that are shown and have not ended, by their own ids: all the lead's, and any that was approved.
    calls: HashMap<String, ToolCallId>,
}

impl<'a> View<'a> {
    pub(super) fn new(editor: &'a Editor, host: &'a Host, run: Run) -> Self {
        Self {
            editor,
            host,
            run,
            message: None,
            streamed: Streamed::Nothing,
            has_lead_replied: false,
            agents: HashMap::new(),
            questions: HashMap::new(),
            waiting: HashMap::new(),
            previewed: HashSet::new(),
            denied: HashSet::new(),
            running: HashMap::new(),
        }
    }

    /// Whether the run's answer has gone to the editor as it was written.
    pub(super) fn has_streamed_answer(&self) -> bool {
        self.streamed == Streamed::Everything
    }

    pub(super) fn show(&mut self, event: Event) {
        let id = event.agent;
        let is_lead = id == event.run.root();
        match event.kind {
            EventKind::Started { parent, agent_id, task, .. } => {
                for warning in self.host.warnings_about(&agent_id) {
                    self.editor.warn_once(warning);
                }
                if !is_lead {
                    self.start(id, parent, &agent_id, &task);
                } else if self.agents.insert(id, Agent::default()).is_some() {
                    // The lead starts a second time only at a handoff.
                    self.editor.say(format!("\n\n> `{agent_id}` takes over.\n\n"));
                }
            }
            EventKind::Text { text } => {
                let message = self.message.get_or_insert_with(|| MessageId::new(self.editor.fresh_id()));
                self.editor.append(message.clone(), text);
                if self.streamed == Streamed::Nothing {
                    self.streamed = Streamed::Everything;
                }
            }
            // The protocol cannot take text back.
            EventKind::AttemptFailed { model, error } if is_lead && self.message.is_some() => {
                self.message = None;
                self.editor
                    .say(format!("\n\n> The text above is void. `{model}` failed: {}\n\n", one_line(&error, 300)));
            }
            EventKind::Waiting { reason } => self.show_progress(id, &reason),
            EventKind::AttemptFailed { model, .. } => self.show_progress(id, &format!("a request to `{model}` failed")),
            EventKind::Replied { .. } if is_lead => {
                self.message = None;
                self.has_lead_replied = true;
                self.show_usage();
            }
            EventKind::Replied { steps } => self.agents.entry(id).or_default().steps = steps,
            EventKind::Activity { activity } => self.show_activity(id, activity),
            EventKind::Calling { call } if is_lead => self.show_call(id, call),
            EventKind::Calling { call } => self.show_progress(id, &render::fenced("", &render::title(&call))),
            EventKind::Answered { call_id, is_error } => self.end_call(id, &call_id, is_error),
            EventKind::Asked { question } => {
                self.questions.insert(question.id, CallKey { agent: id, call_id: question.call.id });
            }
            // The editor's own answer is shown already. This is for one from `depute approve` or `depute deny`.
            EventKind::Decided { id: question, is_granted } => {
                if let Some(call) = self.questions.remove(&question) {
                    self.end_wait(call, is_granted);
                }
            }
            EventKind::Refused(refusal) => self.show_refusal(&refusal),
            EventKind::Finished { record } => self.finish(&record),
            EventKind::Lagged { missed } => self.catch_up(missed),
            _ => {}
        }
    }

    /// Shows how full the lead's window is, and what the conversation has cost. The protocol has no way to say that a
    /// window's size is unknown, so nothing is shown then.
    pub(super) fn show_usage(&self) {
        let Some((used, size)) = self.run.context_use() else { return };
        let cost = self.run.spending().total().cost_usd.map(|usd| Cost::new(usd.into(), "USD"));
        self.editor.send(SessionUpdate::UsageUpdate(UsageUpdate::new(used, size).cost(cost)));
    }

    /// Shows a call as waiting, and returns all of it for the permission request.
    pub(super) fn show_ask(&mut self, request: &ApprovalRequest) -> ToolCallUpdate {
        let call = render::ask(self.editor.fresh_id().into(), request, self.editor.cwd());
        if request.diff().is_some() {
            self.previewed.insert(call.tool_call_id.clone());
        }
        self.editor.send(SessionUpdate::ToolCall(call.clone()));
        self.waiting.insert(self.call_of(request), call.tool_call_id.clone());
        call.into()
    }

    pub(super) fn show_decision(&mut self, shown: ToolCallId, request: &ApprovalRequest, decision: Decision) {
        let call = self.call_of(request);
        if self.waiting.get(&call) == Some(&shown) {
            self.end_wait(call, decision != Decision::Deny);
        }
    }

    fn call_of(&self, request: &ApprovalRequest) -> CallKey {
        CallKey { agent: request.agent.unwrap_or(self.run.id().root()), call_id: request.call.id.clone() }
    }

    fn end_wait(&mut self, call: CallKey, is_granted: bool) {
        let Some(shown) = self.waiting.remove(&call) else { return };
        if !is_granted {
            self.denied.insert(call);
            return self.editor.update_call(&shown, ToolCallUpdateFields::new().status(ToolCallStatus::Failed));
        }
        self.editor.update_call(&shown, ToolCallUpdateFields::new().status(ToolCallStatus::InProgress));
        let asker = self.agents.entry(call.agent).or_default();
        if let Some(earlier) = asker.calls.insert(call.call_id, shown) {
            self.editor.update_call(&earlier, unreported());
        }
    }

    fn start(&mut self, id: AgentId, parent: Option<AgentId>, name: &str, task: &str) {
        let path = match parent.and_then(|parent| self.agents.get(&parent)) {
            Some(above) if !above.path.is_empty() => format!("{} › {name}", above.path),
            _ => name.to_owned(),
        };
        let title = one_line(&format!("{path} {id:.8}: {task}"), TITLE_CHARS);
        let input = serde_json::json!({"id": id, "parent": parent, "agent_id": name, "task": task});
        let call = acp::ToolCall::new(self.editor.fresh_id(), title).raw_input(input).content(vec!["queued".into()]);
        self.agents.insert(id, Agent { path, delegation: Some(call.tool_call_id.clone()), ..Agent::default() });
        self.editor.send(SessionUpdate::ToolCall(call));
    }

    fn show_refusal(&self, refusal: &Refusal) {
        let title = one_line(&format!("{}: refused", refusal.agent_id), TITLE_CHARS);
        let call = acp::ToolCall::new(self.editor.fresh_id(), title).status(ToolCallStatus::Failed);
        self.editor.send(SessionUpdate::ToolCall(call.content(vec![refusal.to_string().into()])));
    }

    fn show_activity(&self, id: AgentId, activity: Activity) {
        match activity {
            Activity::Working => self.show_progress(id, "working"),
            Activity::AwaitingChildren => self.show_progress(id, "waiting for its sub-agents"),
            Activity::AwaitingApproval => self.show_progress(id, "waiting for approval"),
            Activity::Throttled => self.show_progress(id, "waiting for its provider or its budget"),
            Activity::Queued => self.show_progress(id, "waiting for a slot"),
            _ => {}
        }
    }

    /// Replaces what a delegation shows with what its agent does now.
    fn show_progress(&self, id: AgentId, doing: &str) {
        if let Some(Agent { delegation: Some(call), steps, .. }) = self.agents.get(&id) {
            let text = if *steps == 0 { doing.to_owned() } else { format!("Step {steps}:\n{doing}") };
            let fields = ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
            self.editor.update_call(call, fields.content(vec![text.into()]));
        }
    }

    fn show_call(&mut self, id: AgentId, call: ToolCall) {
        let calls = &mut self.agents.entry(id).or_default().calls;
        // A call that was approved is shown already.
        let shown = calls.entry(call.id.clone()).or_insert_with(|| {
            let shown = ToolCallId::new(self.editor.fresh_id());
            let call = render::call(shown.clone(), &call).status(ToolCallStatus::InProgress);
            self.editor.send(SessionUpdate::ToolCall(call));
            shown
        });
        self.running.insert(shown.clone(), call);
    }

    fn end_call(&mut self, id: AgentId, call_id: &str, is_error: bool) {
        let Some(shown) = self.agents.get_mut(&id).and_then(|agent| agent.calls.remove(call_id)) else {
            return self.show_refused_call(id, call_id, is_error);
        };
        let keeps_diff = self.previewed.remove(&shown) && !is_error;
        let running = self.running.remove(&shown);
        let answered = self.run.answered_call(id, call_id).filter(|_| !keeps_diff);
        let output = answered.map(|(written, result)| {
            // The history has what the model wrote, which a hook may have changed.
            let changed = running.filter(|it| !written.arguments.starts_with(&it.arguments));
            render::output(&changed.unwrap_or(written), &result, self.editor.cwd())
        });
        self.editor.update_call(&shown, ToolCallUpdateFields::new().status(render::status(is_error)).content(output));
    }

    /// Shows a call of the lead's that a rule or a hook has kept from running, and so from being announced.
    fn show_refused_call(&mut self, id: AgentId, call_id: &str, is_error: bool) {
        let key = CallKey { agent: id, call_id: call_id.to_owned() };
        let was_asked_about = self.denied.remove(&key) || self.waiting.contains_key(&key);
        if !is_error || was_asked_about || id != self.run.id().root() || !self.has_lead_replied {
            return;
        }
        // Delegations have events of their own.
        if let Some((call, result)) = self.run.answered_call(id, call_id).filter(|(it, _)| !is_reserved_name(&it.name))
        {
            let shown = render::ended_call(self.editor.fresh_id().into(), &call, &result, self.editor.cwd());
            self.editor.send(SessionUpdate::ToolCall(shown));
        }
    }

    fn finish(&mut self, record: &DelegateRecord) {
        let Some(agent) = self.agents.get_mut(&record.id) else { return };
        let is_completed = record.status == Status::Completed;
        let status = if is_completed { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
        let fields = ToolCallUpdateFields::new().status(status);
        for (_, call) in agent.calls.drain() {
            self.editor.update_call(&call, if is_completed { unreported() } else { fields.clone() });
        }
        if let Some(call) = agent.delegation.take() {
            self.editor.update_call(&call, fields.content(render::ending(record)));
        }
    }

    /// Shows the agents as they stand, since their starts and ends may be among the missed events.
    fn catch_up(&mut self, missed: u64) {
        self.streamed = Streamed::Gaps;
        self.message = None;
        self.editor.warn(format!("{missed} updates were missed here; the whole answer follows at the end"));
        for record in self.run.list() {
            if !self.agents.contains_key(&record.id) {
                self.start(record.id, record.parent, &record.agent_id, "");
            }
            if !record.status.is_live() {
                self.finish(&record);
            }
        }
    }
}

/// The end of a call whose result no event tells, as with an external agent's.
fn unreported() -> ToolCallUpdateFields {
    let note = "This call was let through. Its result was not reported.";
    ToolCallUpdateFields::new().status(ToolCallStatus::Completed).content(vec![note.into()])
}
