//! The thread that writes: all the appends that wait when it looks share one transaction.

use std::{
    io, iter,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use depute_subagent::JournalError;
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::{append::Append, database, fault::Fault, files::Files, prune::prune};

type Outcome = Result<(), JournalError>;
type Job = (Append, oneshot::Sender<Outcome>);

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
        let scribe = Scribe { files, keep, db: None, buffer: Vec::new() };
        let thread = thread::Builder::new().name("depute-journal".into()).spawn(move || scribe.serve(&queued))?;
        Ok(Self { queue, _thread: JoinOnDrop(Some(thread)) })
    }

    /// The queue is unbounded, but each run waits for one append before it sends the next.
    pub(crate) fn send(&self, append: Append) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        // If the thread has died, the receiver says so.
        let _ = self.queue.send((append, reply));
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
struct Scribe {
    files: Arc<Files>,
    keep: Duration,
    /// `None` until the first append, and after a fault: the user may replace the file before the next one.
    db: Option<Connection>,
    buffer: Vec<u8>,
}

impl Scribe {
    fn serve(mut self, queued: &mpsc::Receiver<Job>) {
        while let Ok(first) = queued.recv() {
            let (appends, replies): (Vec<_>, Vec<_>) = iter::once(first).chain(queued.try_iter()).unzip();
            let outcomes =
                self.commit(&appends).unwrap_or_else(|fault| vec![Err(fault.at(&self.files.database)); appends.len()]);
            for (reply, outcome) in iter::zip(replies, outcomes) {
                let _ = reply.send(outcome);
            }
            let new_runs = appends.iter().filter(|append| append.begins_a_run()).count();
            if let Some(db) = self.db.as_ref().filter(|_| new_runs > 0)
                && let Err(error) = prune(db, self.keep, new_runs)
            {
                tracing::warn!(%error, "old runs could not be pruned from the journal");
            }
        }
    }

    fn commit(&mut self, appends: &[Append]) -> Result<Vec<Outcome>, Fault> {
        let db = match self.db.take() {
            Some(db) => db,
            None => database::open_for_writing(&self.files)?,
        };
        // `FULL` syncs the whole log at the commit, and so every earlier append as well.
        let needs_sync = appends.iter().any(Append::needs_sync);
        if needs_sync {
            db.execute_batch("PRAGMA synchronous = FULL")?;
        }
        let outcomes = database::write(&db, || appends.iter().map(|it| it.store(&db, &mut self.buffer)).collect())?;
        if needs_sync {
            db.execute_batch("PRAGMA synchronous = NORMAL")?;
        }
        self.db = Some(db);
        Ok(outcomes)
    }
}
