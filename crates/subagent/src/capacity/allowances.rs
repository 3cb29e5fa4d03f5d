//! One run's ledger of its allowances. It draws blocks from the journal's accounts, and reserves against them in memory.
//!
//! 1. A block that has nothing in flight is ended within two [`IDLE`]s, and at once when its run has to wait.
//!    While the accounts are out of reach, that is tried again and again.
//! 2. A request waits only while enough is free in other runs' blocks, or is reserved by requests in flight.
//! 3. The block of a run that has no owner is ended by whoever is short. Its requests stay posted at their bounds, so
//!    only what it provably never reserved goes back.
//!
//! By these, a wait ends unless a holder is suspended, and [`PATIENCE`] ends that one.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use depute_config::Day;
use depute_turn_runner::{Charge, Estimate, Status, Stop};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    JournalError, RunId, Storage, Tenant,
    accounts::{Block, BlockChange, BlockId, Draw, Standing},
    amount::{Amount, LEAST_OUTPUT},
    journal::writer::retried,
    quota::Quota,
};

/// Few replies are longer.
const USUAL_REPLY: u64 = 8192;
/// Beyond [`USUAL_REPLY`], the caps in flight together hold at most this part of what is left, since a request that is
/// cancelled or killed keeps its whole cap.
const PART_IN_FLIGHT: u64 = 20;
const IDLE: Duration = Duration::from_millis(500);
/// A request in flight can take nearly this long.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
/// Other processes cannot wake a run that waits, so it looks again after a pause that doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Pays for a run's requests out of its quotas. `Ledger` does the same for its budgets, and a request needs both.
pub(crate) struct AllowanceLedger {
    run: RunId,
    tenant: Option<Tenant>,
    quotas: Vec<Quota>,
    storage: Option<Storage>,
    /// The run's fault, after which it records nothing more.
    fault: Arc<OnceLock<JournalError>>,
    /// How many of the run's requests can be in flight at once.
    sharers: u64,
    /// The most that was left when the accounts were last read. It guides only how large a request is made.
    last_seen: Mutex<Amount>,
    latest: Mutex<Option<Arc<HeldBlock>>>,
    /// Held by the request whose turn it is to draw.
    drawing: tokio::sync::Mutex<()>,
    /// Held by the one waiting request that looks at the accounts again and again.
    waiting: tokio::sync::Mutex<()>,
}

/// A block, as its run knows it. The accounts have the same once the run's entries are written.
struct HeldBlock {
    id: BlockId,
    day: Day,
    state: Mutex<BlockState>,
}

#[derive(Default)]
struct BlockState {
    free: Amount,
    /// What one request's output cap may be worth, as of the last draw.
    share: Amount,
    /// How many [`BlockHold`]s there are on it.
    holds: usize,
    /// Whether a hold has ended since the block was last looked at for idleness.
    was_used: bool,
    is_ended: bool,
}

/// What one request holds of a block. While there is any, the block is not ended. Dropping it gives back all that was
/// not [spent](Self::spend).
pub(crate) struct BlockHold {
    block: Arc<HeldBlock>,
    amount: Amount,
    spent: Amount,
    cap: u64,
}

/// What the accounts say is to be had.
struct Availability {
    /// What can be drawn now.
    left: Amount,
    /// What could be drawn if everyone gave back all that they can.
    at_best: Amount,
    /// The blocks of other runs.
    others: Vec<Block>,
}

impl AllowanceLedger {
    /// `None` if the run has no quota.
    pub(crate) fn new(
        run: RunId,
        tenant: Option<Tenant>,
        quotas: Vec<Quota>,
        storage: Option<Storage>,
        fault: Arc<OnceLock<JournalError>>,
        sharers: usize,
    ) -> Option<Self> {
        let limits = quotas.iter().map(|quota| Standing::default().left_of(quota));
        Some(Self {
            last_seen: Mutex::new(limits.reduce(Amount::within)?),
            run,
            tenant,
            quotas,
            storage,
            fault,
            sharers: sharers as u64,
            latest: Mutex::default(),
            drawing: tokio::sync::Mutex::default(),
            waiting: tokio::sync::Mutex::default(),
        })
    }

    /// How much more input than the estimate's is probably left to pay for.
    pub(crate) fn headroom(&self, estimate: &Estimate<'_>) -> u64 {
        self.last_seen.lock().headroom(estimate)
    }

    /// Whether every request that the run can have in flight could probably hold this input and these fees.
    pub(crate) fn fits_share(&self, estimate: &Estimate<'_>) -> bool {
        self.last_seen.lock().has_share_for(estimate, self.sharers)
    }

    /// Reserves as [`try_reserve`](Self::try_reserve) does, and waits while others hold what it needs.
    pub(crate) async fn reserve<F: Future<Output = Result<(), JournalError>>>(
        &self,
        estimate: &Estimate<'_>,
        today: impl Fn() -> Day,
        flush: impl Fn() -> F,
    ) -> Result<BlockHold, Stop> {
        let _first_in_line = self.waiting.lock().await;
        let deadline = Instant::now() + PATIENCE;
        let mut pause = FIRST_PAUSE;
        while Instant::now() < deadline {
            if let Some(hold) = self.try_reserve(estimate, today(), &flush).await? {
                return Ok(hold);
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Err(Stop::new(Status::BudgetExhausted, "other runs have held what is left of the allowance for 30 minutes"))
    }

    /// Reserves a request, with an output cap of at most the estimate's. It gives `None` if others hold what it needs.
    ///
    /// `flush` waits until the journal has the run's entries so far. Dropping the future holds nothing.
    pub(crate) async fn try_reserve<F: Future<Output = Result<(), JournalError>>>(
        &self,
        estimate: &Estimate<'_>,
        today: Day,
        flush: impl Fn() -> F,
    ) -> Result<Option<BlockHold>, Stop> {
        if estimate.price.is_none() && self.quotas.iter().any(|quota| quota.allowance.usd.is_some()) {
            let why =
                format!("an allowance of dollars needs a price for `{}`: set one under `[models]`", estimate.model);
            return Err(Stop::failed(why));
        }
        let storage = self.storage()?;
        let empty = self.block_of(today, storage);
        if let Some(hold) = empty.take_share(estimate) {
            return Ok(Some(hold));
        }
        let _turn = self.drawing.lock().await;
        if let Some(hold) = empty.take_share(estimate) {
            return Ok(Some(hold));
        }
        flush().await.map_err(Stop::failed)?;
        let availability = self.availability(storage, empty.block.day).await.map_err(|error| self.give_up(error))?;
        let least = useful_cap(estimate).min(availability.at_best.room(estimate));
        if least < LEAST_OUTPUT.min(estimate.output_tokens) {
            return Err(Stop::new(
                Status::BudgetExhausted,
                "the next request does not fit what is left of the allowance",
            ));
        }
        if availability.left.plus(empty.block.state.lock().free).room(estimate) >= least {
            let draw = self.plan_draw(&empty.block, estimate, &availability);
            top_up(storage, empty.again(), draw).await.map_err(|error| self.give_up(error))?;
        } else {
            end_ownerless(storage, &availability.others).await.map_err(|error| self.give_up(error))?;
        }
        // This fails too if another run has been quicker to draw.
        let hold = empty.take(estimate, least);
        if hold.is_none() {
            let block = empty.block.clone();
            drop(empty);
            block.end_if_idle(storage).await;
        }
        Ok(hold)
    }

    /// An outage is no fault of the agent's. Were its failure recorded once the journal is back, no resume would continue it.
    fn give_up(&self, error: JournalError) -> Stop {
        Stop::failed(self.fault.get_or_init(|| error))
    }

    /// Fails if an allowance is used up. This is all that can be done for an external agent, which reserves nothing.
    pub(crate) async fn check_any_left(&self, today: Day) -> Result<(), Stop> {
        let availability = self.availability(self.storage()?, today).await.map_err(|error| self.give_up(error))?;
        if availability.at_best.lacks_a_part() {
            return Err(Stop::new(Status::BudgetExhausted, "the allowance is used up"));
        }
        Ok(())
    }

    fn storage(&self) -> Result<&Storage, Stop> {
        self.storage.as_ref().ok_or_else(|| Stop::failed("an allowance needs a journal"))
    }

    /// An empty hold on the block of this day, which is begun if there is none.
    fn block_of(&self, day: Day, storage: &Storage) -> BlockHold {
        let mut latest = self.latest.lock();
        if let Some(hold) = latest.as_ref().filter(|block| block.day == day).and_then(HeldBlock::open_hold) {
            return hold;
        }
        let state = Mutex::new(BlockState { holds: 1, ..BlockState::default() });
        let block = latest.insert(Arc::new(HeldBlock { id: BlockId::random(), day, state })).clone();
        tokio::spawn(block.clone().end_once_idle(storage.clone()));
        BlockHold::empty(block)
    }

    async fn availability(&self, storage: &Storage, day: Day) -> Result<Availability, JournalError> {
        let accounts = storage.accounts()?;
        let mut availability = Availability { left: Amount::UNLIMITED, at_best: Amount::UNLIMITED, others: Vec::new() };
        for quota in &self.quotas {
            let span = quota.span(day);
            let mut standing = retried(|| accounts.standing(&span)).await?;
            availability.left = availability.left.within(standing.left_of(quota));
            // At best, the blocks give back all that they have free, and the requests in flight cost nothing.
            let blocks = std::mem::take(&mut standing.blocks);
            for block in &blocks {
                standing.posted = standing.posted.minus(block.in_flight);
            }
            availability.at_best = availability.at_best.within(standing.left_of(quota));
            // A tenant's blocks are among those of all runs, so the longest list has every one.
            if blocks.len() > availability.others.len() {
                availability.others = blocks;
            }
        }
        *self.last_seen.lock() = availability.at_best;
        availability.others.retain(|block| block.run != self.run);
        Ok(availability)
    }

    /// Enough for this request with its share as its cap, and some for the next. Both shrink with what is left.
    fn plan_draw(&self, block: &HeldBlock, estimate: &Estimate<'_>, availability: &Availability) -> Draw {
        let mut state = block.state.lock();
        let available = availability.left.plus(state.free);
        let claimants = self.sharers.saturating_add(availability.others.len() as u64);
        state.share = available.divided_by(claimants.saturating_mul(PART_IN_FLIGHT));
        let request = Amount::from(estimate.bound(state.fair_cap(estimate)));
        let for_the_next = request.within(state.share);
        let wanted = request.plus(for_the_next).within(available);
        Draw {
            block: block.id,
            run: self.run,
            tenant: self.tenant.clone(),
            day: block.day,
            amount: wanted.minus(state.free),
            quotas: self.quotas.clone(),
        }
    }
}

/// The cap that a request waits for, if that can be paid for at all. To wait costs nothing, while a reply that is cut off
/// is paid for and useless.
fn useful_cap(estimate: &Estimate<'_>) -> u64 {
    estimate.needed_output_tokens.max(USUAL_REPLY).min(estimate.output_tokens)
}

/// Makes a draw, and adds it to the hold's block. That runs in a task of its own, so that a draw whose request is
/// cancelled still reaches the block.
async fn top_up(storage: &Storage, hold: BlockHold, draw: Draw) -> Result<(), JournalError> {
    let storage = storage.clone();
    let drawing = tokio::spawn(async move {
        let accounts = storage.accounts()?;
        // A draw that is made twice only holds more until its block ends.
        if retried(|| accounts.change_block(BlockChange::Draw(draw.clone()))).await? {
            let mut state = hold.block.state.lock();
            state.free = state.free.plus(draw.amount);
        }
        Ok(())
    });
    drawing.await.map_err(|error| JournalError::Unavailable(error.to_string()))?
}

/// Ends the blocks whose runs have no owner. The blocks were listed first, so a
/// run's later owner has none of them.
async fn end_ownerless(storage: &Storage, blocks: &[Block]) -> Result<(), JournalError> {
    let Some(owners) = &storage.owners else { return Ok(()) };
    let accounts = storage.accounts()?;
    for block in blocks {
        if !retried(|| owners.is_owned(block.run)).await? {
            retried(|| accounts.change_block(BlockChange::End(block.id))).await?;
        }
    }
    Ok(())
}

impl HeldBlock {
    fn open_hold(self: &Arc<Self>) -> Option<BlockHold> {
        let mut state = self.state.lock();
        if state.is_ended {
            return None;
        }
        state.holds += 1;
        Some(BlockHold::empty(self.clone()))
    }

    /// Ends the block once nobody uses it. This outlives the run, whose future may be dropped without a closing.
    async fn end_once_idle(self: Arc<Self>, storage: Storage) {
        loop {
            sleep(IDLE).await;
            let was_used = std::mem::take(&mut self.state.lock().was_used);
            if !was_used && self.end_if_idle(&storage).await {
                return;
            }
        }
    }

    /// Returns whether there is nothing more to do about it.
    async fn end_if_idle(&self, storage: &Storage) -> bool {
        {
            let mut state = self.state.lock();
            if state.holds > 0 {
                return false;
            }
            state.is_ended = true;
        }
        let ending = async { storage.accounts()?.change_block(BlockChange::End(self.id)).await };
        let Err(error) = ending.await else { return true };
        tracing::debug!(%error, "a block of an allowance is kept for now");
        // After an outage it must be tried again, or the run could wait for what its own old block holds. After any other
        // error, the block ends when its run is closed, or is found to have no owner.
        !error.may_pass()
    }
}

impl BlockState {
    /// The output cap that the request's share pays for, or else a useful one.
    fn fair_cap(&self, estimate: &Estimate<'_>) -> u64 {
        let share = self.share.buys(estimate.price.unwrap_or_default().output);
        share.min(estimate.output_tokens).max(useful_cap(estimate))
    }
}

impl BlockHold {
    /// An empty hold, which only keeps its block from ending. The caller has counted it in the block.
    fn empty(block: Arc<HeldBlock>) -> Self {
        Self { block, amount: Amount::default(), spent: Amount::default(), cap: 0 }
    }

    /// Another empty hold on the same block.
    fn again(&self) -> Self {
        self.block.state.lock().holds += 1;
        Self::empty(self.block.clone())
    }

    /// A hold for the request, if the block has enough for a useful cap and at least half of its share.
    fn take_share(&self, estimate: &Estimate<'_>) -> Option<Self> {
        let half_share = self.block.state.lock().fair_cap(estimate) / 2;
        self.take(estimate, half_share.max(useful_cap(estimate)))
    }

    /// A hold for the request, if the block has enough for a cap of `least`.
    fn take(&self, estimate: &Estimate<'_>, least: u64) -> Option<Self> {
        let mut state = self.block.state.lock();
        let cap = state.fair_cap(estimate).max(least).min(state.free.room(estimate));
        if cap < least.max(1) {
            return None;
        }
        let amount = Amount::from(estimate.bound(cap));
        state.free = state.free.minus(amount);
        state.holds += 1;
        Some(Self { block: self.block.clone(), amount, spent: Amount::default(), cap })
    }

    /// The output cap that the request must carry.
    pub(crate) fn cap(&self) -> u64 {
        self.cap
    }

    pub(crate) fn block(&self) -> BlockId {
        self.block.id
    }

    /// The day on which the request must be posted.
    pub(crate) fn day(&self) -> Day {
        self.block.day
    }

    pub(crate) fn spend(&mut self, charge: Charge) {
        self.spent = charge.into();
    }
}

impl Drop for BlockHold {
    fn drop(&mut self) {
        let mut state = self.block.state.lock();
        state.free = state.free.plus(self.amount).minus(self.spent);
        state.holds -= 1;
        state.was_used = true;
    }
}
