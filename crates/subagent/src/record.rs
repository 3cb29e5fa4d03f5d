//! What a journal holds. The serialized form of these types is the journal's format.

use std::{fmt, ops::AddAssign, path::PathBuf, str::FromStr, sync::Arc};

use depute_config::{Budget, IsolationMode, Price, SpawnOrigin, Usd};
use depute_control_plane::{SavedAgent, SavedCeiling};
use depute_llm::{Message, Usage};
use depute_turn_runner::{AgentId, InvalidId, Refusal, ResultSchema, Status};
use serde::{Deserialize, Serialize};

use crate::{Applied, Worktree};

/// One user prompt or command, and the tree under it. It is written like an [`AgentId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId(AgentId);

impl RunId {
    /// A fresh id.
    pub fn random() -> Self {
        Self(AgentId::random())
    }

    /// The id of the tree's root, which is the lead if the run has one.
    pub fn root(self) -> AgentId {
        self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for RunId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        text.parse().map(Self)
    }
}

/// One record, with its time and its agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Milliseconds since the Unix epoch.
    pub at: u64,
    /// Whom it is about. What is about the whole run stands under its root.
    pub agent: AgentId,
    /// What happened.
    pub record: Record,
}

impl Entry {
    /// An entry with the present time.
    pub fn now(agent: AgentId, record: Record) -> Self {
        Self { at: now_ms(), agent, record }
    }
}

pub(crate) fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// One thing that happened in a run. A run's state is what its records add up to, whichever of them is the last.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Record {
    /// The run began. Always the first.
    Opened(Box<RunHeader>),
    /// A new owner took the run over. Whatever was still live is interrupted, and open reservations are spent.
    Reopened,
    /// The owner let go of the run.
    Closed {
        /// Whether there is work left to resume.
        unfinished: bool,
        /// Whether a worktree has changes that are neither applied nor discarded.
        unapplied: bool,
    },
    /// The host said how the run ended, as it does for a plan.
    Concluded(Box<Outcome>),
    /// An agent was resolved. Later records refer to it by its place among these.
    Profile(Arc<SavedAgent>),
    /// The lead began.
    Led {
        /// Its profile.
        profile: usize,
        /// The conversation so far.
        history: Vec<Message>,
        /// What its answer must fit.
        result_schema: Option<ResultSchema>,
    },
    /// The lead became another agent.
    HandedOff {
        /// That agent's profile.
        profile: usize,
        /// The call that asked for it.
        key: Option<String>,
    },
    /// The gate admitted a new agent.
    Spawned(Box<Spawn>),
    /// A stopped agent goes on.
    Resumed {
        /// Who asked.
        start: Start,
        /// A new message, which makes this a new turn and counts as a spawn. Without one, the old turn goes on.
        prompt: Option<Arc<str>>,
    },
    /// The gate refused what this agent asked for.
    Refused {
        /// The call or task that asked.
        key: Option<String>,
        /// Why.
        refusal: Box<Refusal>,
    },
    /// The agent began to work or to wait.
    Activity(Activity),
    /// A request may leave, and could cost this much.
    Reserved(Charge),
    /// A request ended.
    Settled {
        /// The place of its [`Record::Reserved`] in the run.
        reservation: u64,
        /// What it cost.
        charge: Charge,
    },
    /// This was pushed to the agent's history.
    Message(Message),
    /// Side effects are about to begin: those of the call with this id, or else of an external agent. Unless a
    /// [`FilesChanged`](Self::FilesChanged) answers it, nobody knows which files they changed.
    Acting(Option<String>),
    /// One [`Acting`](Self::Acting) of the agent changed exactly these files, which may be none.
    FilesChanged(Vec<String>),
    /// A message waits for the running agent.
    Sent {
        /// The parent's call that sent it.
        key: Option<String>,
        /// The message.
        text: Arc<str>,
    },
    /// The agent's history now holds these.
    Delivered {
        /// The results of these background children.
        children: Vec<AgentId>,
        /// This many of its waiting messages.
        messages: usize,
    },
    /// The agent got a worktree.
    WorktreeMade(Box<Worktree>),
    /// Exactly these files differ in the agent's worktree.
    WorktreeChanged(Vec<String>),
    /// The agent's worktree is unchanged and about to be removed, so no agent may work in it again.
    WorktreeRemoving,
    /// The agent's worktree was discarded or found unchanged, and is gone. Format 1 also says this after an apply.
    WorktreeEnded,
    /// The agent's worktree is about to be merged into the folder above it.
    ApplyBegan,
    /// What came of that.
    ApplyEnded(Box<ApplyOutcome>),
    /// The agent stopped.
    Finished(Box<Outcome>),
}

impl Record {
    /// Whether this and all before it must survive a power cut: something outside the journal is about to change, or a
    /// worktree's [receipt](crate::Isolation::receipt) is about to be dropped. Other records need only survive the
    /// death of the process.
    pub fn needs_sync(&self) -> bool {
        matches!(
            self,
            Self::Acting(_) | Self::WorktreeMade(_) | Self::WorktreeEnded | Self::ApplyBegan | Self::ApplyEnded(_)
        )
    }
}

/// How an attempt to apply a worktree ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApplyOutcome {
    /// The merge went through. The worktree is gone, unless there are conflicts.
    Merged(Applied),
    /// This error stopped it, and no file was changed.
    Failed(String),
    /// Its process died and left no receipt of a merge, or the isolation panicked.
    Interrupted,
}

impl ApplyOutcome {
    /// Why the work still waits in its worktree, if it does.
    pub fn error(&self) -> Option<String> {
        match self {
            Self::Merged(applied) if applied.conflicts.is_empty() => None,
            Self::Merged(applied) => Some(format!("the merge has conflicts in: {}", applied.conflicts.join(", "))),
            Self::Failed(error) => Some(error.clone()),
            Self::Interrupted => Some("the merge was interrupted".into()),
        }
    }
}

/// What is known of a run from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunHeader {
    /// The folder that it works in.
    pub workspace: PathBuf,
    /// A line for people: the prompt or the command.
    pub title: String,
    /// Its budget. A later owner keeps each limit for which it has none of its own.
    pub budget: Budget,
    /// Its ceiling. A later owner grants no more.
    pub ceiling: Option<SavedCeiling>,
    /// Where its agents that can change files work. A later owner keeps them at least as far apart.
    pub isolation: IsolationMode,
    /// What the host needs to continue it, if the host drives it: a plan, say.
    pub program: Option<serde_json::Value>,
}

/// A new agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spawn {
    /// The agent above it, or the run's root.
    pub parent: AgentId,
    /// What it is.
    pub role: Role,
    /// Who asked.
    pub start: Start,
    /// Its first message.
    pub prompt: Arc<str>,
    /// Whether it needs a worktree.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    /// What its answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_schema: Option<ResultSchema>,
}

/// What an agent is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// One of Depute's own, with this [`Record::Profile`].
    Profile(usize),
    /// The [`Worker`](crate::Worker) of this name.
    External(String),
}

/// Who asked for an agent to start or go on, and how they get its result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Start {
    /// Whether a person asked.
    pub origin: SpawnOrigin,
    /// The parent's call, or the host's task, by which it is found again after a crash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Whether the host asked, and not its parent's turn.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_host: bool,
    /// Whether the call returned at once, so that the result is still owed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub background: bool,
}

/// What a live agent is doing. Only a working sub-agent holds a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// Waiting for a slot.
    Queued,
    /// Making requests and calls.
    Working,
    /// Waiting for its children.
    AwaitingChildren,
    /// Waiting for an approval.
    AwaitingApproval,
}

/// How an agent or a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Why it stopped.
    pub status: Status,
    /// Its answer, whole or partial.
    pub output: Arc<str>,
    /// What went wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Tokens, and what they cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    /// The tokens.
    pub usage: Usage,
    /// Their cost. `None` if some of them had no price.
    pub cost_usd: Option<Usd>,
}

impl Charge {
    /// Nothing.
    pub const ZERO: Self = Self { usage: Usage::new(0, 0), cost_usd: Some(Usd::ZERO) };

    pub(crate) fn priced(usage: Usage, price: Option<&Price>) -> Self {
        if usage.total() == 0 { Self::ZERO } else { Self { usage, cost_usd: price.map(|price| usage.cost(price)) } }
    }
}

impl AddAssign for Charge {
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        self.cost_usd = self.cost_usd.zip(other.cost_usd).map(|(a, b)| a + b);
    }
}
