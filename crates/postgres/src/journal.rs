//! `PostgresJournal`, whose traits pass each call to the module that has its SQL.

use std::{num::NonZeroUsize, path::Path, sync::Arc};

use async_trait::async_trait;
use depute_subagent::{
    Accounts, AgentId, Entry, Journal, JournalError, Lease, Owners, RunId, RunQuery, Storage,
    accounts::{BlockChange, Line, Postings, Span, Standing},
    journal::{Deletion, OwnerRequest, RunFilter},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Database, PostgresSettings, accounts,
    append::Append,
    leases::{Leases, RenewalTask},
    lines, read, upkeep,
};

/// A change of the tables, or of the stored records, is a new step at the end.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];

/// A [`Journal`] with its [`Accounts`] and [`Owners`], in a database that any number of machines may share. Clones
/// share its connections and its leases.
///
/// A lease ends with its run's closing, a moment after it is dropped, or at most 10 seconds after its process dies.
/// From then on, its holder's appends fail with [`JournalError::Conflict`].
#[derive(Clone, Debug)]
pub struct PostgresJournal {
    database: Database,
    leases: Arc<Leases>,
    renewal: RenewalTask,
    _upkeep: Arc<AbortOnDropHandle<()>>,
}

impl PostgresJournal {
    /// Connects, and makes or upgrades the tables in the schema `depute`. Dropping the future changes nothing.
    ///
    /// It starts two tasks on the present runtime, which end when the journal and its leases are dropped.
    pub async fn connect(settings: PostgresSettings) -> Result<Self, JournalError> {
        let database = Database::new(&settings, settings.connections)?;
        database.migrate("journal", MIGRATIONS).await?;
        let leases = Arc::new(Leases::new(database.clone()));
        let for_renewals = Database::new(&settings, NonZeroUsize::MIN)?;
        let renewal = AbortOnDropHandle::new(tokio::spawn(leases.clone().maintain_forever(for_renewals)));
        let upkeep = AbortOnDropHandle::new(tokio::spawn(upkeep::run_forever(database.clone(), settings.keep)));
        Ok(Self { database, leases, renewal: renewal.into(), _upkeep: upkeep.into() })
    }

    /// Its connections, for tables of the host's own.
    pub fn database(&self) -> &Database {
        &self.database
    }
}

impl From<PostgresJournal> for Storage {
    fn from(journal: PostgresJournal) -> Self {
        let journal = Arc::new(journal);
        Self { journal: journal.clone(), owners: Some(journal) }
    }
}

#[async_trait]
impl Journal for PostgresJournal {
    async fn append(&self, run: RunId, expected_seq: u64, entries: Vec<Entry>) -> Result<(), JournalError> {
        self.append_and_post(run, expected_seq, entries, Postings::default()).await
    }

    async fn load(&self, run: RunId) -> Result<Vec<Entry>, JournalError> {
        read::load(&self.database, run, 0).await
    }

    async fn find(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, JournalError> {
        read::search(&self.database, &query.into(), limit).await
    }

    async fn find_unapplied(&self, workspace: &Path) -> Result<Vec<RunId>, JournalError> {
        read::unapplied(&self.database, workspace).await
    }

    async fn search(&self, filter: &RunFilter, limit: usize) -> Result<Vec<RunId>, JournalError> {
        read::search(&self.database, filter, limit).await
    }

    async fn load_from(&self, run: RunId, seq: u64) -> Result<Vec<Entry>, JournalError> {
        read::load(&self.database, run, seq).await
    }

    async fn delete(&self, what: &Deletion) -> Result<(), JournalError> {
        match what {
            Deletion::Run(run) => upkeep::delete_run(&self.database, *run).await,
            Deletion::Spending(tenant) => lines::delete_spending(&self.database, tenant).await,
        }
    }

    fn accounts(&self) -> Option<&dyn Accounts> {
        Some(self)
    }
}

#[async_trait]
impl Accounts for PostgresJournal {
    async fn append_and_post(
        &self,
        run: RunId,
        expected_seq: u64,
        entries: Vec<Entry>,
        postings: Postings,
    ) -> Result<(), JournalError> {
        self.leases.finish_dropping(run).await?;
        let append = Append { run, epoch: self.leases.epoch_of(run), expected_seq, entries, postings };
        let ends_lease = append.ends_lease();
        append.store(&self.database).await?;
        if ends_lease {
            self.leases.note_end(run);
        }
        Ok(())
    }

    async fn standing(&self, span: &Span) -> Result<Standing, JournalError> {
        accounts::standing(&self.database, span).await
    }

    async fn change_block(&self, change: BlockChange) -> Result<bool, JournalError> {
        accounts::change_block(&self.database, &self.leases, change).await
    }

    async fn lines(&self, span: &Span) -> Result<Vec<Line>, JournalError> {
        lines::covered_by(&self.database, span).await
    }
}

#[async_trait]
impl Owners for PostgresJournal {
    async fn claim(&self, run: RunId) -> Result<Box<dyn Lease>, JournalError> {
        self.leases.claim(run, self.renewal.clone()).await
    }

    async fn is_owned(&self, run: RunId) -> Result<bool, JournalError> {
        self.leases.is_owned(run).await
    }

    async fn request_cancel(&self, run: RunId, agent: AgentId) -> Result<(), JournalError> {
        self.leases.request(run, &OwnerRequest::Cancel(agent)).await
    }

    async fn request(&self, run: RunId, request: OwnerRequest) -> Result<(), JournalError> {
        self.leases.request(run, &request).await
    }

    async fn revoke(&self, run: RunId) -> Result<(), JournalError> {
        self.leases.revoke(run).await
    }
}
