//! Turns one append into one call of `depute.append`.

use depute_subagent::{
    Entry, JournalError, Record, RunId,
    accounts::{Amount, Block, Posting, Postings},
};

use crate::{
    Database,
    columns::{clamped, to_json, workspace_key},
};

/// `schema.sql` names the parameters, in the order in which [`Append::store`] lists them.
const SQL: &str = "SELECT depute.append(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)";

/// The entries of one append, with the spending that is posted in the same transaction.
pub(crate) struct Append {
    pub(crate) run: RunId,
    /// The epoch of this process's lease on the run, if it has one.
    pub(crate) epoch: Option<i64>,
    pub(crate) expected_seq: u64,
    pub(crate) entries: Vec<Entry>,
    pub(crate) postings: Postings,
}

impl Append {
    /// An owner records nothing after a closing. So its lease ends with that entry, and whoever hears that the run has
    /// stopped can take it at once, even if this process exits in the next moment.
    pub(crate) fn ends_lease(&self) -> bool {
        matches!(self.entries.last(), Some(Entry { record: Record::Closed { .. }, .. }))
    }

    /// Fails with [`JournalError::Conflict`] if the run has another length or another owner.
    pub(crate) async fn store(mut self, database: &Database) -> Result<(), JournalError> {
        // The sums are locked in the order of the postings, which must be the same in every append.
        self.postings.each.sort_by_key(|posting| posting.day);
        let Self { run, epoch, entries, postings, .. } = &self;
        let from = self.expected_seq.cast_signed();
        let to = from.saturating_add(entries.len() as i64);
        let (workspace, tenant) = match entries.first().map(|entry| &entry.record) {
            Some(Record::Opened(header)) => (Some(workspace_key(&header.workspace)), header.tenant()),
            _ => (None, None),
        };
        let spawns = entries.iter().filter(|entry| matches!(entry.record, Record::Spawned(_)));
        let agents: Vec<_> = spawns.map(|entry| entry.agent.to_string()).collect();
        let has_worktree = entries.iter().any(|entry| matches!(entry.record, Record::WorktreeMade(_)));
        let (unfinished, settled_at) = match entries.last() {
            Some(&Entry { at, record: Record::Closed { unfinished, unapplied }, .. }) => {
                (unfinished, (!unfinished && !unapplied).then_some(at.cast_signed()))
            }
            _ => (true, None),
        };

        let days: Vec<_> = postings.each.iter().map(|posting| posting.day.number().cast_signed()).collect();
        let blocks: Vec<_> = postings.each.iter().map(|posting| posting.block.map(|id| id.to_string())).collect();
        let (tokens, nanos) = less_credits(&postings.each, Posting::debit);
        let (in_flight_tokens, in_flight_nanos) = less_credits(&postings.each, Posting::reserved);
        let entries_json = to_json(entries)?;
        let postings_json = to_json(postings)?;
        let parameters: crate::Parameters<'_> = &[
            &run.to_string(),
            epoch,
            &from,
            &to,
            &entries_json.as_bytes(),
            &workspace,
            &to_json(&tenant)?,
            &agents,
            &has_worktree,
            &unfinished,
            &settled_at,
            &entries.iter().any(Block::is_ended_by),
            &self.ends_lease(),
            &to_json(&postings.tenant)?,
            &postings_json.as_bytes(),
            &days,
            &blocks,
            &tokens,
            &nanos,
            &in_flight_tokens,
            &in_flight_nanos,
        ];
        if database.holds(SQL, parameters).await? { Ok(()) } else { Err(JournalError::Conflict(*run)) }
    }
}

/// The tokens and the nanos of each posting's `amount`, less those of its credit.
fn less_credits(postings: &[Posting], amount: fn(&Posting) -> Amount) -> (Vec<i64>, Vec<i64>) {
    let change = |posting: &Posting| {
        let added = amount(posting);
        let credit = posting.credit();
        (clamped(added.tokens) - clamped(credit.tokens), clamped(added.nanos) - clamped(credit.nanos))
    };
    postings.iter().map(change).unzip()
}
