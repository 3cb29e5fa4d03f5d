//! Why the manager could not do what it was asked.

use std::time::Duration;

use depute_control_plane::ModelError;
use depute_turn_runner::{AgentId, Refusal};

use crate::{Applied, IsolationError, JournalError};

/// Why an agent could not be found, started or steered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// The gate said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Nothing within reach has this id.
    #[error("no run or agent within reach has an id that starts with `{0}`")]
    NotFound(String),
    /// Several ids start with this.
    #[error("several ids start with `{0}`: give more of it")]
    Ambiguous(String),
    /// No open question has this id.
    #[error("no open question has the id `{0}`: it may have been decided, or its agent may have stopped")]
    NoQuestion(String),
    /// It must stop first.
    #[error("{0} is still running: wait for it, or cancel it")]
    Running(AgentId),
    /// It is a command, or an external agent of which the journal has no session.
    #[error("{0} has no conversation to continue, so it takes no message")]
    External(AgentId),
    /// An agent may give work only to those that it started itself.
    #[error("{0} was started by another agent, and takes no message from this one")]
    NotOwn(AgentId),
    /// It has no changes waiting.
    #[error("{0} has no worktree: it worked in its parent's folder, changed nothing, or was applied or discarded")]
    NoWorktree(AgentId),
    /// Its worktree is gone, because all of its changes were merged.
    #[error("the changes of {0} are already applied, and its worktree is gone")]
    AlreadyApplied(AgentId),
    /// A merge went through, but the journal could not be told. The isolation's receipt tells the run's next owner.
    #[error("the changes of {id} were applied{}, but that could not be recorded: {cause}", conflicts_of(applied))]
    AppliedButNotRecorded {
        /// The agent whose worktree was merged.
        id: AgentId,
        /// What the merge did.
        applied: Applied,
        /// Why it is not in the journal.
        cause: JournalError,
    },
    /// Another process was asked to cancel the agent or to record a decision for it, and has not done so. The request stands.
    #[error(
        "the process that runs {id} has not answered after {waited:?}, and will act on this if it goes on; it may be suspended, so continue or end it"
    )]
    OwnerUnresponsive {
        /// The agent.
        id: AgentId,
        /// How long its end was waited for.
        waited: Duration,
    },
    /// A lead needs a prompt, and a run that is new or was reopened for that prompt.
    #[error("this run has begun without that lead")]
    CannotLead,
    /// The run was finished. It must be reopened first.
    #[error("this run has ended")]
    Ended,
    /// The manager has no storage, so it knows only the runs that are live.
    #[error("runs are not recorded (`journal.enabled`), so only a live one can be reached")]
    NoJournal,
    /// The lead has no model.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The journal failed.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// A worktree could not be inspected or ended.
    #[error(transparent)]
    Isolation(#[from] IsolationError),
}

impl AgentError {
    /// Words a failure to find an id as one to find a question.
    pub(crate) fn about_question(self) -> Self {
        if let Self::NotFound(id) = self { Self::NoQuestion(id) } else { self }
    }
}

fn conflicts_of(applied: &Applied) -> String {
    if applied.conflicts.is_empty() {
        String::new()
    } else {
        format!(" with conflicts in {}", applied.conflicts.join(", "))
    }
}

/// The one item that `prefix` matched. It is an error if there is none, or more than one.
pub(crate) fn single_match<T>(prefix: &str, matches: impl IntoIterator<Item = T>) -> Result<T, AgentError> {
    let mut matches = matches.into_iter();
    match (matches.next(), matches.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(AgentError::NotFound(prefix.to_owned())),
        (Some(_), Some(_)) => Err(AgentError::Ambiguous(prefix.to_owned())),
    }
}
