//! The right to send one request, recorded in the journal and held against the budgets and allowances.

use std::{fmt, sync::Arc};

use depute_config::{Day, Price};
use depute_llm::Usage;
use depute_turn_runner::{AgentId, Charge, Estimate, Spending, Stop};

use crate::{
    Activity, Record,
    accounts::Posting,
    capacity::{
        allowances::BlockHold,
        ledger::{Hold, Payer},
    },
    live::LiveRun,
};

/// What a request holds in memory. Dropping it frees all that was not spent.
pub(crate) struct Funds {
    run: Arc<LiveRun>,
    hold: Hold,
    block_hold: Option<BlockHold>,
    spent: Charge,
}

/// Waits for a part of the run's allowances, if it has any. The caller must hold no slot, and nothing of a provider's or
/// of a budget. Dropping the future holds nothing.
pub(crate) async fn wait_for_allowance(run: &LiveRun, estimate: &Estimate<'_>) -> Result<Option<BlockHold>, Stop> {
    let Some(allowances) = run.allowances() else { return Ok(None) };
    Box::pin(allowances.reserve(estimate, || Day::of(run.now()), || run.flush_all())).await.map(Some)
}

impl Funds {
    /// Waits for room in the budgets. A run with an allowance must bring its `block_hold`. Dropping the future
    /// holds nothing.
    pub(crate) async fn obtain(
        run: &Arc<LiveRun>,
        payer: Payer,
        estimate: &Estimate<'_>,
        block_hold: Option<BlockHold>,
    ) -> Result<Self, Stop> {
        let output_tokens = block_hold.as_ref().map_or(estimate.output_tokens, BlockHold::cap);
        let hold = run.ledger().reserve(payer, &Estimate { output_tokens, ..*estimate }).await?;
        Ok(Self { run: run.clone(), hold, block_hold, spent: Charge::ZERO })
    }

    fn cap(&self) -> u64 {
        self.hold.cap()
    }
}

impl Drop for Funds {
    fn drop(&mut self) {
        self.run.ledger().settle(&self.hold, self.spent);
        self.block_hold.iter_mut().for_each(|block_hold| block_hold.spend(self.spent));
    }
}

/// The right to send one request. If it is dropped unsettled, the budget keeps all of it.
#[must_use = "dropping a reservation spends it in full"]
pub struct Reservation {
    agent: AgentId,
    funds: Funds,
    /// The place of its record in the run.
    seq: u64,
    /// What the journal's accounts were told with that record, if there are any.
    posting: Option<Box<Posting>>,
    price: Option<Price>,
    /// What the request cost, as far as is known.
    spending: Spending,
}

impl Reservation {
    /// Returns once the reservation is in the journal, so that a crash cannot hide the request from the budget.
    /// While the run drains, it frees the funds and gives `None`.
    pub(crate) async fn record(agent: AgentId, funds: Funds, estimate: &Estimate<'_>) -> Result<Option<Self>, Stop> {
        let run = funds.run.clone();
        let unheard = estimate.unheard(funds.cap());
        let posting = run.keeps_accounts().then(|| {
            let day = funds.block_hold.as_ref().map_or_else(|| Day::of(run.now()), BlockHold::day);
            let model = if estimate.provider.is_empty() {
                estimate.model.into()
            } else {
                [estimate.provider, estimate.model].join("/")
            };
            Posting::reserving(day, model, funds.block_hold.as_ref().map(BlockHold::block), unheard)
        });
        let seq = {
            let mut guard = run.lock();
            if guard.is_draining() {
                return Ok(None);
            }
            if guard.agent(agent).clock.activity() == Some(Activity::Throttled) {
                guard.commit(agent, Record::Activity(Activity::Working));
            }
            guard.commit_and_post(agent, Record::Reserved(unheard.into()), posting.clone())
        };
        // Until this returns, no request has left.
        let posting = posting.map(Box::new);
        let mut reservation = Self { agent, funds, seq, posting, price: estimate.price, spending: Spending::ZERO };
        run.flush(seq).await.map_err(Stop::failed)?;
        reservation.spending = unheard;
        Ok(Some(reservation))
    }

    /// The output cap that the request must carry.
    pub fn max_output_tokens(&self) -> u64 {
        self.funds.cap()
    }

    /// Charges what the provider reported, and frees the rest. If it reported nothing, the budget keeps all of it.
    pub fn settle(mut self, usage: Option<Usage>) {
        if let Some(usage) = usage {
            self.spending = Spending::exact(Charge::priced(usage, self.price.as_ref()));
        }
    }

    pub(crate) fn settle_as(mut self, spending: Spending) {
        self.spending = spending;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let settled = Record::Settled { reservation: self.seq, charge: self.spending.into() };
        let posting = self.posting.as_ref().map(|reserving| reserving.settling(self.spending));
        self.funds.run.lock().commit_and_post(self.agent, settled, posting);
        self.funds.spent = self.spending.bound();
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.funds.hold).finish()
    }
}
