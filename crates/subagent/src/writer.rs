//! Writes one run's entries in order, in as few appends as the journal's pace allows.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use crate::{Entry, Journal, JournalError, RunId};

/// The queue is unbounded, but every request waits for it to drain, so it holds at most one step of each agent.
#[derive(Debug)]
pub(crate) struct Writer {
    queue: mpsc::UnboundedSender<Entry>,
    /// How many entries the journal has. After an error, nothing more is written.
    written: watch::Receiver<Result<u64, JournalError>>,
}

impl Writer {
    /// Starts a task that ends once this is dropped and its entries are written.
    pub(crate) fn start(journal: Arc<dyn Journal>, run: RunId, mut seq: u64) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let (progress, written) = watch::channel(Ok(seq));
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, usize::MAX).await > 0 {
                let end = seq + batch.len() as u64;
                let result = journal.append(run, seq, std::mem::take(&mut batch)).await;
                let failed = result.is_err();
                progress.send_modify(|written| *written = result.map(|()| end));
                if failed {
                    return;
                }
                seq = end;
            }
        });
        Self { queue, written }
    }

    pub(crate) fn push(&self, entry: Entry) {
        // If the task has ended, `flush` says why.
        let _ = self.queue.send(entry);
    }

    /// Waits until the journal has the run's first `seq` entries.
    pub(crate) async fn flush(&self, seq: u64) -> Result<(), JournalError> {
        match self.written.clone().wait_for(|written| !matches!(written, Ok(count) if *count < seq)).await {
            Ok(written) => written.clone().map(drop),
            Err(_) => Err(JournalError::Unavailable("its writer stopped".into())),
        }
    }
}
