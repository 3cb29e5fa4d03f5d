//! One agent's part of a run's state.

use std::{collections::BTreeMap, sync::Arc};

use depute_config::Budget;
use depute_control_plane::saved::SavedAgent;
use depute_llm::{Content, Message, Reply};
use depute_turn_runner::{
    AgentId, CheckRecord, DelegateRecord, Outcome, ResultSchema, Spending, Status,
    thread::{IllegalRecord, Purpose, Thread, ThreadRecord},
};

use super::{Clock, External, Files, LastPrompt, Progress, Questions};
use crate::{
    AgentError, Record, Worktree,
    record::{CHECK, COMMAND, Checked, ExternalStep, Role, Start},
};

/// How much of its task an agent's record repeats.
pub(super) const TASK_BYTES: usize = 1024;

/// What the records say of one agent. The rest of the crate only ever gets `&AgentState`, so nothing but a record can
/// change these fields.
#[derive(Clone, Debug)]
pub(crate) struct AgentState {
    pub(crate) record: DelegateRecord,
    /// `None` for a root that has no lead.
    pub(crate) role: Option<Role>,
    pub(crate) start: Start,
    /// Shared, so that a request can read it without the run's lock.
    pub(crate) thread: Arc<Thread>,
    pub(crate) budget: Budget,
    pub(crate) clock: Clock,
    pub(crate) questions: Questions,
    pub(crate) children: Vec<AgentId>,
    /// How often it has handed off.
    pub(crate) handoffs: usize,
    /// How often its parent had handed off when it spawned it. `None` if the host spawned it.
    pub(crate) spawned_after_handoffs: Option<usize>,
    /// What became of each of its calls that is not safe to serve twice.
    pub(crate) served: BTreeMap<String, KeyOutcome>,
    /// The messages that it has not read yet.
    pub(crate) mailbox: Vec<Arc<str>>,
    /// It runs in the background, and its parent has not been told its result.
    pub(crate) is_owed: bool,
    /// The nearest agent, itself included, that needs a worktree.
    pub(crate) rooted_in: Option<AgentId>,
    pub(crate) files: Files,
    pub(crate) progress: Progress,
    /// `None` until an external agent has been given its first prompt.
    pub(crate) external: Option<Box<External>>,
    /// The last of the run's prompts in which it took part.
    pub(crate) prompt: usize,
    /// What it spent in that prompt.
    pub(crate) spent_in_prompt: Spending,
    /// How many of its own requests for an agent the gate has refused.
    pub(super) refusals: usize,
    /// The results and the count of messages that its next message holds.
    pub(super) delivering: Option<(Vec<AgentId>, usize)>,
}

/// What a keyed call or task came to, so that it gets the same answer when it is made again.
#[derive(Clone, Copy, Debug)]
pub(crate) enum KeyOutcome {
    /// It started or resumed this agent.
    Started(AgentId),
    /// It gave a message to this running agent.
    Sent(AgentId),
    /// It got the refusal at this place among the run's.
    Refused(usize),
    HandedOff,
}

impl AgentState {
    pub(super) fn new(record: DelegateRecord, start: Start) -> Self {
        Self {
            record,
            role: None,
            is_owed: start.background,
            start: Start { key: None, ..start },
            thread: Arc::default(),
            budget: Budget::default(),
            clock: Clock::default(),
            questions: Questions::default(),
            children: Vec::new(),
            handoffs: 0,
            spawned_after_handoffs: None,
            served: BTreeMap::new(),
            mailbox: Vec::new(),
            rooted_in: None,
            files: Files::default(),
            progress: Progress::default(),
            external: None,
            prompt: 0,
            spent_in_prompt: Spending::ZERO,
            refusals: 0,
            delivering: None,
        }
    }

    pub(crate) fn profile(&self) -> Option<usize> {
        if let Some(Role::Profile(index)) = self.role { Some(index) } else { None }
    }

    pub(crate) fn served_under(&self, key: Option<&str>) -> Option<&KeyOutcome> {
        self.served.get(key?)
    }

    /// Whether resuming its run would continue it.
    pub(crate) fn can_continue(&self) -> bool {
        self.record.status.is_resumable() && self.can_be_resumed()
    }

    /// Whether it is a kind of agent that can go on at all, whatever its status.
    pub(crate) fn can_be_resumed(&self) -> bool {
        !matches!(self.role, None | Some(Role::External(_)))
    }

    /// Whether it has applied its own work, and has said nothing since. Only its end remains to be recorded.
    pub(crate) fn has_delivered(&self) -> bool {
        self.progress.is_delivering && self.files.was_applied()
    }

    /// Whether it has checks, and a worktree whose present work they have not passed.
    pub(crate) fn has_unverified_work(&self) -> bool {
        let has_checks = self.progress.assurance.as_ref().is_some_and(|assurance| !assurance.checks.is_empty());
        let has_passed =
            self.record.status == Status::Completed && self.record.check.as_ref().is_some_and(|check| check.passed);
        has_checks && !has_passed && self.files.worktree().is_some()
    }

    /// Its own worktree, or why it has none.
    pub(crate) fn worktree(&self) -> Result<&Worktree, AgentError> {
        match self.files.worktree() {
            Some(worktree) => Ok(worktree),
            None if self.files.was_applied() => Err(AgentError::AlreadyApplied(self.record.id)),
            None => Err(AgentError::NoWorktree(self.record.id)),
        }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        Outcome { status: self.record.status, output: self.record.result.clone(), error: self.record.error.clone() }
    }

    /// Applies a record that concerns no other agent.
    pub(super) fn apply(&mut self, record: &Record) -> Result<(), IllegalRecord> {
        match record {
            Record::Withdrawn => self.extend_thread(ThreadRecord::Withdrawn)?,
            Record::Woken => self.begin_turn_without_prompt()?,
            Record::Briefed(fingerprint) => self.extend_thread(ThreadRecord::Briefed(*fingerprint))?,
            Record::Capped(status) => self.extend_thread(ThreadRecord::Capped(*status))?,
            Record::Reminded { reminder, text } => {
                self.extend_thread(ThreadRecord::Reminded(*reminder, text.clone()))?
            }
            Record::Cut(cut) => self.extend_thread(ThreadRecord::Cut(*cut))?,
            Record::Condensed { summary, kept } => {
                self.extend_thread(ThreadRecord::Condensed { summary: summary.clone(), kept: *kept })?;
            }
            Record::Elided(bytes) => self.extend_thread(ThreadRecord::Elided(*bytes))?,
            Record::Summarised(summary) => self.extend_thread(ThreadRecord::Summarised(summary.clone()))?,
            Record::Began(call) => self.start_call(call, false)?,
            Record::Reported => {
                self.extend_thread(ThreadRecord::Reported)?;
                self.record.result = self.thread.partial_answer().into();
            }
            Record::Delivering { children, messages } => self.delivering = Some((children.clone(), *messages)),
            Record::FilesKnown(files) => self.record.files_changed.extend(files.iter().cloned()),
            Record::FilesChanged(files) => {
                self.record.files_changed.extend(files.iter().cloned());
                self.update_files(Files::answer_side_effect);
            }
            Record::WorktreeMade(worktree) => {
                self.rooted_in = Some(self.record.id);
                self.record.files_changed.clear();
                self.progress.enter_worktree();
                self.update_files(|files| files.enter((**worktree).clone()));
            }
            Record::WorktreeChanged(files) => {
                self.record.files_changed = files.iter().cloned().collect();
                self.update_files(Files::note_inspection);
            }
            Record::External(step) => self.take_external_step(step)?,
            Record::Checked(checked) => self.note_check(checked),
            Record::Inherited(inherited) => self.progress.inheriting = Some(inherited.clone()),
            Record::WorktreeRemoving => self.update_files(Files::begin_removal),
            _ => return Err(IllegalRecord("is not about one agent")),
        }
        Ok(())
    }

    fn take_external_step(&mut self, step: &ExternalStep) -> Result<(), IllegalRecord> {
        self.check_live()?;
        let external = self.external.get_or_insert_default();
        match step {
            ExternalStep::Began { session, is_new } => external.begin(session.clone(), *is_new),
            ExternalStep::Called(call) => {
                self.record.tool_calls += 1;
                self.record.current_tool = Some(call.name.as_str().into());
            }
            ExternalStep::Spent { charge, session_cost } => {
                if let Some(cost) = *session_cost {
                    external.note_cost(cost);
                }
                self.charge(*charge);
            }
            ExternalStep::Returned => external.is_working = false,
        }
        Ok(())
    }

    /// Notes that the run's owner died while the agent was live. What an external turn had cost by then is unknown.
    pub(super) fn interrupt(&mut self) {
        if let Some(external) = &mut self.external
            && external.is_working
        {
            external.is_working = false;
            self.charge(Spending::ZERO.and_unreported());
        }
        self.set_status(Status::Interrupted);
    }

    pub(super) fn give_task(
        &mut self,
        task: Content,
        result_schema: Option<ResultSchema>,
    ) -> Result<(), IllegalRecord> {
        self.record.task = task[..task.floor_char_boundary(TASK_BYTES)].into();
        self.extend_thread(ThreadRecord::Prompted { prompt: Some(task), result_schema, purpose: Purpose::Task })
    }

    /// Begins a turn whose prompt comes as a message.
    fn begin_turn_without_prompt(&mut self) -> Result<(), IllegalRecord> {
        let result_schema = self.thread.result_schema().cloned();
        self.record.result = Arc::default();
        self.forget_passed_check();
        self.extend_thread(ThreadRecord::Prompted { prompt: None, result_schema, purpose: Purpose::Task })
    }

    /// Begins another attempt, which has steps of its own.
    pub(super) fn send_back(&mut self, feedback: &Arc<str>) -> Result<(), IllegalRecord> {
        self.check_live()?;
        self.progress.rejections += 1;
        self.begin_turn_without_prompt()?;
        self.add_message(Message::user(feedback.clone()))
    }

    fn note_check(&mut self, checked: &Checked) {
        let mut check = CheckRecord::new(checked.command.clone(), checked.passed, checked.output.clone());
        check.attempts = self.progress.rejections + 1;
        check.on_merged = checked.on_merged;
        self.record.check = Some(check.into());
    }

    /// A pass speaks only for the work that was checked, and only while nothing else has gone against that work.
    pub(super) fn forget_passed_check(&mut self) {
        self.record.check.take_if(|check| check.passed);
    }

    fn note_current_tool(&mut self) {
        let call = self.thread.history().open_calls().next().filter(|_| self.record.status.is_live());
        self.record.current_tool = call.map(|call| call.name.as_str().into());
    }

    pub(super) fn extend_thread(&mut self, record: ThreadRecord) -> Result<(), IllegalRecord> {
        Arc::make_mut(&mut self.thread).apply(record)
    }

    pub(super) fn start_call(&mut self, call: &str, may_change_files: bool) -> Result<(), IllegalRecord> {
        self.check_live()?;
        self.extend_thread(ThreadRecord::Started { call: call.to_owned(), may_change_files })?;
        self.questions.forget(|key| key == call);
        Ok(())
    }

    /// A stopped agent may still be given results or text, to close its last step before a new turn.
    pub(super) fn add_message(&mut self, message: Message) -> Result<(), IllegalRecord> {
        if matches!(message, Message::Assistant(_)) {
            self.check_live()?;
        }
        self.extend_thread(ThreadRecord::Message(message.clone()))?;
        self.note_current_tool();
        match message {
            Message::User(_) => {}
            Message::Results(results) => {
                self.record.tool_calls += results.len();
                self.questions.forget(|key| results.iter().any(|result| result.call_id == key));
            }
            Message::Assistant(reply) => {
                self.record.steps += 1;
                if let Some(external) = &mut self.external {
                    external.last_prompt = LastPrompt::Answered;
                }
                self.progress.is_delivering = false;
                self.progress.is_behind = false;
                self.forget_passed_check();
                if !reply.text.is_empty() && !reply.calls.is_empty() {
                    self.record.result = self.thread.partial_answer().into();
                }
                if let Some(author) = &reply.author {
                    self.record.resolved_provider = author.provider.clone();
                    self.record.resolved_model = author.model.clone();
                }
            }
        }
        Ok(())
    }

    /// Changes what is known of its files, and keeps its record in step.
    pub(super) fn update_files<T>(&mut self, change: impl FnOnce(&mut Files) -> T) -> T {
        let output = change(&mut self.files);
        self.files.show_in(&mut self.record);
        output
    }

    /// What a child that is forked from it starts from: its history, less the step that is open.
    pub(super) fn history_to_fork(&self) -> Vec<Message> {
        let history = self.thread.history();
        let open_step = usize::from(history.has_open_calls());
        let closed = &history.messages()[..history.messages().len() - open_step];
        // Reasoning is signed for the instructions and tools that it was written under, which the child does not have.
        let without_reasoning = |message: &Message| match message {
            Message::Assistant(reply) if reply.replay.is_some() => {
                Message::Assistant(Reply { replay: None, ..Reply::clone(reply) }.into())
            }
            other => other.clone(),
        };
        closed.iter().map(without_reasoning).collect()
    }

    /// The text of the reply in which its history ends, if it ends in one.
    pub(crate) fn last_reply_text(&self) -> &str {
        self.thread.history().last_reply().map_or("", |reply| &reply.text)
    }

    pub(super) fn end(&mut self, outcome: &Outcome) {
        let is_last_reply = outcome.status == Status::Completed && outcome.output.is_empty();
        self.record.result = if is_last_reply { self.last_reply_text().into() } else { outcome.output.clone() };
        self.record.error.clone_from(&outcome.error);
        if outcome.status != Status::Completed && !self.has_delivered() {
            self.forget_passed_check();
        }
        self.set_status(outcome.status);
    }

    pub(super) fn set_status(&mut self, status: Status) {
        self.record.status = status;
        self.note_current_tool();
        self.files.show_in(&mut self.record);
        if !status.is_live() {
            self.delivering = None;
            self.thread.history().forget_encoding();
        }
        if !status.is_live() && !self.can_continue() {
            self.questions.forget(|_| true);
        }
    }

    pub(super) fn resume(&mut self, start: &Start, prompt: Option<&Arc<str>>) -> Result<(), IllegalRecord> {
        if self.record.status.is_live() || !self.can_be_resumed() {
            return Err(IllegalRecord("resumes an agent that cannot be resumed"));
        }
        let had_ended = !self.record.status.is_resumable();
        let is_command = self.profile().is_none();
        // A turn that is only retried, as after a provider's error, keeps the count of its attempts.
        if prompt.is_some() || (is_command && had_ended) {
            self.progress.start_over();
        }
        let is_asked_to_go_on = prompt.is_some() || start.is_retry || had_ended;
        if is_asked_to_go_on && let Some(external) = &mut self.external {
            external.retry();
        }
        self.progress.is_behind |= start.is_retry && had_ended;
        if let Some(prompt) = prompt {
            // It goes through the mailbox, since the last step may still be open.
            self.mailbox.push(prompt.clone());
            self.begin_turn_without_prompt()?;
            self.clock.begin_turn();
        } else if had_ended {
            self.extend_thread(ThreadRecord::Retried)?;
        }
        self.record.origin = start.origin;
        self.record.error = None;
        self.start = Start { key: None, ..start.clone() };
        self.set_status(Status::Queued);
        Ok(())
    }

    /// Sets its role, and the name and model in its record. `profile` is the one that `role` names, if it names one.
    pub(super) fn assign(&mut self, role: Role, profile: Option<&SavedAgent>) {
        let (name, provider, model) = match (profile, &role) {
            (Some(SavedAgent { definition, .. }), _) => {
                self.budget = self.budget.stricter(definition.budget);
                let first = definition.model.as_ref().and_then(|chain| chain.names().first()?.split_once('/'));
                let (provider, model) = first.unwrap_or_default();
                (definition.name.as_str(), provider, model)
            }
            (None, Role::External(name)) => (name.as_str(), "external", name.as_str()),
            (None, Role::Command) => (COMMAND, "", ""),
            (None, Role::Check) => (CHECK, "", ""),
            (None, Role::Profile(_)) => Default::default(),
        };
        self.record.agent_id = name.into();
        self.record.resolved_provider = provider.into();
        self.record.resolved_model = model.into();
        self.role = Some(role);
    }

    pub(super) fn take_part_in(&mut self, prompt: usize) {
        if self.prompt != prompt {
            self.prompt = prompt;
            self.spent_in_prompt = Spending::ZERO;
        }
    }

    pub(super) fn charge(&mut self, spending: Spending) {
        self.record.charge(spending);
        self.spent_in_prompt += spending;
    }

    pub(super) fn check_live(&self) -> Result<(), IllegalRecord> {
        if self.record.status.is_live() { Ok(()) } else { Err(IllegalRecord("is about an agent that has stopped")) }
    }
}
