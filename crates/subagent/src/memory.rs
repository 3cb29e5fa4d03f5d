//! A journal that lasts as long as the process.

use async_trait::async_trait;
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::{Entry, Journal, JournalError, Record, RunId, RunQuery};

/// A [`Journal`] in memory. It keeps every run until it is dropped.
#[derive(Debug, Default)]
pub struct MemoryJournal(Mutex<IndexMap<RunId, Vec<Entry>>>);

#[async_trait]
impl Journal for MemoryJournal {
    async fn append(&self, run: RunId, expected_seq: u64, entries: Vec<Entry>) -> Result<(), JournalError> {
        let mut runs = self.0.lock();
        if runs.get(&run).map_or(0, Vec::len) as u64 != expected_seq {
            return Err(JournalError::Conflict(run));
        }
        if !entries.is_empty() {
            runs.entry(run).or_default().extend(entries);
        }
        Ok(())
    }

    async fn load(&self, run: RunId) -> Result<Vec<Entry>, JournalError> {
        Ok(self.0.lock().get(&run).cloned().unwrap_or_default())
    }

    async fn find(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, JournalError> {
        let runs = self.0.lock();
        let found = runs.iter().rev().filter(|(run, entries)| matches(query, **run, entries));
        Ok(found.map(|(run, _)| *run).take(limit).collect())
    }
}

fn matches(query: RunQuery<'_>, run: RunId, entries: &[Entry]) -> bool {
    match query {
        RunQuery::Run(prefix) => run.root().starts_with(prefix),
        RunQuery::Agent(prefix) => {
            entries.iter().any(|entry| matches!(entry.record, Record::Spawned(_)) && entry.agent.starts_with(prefix))
        }
        RunQuery::Workspace(folder) => {
            matches!(entries, [Entry { record: Record::Opened(header), .. }, ..] if header.workspace == folder)
        }
        RunQuery::Unfinished(folder) => {
            matches(RunQuery::Workspace(folder), run, entries)
                && !matches!(entries, [.., Entry { record: Record::Closed { unfinished: false, .. }, .. }])
        }
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn it_conforms() {
        crate::conformance::check(&super::MemoryJournal::default()).await.unwrap();
    }
}
