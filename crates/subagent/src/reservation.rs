//! The right to send one request, recorded in the journal and held against the budgets.

use std::{fmt, sync::Arc};

use depute_config::Price;
use depute_llm::Usage;
use depute_turn_runner::{AgentId, Stop};

use crate::{Activity, Charge, Record, ledger::Hold, live::LiveRun};

/// The right to send one request. Dropping it unsettled spends all of it.
#[must_use = "dropping a reservation spends it in full"]
pub struct Reservation {
    run: Arc<LiveRun>,
    agent: AgentId,
    hold: Hold,
    /// The place of its record in the run.
    seq: u64,
    price: Option<Price>,
    usage: Option<Usage>,
}

impl Reservation {
    /// Returns once the reservation is in the journal, so that a crash cannot hide the request from the budget.
    /// While the run drains, it frees the hold and gives `None`.
    pub(crate) async fn record(
        run: &Arc<LiveRun>,
        agent: AgentId,
        hold: Hold,
        price: Option<Price>,
    ) -> Result<Option<Self>, Stop> {
        let seq = {
            let mut guard = run.lock();
            if guard.is_draining() {
                run.ledger().settle(&hold, Charge::ZERO);
                return Ok(None);
            }
            if guard.agent(agent).clock.activity() == Some(Activity::Throttled) {
                guard.commit(agent, Record::Activity(Activity::Working));
            }
            guard.commit(agent, Record::Reserved(hold.charge))
        };
        // Until this returns, no request has left.
        let usage = Some(Usage::default());
        let mut reservation = Self { run: run.clone(), agent, hold, seq, price, usage };
        run.flush(seq).await.map_err(Stop::failed)?;
        reservation.usage = None;
        Ok(Some(reservation))
    }

    /// The output cap that the request must carry.
    pub fn max_output_tokens(&self) -> u64 {
        self.hold.charge.usage.output_tokens
    }

    /// Charges what the provider reported, or everything if it reported nothing, and frees the rest.
    pub fn settle(mut self, usage: Option<Usage>) {
        self.usage = usage;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let charge = self.usage.map_or(self.hold.charge, |usage| Charge::priced(usage, self.price.as_ref()));
        self.run.record(self.agent, Record::Settled { reservation: self.seq, charge });
        self.run.ledger().settle(&self.hold, charge);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.hold.charge).finish()
    }
}
