//! The thread that writes: all the writes that wait when it looks share one transaction.

use std::{
    io, iter,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use depute_subagent::{JournalError, accounts::BlockChange};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::{accounts, append::Append, database, fault::Fault, files::Files, prune::prune};

/// Whether the write was made. Only a draw that does not fit is not.
type Outcome = Result<bool, JournalError>;
type Job = (Write, oneshot::Sender<Outcome>);

#[derive(Debug)]
pub(crate) enum Write {
    Append(Append),
    Block(BlockChange),
}

impl Write {
    fn as_append(&self) -> Option<&Append> {
        if let Self::Append(append) = self { Some(append) } else { None }
    }

    fn store(&self, db: &Connection, buffer: &mut Vec<u8>) -> rusqlite::Result<Outcome> {
        match self {
            Self::Append(append) => Ok(append.store(db, buffer)?.map(|()| true)),
            Self::Block(change) => accounts::change_block(db, change).map(Ok),
        }
    }
}

/// Dropping it waits for the thread to write what is queued and to close the database.
#[derive(Debug)]
pub(crate) struct Writer {
    // Fields are dropped in order, and the thread ends when its queue closes.
    queue: mpsc::Sender<Job>,
    _thread: JoinOnDrop,
}

impl Writer {
    pub(crate) fn start(files: Arc<Files>, keep: Duration) -> io::Result<Self> {
        let (queue, queued) = mpsc::channel();
        let writing = WriterThread { files, keep, db: None, buffer: Vec::new() };
        let thread = thread::Builder::new().name("depute-journal".into()).spawn(move || writing.serve(&queued))?;
        Ok(Self { queue, _thread: JoinOnDrop(Some(thread)) })
    }

    /// The queue is unbounded, but each run waits for one append before it sends the next.
    pub(crate) fn send(&self, write: Write) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        // If the thread has died, the receiver says so.
        let _ = self.queue.send((write, reply));
        outcome
    }
}

#[derive(Debug)]
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// What the thread owns.
struct WriterThread {
    files: Arc<Files>,
    keep: Duration,
    /// `None` until the first append, and after a fault: the user may replace the file before the next one.
    db: Option<Connection>,
    buffer: Vec<u8>,
}

impl WriterThread {
    fn serve(mut self, queued: &mpsc::Receiver<Job>) {
        while let Ok(first) = queued.recv() {
            let (writes, replies): (Vec<_>, Vec<_>) = iter::once(first).chain(queued.try_iter()).unzip();
            let outcomes = match self.commit(&writes) {
                Ok(outcomes) => outcomes,
                // They shared the transaction, so none of them was made.
                Err(fault) => vec![Err(fault.at(&self.files.database)); writes.len()],
            };
            for (reply, outcome) in iter::zip(replies, outcomes) {
                let _ = reply.send(outcome);
            }
            self.prune_after(&writes);
        }
    }

    /// Removes a few old runs for each that `writes` began. It follows the replies, so that no new run waits for it.
    fn prune_after(&self, writes: &[Write]) {
        let new_runs = writes.iter().filter_map(Write::as_append).filter(|append| append.begins_a_run()).count();
        if new_runs > 0
            && let Some(db) = &self.db
            && let Err(error) = prune(db, self.keep, new_runs)
        {
            tracing::warn!(%error, "old runs could not be pruned from the journal");
        }
    }

    fn commit(&mut self, writes: &[Write]) -> Result<Vec<Outcome>, Fault> {
        let db = match self.db.take() {
            Some(db) => db,
            None => database::open_for_writing(&self.files)?,
        };
        // `FULL` syncs the whole log at the commit, and so every earlier append as well.
        let needs_sync = writes.iter().filter_map(Write::as_append).any(Append::needs_sync);
        if needs_sync {
            db.execute_batch("PRAGMA synchronous = FULL")?;
        }
        let outcomes = database::write(&db, || writes.iter().map(|it| it.store(&db, &mut self.buffer)).collect())?;
        if needs_sync {
            db.execute_batch("PRAGMA synchronous = NORMAL")?;
        }
        self.db = Some(db);
        Ok(outcomes)
    }
}
