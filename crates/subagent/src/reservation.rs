//! The right to send one request, recorded in the journal and held against the budgets.

use std::{fmt, sync::Arc};

use depute_config::Price;
use depute_llm::Usage;
use depute_turn_runner::{AgentId, Stop};

use crate::{Charge, Record, ledger::Hold, tree::Tree};

/// The right to send one request. Dropping it unsettled spends all of it.
#[must_use = "dropping a reservation spends it in full"]
pub struct Reservation {
    tree: Arc<Tree>,
    agent: AgentId,
    hold: Hold,
    /// The place of its record in the run.
    seq: u64,
    price: Option<Price>,
    usage: Option<Usage>,
}

impl Reservation {
    /// Returns once the reservation is in the journal, so that a crash cannot hide the request from the budget.
    pub(crate) async fn record(
        tree: &Arc<Tree>,
        agent: AgentId,
        hold: Hold,
        price: Option<Price>,
    ) -> Result<Self, Stop> {
        let seq = tree.record(agent, Record::Reserved(hold.charge));
        // Until this returns, no request has left.
        let usage = Some(Usage::default());
        let mut reservation = Self { tree: tree.clone(), agent, hold, seq, price, usage };
        tree.flush(seq).await.map_err(Stop::failed)?;
        reservation.usage = None;
        Ok(reservation)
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
        self.tree.record(self.agent, Record::Settled { reservation: self.seq, charge });
        self.tree.ledger.settle(&self.hold, charge);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.hold.charge).finish()
    }
}
