//! What a journal holds. The serialized form of these types, with those of `format`, is the journal's format.

pub(crate) mod assurance;
mod external_step;
mod header;

use std::{fmt, str::FromStr, sync::Arc};

use depute_config::SpawnOrigin;
use depute_control_plane::saved::SavedAgent;
use depute_llm::{Attachment, Content, Message, ToolCall};
use depute_turn_runner::{
    AgentId, InvalidId, Outcome, Refusal, ResultSchema, Ruling, Spending, Status,
    thread::{Cut, Purpose, Reminder},
};
use serde::{Deserialize, Serialize};

pub use self::{
    assurance::{Assurance, Checked, Inherited, Label},
    external_step::ExternalStep,
    header::{RunHeader, Terms},
};
pub use crate::identity::Identity;
use crate::{Applied, Worktree, format};

/// The format of the records that this version writes.
pub(crate) const FORMAT: u32 = 2;
/// The names that a [`Role::Command`] and a [`Role::Check`] go by.
pub(crate) const COMMAND: &str = "command";
pub(crate) const CHECK: &str = "check";

/// One conversation or command, and the agents under it. It is written like an [`AgentId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId(AgentId);

impl RunId {
    /// A fresh id.
    pub fn random() -> Self {
        Self(AgentId::random())
    }

    /// The id that a run with this identity has or will get, if its caller gives it an id of its own.
    pub fn of(identity: &Identity) -> Option<Self> {
        identity.hashed()?.parse().ok()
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
    /// A run of format 1 goes on in format 2. Any call that it left open may have begun.
    Upgraded,
    /// The host stands in for the lead, so the run's status is not that of any one agent.
    HostLeads,
    /// A hook may refuse or change answers. From here on, an agent's record shows nothing that it says before it ends.
    AnswersGuarded,
    /// The owner let go of the run.
    Closed {
        /// Whether there is work left to resume.
        unfinished: bool,
        /// Whether a worktree has changes that are neither applied nor discarded.
        unapplied: bool,
    },
    /// The host said how the run ended, as it does for a plan.
    Concluded(#[serde(with = "format")] Box<Outcome>),
    /// An agent was resolved. Later records refer to it by its place among these.
    Profile(Arc<SavedAgent>),
    /// The bytes of an attachment, which later records name by their hash.
    Attached(#[serde(with = "format")] Box<Attachment>),
    /// The agent's thread starts from these messages.
    Imported(#[serde(with = "format")] Vec<Message>),
    /// The lead was given a prompt, which opens a new budget and spawn count.
    Prompted(Box<Prompted>),
    /// The lead's last turn is taken out of its history: its prompt was too long, or it was a summary that failed.
    Withdrawn,
    /// The lead, which had answered while its background agents worked, begins another turn within the same prompt.
    Woken,
    /// The lead began, as format 1 says it.
    Led {
        /// Its profile.
        profile: usize,
        /// The conversation so far.
        #[serde(with = "format")]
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
        #[serde(with = "format")]
        refusal: Box<Refusal>,
    },
    /// A hook refused the agent, which the gate had admitted. It ends next.
    Vetoed(#[serde(with = "format")] Box<Refusal>),
    /// A hook changed a text that the agent has not read yet.
    Reworded {
        /// Which of its waiting messages, or else its task.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<usize>,
        /// The new text.
        text: Arc<str>,
    },
    /// A hook gave an open call other arguments.
    Rewritten {
        /// The call's id.
        call: String,
        /// The arguments with which it is judged and run.
        arguments: String,
    },
    /// The agent began to work or to wait.
    Activity(Activity),
    /// A request may leave. If it is never settled, this is what it cost.
    Reserved(#[serde(with = "format::unheard")] Box<Spending>),
    /// A request ended.
    Settled {
        /// The place of its [`Record::Reserved`] in the run.
        reservation: u64,
        /// What it cost.
        #[serde(with = "format")]
        charge: Box<Spending>,
    },
    /// From here on, the agent's requests carry the instructions and tools that have this fingerprint.
    Briefed(u32),
    /// The agent's next reply was cut off by its cap. If it was the answer, the agent ends with this status.
    Capped(Status),
    /// This was pushed to the agent's history. A reply has the usage that its provider reported.
    Message(#[serde(with = "format")] Message),
    /// The runtime told the agent this, as a message.
    Reminded {
        /// Why.
        #[serde(with = "format")]
        reminder: Reminder,
        /// The message.
        text: Arc<str>,
    },
    /// The answer that the agent has just given stands, although a message keeps it going.
    Reported,
    /// The agent's newest results were cut to fit its window.
    Cut(#[serde(with = "format")] Cut),
    /// Old results and arguments were removed from the agent's history until this many bytes were freed.
    Elided(usize),
    /// The agent's window was full, so its task and a summary took the place of its history's start.
    Condensed {
        /// The summary.
        summary: Arc<str>,
        /// How many messages at the end stayed as they were.
        kept: usize,
    },
    /// This summary took the place of the agent's history.
    Summarised(Arc<str>),
    /// A call waits for approval.
    Asked(Box<Asked>),
    /// A call was approved or refused. If an earlier yes covered it, it was never asked about.
    Decided {
        /// The call, as in [`Asked::key`].
        key: String,
        /// The answer.
        #[serde(with = "format")]
        ruling: Ruling,
    },
    /// The call with this id is about to begin, and must not run twice. It changes no file, or is an apply, which has
    /// records of its own for that.
    Began(String),
    /// Side effects are about to begin: those of the call with this id, or else of an external agent. Unless a
    /// [`FilesChanged`](Self::FilesChanged) answers it, nobody knows which files they changed.
    Acting(Option<String>),
    /// One [`Acting`](Self::Acting) of the agent changed exactly these files, which may be none.
    FilesChanged(Vec<String>),
    /// It changed these files, and perhaps others.
    FilesKnown(Vec<String>),
    /// An external agent has done this.
    External(Box<ExternalStep>),
    /// A message waits for the running agent.
    Sent {
        /// The parent's call that sent it.
        key: Option<String>,
        /// The message.
        text: Arc<str>,
    },
    /// The agent's next message holds these. If the agent stops first, they are still due.
    Delivering {
        /// The results of these background children.
        children: Vec<AgentId>,
        /// This many of its waiting messages.
        messages: usize,
    },
    /// The host's own loop was given these. Format 1 also says it of agents, after the message.
    Delivered {
        /// The results of these background children.
        children: Vec<AgentId>,
        /// This many of its waiting messages.
        messages: usize,
    },
    /// A check of this name, or a plan's command, is about to run. It counts as an [`Acting`](Self::Acting).
    Checking(Arc<str>),
    /// A check has run.
    Checked(Box<Checked>),
    /// The agent's answer was not accepted, and it begins another attempt.
    Rejected {
        /// What it is told.
        feedback: Arc<str>,
        /// Its profile from here on, if the attempt goes to a stronger model.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        profile: Option<usize>,
    },
    /// The agent is the first of its task's candidates to pass.
    Won,
    /// A workflow's step with this key is about to begin, and must not run twice.
    StepBegan(String),
    /// A workflow's step has ended.
    Stepped {
        /// Its key.
        key: String,
        /// Its value, as the text of JSON, so that no depth of nesting can make the record unreadable.
        json: Arc<str>,
    },
    /// Work is about to be copied into this new worktree. Until a later record gives it to the agent, it holds nothing
    /// that is not also elsewhere.
    WorktreeFilling(Box<Worktree>),
    /// The agent got a worktree.
    WorktreeMade(Box<Worktree>),
    /// The worktree that the agent is about to get begins with the work of other agents.
    Inherited(Arc<Inherited>),
    /// The agent's work is now in this worktree, on top of newer changes. Its last worktree holds nothing more.
    Rebased(Box<Worktree>),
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
    /// The agent stopped. If it completed and the output is empty, its answer is the text of its last reply.
    Finished(#[serde(with = "format")] Box<Outcome>),
}

impl Record {
    /// Whether this and all before it must survive a power cut: something outside the journal is about to change, or a
    /// worktree's [receipt](crate::Isolation::receipt) is about to be dropped. Other records need only survive the
    /// death of the process.
    pub fn needs_sync(&self) -> bool {
        if let Self::External(step) = self {
            return matches!(**step, ExternalStep::Began { .. });
        }
        matches!(
            self,
            Self::Acting(_)
                | Self::Checking(_)
                | Self::StepBegan(_)
                | Self::Rebased(_)
                | Self::WorktreeFilling(_)
                | Self::WorktreeMade(_)
                | Self::WorktreeEnded
                | Self::ApplyBegan
                | Self::ApplyEnded(_)
        )
    }

    /// The attachments that it names.
    pub(crate) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        let (messages, own): (&[Message], &[Attachment]) = match self {
            Self::Message(message) => (std::slice::from_ref(message), &[]),
            Self::Imported(messages) => (messages, &[]),
            Self::Prompted(prompted) => (&[], prompted.prompt.attachments()),
            Self::Spawned(spawn) => (&[], spawn.prompt.attachments()),
            _ => (&[], &[]),
        };
        messages.iter().flat_map(Message::attachments).chain(own)
    }
}

/// One prompt of a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prompted {
    /// The lead's profile, as its definition is today.
    pub profile: usize,
    /// What the user said.
    #[serde(with = "format")]
    pub prompt: Content,
    /// What this one answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_schema: Option<ResultSchema>,
    /// What the turn is for.
    #[serde(with = "format")]
    pub purpose: Purpose,
    /// The run's terms from here on, if they differ from those so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
}

/// A question, as it was put.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Asked {
    /// Names the call among those of its agent. For a call in the agent's history, it is the call's id.
    pub key: String,
    /// The call.
    #[serde(with = "format")]
    pub call: ToolCall,
    /// What it would do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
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
    /// The folder had changed since the work was checked, so nothing was merged.
    Outdated,
}

impl ApplyOutcome {
    /// Why the work still waits in its worktree, if it does.
    pub fn error(&self) -> Option<String> {
        match self {
            Self::Merged(applied) if applied.conflicts.is_empty() => None,
            Self::Merged(applied) => Some(format!("the merge has conflicts in: {}", applied.conflicts.join(", "))),
            Self::Failed(error) => Some(error.clone()),
            Self::Outdated => Some("the folder changed while the work was checked".into()),
            Self::Interrupted => Some("the merge was interrupted".into()),
        }
    }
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
    #[serde(with = "format")]
    pub prompt: Content,
    /// Whether its parent's history, less the step that is open, comes before that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forked: bool,
    /// Whether it needs a worktree.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    /// What its answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_schema: Option<ResultSchema>,
    /// What must hold before it counts as completed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assurance: Option<Arc<Assurance>>,
    /// The first of the candidates for its task, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidate_of: Option<AgentId>,
    /// The agents whose unapplied work its worktree begins with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts_from: Vec<AgentId>,
    /// What a workflow calls it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Label>,
}

/// What an agent is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The agent with this [`Record::Profile`].
    Profile(usize),
    /// The [`Worker`](crate::Worker) of this name, as format 1 says it. It cannot be resumed.
    External(String),
    /// A command, whose output is its result.
    Command,
    /// A check that judges no agent.
    Check,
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
    /// Whether a person listed it, so that it does not count against `max_spawns`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_uncounted: bool,
    /// Whether a person has it try again, after it had ended without completing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_retry: bool,
}

/// What a live agent is doing. Only a sub-agent that works or is throttled holds a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// Waiting for a slot.
    Queued,
    /// Making requests and calls.
    Working,
    /// Waiting for its provider, or for room in a budget. It keeps its slot.
    Throttled,
    /// Waiting for its children.
    AwaitingChildren,
    /// Waiting for an approval.
    AwaitingApproval,
}
