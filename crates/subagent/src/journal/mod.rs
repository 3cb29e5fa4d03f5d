//! The traits that store runs and say who owns them.

mod filter;
pub(crate) mod memory;
pub(crate) mod writer;

use std::{cmp::Reverse, fmt, path::Path, sync::Arc};

use async_trait::async_trait;
use depute_turn_runner::{AgentId, Ruling};
use serde::{Deserialize, Serialize};

pub use self::filter::{RunFilter, RunQuery};
pub use crate::journal_error::JournalError;
use crate::{Accounts, Entry, QuestionId, Record, RunId, Tenant, format};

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

    /// At most `limit` of the runs that meet all of the filter's conditions, the one that began last first.
    ///
    /// Unless one [`RunQuery`] says the same, the provided method loads every run that might. A journal that keeps many
    /// should answer from an index.
    async fn search(&self, filter: &RunFilter, limit: usize) -> Result<Vec<RunId>, JournalError> {
        let queries = match filter.nearest_query() {
            Some(query) if RunFilter::from(query) == *filter => return self.find(query, limit).await,
            Some(query) => vec![query],
            // No query finds all runs, but every id starts with one of these digits.
            None => (0..HEX_DIGITS.len()).map(|at| RunQuery::Run(&HEX_DIGITS[at..=at])).collect(),
        };
        let mut found = Vec::new();
        for query in queries {
            for run in self.find(query, usize::MAX).await? {
                let entries = self.load(run).await?;
                if let Some(first) = entries.first()
                    && filter.matches(run, &entries)
                {
                    found.push((first.at, run));
                }
            }
        }
        found.sort_by_key(|&(began_at, _)| Reverse(began_at));
        Ok(found.into_iter().map(|(_, run)| run).take(limit).collect())
    }

    /// A run's entries from the one at `seq` on. The provided method loads them all.
    async fn load_from(&self, run: RunId, seq: u64) -> Result<Vec<Entry>, JournalError> {
        Ok(self.load(run).await?.into_iter().skip(seq.try_into().unwrap_or(usize::MAX)).collect())
    }

    /// Removes something for good, if it exists. The provided method cannot.
    async fn delete(&self, _what: &Deletion) -> Result<(), JournalError> {
        Err(JournalError::Unsupported("it cannot delete"))
    }

    /// Its count of spending. Without one, there are no allowances and no queries of usage.
    fn accounts(&self) -> Option<&dyn Accounts> {
        None
    }
}

const HEX_DIGITS: &str = "0123456789abcdef";

/// What a [`Journal`] can be asked to remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// A run's entries and blocks. What it has spent stays posted.
    Run(RunId),
    /// A tenant's name in the accounts. Its sums go, and its lines are [added](crate::accounts::Balance::add) to those with no
    /// tenant and no labels, since what it has spent still counts among that of all runs.
    Spending(Tenant),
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
                Err(JournalError::Unsupported("it cannot pass a decision to a run that is live elsewhere"))
            }
        }
    }

    /// Takes the run from its present owner, whose appends then fail with [`JournalError::Conflict`] whatever their
    /// sequence number. That is for a scheduler which has given up on an owner. The provided method cannot.
    async fn revoke(&self, _run: RunId) -> Result<(), JournalError> {
        Err(JournalError::Unsupported("it cannot take a run from a live owner"))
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

impl Storage {
    pub(crate) fn accounts(&self) -> Result<&dyn Accounts, JournalError> {
        self.journal.accounts().ok_or(JournalError::Unsupported("it keeps no count of spending"))
    }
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
