//! One agent's part of a run's state.

use std::{collections::HashMap, sync::Arc, time::Duration};

use depute_config::Budget;
use depute_llm::{History, Message};
use depute_turn_runner::{AgentId, DelegateRecord, ResultSchema, Status};

use super::{Files, Illegal};
use crate::{Activity, AgentError, Charge, Outcome, Record, Role, Start, Worktree};

#[derive(Debug)]
pub(crate) struct AgentState {
    pub(crate) record: DelegateRecord,
    /// `None` for a root that has no lead.
    pub(crate) role: Option<Role>,
    pub(crate) start: Start,
    /// `None` while a turn has it.
    pub(crate) history: Option<Box<History>>,
    pub(crate) result_schema: Option<ResultSchema>,
    pub(crate) budget: Budget,
    pub(crate) steps_this_turn: usize,
    pub(crate) children: Vec<AgentId>,
    /// The profile of the agent that spawned it, from whose grant its own scope comes. `None` if the host did.
    pub(crate) granted_by: Option<usize>,
    /// What became of each of its calls that is not safe to serve twice.
    pub(crate) served: HashMap<String, Served>,
    pub(crate) mailbox: Vec<Arc<str>>,
    /// It runs in the background, and its parent has not been told its result.
    pub(crate) is_owed: bool,
    /// The nearest agent, itself included, that needs a worktree.
    pub(crate) rooted_in: Option<AgentId>,
    pub(crate) files: Files,
    pub(crate) worked: Duration,
    working_since: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Served {
    Started(AgentId),
    Sent(AgentId),
    Refused(usize),
    HandedOff,
}

impl AgentState {
    pub(super) fn new(record: DelegateRecord, history: Option<History>, start: Start) -> Self {
        Self {
            record,
            role: None,
            is_owed: start.background,
            start: Start { key: None, ..start },
            history: history.map(Box::new),
            result_schema: None,
            budget: Budget::default(),
            steps_this_turn: 0,
            children: Vec::new(),
            granted_by: None,
            served: HashMap::new(),
            mailbox: Vec::new(),
            rooted_in: None,
            files: Files::default(),
            worked: Duration::ZERO,
            working_since: None,
        }
    }

    pub(crate) fn profile(&self) -> Option<usize> {
        if let Some(Role::Profile(index)) = self.role { Some(index) } else { None }
    }

    /// Its own worktree, or why it has none.
    pub(crate) fn worktree(&self) -> Result<&Worktree, AgentError> {
        match self.files.worktree() {
            Some(worktree) => Ok(worktree),
            None if self.files.was_applied() => Err(AgentError::AlreadyApplied(self.record.id)),
            None => Err(AgentError::NoWorktree(self.record.id)),
        }
    }

    pub(crate) fn charged(&self) -> Charge {
        Charge { usage: self.record.usage, cost_usd: self.record.cost_usd }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        Outcome { status: self.record.status, output: self.record.result.clone(), error: self.record.error.clone() }
    }

    pub(super) fn apply(&mut self, record: &Record, at: u64) -> Result<(), Illegal> {
        let needs_life = match record {
            Record::Finished(_) => self.record.status != Status::Interrupted,
            other => matches!(other, Record::Activity(_) | Record::Message(_)),
        };
        if needs_life && !self.record.status.is_live() {
            return Err(Illegal("is about an agent that has stopped"));
        }
        match record {
            Record::Activity(activity) => {
                self.stop_clock(at);
                self.working_since = matches!(activity, Activity::Working | Activity::AwaitingChildren).then_some(at);
                self.record.status = Status::Running;
            }
            Record::Message(message) => self.hear(message)?,
            Record::FilesChanged(files) => {
                self.record.files_changed.extend(files.iter().cloned());
                self.update_files(Files::answer_side_effect);
            }
            Record::WorktreeMade(worktree) => {
                self.rooted_in = Some(self.record.id);
                self.record.files_changed.clear();
                self.update_files(|files| files.enter((**worktree).clone()));
            }
            Record::WorktreeChanged(files) => {
                self.record.files_changed = files.iter().cloned().collect();
                self.update_files(Files::note_inspection);
            }
            Record::WorktreeRemoving => self.update_files(Files::begin_removal),
            Record::Finished(outcome) => {
                self.stop_clock(at);
                let Outcome { status, output, error } = Outcome::clone(outcome);
                (self.record.result, self.record.error) = (output, error);
                self.set_status(status);
            }
            _ => {}
        }
        Ok(())
    }

    /// Changes what is known of its files, and keeps its record in step.
    pub(super) fn update_files<T>(&mut self, change: impl FnOnce(&mut Files) -> T) -> T {
        let output = change(&mut self.files);
        self.files.show_in(&mut self.record);
        output
    }

    pub(super) fn set_status(&mut self, status: Status) {
        self.record.status = status;
        self.files.show_in(&mut self.record);
    }

    fn hear(&mut self, message: &Message) -> Result<(), Illegal> {
        if let Some(history) = &mut self.history {
            history.push(message.clone()).map_err(|_| Illegal("breaks the agent's history"))?;
        }
        match message {
            Message::User(_) => {}
            Message::Results(results) => self.record.tool_calls += results.len(),
            Message::Assistant(reply) => {
                self.record.steps += 1;
                self.steps_this_turn += 1;
                if !reply.text.is_empty() && !reply.calls.is_empty() {
                    self.record.result = reply.text.as_str().into();
                }
                if let Some(author) = reply.author.clone() {
                    (self.record.resolved_provider, self.record.resolved_model) = (author.provider, author.model);
                }
            }
        }
        Ok(())
    }

    pub(super) fn resume(&mut self, start: &Start, prompt: Option<&Arc<str>>) -> Result<(), Illegal> {
        if self.record.status.is_live() || self.profile().is_none() {
            return Err(Illegal("resumes an agent that cannot be resumed"));
        }
        if let Some(prompt) = prompt {
            self.mailbox.push(prompt.clone());
            (self.steps_this_turn, self.record.result) = (0, Arc::default());
        }
        (self.record.origin, self.record.error) = (start.origin, None);
        self.set_status(Status::Queued);
        self.start = Start { key: None, ..start.clone() };
        Ok(())
    }

    pub(super) fn charge(&mut self, charge: Charge) {
        let mut total = self.charged();
        total += charge;
        (self.record.usage, self.record.cost_usd) = (total.usage, total.cost_usd);
    }

    pub(super) fn stop_clock(&mut self, at: u64) {
        self.worked += Duration::from_millis(self.working_since.take().map_or(0, |since| at.saturating_sub(since)));
    }
}
