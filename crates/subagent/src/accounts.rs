//! The trait of a journal that also keeps count of spending, so that an allowance can span runs and processes.
//!
//! 1. A request is posted with the entry that reserves it, at its bound, and corrected with the entry that settles it.
//!    So what is posted is never less than what was spent, whenever a process dies.
//! 2. A run under a [`Quota`] sends no request that one of its [`Block`]s does not pay for.
//! 3. A block grows only by a draw, which is refused if what is posted and what all blocks have free would then pass a
//!    quota; or by what one of its own requests gives back.
//! 4. A block pays only for requests that are posted on its own day.

use std::collections::BTreeMap;

use async_trait::async_trait;
use depute_config::Day;
use depute_turn_runner::{AgentId, Spending};
use serde::{Deserialize, Serialize};

use crate::{Entry, JournalError, RunId, Tenant, format, identity::Identity};
pub use crate::{
    amount::Amount,
    quota::{Quota, Span},
};

/// Keeps what runs have spent, and what they have drawn from allowances. [`Journal::accounts`](crate::Journal::accounts)
/// gives it, and [`conformance::check`](crate::conformance::check) tests it.
///
/// A dropped future may or may not have had its effect, but never half of it.
#[async_trait]
pub trait Accounts: Send + Sync {
    /// Does what [`Journal::append`](crate::Journal::append) does, and in the same transaction adds each posting to its
    /// [`Line`] and to its [`Block`], if that still exists. Then, if an entry [ends them](Block::is_ended_by), it
    /// removes all the run's blocks.
    async fn append_and_post(
        &self,
        run: RunId,
        expected_seq: u64,
        entries: Vec<Entry>,
        postings: Postings,
    ) -> Result<(), JournalError>;

    /// What counts against a quota, all as of one moment.
    async fn standing(&self, span: &Span) -> Result<Standing, JournalError>;

    /// Makes one change, unless it is a draw that does not fit. Returns whether it was made.
    async fn change_block(&self, change: BlockChange) -> Result<bool, JournalError>;

    /// The lines that `span` covers, in any order.
    async fn lines(&self, span: &Span) -> Result<Vec<Line>, JournalError>;
}

/// What a [`Span`] holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// The [`debit`](Posting::debit)s of its postings, less their [`credit`](Posting::credit)s.
    pub posted: Amount,
    /// Its blocks.
    pub blocks: Vec<Block>,
}

impl Standing {
    /// What is left to draw of the quota whose span this is.
    pub fn left_of(&self, quota: &Quota) -> Amount {
        let taken = self.blocks.iter().fold(self.posted, |sum, block| sum.plus(block.free));
        Amount::limit(quota.allowance.tokens, quota.allowance.usd).minus(taken)
    }
}

/// Names a [`Block`]. It is written like an [`AgentId`].
pub type BlockId = AgentId;

/// A part of an allowance that one run has drawn, and reserves against in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its name.
    pub id: BlockId,
    /// The run that holds it.
    pub run: RunId,
    /// What the run can still reserve.
    pub free: Amount,
    /// What its requests in flight have reserved, some of which they will give back.
    pub in_flight: Amount,
}

impl Block {
    /// Whether this entry shows that the run's blocks are of no more use: their owner has let go, or has a successor.
    pub fn is_ended_by(entry: &Entry) -> bool {
        matches!(entry.record, crate::Record::Closed { .. } | crate::Record::Reopened)
    }

    /// Takes in a posting that names it.
    pub fn post(&mut self, posting: &Posting) {
        self.free = self.free.plus(posting.credit()).minus(posting.debit());
        self.in_flight = self.in_flight.plus(posting.reserved()).minus(posting.credit());
    }
}

/// What can be done to a [`Block`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlockChange {
    /// Adds to what a block has free, and makes the block if need be.
    Draw(Draw),
    /// Removes a block, if it exists. What it had free goes back.
    End(BlockId),
}

/// A request for part of one or more allowances.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draw {
    /// The block to add to.
    pub block: BlockId,
    /// Its run.
    pub run: RunId,
    /// That run's tenant.
    pub tenant: Option<Tenant>,
    /// The day on which its requests are posted.
    pub day: Day,
    /// How much. It must [fit](Amount::fits) what is [left](Standing::left_of) of every quota.
    pub amount: Amount,
    /// The quotas.
    pub quotas: Vec<Quota>,
}

/// The spending that goes with one append. A journal may store it, so its serialized form is part of the format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Postings {
    /// The run's tenant.
    pub tenant: Option<Tenant>,
    /// The run's labels.
    pub labels: BTreeMap<String, String>,
    /// At most one for each day, model and block.
    pub each: Vec<Posting>,
}

impl Postings {
    pub(crate) fn of(identity: &Identity) -> Self {
        Self { tenant: identity.tenant.clone(), labels: identity.labels.clone(), each: Vec::new() }
    }

    pub(crate) fn add(&mut self, posting: Posting) {
        let is_alike = |known: &&mut Posting| {
            known.day == posting.day && known.block == posting.block && known.model == posting.model
        };
        let Some(sum) = self.each.iter_mut().find(is_alike) else {
            self.each.push(posting);
            return;
        };
        sum.reserved += posting.reserved;
        sum.released += posting.released;
        sum.spent += posting.spent;
        sum.opened += posting.opened;
    }
}

/// What some requests to one model have reserved and spent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Posting {
    /// The day on which they were reserved.
    pub day: Day,
    /// `provider/model`.
    pub model: String,
    /// The block that pays for them, if their run has a quota.
    pub block: Option<BlockId>,
    #[serde(with = "format")]
    pub(crate) reserved: Spending,
    /// What those that have ended had reserved.
    #[serde(with = "format")]
    pub(crate) released: Spending,
    /// What those cost.
    #[serde(with = "format")]
    pub(crate) spent: Spending,
    /// How many began, less how many ended.
    pub(crate) opened: i64,
}

impl Posting {
    /// The posting of a request that is about to leave, and costs `unheard` unless it is settled.
    pub(crate) fn reserving(day: Day, model: String, block: Option<BlockId>, unheard: Spending) -> Self {
        Self { day, model, block, reserved: unheard, released: Spending::ZERO, spent: Spending::ZERO, opened: 1 }
    }

    /// The posting of what an external agent has already spent, which no block pays for.
    pub(crate) fn unreserved(day: Day, model: String, spent: Spending) -> Self {
        Self { day, model, block: None, reserved: Spending::ZERO, released: Spending::ZERO, spent, opened: 0 }
    }

    /// The posting that ends this one's request: it releases what was reserved, and books what was `spent`.
    pub(crate) fn settling(&self, spent: Spending) -> Self {
        Self { reserved: Spending::ZERO, released: self.reserved, spent, opened: -1, ..self.clone() }
    }

    /// What the requests that it begins hold while they are in flight.
    pub fn reserved(&self) -> Amount {
        self.reserved.bound().into()
    }

    /// What it adds to the sum that counts against an allowance.
    pub fn debit(&self) -> Amount {
        self.reserved().plus(self.spent.bound().into())
    }

    /// What it takes off that sum.
    pub fn credit(&self) -> Amount {
        self.released.bound().into()
    }
}

/// What the runs with one tenant and one set of labels have spent on one model in one day. It outlives those runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The day.
    pub day: Day,
    /// The tenant.
    pub tenant: Option<Tenant>,
    /// The labels.
    pub labels: BTreeMap<String, String>,
    /// `provider/model`.
    pub model: String,
    /// The sum of its postings.
    pub balance: Balance,
}

/// A sum of [`Posting`]s. Its serialized form is part of the journal's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balance {
    #[serde(with = "format")]
    settled: Spending,
    /// What requests have reserved that are in flight, or were when their process died.
    #[serde(with = "format")]
    open: Spending,
    open_requests: i64,
}

impl Balance {
    /// Adds a posting.
    pub fn post(&mut self, posting: &Posting) {
        self.settled += posting.spent;
        self.open_requests += posting.opened;
        self.open += posting.reserved;
        // A reservation with no price leaves a sum unknown, also once it is taken off again.
        self.open = if self.open_requests > 0 { self.open.since(&posting.released) } else { Spending::ZERO };
    }

    /// Adds all the postings of `other`.
    pub fn add(&mut self, other: &Self) {
        self.settled += other.settled;
        self.open += other.open;
        self.open_requests += other.open_requests;
    }

    /// All of it, with an estimate and a bound for what has not been settled.
    pub fn spending(&self) -> Spending {
        [self.settled, self.open].into_iter().sum()
    }
}

impl Default for Balance {
    fn default() -> Self {
        Self { settled: Spending::ZERO, open: Spending::ZERO, open_requests: 0 }
    }
}
