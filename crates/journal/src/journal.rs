//! The journal's async face, which hands all that blocks to other threads.

use std::{
    path::Path,
    sync::{Arc, Once},
    time::Duration,
};

use async_trait::async_trait;
use depute_config::{JournalSettings, Paths};
use depute_subagent::{
    Accounts, AgentId, Entry, Journal, JournalError, Lease, Owners, RunId, RunQuery,
    accounts::{BlockChange, Line, Postings, Span, Standing},
    journal::{Deletion, OwnerRequest, RunFilter},
};
use parking_lot::Mutex;
use rusqlite::Connection;

use crate::{
    accounts,
    append::Append,
    database,
    fault::Fault,
    files::Files,
    owners, prune,
    read::{self, Search},
    writer::{Write, Writer},
};

/// A [`Journal`] with its [`Accounts`] and [`Owners`], in files under `$DEPUTE_HOME` that any number of processes may share.
///
/// Each new run prunes a few of those that were closed more than [`JournalSettings::keep`] ago with nothing to resume
/// or apply. Dropping the journal blocks until the appends under way are written and the database is closed.
#[derive(Debug)]
pub struct SqliteJournal {
    files: Arc<Files>,
    keep: Duration,
    writer: Mutex<Option<Writer>>,
    /// Reads have their own connection, so that loading a long run holds up no append.
    reader: Arc<Mutex<Option<Connection>>>,
    swept: Arc<Once>,
}

impl SqliteJournal {
    /// Touches no file and starts no thread. The first claim or append makes the files; reading never does.
    pub fn new(paths: &Paths, settings: &JournalSettings) -> Self {
        Self {
            files: Arc::new(Files::new(paths)),
            keep: settings.keep,
            writer: Mutex::default(),
            reader: Arc::default(),
            swept: Arc::new(Once::new()),
        }
    }

    /// Finds nothing if there is no journal yet.
    async fn read<T: Default + Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, JournalError> {
        let files = self.files.clone();
        let reader = self.reader.clone();
        let found = blocking(move || {
            let mut reader = reader.lock();
            let db = match reader.take() {
                Some(db) => db,
                None if files.database.try_exists()? => database::open(&files.database)?,
                None => return Ok(T::default()),
            };
            query(&db).inspect(|_| *reader = Some(db))
        });
        found.await.map_err(|fault| fault.at(&self.files.database))
    }

    /// The same for the accounts, which format 1 does not have.
    async fn read_accounts<T: Default + Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        let read = |db: &Connection| {
            let db = db.unchecked_transaction()?;
            Ok(if database::format(&db)? == 1 { T::default() } else { query(&db)? })
        };
        self.read(read).await
    }

    async fn write(&self, write: Write) -> Result<bool, JournalError> {
        let outcome = {
            let mut slot = self.writer.lock();
            let writer = match &mut *slot {
                Some(writer) => writer,
                None => slot.insert(Writer::start(self.files.clone(), self.keep).map_err(no_writer)?),
            };
            writer.send(write)
        };
        outcome.await.map_err(no_writer)?
    }

    async fn with_owners<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Files>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, JournalError> {
        let files = self.files.clone();
        blocking(move || work(&files)).await.map_err(|fault| fault.at(&self.files.owners))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?
}

#[async_trait]
impl Journal for SqliteJournal {
    async fn append(&self, run: RunId, expected_seq: u64, entries: Vec<Entry>) -> Result<(), JournalError> {
        self.append_and_post(run, expected_seq, entries, Postings::default()).await
    }

    async fn load(&self, run: RunId) -> Result<Vec<Entry>, JournalError> {
        self.load_from(run, 0).await
    }

    async fn load_from(&self, run: RunId, seq: u64) -> Result<Vec<Entry>, JournalError> {
        self.read(move |db| read::load(db, run, seq)).await
    }

    async fn find(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, JournalError> {
        self.search(&query.into(), limit).await
    }

    async fn search(&self, filter: &RunFilter, limit: usize) -> Result<Vec<RunId>, JournalError> {
        let filter = filter.clone();
        let search = move |db: &Connection| match Search::new(&filter, database::format(db)?) {
            Some(search) => search.run(db, limit),
            None => Ok(Vec::new()),
        };
        self.read(search).await
    }

    async fn delete(&self, what: &Deletion) -> Result<(), JournalError> {
        let files = self.files.clone();
        let what = what.clone();
        // It is rare and slow, so it has a connection of its own.
        let deleted = blocking(move || Ok(prune::delete(&database::open_for_writing(&files)?, &what)?));
        deleted.await.map_err(|fault| fault.at(&self.files.database))
    }

    fn accounts(&self) -> Option<&dyn Accounts> {
        Some(self)
    }

    async fn find_unapplied(&self, workspace: &Path) -> Result<Vec<RunId>, JournalError> {
        let workspace = workspace.to_owned();
        self.read(move |db| Search::unapplied(&workspace, database::format(db)?).run(db, usize::MAX)).await
    }
}

#[async_trait]
impl Accounts for SqliteJournal {
    async fn append_and_post(
        &self,
        run: RunId,
        expected_seq: u64,
        entries: Vec<Entry>,
        postings: Postings,
    ) -> Result<(), JournalError> {
        self.write(Write::Append(Append::new(run, expected_seq, entries, postings))).await.map(drop)
    }

    async fn standing(&self, span: &Span) -> Result<Standing, JournalError> {
        let span = span.clone();
        self.read_accounts(move |db| accounts::standing(db, &span)).await
    }

    async fn change_block(&self, change: BlockChange) -> Result<bool, JournalError> {
        self.write(Write::Block(change)).await
    }

    async fn lines(&self, span: &Span) -> Result<Vec<Line>, JournalError> {
        let span = span.clone();
        self.read_accounts(move |db| accounts::lines(db, &span)).await
    }
}

fn no_writer(cause: impl std::error::Error) -> JournalError {
    JournalError::Io(format!("its thread is not running: {cause}"))
}

#[async_trait]
impl Owners for SqliteJournal {
    async fn claim(&self, run: RunId) -> Result<Box<dyn Lease>, JournalError> {
        let swept = self.swept.clone();
        let lease = self.with_owners(move |files| {
            // A file that a sweep fails to remove does no harm.
            owners::claim(files, run).inspect(|_| swept.call_once(|| drop(owners::sweep(files))))
        });
        Ok(Box::new(lease.await?.ok_or(JournalError::Owned(run))?))
    }

    async fn is_owned(&self, run: RunId) -> Result<bool, JournalError> {
        self.with_owners(move |files| owners::is_owned(files, run)).await
    }

    async fn request_cancel(&self, run: RunId, agent: AgentId) -> Result<(), JournalError> {
        self.request(run, OwnerRequest::Cancel(agent)).await
    }

    async fn request(&self, run: RunId, request: OwnerRequest) -> Result<(), JournalError> {
        self.with_owners(move |files| owners::request(files, run, &request)).await
    }
}
