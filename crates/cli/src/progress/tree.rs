//! What the live tree knows of each agent, gathered from events.

use std::{collections::HashMap, sync::Arc};

use depute::{
    AgentId, DelegateRecord, Event, EventKind, Status,
    llm::ToolCall,
    subagent::{Activity, Spending},
};
use indexmap::IndexMap;

use crate::{
    format::{self, went_wrong},
    output::one_line,
};

/// How much of a task, a call or an error is kept.
const DETAIL_CHARS: usize = 200;

/// A run's agents, each after its parent.
pub(super) struct Tree {
    pub(super) agents: IndexMap<AgentId, Node>,
    pub(super) failed_attempts: usize,
    pub(super) refusals: usize,
    /// What agents did for a conversation's earlier prompts, which the tree leaves out.
    earlier: HashMap<AgentId, Work>,
}

pub(super) struct Node {
    pub(super) name: Arc<str>,
    pub(super) depth: u32,
    parent: Option<AgentId>,
    pub(super) state: State,
    /// All that it has done, and the part of that which was for earlier prompts.
    total: Work,
    earlier: Work,
    task: String,
    /// Its attempt, from the second on.
    attempt: Option<u32>,
    /// How its work is being judged, or was.
    verdict: Option<String>,
    /// The calls that are running or wait for approval, by id.
    calls: Vec<(String, String)>,
    /// Why its last attempt failed, why it waits so long, or why it stopped.
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
struct Work {
    steps: usize,
    spending: Spending,
}

impl Work {
    const NONE: Self = Self { steps: 0, spending: Spending::ZERO };

    fn of(record: &DelegateRecord) -> Self {
        Self { steps: record.steps, spending: record.spending }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Asking,
    Retrying,
    Working,
    Checking,
    Throttled,
    Waiting,
    Queued,
    Stopped(Status),
    /// Another candidate for its task passed first.
    Lost,
}

impl Tree {
    /// A tree that starts with what an earlier owner of the run left.
    pub(super) fn new(records: Vec<DelegateRecord>) -> Self {
        let mut tree = Self { agents: IndexMap::new(), failed_attempts: 0, refusals: 0, earlier: HashMap::new() };
        tree.catch_up(records);
        tree
    }

    /// An empty tree for the next prompt of a conversation, whose agents stand as in `earlier`.
    pub(super) fn after(earlier: &[DelegateRecord]) -> Self {
        Self { earlier: earlier.iter().map(|record| (record.id, Work::of(record))).collect(), ..Self::new(Vec::new()) }
    }

    /// Takes the sub-agents' records in place of events that were missed.
    pub(super) fn catch_up(&mut self, records: Vec<DelegateRecord>) {
        for record in &records {
            let is_past = !record.status.is_live() && self.earlier.get(&record.id) == Some(&Work::of(record));
            if !is_past || self.agents.contains_key(&record.id) {
                self.update(record);
            }
        }
    }

    pub(super) fn apply(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Started { parent, agent_id, depth, task, .. } => {
                let node = self.node(event.agent, agent_id, *depth, *parent);
                node.state = State::Queued;
                node.error = None;
                node.verdict = None;
                node.task = one_line(task, DETAIL_CHARS);
            }
            EventKind::Finished { record } => self.update(record),
            EventKind::Refused(_) => self.refusals += 1,
            kind => {
                if matches!(kind, EventKind::AttemptFailed { .. }) {
                    self.failed_attempts += 1;
                }
                if let Some(node) = self.agents.get_mut(&event.agent) {
                    node.apply(kind);
                }
            }
        }
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = &Node> {
        self.agents.values().filter(|node| node.depth > 0)
    }

    /// The place of each agent's parent. The lead, if there is one, stands above those of depth 1.
    pub(super) fn parents(&self) -> Vec<Option<usize>> {
        let lead = self.agents.values().position(|node| node.depth == 0);
        let above = |node: &Node| node.parent.map_or(lead, |parent| self.agents.get_index_of(&parent));
        self.agents.values().map(|node| above(node).filter(|_| node.depth > 0)).collect()
    }

    fn update(&mut self, record: &DelegateRecord) {
        let node = self.node(record.id, &record.agent_id, record.depth, record.parent);
        node.total = Work::of(record);
        node.error = record.error.as_deref().map(|error| one_line(error, DETAIL_CHARS));
        node.verdict = Some(format::verdict(record)).filter(|verdict| !verdict.is_empty());
        node.attempt = None;
        node.calls.clear();
        node.state = match record.status {
            status if record.has_lost() && !status.is_live() => State::Lost,
            Status::Queued => State::Queued,
            Status::Running => State::Working,
            status => State::Stopped(status),
        };
    }

    fn node(&mut self, id: AgentId, name: &Arc<str>, depth: u32, parent: Option<AgentId>) -> &mut Node {
        let earlier = self.earlier.get(&id).copied().unwrap_or(Work::NONE);
        let node = self.agents.entry(id).or_insert_with(|| Node {
            name: Arc::default(),
            depth,
            parent,
            state: State::Queued,
            total: earlier,
            earlier,
            task: String::new(),
            attempt: None,
            verdict: None,
            calls: Vec::new(),
            error: None,
        });
        node.name = name.clone();
        node
    }
}

impl Node {
    fn apply(&mut self, kind: &EventKind) {
        match kind {
            EventKind::Activity { activity } => {
                self.state = match activity {
                    Activity::Queued => State::Queued,
                    // The pause after a failed attempt is part of the retry.
                    Activity::Throttled if self.state == State::Retrying => State::Retrying,
                    Activity::Throttled => State::Throttled,
                    Activity::AwaitingChildren => State::Waiting,
                    Activity::AwaitingApproval => State::Asking,
                    _ => State::Working,
                }
            }
            EventKind::AttemptFailed { error, .. } => {
                self.state = State::Retrying;
                self.error = Some(one_line(error, DETAIL_CHARS));
            }
            EventKind::Replied { steps } => {
                self.state = State::Working;
                self.error = None;
                self.total.steps = *steps;
            }
            EventKind::Asked { question } => self.add_call(&question.call),
            EventKind::Checking { command } => {
                self.state = State::Checking;
                self.verdict = Some(one_line(command, DETAIL_CHARS));
            }
            EventKind::Checked(check) if !check.passed => {
                self.verdict =
                    Some(format!("check failed: {}", one_line(format::failure_line_of(check), DETAIL_CHARS)));
            }
            EventKind::Rejected { attempt, .. } => {
                self.state = State::Working;
                self.attempt = Some(*attempt);
            }
            EventKind::Spent { total } => self.total.spending = **total,
            EventKind::Waiting { reason } => self.error = Some(one_line(reason, DETAIL_CHARS)),
            EventKind::Calling { call } => self.add_call(call),
            EventKind::Answered { call_id, .. } => self.calls.retain(|(id, _)| id != call_id),
            _ => {}
        }
    }

    fn add_call(&mut self, call: &ToolCall) {
        self.calls.push((call.id.clone(), one_line(&format::call_line(call), DETAIL_CHARS)));
    }

    pub(super) fn steps(&self) -> usize {
        self.total.steps.saturating_sub(self.earlier.steps)
    }

    pub(super) fn spending(&self) -> Spending {
        self.total.spending.since(&self.earlier.spending)
    }

    /// The most telling thing about it: its trouble, its latest tool, its check, or else its task.
    pub(super) fn detail(&self) -> String {
        let call = self.calls.last().map(|(_, call)| call);
        let detail = self.error.as_ref().or(call).or(self.verdict.as_ref()).unwrap_or(&self.task);
        self.attempt.map_or_else(|| detail.clone(), |attempt| format!("attempt {attempt}: {detail}"))
    }
}

impl State {
    pub(super) fn name(self) -> String {
        match self {
            Self::Asking => "asking".into(),
            Self::Retrying => "retrying".into(),
            Self::Working => "working".into(),
            Self::Checking => "checking".into(),
            Self::Lost => "lost".into(),
            Self::Throttled => "throttled".into(),
            Self::Waiting => "waiting".into(),
            Self::Queued => "queued".into(),
            Self::Stopped(status) => status.to_string(),
        }
    }

    /// How little an agent in this state needs watching. Where there is no room for all, the lowest ranks are shown.
    pub(super) fn rank(self) -> u8 {
        match self {
            Self::Asking | Self::Stopped(Status::AwaitingApproval) => 0,
            Self::Retrying => 1,
            Self::Working | Self::Checking => 2,
            Self::Throttled | Self::Waiting => 3,
            Self::Stopped(status) if went_wrong(status) => 4,
            Self::Queued => 5,
            Self::Stopped(_) | Self::Lost => 6,
        }
    }
}
