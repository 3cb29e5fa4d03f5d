//! A journal that lasts as long as the process.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use depute_config::Day;
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::{
    Accounts, Entry, Journal, JournalError, RunId, RunQuery, Tenant,
    accounts::{Balance, Block, BlockChange, BlockId, Draw, Line, Postings, Standing},
    amount::Amount,
    journal::{Deletion, RunFilter},
    quota::Span,
};

/// A [`Journal`] in memory, with its [`Accounts`]. It keeps every run until it is dropped.
#[derive(Debug, Default)]
pub struct MemoryJournal(Mutex<Contents>);

#[derive(Debug, Default)]
struct Contents {
    runs: IndexMap<RunId, Vec<Entry>>,
    lines: HashMap<LineKey, Balance>,
    /// What is posted on each day: for each tenant, and under `None` for all runs together.
    sums: BTreeMap<(Option<Tenant>, Day), Amount>,
    blocks: HashMap<BlockId, KeptBlock>,
}

/// A block, with what decides which spans cover it.
#[derive(Debug)]
struct KeptBlock {
    block: Block,
    tenant: Option<Tenant>,
    day: Day,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct LineKey {
    day: Day,
    tenant: Option<Tenant>,
    labels: BTreeMap<String, String>,
    model: String,
}

impl Contents {
    fn post(&mut self, Postings { tenant, labels, each }: Postings) {
        for posting in each {
            let key = LineKey {
                day: posting.day,
                tenant: tenant.clone(),
                labels: labels.clone(),
                model: posting.model.clone(),
            };
            self.lines.entry(key).or_default().post(&posting);
            for whose in tenant.clone().map(Some).into_iter().chain([None]) {
                let sum = self.sums.entry((whose, posting.day)).or_default();
                *sum = sum.plus(posting.debit()).minus(posting.credit());
            }
            if let Some(kept) = posting.block.and_then(|id| self.blocks.get_mut(&id)) {
                kept.block.post(&posting);
            }
        }
    }

    fn standing(&self, span: &Span) -> Standing {
        let sums = self.sums.range((span.tenant.clone(), span.since)..);
        let own = sums.take_while(|((whose, _), _)| *whose == span.tenant);
        let blocks = self.blocks.values().filter(|kept| span.covers(kept.tenant.as_ref(), kept.day));
        Standing {
            posted: own.map(|(_, sum)| *sum).fold(Amount::default(), Amount::plus),
            blocks: blocks.map(|kept| kept.block).collect(),
        }
    }

    fn draw(&mut self, Draw { block: id, run, tenant, day, amount, quotas }: Draw) -> bool {
        let fits = quotas.iter().all(|quota| amount.fits(self.standing(&quota.span(day)).left_of(quota)));
        if fits {
            let empty = Block { id, run, free: Amount::default(), in_flight: Amount::default() };
            let kept = self.blocks.entry(id).or_insert(KeptBlock { block: empty, tenant, day });
            kept.block.free = kept.block.free.plus(amount);
        }
        fits
    }
}

#[async_trait]
impl Journal for MemoryJournal {
    async fn append(&self, run: RunId, expected_seq: u64, entries: Vec<Entry>) -> Result<(), JournalError> {
        self.append_and_post(run, expected_seq, entries, Postings::default()).await
    }

    async fn load(&self, run: RunId) -> Result<Vec<Entry>, JournalError> {
        self.load_from(run, 0).await
    }

    async fn find(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, JournalError> {
        self.search(&query.into(), limit).await
    }

    async fn search(&self, filter: &RunFilter, limit: usize) -> Result<Vec<RunId>, JournalError> {
        let contents = self.0.lock();
        let found = contents.runs.iter().rev().filter(|(run, entries)| filter.matches(**run, entries));
        Ok(found.map(|(run, _)| *run).take(limit).collect())
    }

    async fn load_from(&self, run: RunId, seq: u64) -> Result<Vec<Entry>, JournalError> {
        let contents = self.0.lock();
        let rest = contents.runs.get(&run).and_then(|entries| entries.get(usize::try_from(seq).ok()?..));
        Ok(rest.unwrap_or_default().to_vec())
    }

    async fn delete(&self, what: &Deletion) -> Result<(), JournalError> {
        let mut contents = self.0.lock();
        match what {
            Deletion::Run(run) => {
                contents.runs.shift_remove(run);
                contents.blocks.retain(|_, kept| kept.block.run != *run);
            }
            Deletion::Spending(tenant) => {
                let own: Vec<_> = contents.lines.extract_if(|key, _| key.tenant.as_ref() == Some(tenant)).collect();
                for (key, balance) in own {
                    let nameless = LineKey { tenant: None, labels: BTreeMap::new(), ..key };
                    contents.lines.entry(nameless).or_default().add(&balance);
                }
                contents.sums.retain(|(whose, _), _| whose.as_ref() != Some(tenant));
            }
        }
        Ok(())
    }

    fn accounts(&self) -> Option<&dyn Accounts> {
        Some(self)
    }
}

#[async_trait]
impl Accounts for MemoryJournal {
    async fn append_and_post(
        &self,
        run: RunId,
        expected_seq: u64,
        entries: Vec<Entry>,
        postings: Postings,
    ) -> Result<(), JournalError> {
        let mut contents = self.0.lock();
        if contents.runs.get(&run).map_or(0, Vec::len) as u64 != expected_seq {
            return Err(JournalError::Conflict(run));
        }
        contents.post(postings);
        if entries.iter().any(Block::is_ended_by) {
            contents.blocks.retain(|_, kept| kept.block.run != run);
        }
        if !entries.is_empty() {
            contents.runs.entry(run).or_default().extend(entries);
        }
        Ok(())
    }

    async fn standing(&self, span: &Span) -> Result<Standing, JournalError> {
        Ok(self.0.lock().standing(span))
    }

    async fn change_block(&self, change: BlockChange) -> Result<bool, JournalError> {
        let mut contents = self.0.lock();
        Ok(match change {
            BlockChange::Draw(draw) => contents.draw(draw),
            BlockChange::End(id) => {
                contents.blocks.remove(&id);
                true
            }
        })
    }

    async fn lines(&self, span: &Span) -> Result<Vec<Line>, JournalError> {
        let contents = self.0.lock();
        let covered = contents.lines.iter().filter(|(key, _)| span.covers(key.tenant.as_ref(), key.day));
        let line = |(key, &balance): (&LineKey, &Balance)| {
            let LineKey { day, tenant, labels, model } = key.clone();
            Line { day, tenant, labels, model, balance }
        };
        Ok(covered.map(line).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A journal with only the methods that every one must have.
    #[derive(Default)]
    struct Plain(MemoryJournal);

    #[async_trait]
    impl Journal for Plain {
        async fn append(&self, run: RunId, expected_seq: u64, entries: Vec<Entry>) -> Result<(), JournalError> {
            self.0.append(run, expected_seq, entries).await
        }

        async fn load(&self, run: RunId) -> Result<Vec<Entry>, JournalError> {
            self.0.load(run).await
        }

        async fn find(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, JournalError> {
            self.0.find(query, limit).await
        }
    }

    #[tokio::test]
    async fn it_conforms_and_so_do_the_provided_methods() {
        crate::conformance::check(&MemoryJournal::default()).await.unwrap();
        crate::conformance::check(&Plain::default()).await.unwrap();
    }
}
