//! All that decides an agent's next move, and the records by which it changes.
//!
//! 1. A [`Thread`] changes only in [`Thread::apply`], which reads no clock and does no I/O. The same records
//!    therefore give the same thread, whether they are being made or replayed.
//! 2. A record that cannot follow those before it is an error.
//! 3. Any prefix of a thread's records is a thread from which the agent can go on.

use std::{collections::BTreeMap, sync::Arc};

use depute_llm::{Content, History, Message, ModelRef, OutOfOrder, Reply};

use crate::{ApprovalRequest, Decision, ResultSchema, Ruling, Status, window::LastUsage};

const LONG_PROMPT_BYTES: usize = 32 << 10;

/// One agent's history, and where it stands in its present turn.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    history: History,
    turn: Turn,
    /// The open calls that are further than [`CallState::Proposed`], by id.
    calls: BTreeMap<String, CallState>,
    last_usage: Option<LastUsage>,
    briefing: u32,
}

/// What a prompt starts afresh.
#[derive(Clone, Debug, Default)]
struct Turn {
    purpose: Purpose,
    result_schema: Option<ResultSchema>,
    /// How many messages the history had before the prompt.
    start: usize,
    steps: usize,
    /// The history's last reply belongs to an earlier turn, so it is no answer to this one.
    needs_reply: bool,
    /// The model that answered last, and is asked first.
    route: Option<ModelRef>,
    reminders: Vec<Reminder>,
    /// What it means that the last reply was cut.
    cut_means: Option<Status>,
    /// The call of the open step by which the conversation was handed off.
    handoff: Option<String>,
    /// Answers that stand, whatever follows, each with the step that gave it.
    reports: Vec<(usize, Arc<str>)>,
    /// Until when each tool is approved, on the clock of [`ThreadRecord::Decided`].
    approved_until: BTreeMap<String, u64>,
    summary: Option<Arc<str>>,
    /// The history and last usage from before results were elided for a turn that may still be withdrawn.
    before_elision: Option<Box<(History, Option<LastUsage>)>>,
}

/// Where one call of a reply stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallState {
    /// The model made it, and nothing has happened since.
    Proposed,
    /// It waits for an approval.
    Asked,
    /// The approval was given or refused, and the call has not begun.
    Decided(Ruling),
    /// It began, and may have taken effect.
    Started,
    /// It has its result.
    Done,
}

/// What a turn is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// To do what the prompt asks.
    #[default]
    Task,
    /// To write, without tools, a summary that then takes the place of the history.
    Summary,
}

/// Why the runtime spoke to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reminder {
    /// It has no steps left.
    Closing,
    /// Its answer was cut off, and a new one may not be.
    CutOff,
    /// Its answer does not fit the result schema.
    Schema,
    /// Its answer was empty, or a tool call written as text.
    NoAnswer,
}

/// One change to a [`Thread`].
#[derive(Clone, Debug)]
pub enum ThreadRecord {
    /// The thread starts from these messages: a host's own store's, or those of the thread that it is forked from.
    Imported(Vec<Message>),
    /// A new turn begins.
    Prompted {
        /// Its prompt, unless that follows as a message.
        prompt: Option<Content>,
        /// What its answer must fit.
        result_schema: Option<ResultSchema>,
        /// What it is for.
        purpose: Purpose,
    },
    /// The present turn is taken out of the history.
    Withdrawn,
    /// A turn that had ended without an answer gets another chance.
    Retried,
    /// From here on, requests carry the instructions and tools that have this fingerprint.
    Briefed(u32),
    /// The next reply was cut off by its cap. If it was the answer, the agent ends with this status.
    Capped(Status),
    /// A message, a reply with its usage, or some of the open calls' results.
    Message(Message),
    /// The runtime told the agent this.
    Reminded(Reminder, Arc<str>),
    /// The answer just given stands, although the turn goes on.
    Reported,
    /// The call with this id waits for an approval.
    Asked(String),
    /// A call was approved or refused.
    Decided {
        /// The call's id.
        call: String,
        /// The answer.
        ruling: Ruling,
        /// When, in milliseconds on its store's clock.
        at: u64,
    },
    /// A call is about to run.
    Started {
        /// The call's id.
        call: String,
        /// Whether a [`Changed`](Self::Changed) must follow before anyone knows which files it changed.
        may_change_files: bool,
    },
    /// The call that started last changed these files.
    Changed {
        /// The files.
        files: Vec<String>,
        /// Whether it surely changed no others.
        is_exact: bool,
    },
    /// Nobody knows which of the open calls began, so all count as started.
    Doubted,
    /// The call with this id handed the conversation to another agent, whose steps count from here.
    HandedOff(String),
    /// Old results were removed until this many bytes were freed.
    Elided(usize),
    /// This summary takes the place of the history.
    Summarised(Arc<str>),
}

/// A record that cannot follow those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct IllegalRecord(pub &'static str);

impl From<OutOfOrder> for IllegalRecord {
    fn from(_: OutOfOrder) -> Self {
        Self("breaks the agent's history")
    }
}

impl Thread {
    /// A thread in the middle of a turn of which only the history and the count of steps are known.
    pub(crate) fn from_history(history: History, steps: usize, result_schema: Option<ResultSchema>) -> Self {
        let turn = Turn { steps, result_schema, ..Turn::default() };
        Self { history, turn, ..Self::default() }
    }

    /// Makes one change.
    pub fn apply(&mut self, record: ThreadRecord) -> Result<(), IllegalRecord> {
        match record {
            ThreadRecord::Imported(_) if !self.history.messages().is_empty() => {
                return Err(IllegalRecord("imports into a history that has begun"));
            }
            ThreadRecord::Imported(messages) => self.history = messages.try_into()?,
            ThreadRecord::Prompted { prompt, result_schema, purpose } => {
                let start = self.history.messages().len();
                self.history.mark_as_read();
                prompt.map(|prompt| self.history.push(Message::User(prompt))).transpose()?;
                self.turn = Turn { purpose, result_schema, start, needs_reply: true, ..Turn::default() };
            }
            ThreadRecord::Withdrawn => self.withdraw()?,
            ThreadRecord::Retried => {
                self.turn.cut_means = None;
                self.turn.reminders.retain(|&reminder| reminder == Reminder::Closing);
            }
            ThreadRecord::Briefed(fingerprint) => self.briefing = fingerprint,
            ThreadRecord::Capped(status) => self.turn.cut_means = Some(status),
            ThreadRecord::Message(message) => self.push(message)?,
            ThreadRecord::Reminded(reminder, text) => {
                self.history.push(Message::user(text))?;
                self.turn.reminders.push(reminder);
            }
            ThreadRecord::Reported => self.keep_report()?,
            ThreadRecord::Asked(call) => self.advance(call, CallState::Asked)?,
            ThreadRecord::Decided { call, ruling, at } => self.decide(call, ruling, at)?,
            ThreadRecord::Started { call, .. } => self.advance(call, CallState::Started)?,
            // No move depends on them. Whoever keeps the thread keeps count of the files.
            ThreadRecord::Changed { .. } => {}
            ThreadRecord::Doubted => {
                self.calls = self.history.open_calls().map(|call| (call.id.clone(), CallState::Started)).collect();
            }
            ThreadRecord::HandedOff(call) if !self.history.is_open(&call) => return Err(NOT_OPEN),
            ThreadRecord::HandedOff(call) => {
                let Turn { purpose, result_schema, start, .. } = std::mem::take(&mut self.turn);
                self.turn = Turn { purpose, result_schema, start, handoff: Some(call), ..Turn::default() };
            }
            ThreadRecord::Elided(bytes) => self.elide(bytes),
            ThreadRecord::Summarised(summary) => {
                self.history.truncate(0)?;
                self.history.push(Message::user(format!("A summary of the conversation so far:\n\n{summary}")))?;
                self.last_usage = None;
                self.turn.summary = Some(summary);
                self.turn.before_elision = None;
            }
        }
        Ok(())
    }

    /// The conversation.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// How many replies the model has given in this turn.
    pub fn steps(&self) -> usize {
        self.turn.steps
    }

    /// What this turn's answer must fit.
    pub fn result_schema(&self) -> Option<&ResultSchema> {
        self.turn.result_schema.as_ref()
    }

    /// Where a call of the last reply stands.
    pub fn call_state(&self, call_id: &str) -> &CallState {
        let unlisted = if self.history.is_open(call_id) { &CallState::Proposed } else { &CallState::Done };
        self.calls.get(call_id).unwrap_or(unlisted)
    }

    /// Whether a call has begun and has no result yet.
    pub fn has_started_call(&self) -> bool {
        self.calls.values().any(|state| *state == CallState::Started)
    }

    /// Whether a timed yes of this turn covers `request` at `now`. None covers a secret or a protected file.
    pub fn has_approval_for(&self, request: &ApprovalRequest, now: u64) -> bool {
        !request.is_sensitive && self.turn.approved_until.get(&request.call.name).is_some_and(|&until| now < until)
    }

    /// Whether a turn that ended with `status` should leave the history before the next begins. A prompt that was too
    /// long to send would make every later request too long, and a request for a summary is no part of the talk.
    pub fn should_withdraw(&self, status: Status) -> bool {
        let prompt = self.history.messages().get(self.turn.start);
        let has_turn = prompt.is_some();
        let was_too_long = match status {
            Status::ContextExhausted | Status::BudgetExhausted => true,
            Status::Failed => prompt.is_some_and(may_be_unsendable),
            _ => false,
        };
        match self.turn.purpose {
            Purpose::Task => has_turn && was_too_long && self.turn.needs_reply,
            Purpose::Summary => has_turn && self.turn.summary.is_none(),
        }
    }

    /// What to report of a turn that ends early: any answer that stands, and the last thing that the model said.
    pub fn partial_answer(&self) -> String {
        let unreported = self.turn.steps - self.turn.reports.last().map_or(0, |(step, _)| *step);
        let mut replies = self.history.messages().iter().rev().filter_map(text_of).take(unreported);
        self.after_reports(replies.find(|text| !text.is_empty()).unwrap_or_default())
    }

    /// The earliest of the answers that stand.
    pub(crate) fn first_report(&self) -> Option<&str> {
        self.turn.reports.first().map(|(_, report)| &**report)
    }

    /// `text`, after the answers that stand.
    pub(crate) fn after_reports(&self, text: &str) -> String {
        let reports = self.turn.reports.iter().map(|(_, report)| &**report);
        let parts: Vec<_> = reports.chain([text]).filter(|part| !part.trim().is_empty()).collect();
        parts.join("\n\n")
    }

    /// The reply that would end this turn, if the history ends in one.
    pub(crate) fn final_reply(&self) -> Option<&Arc<Reply>> {
        self.history.last_reply().filter(|reply| reply.calls.is_empty() && !self.turn.needs_reply)
    }

    /// The final reply's text, after that of any paused replies which it continues. Empty if it is reported already.
    pub(crate) fn final_text(&self) -> String {
        if self.turn.reports.last().is_some_and(|(step, _)| *step == self.turn.steps) {
            return String::new();
        }
        let messages = self.history.messages();
        let start = messages.iter().rposition(|message| text_of(message).is_none()).map_or(0, |index| index + 1);
        messages[start..].iter().filter_map(text_of).collect()
    }

    pub(crate) fn purpose(&self) -> Purpose {
        self.turn.purpose
    }

    pub(crate) fn summary(&self) -> Option<&Arc<str>> {
        self.turn.summary.as_ref()
    }

    pub(crate) fn was_reminded(&self, reminder: Reminder) -> bool {
        self.turn.reminders.contains(&reminder)
    }

    pub(crate) fn cut_means(&self) -> Option<Status> {
        self.turn.cut_means
    }

    pub(crate) fn handoff_call(&self) -> Option<&str> {
        self.turn.handoff.as_deref()
    }

    pub(crate) fn route(&self) -> Option<&ModelRef> {
        self.turn.route.as_ref()
    }

    pub(crate) fn briefing(&self) -> u32 {
        self.briefing
    }

    pub(crate) fn last_usage(&self) -> Option<&LastUsage> {
        self.last_usage.as_ref()
    }

    pub(crate) fn into_history(self) -> History {
        self.history
    }

    fn push(&mut self, message: Message) -> Result<(), IllegalRecord> {
        let sent_bytes = self.history.size();
        self.history.push(message.clone())?;
        match &message {
            Message::User(_) => {}
            Message::Assistant(reply) => self.count_reply(reply, sent_bytes),
            Message::Results(results) => {
                for result in results.iter() {
                    self.calls.remove(&result.call_id);
                }
                self.turn.handoff.take_if(|_| !self.history.has_open_calls());
            }
        }
        Ok(())
    }

    fn count_reply(&mut self, reply: &Reply, sent_bytes: usize) {
        self.turn.steps += 1;
        self.turn.needs_reply = false;
        if self.turn.purpose == Purpose::Task {
            self.turn.before_elision = None;
        }
        self.turn.route.clone_from(&reply.author);
        if let (Some(model), Some(usage)) = (&reply.author, reply.usage) {
            self.last_usage = Some(LastUsage::new(model.clone(), usage, self.briefing, sent_bytes));
        }
        if !reply.calls.is_empty() {
            // It took the hint, so a later lapse gets one of its own.
            self.turn.reminders.retain(|&reminder| reminder != Reminder::NoAnswer);
        }
    }

    fn elide(&mut self, bytes: usize) {
        let may_be_withdrawn = self.turn.needs_reply || self.turn.purpose == Purpose::Summary;
        if may_be_withdrawn && self.turn.before_elision.is_none() {
            self.turn.before_elision = Some(Box::new((self.history.clone(), self.last_usage.clone())));
        }
        let freed = self.history.elide(bytes);
        self.last_usage.iter_mut().for_each(|last| last.forget(freed));
    }

    fn withdraw(&mut self) -> Result<(), IllegalRecord> {
        if let Some(before) = self.turn.before_elision.take() {
            (self.history, self.last_usage) = *before;
        }
        self.history.truncate(self.turn.start)?;
        if !self.turn.needs_reply {
            // The last report counted messages that are now gone.
            self.last_usage = None;
        }
        self.turn = Turn { start: self.turn.start, needs_reply: true, ..Turn::default() };
        Ok(())
    }

    fn keep_report(&mut self) -> Result<(), IllegalRecord> {
        self.final_reply().ok_or(IllegalRecord("keeps an answer that was not given"))?;
        let report = self.final_text();
        self.turn.reports.push((self.turn.steps, report.into()));
        Ok(())
    }

    fn decide(&mut self, call: String, ruling: Ruling, at: u64) -> Result<(), IllegalRecord> {
        let tool = self.history.open_calls().find(|open| open.id == call).ok_or(NOT_OPEN)?.name.clone();
        let decision = ruling.decision();
        self.advance(call, CallState::Decided(ruling))?;
        if let Decision::ForAgent(length) = decision {
            let until = at.saturating_add(length.as_millis().try_into().unwrap_or(u64::MAX));
            self.turn.approved_until.insert(tool, until);
        }
        Ok(())
    }

    /// A decided call may be asked about again, if what it would do has changed.
    fn advance(&mut self, call: String, next: CallState) -> Result<(), IllegalRecord> {
        match (self.call_state(&call), &next) {
            (CallState::Done, _) => return Err(NOT_OPEN),
            (CallState::Started, _) => return Err(IllegalRecord("is about a call that has already begun")),
            (CallState::Decided(_), CallState::Decided(_)) => return Err(IllegalRecord("decides a call twice")),
            (CallState::Decided(ruling), _) if !ruling.is_granted() => {
                return Err(IllegalRecord("goes on with a call that was refused"));
            }
            _ => {}
        }
        self.calls.insert(call, next);
        Ok(())
    }
}

const NOT_OPEN: IllegalRecord = IllegalRecord("is about a call that is not open");

/// Servers refuse a long prompt or an attachment in many ways. If one got no reply, it is taken to be the cause.
fn may_be_unsendable(prompt: &Message) -> bool {
    prompt.size() >= LONG_PROMPT_BYTES || prompt.attachments().next().is_some()
}

fn text_of(message: &Message) -> Option<&str> {
    match message {
        Message::Assistant(reply) => Some(&reply.text),
        Message::User(_) | Message::Results(_) => None,
    }
}
