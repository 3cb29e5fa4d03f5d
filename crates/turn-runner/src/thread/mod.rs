//! All that decides an agent's next move, and the records by which it changes.
//!
//! 1. A [`Thread`] changes only in [`Thread::apply`], which reads no clock and does no I/O. The same records
//!    therefore give the same thread, whether they are being made or replayed.
//! 2. A record that cannot follow those before it is an error.
//! 3. Any prefix of a thread's records is a thread from which the agent can go on.

mod cuts;
mod last_usage;
mod notes;
mod record;
mod repeats;
mod turn;

use std::{collections::BTreeMap, sync::Arc};

use depute_llm::{Content, History, Message, ModelRef, Reply, ToolCall};

pub use self::{
    cuts::Cut,
    record::{CallState, IllegalRecord, Purpose, Reminder, ThreadRecord},
};
pub(crate) use self::{cuts::Cuts, notes::SUMMARY_HEADING, repeats::Remedy};
use self::{
    last_usage::LastUsage,
    repeats::Repeats,
    turn::{Turn, Unshortened},
};
use crate::{ApprovalRequest, Decision, ResultSchema, Ruling, Status};

const LONG_PROMPT_BYTES: usize = 32 << 10;

/// One agent's history, and where it stands in its present turn.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    history: History,
    turn: Turn,
    /// The open calls that are further than [`CallState::Proposed`], by id.
    calls: BTreeMap<String, CallState>,
    /// The open calls that a hook has rewritten, by id.
    rewritten: BTreeMap<String, Arc<ToolCall>>,
    last_usage: Option<LastUsage>,
    /// The fingerprint of the instructions and tools that its requests carry.
    briefing: u32,
    /// What no summary replaces: the prompt that it was started on, and the latest that it was resumed with.
    task: Vec<Content>,
    cuts: Cuts,
}

impl Thread {
    /// A thread in the middle of a turn of which only the history and the count of steps are known.
    pub(crate) fn from_history(history: History, steps: usize, result_schema: Option<ResultSchema>) -> Self {
        let turn = Turn { steps, result_schema, ..Turn::default() };
        let last_prompt = history.messages().iter().rev().find_map(|message| match message {
            Message::User(prompt) => Some(prompt.clone()),
            _ => None,
        });
        Self { history, turn, task: Vec::from_iter(last_prompt), ..Self::default() }
    }

    /// Makes one change.
    pub fn apply(&mut self, record: ThreadRecord) -> Result<(), IllegalRecord> {
        match record {
            ThreadRecord::Imported(_) if !self.history.messages().is_empty() => {
                return Err(IllegalRecord("imports into a history that has begun"));
            }
            ThreadRecord::Imported(messages) => self.history = messages.try_into()?,
            ThreadRecord::Prompted { prompt, result_schema, purpose } => {
                self.begin_turn(prompt, result_schema, purpose)?
            }
            ThreadRecord::Withdrawn => self.withdraw()?,
            ThreadRecord::Retried => self.retry(),
            ThreadRecord::Briefed(fingerprint) => self.briefing = fingerprint,
            ThreadRecord::Capped(status) => self.turn.status_if_cut = Some(status),
            ThreadRecord::Message(message) => self.push(message)?,
            ThreadRecord::Reminded(reminder, text) => {
                self.history.push(Message::user(text))?;
                match reminder {
                    Reminder::Repeating => self.turn.repeats.note_told(),
                    _ => self.turn.reminders.push(reminder),
                }
            }
            ThreadRecord::Reported => self.keep_report()?,
            ThreadRecord::Rewritten { call, arguments } => self.rewrite(call, arguments)?,
            ThreadRecord::Reworded(text) => self.reword(text)?,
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
            ThreadRecord::Cut(cut) => self.cut(cut),
            ThreadRecord::Elided(bytes) => self.elide(bytes),
            ThreadRecord::Condensed { summary, kept } => self.condense(&summary, kept)?,
            ThreadRecord::Summarised(summary) => self.replace_with_summary(summary)?,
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
        self.after_reports(self.last_words())
    }

    /// Whether its history ends in a reply without calls, so that it has nothing to go on with until it is told more.
    pub fn has_answered(&self) -> bool {
        self.final_reply().is_some()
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

    /// What this turn is for.
    pub fn purpose(&self) -> Purpose {
        self.turn.purpose
    }

    /// How often the agent has been given this reminder in this turn.
    pub fn times_reminded(&self, reminder: Reminder) -> usize {
        self.turn.reminders.iter().filter(|&&given| given == reminder).count()
    }

    /// Its first prompt, if the history still ends in that.
    pub fn unread_task(&self) -> Option<&Content> {
        let Some(Message::User(last)) = self.history.messages().last() else { return None };
        self.task.first().filter(|&task| task == last)
    }

    pub(crate) fn rewritten(&self, call_id: &str) -> Option<&Arc<ToolCall>> {
        self.rewritten.get(call_id)
    }

    pub(crate) fn summary(&self) -> Option<&Arc<str>> {
        self.turn.summary.as_ref()
    }

    pub(crate) fn was_reminded(&self, reminder: Reminder) -> bool {
        self.turn.reminders.contains(&reminder)
    }

    pub(crate) fn status_if_cut(&self) -> Option<Status> {
        self.turn.status_if_cut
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

    /// The model that last reported its usage, and the tokens of that request and its reply. There is none once a
    /// summary has taken the place of what it counted.
    pub fn last_count(&self) -> Option<(&ModelRef, u64)> {
        self.last_usage.as_ref().map(|last| (&last.model, last.total))
    }

    pub(crate) fn last_usage(&self) -> Option<&LastUsage> {
        self.last_usage.as_ref()
    }

    /// The prompt that it was started on, and then the latest that it was resumed with, if any.
    pub fn task(&self) -> &[Content] {
        &self.task
    }

    pub(crate) fn cuts(&self) -> &Cuts {
        &self.cuts
    }

    /// What to do about a failing call that it keeps making, if it does.
    pub(crate) fn remedy(&self) -> Option<Remedy> {
        self.turn.repeats.remedy()
    }

    /// How many messages at the end are this turn's prompt, if the model has not replied to that yet.
    pub(crate) fn unanswered_prompt(&self) -> Option<usize> {
        let own = self.history.messages().get(self.turn.start..).unwrap_or_default();
        let prompts = own.iter().rev().take_while(|message| matches!(message, Message::User(_)));
        self.turn.needs_reply.then(|| prompts.count())
    }

    pub(crate) fn into_history(self) -> History {
        self.history
    }

    /// The last thing that the model has said since its last answer that stands.
    fn last_words(&self) -> &str {
        let unreported = self.turn.steps - self.turn.reports.last().map_or(0, |(step, _)| *step);
        let mut replies = self.history.messages().iter().rev().filter_map(text_of).take(unreported);
        replies.find(|text| !text.is_empty()).unwrap_or(&self.turn.said_before_summary)
    }

    fn begin_turn(
        &mut self,
        prompt: Option<Content>,
        result_schema: Option<ResultSchema>,
        purpose: Purpose,
    ) -> Result<(), IllegalRecord> {
        let start = self.history.messages().len();
        let awaits_prompt = prompt.is_none();
        self.history.mark_as_read();
        if let Some(prompt) = prompt {
            self.history.push(Message::User(prompt.clone()))?;
            self.task = if purpose == Purpose::Task { vec![prompt] } else { Vec::new() };
        }
        self.turn = Turn { purpose, result_schema, start, awaits_prompt, needs_reply: true, ..Turn::default() };
        Ok(())
    }

    fn push(&mut self, message: Message) -> Result<(), IllegalRecord> {
        // The usage is of the history before this reply, so it is taken before the push.
        let counted = match &message {
            Message::Assistant(reply) => reply.author.clone().zip(reply.usage),
            _ => None,
        };
        let counted = counted.map(|(model, usage)| LastUsage::new(model, usage, self.briefing, &self.history));
        self.history.push(message.clone())?;
        match message {
            Message::User(prompt) if self.turn.awaits_prompt => {
                self.turn.awaits_prompt = false;
                self.task.truncate(1);
                self.task.push(prompt);
            }
            Message::User(_) => {}
            Message::Assistant(reply) => {
                if counted.is_some() {
                    self.last_usage = counted;
                }
                self.count_reply(&reply);
            }
            Message::Results(results) => {
                for result in results.iter() {
                    self.calls.remove(&result.call_id);
                    self.rewritten.remove(&result.call_id);
                }
                if let [.., Message::Assistant(reply), Message::Results(all)] = self.history.messages() {
                    self.turn.handoff = None;
                    self.turn.repeats.note_step(&reply.calls, all);
                }
            }
        }
        Ok(())
    }

    /// Gives the turn its reminders again. Its steps stay used up, so the closing one stands.
    fn retry(&mut self) {
        self.turn.status_if_cut = None;
        self.turn.repeats = Repeats::default();
        self.turn.reminders.retain(|&reminder| reminder == Reminder::Closing);
    }

    fn count_reply(&mut self, reply: &Reply) {
        self.turn.steps += 1;
        self.turn.needs_reply = false;
        if self.turn.purpose == Purpose::Task {
            self.turn.before_shortening = None;
        }
        self.turn.route.clone_from(&reply.author);
        if !reply.calls.is_empty() {
            // It took the hint, so a later lapse gets one of its own.
            self.turn.reminders.retain(|&reminder| reminder != Reminder::NoAnswer);
        }
    }

    /// Keeps a copy of the history while the turn may still be withdrawn. A prompt that turns out to be too long must
    /// not cost the conversation its history.
    fn prepare_to_shorten(&mut self) {
        let may_be_withdrawn = self.turn.needs_reply || self.turn.purpose == Purpose::Summary;
        if may_be_withdrawn && self.turn.before_shortening.is_none() {
            let history = self.history.clone();
            let last_usage = self.last_usage.clone();
            self.turn.before_shortening = Some(Box::new(Unshortened { history, last_usage, start: self.turn.start }));
        }
    }

    fn cut(&mut self, cut: Cut) {
        self.prepare_to_shorten();
        self.cuts.cut(&mut self.history, cut);
    }

    fn elide(&mut self, bytes: usize) {
        self.prepare_to_shorten();
        let count_attachments = |history: &History| history.messages().iter().flat_map(Message::attachments).count();
        let attachments_before = count_attachments(&self.history);
        let freed = self.history.elide(bytes, notes::elided);
        // Nobody knows what part of the last count was for the attachments that are gone.
        if count_attachments(&self.history) < attachments_before {
            self.last_usage = None;
        }
        if let Some(last) = &mut self.last_usage {
            last.forget(freed);
        }
    }

    fn condense(&mut self, summary: &str, kept: usize) -> Result<(), IllegalRecord> {
        self.prepare_to_shorten();
        self.turn.said_before_summary = self.last_words().to_owned();
        let tail = self.history.messages().iter().rev().take(kept);
        let is_kept = |part: &Content| tail.clone().any(|message| matches!(message, Message::User(own) if own == part));
        let task: Vec<_> = self.task.iter().filter(|part| !is_kept(part)).collect();
        self.history.replace_start(notes::summary(&task, summary), kept)?;
        self.last_usage = None;
        self.turn.start = 1;
        Ok(())
    }

    fn replace_with_summary(&mut self, summary: Arc<str>) -> Result<(), IllegalRecord> {
        self.history.replace_start(notes::summary(&[], &summary), 0)?;
        self.cuts = Cuts::default();
        self.last_usage = None;
        self.turn.summary = Some(summary);
        self.turn.before_shortening = None;
        Ok(())
    }

    fn withdraw(&mut self) -> Result<(), IllegalRecord> {
        if let Some(before) = self.turn.before_shortening.take() {
            self.history = before.history;
            self.last_usage = before.last_usage;
            self.turn.start = before.start;
        }
        self.history.truncate(self.turn.start)?;
        if !self.turn.needs_reply {
            // The last report counted messages that are now gone.
            self.last_usage = None;
        }
        self.turn = Turn { start: self.turn.start, needs_reply: true, ..Turn::default() };
        Ok(())
    }

    fn rewrite(&mut self, id: String, arguments: String) -> Result<(), IllegalRecord> {
        if *self.call_state(&id) != CallState::Proposed {
            return Err(IllegalRecord("rewrites a call that has been asked about or has begun"));
        }
        let name = self.history.open_calls().find(|open| open.id == id).ok_or(NOT_OPEN)?.name.clone();
        self.rewritten.insert(id.clone(), ToolCall { id, name, arguments }.into());
        Ok(())
    }

    fn reword(&mut self, text: Arc<str>) -> Result<(), IllegalRecord> {
        let task = self.unread_task().ok_or(IllegalRecord("rewords a task that has been read"))?;
        let task = task.clone().with_text(text);
        self.history.truncate(self.history.messages().len() - 1)?;
        self.history.push(Message::User(task.clone()))?;
        self.task[0] = task;
        Ok(())
    }

    fn keep_report(&mut self) -> Result<(), IllegalRecord> {
        self.final_reply().ok_or(IllegalRecord("keeps an answer that was not given"))?;
        let report = self.final_text();
        self.turn.said_before_summary.clear();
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

    /// Moves a call to its next state. A decided call may be asked about again, if what it would do has changed.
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
