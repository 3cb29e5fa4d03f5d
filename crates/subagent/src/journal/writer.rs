//! Writes one run's entries in order, in as few appends as the journal's pace allows.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Entry, Journal, JournalError, RunId,
    accounts::{Posting, Postings},
    identity::Identity,
};

/// How long an error that may pass is tried again, and the first pause, which doubles.
const RETRY_FOR: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(20);

/// An entry that waits to be written, with what it adds to the accounts.
struct Queued {
    entry: Entry,
    posting: Option<Box<Posting>>,
}

/// The queue is unbounded, but every request waits for it to drain, so it holds at most one step of each agent.
#[derive(Debug)]
pub(crate) struct Writer {
    queue: mpsc::UnboundedSender<Queued>,
    /// How many entries the journal has. After an error, nothing more is written.
    written: watch::Receiver<Result<u64, JournalError>>,
    /// What is dropped only once the task has ended.
    lease: Arc<Mutex<Option<AbortOnDropHandle<()>>>>,
    ended: CancellationToken,
}

impl Writer {
    /// Starts a task that ends once this is dropped and its entries are written.
    pub(crate) fn start(journal: Arc<dyn Journal>, run: RunId, identity: Identity, mut seq: u64) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let (progress, written) = watch::channel(Ok(seq));
        let lease = Arc::<Mutex<_>>::default();
        let ended = CancellationToken::new();
        // A tuple drops in order, so the lease is gone by the time that `ended` fires.
        let until_the_end = (lease.clone(), ended.clone().drop_guard());
        tokio::spawn(async move {
            let _until_the_end = until_the_end;
            let mut received = Vec::new();
            while queued.recv_many(&mut received, usize::MAX).await > 0 {
                let entries = Vec::with_capacity(received.len());
                let mut batch = Batch { run, seq, entries, postings: Postings::of(&identity) };
                for Queued { entry, posting } in received.drain(..) {
                    batch.entries.push(entry);
                    if let Some(posting) = posting {
                        batch.postings.add(*posting);
                    }
                }
                seq += batch.entries.len() as u64;
                let result = batch.write(&*journal).await;
                let failed = result.is_err();
                progress.send_modify(|written| *written = result.map(|()| seq));
                if failed {
                    return;
                }
            }
        });
        Self { queue, written, lease, ended }
    }

    /// For a run that is dropped without a closing. It keeps the task that holds the run's lease until the queued entries
    /// are written, so that they cannot collide with a next owner's, and gives a token that fires then.
    pub(crate) fn abandon(self, lease: Option<AbortOnDropHandle<()>>) -> CancellationToken {
        *self.lease.lock() = lease;
        self.ended
    }

    pub(crate) fn push(&self, entry: Entry, posting: Option<Posting>) {
        // If the task has ended, `flush` says why.
        let _ = self.queue.send(Queued { entry, posting: posting.map(Box::new) });
    }

    /// Waits until the journal has the run's first `seq` entries.
    pub(crate) async fn flush(&self, seq: u64) -> Result<(), JournalError> {
        let has_come_or_failed = |written: &Result<u64, JournalError>| match written {
            Ok(count) => *count >= seq,
            Err(_) => true,
        };
        match self.written.clone().wait_for(has_come_or_failed).await {
            Ok(written) => written.clone().map(drop),
            Err(_) => Err(JournalError::Unavailable("its writer stopped".into())),
        }
    }
}

/// One append.
struct Batch {
    run: RunId,
    seq: u64,
    entries: Vec<Entry>,
    postings: Postings,
}

impl Batch {
    async fn write(&self, journal: &dyn Journal) -> Result<(), JournalError> {
        let mut has_failed = false;
        let attempt = || {
            let may_be_stored = std::mem::replace(&mut has_failed, true);
            async move {
                match self.append(journal).await {
                    // An append can take effect although its answer is lost, and then stands in its own way.
                    Err(JournalError::Conflict(_)) if may_be_stored && self.is_stored(journal).await? => Ok(()),
                    result => result,
                }
            }
        };
        retried(attempt).await
    }

    async fn append(&self, journal: &dyn Journal) -> Result<(), JournalError> {
        let entries = self.entries.clone();
        match journal.accounts() {
            Some(accounts) => accounts.append_and_post(self.run, self.seq, entries, self.postings.clone()).await,
            None => journal.append(self.run, self.seq, entries).await,
        }
    }

    async fn is_stored(&self, journal: &dyn Journal) -> Result<bool, JournalError> {
        let stored = journal.load_from(self.run, self.seq).await?;
        Ok(serde_json::to_value(&stored).ok() == serde_json::to_value(&self.entries).ok())
    }
}

/// Makes attempts until one succeeds, one fails for good, or [`RETRY_FOR`] has passed.
pub(crate) async fn retried<T, F: Future<Output = Result<T, JournalError>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, JournalError> {
    let began = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt().await {
            Err(error) if error.may_pass() && began.elapsed() < RETRY_FOR => {
                tracing::debug!(%error, "the journal is tried again");
                sleep(pause.min(RETRY_FOR.saturating_sub(began.elapsed()))).await;
                pause *= 2;
            }
            result => return result,
        }
    }
}
