//! The traits that store runs and say who owns them.

use std::{fmt, path::Path, sync::Arc};

use async_trait::async_trait;
use depute_turn_runner::{AgentId, Ruling};
use serde::{Deserialize, Serialize};

use crate::{Entry, QuestionId, Record, RunId, format};

/// Stores each run as a list of entries that only grows. [`conformance::check`](crate::conformance::check) tests an
/// implementation.
///
/// A dropped future may or may not have had its effect, but never half of it.
#[async_trait]
pub trait Journal: Send + Sync {
    /// Adds all of `entries` or none, and only if the run has exactly `expected_seq` so far. That is what keeps two
    /// owners from both continuing a run. An empty list makes the same check, and adds nothing.
    ///
    /// Once it returns, the entries survive the death of this process; and a power cut too, if one of them
    /// [`needs_sync`](crate::Record::needs_sync).
    async fn append(&self, run: RunId, expected_seq: u64, entries: Vec<Entry>) -> Result<(), JournalError>;

    /// A run's entries in order: none, for an unknown run.
    async fn load(&self, run: RunId) -> Result<Vec<Entry>, JournalError>;

    /// At most `limit` of the runs that match, the one that began last first.
    async fn find(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, JournalError>;

    /// The runs of this workspace that may hold unapplied work, the one that began last first.
    ///
    /// It must give every run that has a [`WorktreeMade`](Record::WorktreeMade), unless the run's last entry is a
    /// [`Closed`](Record::Closed) that is not `unapplied`. It may give more, since the caller reads each one.
    ///
    /// The provided method loads every run of the workspace. A journal that keeps many should answer from an index.
    async fn find_unapplied(&self, workspace: &Path) -> Result<Vec<RunId>, JournalError> {
        let mut found = Vec::new();
        for run in self.find(RunQuery::Workspace(workspace), usize::MAX).await? {
            let entries = self.load(run).await?;
            let had_worktree = entries.iter().any(|entry| matches!(entry.record, Record::WorktreeMade(_)));
            let last = entries.last().map(|entry| &entry.record);
            if had_worktree && !matches!(last, Some(Record::Closed { unapplied: false, .. })) {
                found.push(run);
            }
        }
        Ok(found)
    }
}

/// Which runs to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunQuery<'a> {
    /// Those whose id [`starts_with`](AgentId::starts_with) this.
    Run(&'a str),
    /// Those that spawned an agent whose id starts with this.
    Agent(&'a str),
    /// Those that were opened in this workspace.
    Workspace(&'a Path),
    /// Those of this workspace, less the ones whose last entry is a [`Closed`](crate::Record::Closed) that is not
    /// `unfinished`.
    Unfinished(&'a Path),
}

/// Why a journal could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// Someone else has appended to the run.
    #[error("run {0} was continued by another owner")]
    Conflict(RunId),
    /// Someone else holds the run's lease.
    #[error("run {0} is still running in another process")]
    Owned(RunId),
    /// What is stored makes no sense.
    #[error("the journal is damaged: {0}")]
    Damaged(String),
    /// The run made a record that cannot follow those before it. That is a fault of Depute's, and was not stored.
    #[error("an internal error stopped the run, which can be resumed: {0}")]
    Illegal(String),
    /// The storage is full, locked, of a newer format, or otherwise out of use.
    #[error("the journal cannot be used: {0}")]
    Unavailable(String),
}

/// Knows which runs have a live owner, among the processes that share a journal.
#[async_trait]
pub trait Owners: Send + Sync {
    /// Takes the run, or fails with [`JournalError::Owned`]. The lease ends when it is dropped or its process dies.
    async fn claim(&self, run: RunId) -> Result<Box<dyn Lease>, JournalError>;

    /// Whether someone holds the run's lease.
    async fn is_owned(&self, run: RunId) -> Result<bool, JournalError>;

    /// Asks the run's present owner to cancel an agent. A later owner never sees the request.
    async fn request_cancel(&self, run: RunId, agent: AgentId) -> Result<(), JournalError>;

    /// Passes a request to the run's present owner, whose [`Lease::next_request`] gives it. A later owner never sees
    /// it. The provided method passes on cancellations only.
    async fn request(&self, run: RunId, request: OwnerRequest) -> Result<(), JournalError> {
        match request {
            OwnerRequest::Cancel(agent) => self.request_cancel(run, agent).await,
            OwnerRequest::Decide(..) => {
                Err(JournalError::Unavailable("it cannot pass a decision to a run that is live elsewhere".into()))
            }
        }
    }
}

/// The ownership of one run.
#[async_trait]
pub trait Lease: Send {
    /// Waits until another process asks for an agent to be cancelled.
    async fn cancel_request(&mut self) -> AgentId;

    /// Waits until another process asks for anything. Dropping the future loses no request. The provided method waits
    /// for cancellations only.
    async fn next_request(&mut self) -> OwnerRequest {
        OwnerRequest::Cancel(self.cancel_request().await)
    }
}

/// What one process asks of a run that another owns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OwnerRequest {
    /// To cancel this agent.
    Cancel(AgentId),
    /// To record this decision, if the question is still open.
    Decide(QuestionId, #[serde(with = "format")] Ruling),
}

/// Where a manager keeps its runs.
#[derive(Clone)]
pub struct Storage {
    /// The runs.
    pub journal: Arc<dyn Journal>,
    /// Their owners. Without this, a run that is not live in this manager is taken to have none.
    pub owners: Option<Arc<dyn Owners>>,
}

impl<J: Journal + 'static> From<Arc<J>> for Storage {
    fn from(journal: Arc<J>) -> Self {
        Self { journal, owners: None }
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}
