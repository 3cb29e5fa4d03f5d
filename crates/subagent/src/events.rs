//! What subscribers are told as a run goes on. Nothing is built when nobody listens.

use std::{fmt, str::FromStr, sync::Arc};

use depute_config::SpawnOrigin;
use depute_llm::{Message, ToolCall, ToolResult};
use depute_turn_runner::{AgentId, CheckRecord, DelegateRecord, Refusal, Spending};
use serde::{Deserialize, Serialize};

use crate::{
    Activity, Entry, Question, QuestionId, Record, RunId,
    record::{ApplyOutcome, ExternalStep},
    state::{AgentState, RunState},
};

/// How much of a task, or of a call's arguments, an event carries.
const EXCERPT_BYTES: usize = 1024;

/// Something that happened in a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Milliseconds since the Unix epoch.
    pub at: u64,
    /// The run.
    pub run: RunId,
    /// The agent. The lead's id is the run's [`root`](RunId::root).
    pub agent: AgentId,
    /// Its place in the run, after which a [`Feed`](crate::Feed) can go on. What the journal does not hold has none:
    /// `text`, `calling`, `waiting`, `attempt_failed` and `lagged`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

impl Event {
    /// The events that tell of `entry`, which is the last that was applied to `state`.
    pub(crate) fn all_of(entry: &Entry, state: &RunState) -> impl Iterator<Item = Self> {
        let kinds = EventKind::of(&entry.record, state, &state.agents[&entry.agent]);
        kinds.into_iter().zip(0..).map(|(kind, part)| Self {
            at: entry.at,
            run: state.id,
            agent: entry.agent,
            position: Some(Position { entry: state.seq - 1, part }),
            kind,
        })
    }
}

/// The place of an event among those of its run. Later ones are greater. It is written as text, such as `17.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Position {
    /// The place in the journal of the entry that it tells of.
    pub(crate) entry: u64,
    part: u32,
}

/// Text that is no [`Position`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event's position is two numbers with a dot between them")]
pub struct InvalidPosition;

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.entry, self.part)
    }
}

impl FromStr for Position {
    type Err = InvalidPosition;

    fn from_str(text: &str) -> Result<Self, InvalidPosition> {
        let (entry, part) = text.split_once('.').ok_or(InvalidPosition)?;
        let entry = entry.parse().map_err(|_| InvalidPosition)?;
        let part = part.parse().map_err(|_| InvalidPosition)?;
        Ok(Self { entry, part })
    }
}

impl From<Position> for String {
    fn from(position: Position) -> Self {
        position.to_string()
    }
}

impl TryFrom<String> for Position {
    type Error = InvalidPosition;

    fn try_from(text: String) -> Result<Self, InvalidPosition> {
        text.parse()
    }
}

/// What an [`Event`] says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The agent was admitted or resumed, and is queued. After a handoff, the lead starts again under a new name.
    Started {
        /// The sub-agent above it.
        parent: Option<AgentId>,
        /// The name of its definition.
        agent_id: Arc<str>,
        /// 0 for the lead.
        depth: u32,
        /// Who asked.
        origin: SpawnOrigin,
        /// The first kilobyte of its task.
        task: String,
    },
    /// It began to work or to wait.
    Activity {
        /// What it does now.
        activity: Activity,
    },
    /// More of the lead's text, or of a sub-agent's if the run [streams that](crate::RunOptions::streams_workers).
    Text {
        /// The new part.
        text: String,
    },
    /// An attempt at a request failed, so the text that it streamed is void.
    AttemptFailed {
        /// `provider/model`.
        model: String,
        /// Why.
        error: String,
    },
    /// A request ended.
    Spent {
        /// All that the agent has been charged.
        #[serde(flatten)]
        total: Box<Spending>,
    },
    /// It has waited long for its provider or its budget.
    Waiting {
        /// For what, in words.
        reason: String,
    },
    /// Its history was shortened to fit its context window.
    Shortened {
        /// How, in words.
        how: String,
    },
    /// Its model replied.
    Replied {
        /// How many replies it has had.
        steps: usize,
    },
    /// It runs a tool. Delegations show as [`Started`](Self::Started) instead.
    Calling {
        /// The call, with the first kilobyte of its arguments.
        call: ToolCall,
    },
    /// One of its calls got a result, whether or not it ran.
    Answered {
        /// The call.
        call_id: String,
        /// Whether it failed or was refused.
        is_error: bool,
    },
    /// One of its calls waits for approval.
    Asked {
        /// The question.
        question: Box<Question>,
    },
    /// That question was decided.
    Decided {
        /// The question.
        id: QuestionId,
        /// Whether the call may run.
        is_granted: bool,
    },
    /// Its check, or the command that it is, begins to run.
    Checking {
        /// The command.
        command: Arc<str>,
    },
    /// Its check has run.
    Checked(Box<CheckRecord>),
    /// Its answer was not accepted, and it tries again.
    Rejected {
        /// The number of the attempt that begins.
        attempt: u32,
        /// The model that makes it, as `provider/model`.
        model: String,
        /// The first kilobyte of what it is told.
        feedback: String,
    },
    /// It is the first of its task's candidates to pass.
    Won,
    /// Its work was applied.
    Applied {
        /// The files that changed.
        files: Vec<String>,
    },
    /// The gate refused what it asked for.
    Refused(Refusal),
    /// It stopped.
    Finished {
        /// How.
        record: Box<DelegateRecord>,
    },
    /// Events just before this one were dropped, because the subscriber was too far behind. `list` gives the state.
    Lagged {
        /// How many.
        missed: u64,
    },
}

impl EventKind {
    pub(crate) fn calling(call: &ToolCall) -> Self {
        Self::Calling {
            call: ToolCall { id: call.id.clone(), name: call.name.clone(), arguments: excerpt(&call.arguments) },
        }
    }

    /// The events that tell of `record`, once it has been applied to `agent`.
    fn of(record: &Record, state: &RunState, agent: &AgentState) -> Vec<Self> {
        let started = |task: &str| {
            let DelegateRecord { parent, depth, origin, ref agent_id, .. } = agent.record;
            Self::Started { parent, agent_id: agent_id.clone(), depth, origin, task: excerpt(task) }
        };
        vec![match record {
            Record::Prompted(_) | Record::HandedOff { .. } => started(""),
            Record::Spawned(spawn) => started(&spawn.prompt),
            Record::Resumed { prompt, .. } => started(prompt.as_deref().unwrap_or_default()),
            Record::Activity(activity) => Self::Activity { activity: *activity },
            Record::Settled { .. } => Self::Spent { total: agent.record.spending.into() },
            Record::External(step) => match &**step {
                ExternalStep::Called(call) => Self::Calling { call: call.clone() },
                ExternalStep::Spent { .. } => Self::Spent { total: agent.record.spending.into() },
                ExternalStep::Began { .. } | ExternalStep::Returned => return Vec::new(),
            },
            Record::Cut(_) => Self::Shortened { how: "its newest results were cut".into() },
            Record::Elided(_) => Self::Shortened { how: "old results and arguments were removed".into() },
            Record::Condensed { .. } => Self::Shortened { how: "a summary took the place of older messages".into() },
            Record::Message(Message::Assistant(_)) => Self::Replied { steps: agent.record.steps },
            Record::Message(Message::Results(results)) => {
                let answered =
                    |result: &ToolResult| Self::Answered { call_id: result.call_id.clone(), is_error: result.is_error };
                return results.iter().map(answered).collect();
            }
            Record::Asked(_) => {
                let newest = state.questions_of(agent).last();
                return Vec::from_iter(newest.map(|question| Self::Asked { question: question.into() }));
            }
            Record::Decided { key, ruling } => {
                let id = agent.questions.get(key).map(|kept| kept.id(agent.record.id));
                return Vec::from_iter(id.map(|id| Self::Decided { id, is_granted: ruling.is_granted() }));
            }
            Record::Checking(command) => Self::Checking { command: command.clone() },
            Record::Checked(_) => return Vec::from_iter(agent.record.check.clone().map(Self::Checked)),
            Record::Rejected { feedback, .. } => Self::Rejected {
                attempt: agent.progress.rejections + 1,
                model: agent.record.model().to_string(),
                feedback: excerpt(feedback),
            },
            Record::Won => Self::Won,
            Record::ApplyEnded(outcome) => match &**outcome {
                ApplyOutcome::Merged(applied) if agent.record.is_applied => {
                    Self::Applied { files: applied.files.clone() }
                }
                _ => return Vec::new(),
            },
            Record::Refused { refusal, .. } | Record::Vetoed(refusal) => Self::Refused(Refusal::clone(refusal)),
            Record::Finished(_) => Self::Finished { record: agent.record.clone().into() },
            _ => return Vec::new(),
        }]
    }
}

pub(crate) fn excerpt(text: &str) -> String {
    text[..text.floor_char_boundary(EXCERPT_BYTES)].to_owned()
}
