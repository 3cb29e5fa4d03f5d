//! Pays for an agent's requests, and tells the subscribers what it does.

use async_trait::async_trait;
use depute_config::Day;
use depute_turn_runner::{
    Estimate, Spending, Stop,
    hooks::{CallScreen, TurnEvent, TurnHooks},
};
use parking_lot::Mutex;

use crate::{
    Activity, EventKind, Record, Reservation,
    agent::LiveAgent,
    call_hooks::CallHooks,
    capacity::allowances::BlockHold,
    hook::Caller,
    reservation::{self, Funds},
};

/// The driver's [`TurnHooks`] in a run. It holds the reservation of the agent's one request in flight.
pub(crate) struct Meter<'a> {
    agent: &'a LiveAgent,
    reservation: Mutex<Option<Reservation>>,
    /// The part of an allowance that it has waited for, until its request is reserved.
    block_hold: Mutex<Option<BlockHold>>,
    call_hooks: Option<CallHooks<'a>>,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(agent: &'a LiveAgent, caller: &'a Caller) -> Self {
        Self {
            agent,
            reservation: Mutex::default(),
            block_hold: Mutex::default(),
            call_hooks: CallHooks::new(&agent.run().options().hooks, caller),
        }
    }
}

#[async_trait]
impl TurnHooks for Meter<'_> {
    async fn reserve(&self, estimate: Estimate<'_>) -> Result<u64, Stop> {
        let agent = self.agent;
        let run = self.agent.run();
        let mut block_hold = self.block_hold.lock().take();
        if block_hold.is_none()
            && let Some(allowances) = run.allowances()
        {
            block_hold = Box::pin(allowances.try_reserve(&estimate, Day::of(run.now()), || run.flush_all())).await?;
            if block_hold.is_none() {
                // A cap of 0 has the driver let go of the provider, and wait in `stand_by`.
                return Ok(0);
            }
        }
        let funds = agent.throttled(Funds::obtain(run, agent.payer(), &estimate, block_hold)).await?;
        let Some(reservation) = Reservation::record(agent.id(), funds, &estimate).await? else {
            // The run drains. To end this agent would also end its children, whose work may be under way.
            return std::future::pending().await;
        };
        if let Err(stop) = agent.check_not_stopping() {
            reservation.settle_as(Spending::ZERO);
            return Err(stop);
        }
        Ok(self.reservation.lock().insert(reservation).max_output_tokens())
    }

    /// Waits for a part of the allowances without a slot, which another tenant's agents can use meanwhile.
    async fn stand_by(&self, estimate: Estimate<'_>) -> Result<(), Stop> {
        let waiting = reservation::wait_for_allowance(self.agent.run(), &estimate);
        let block_hold = self.agent.without_slot(Activity::Queued, waiting).await?;
        *self.block_hold.lock() = block_hold;
        Ok(())
    }

    fn settle(&self, spending: Spending) {
        let reservation = self.reservation.lock().take();
        if let Some(reservation) = reservation {
            reservation.settle_as(spending);
        }
    }

    fn headroom(&self, estimate: Estimate<'_>) -> u64 {
        let run = self.agent.run();
        let of_allowances = run.allowances().map_or(u64::MAX, |allowances| allowances.headroom(&estimate));
        run.ledger().headroom(self.agent.payer(), &estimate).min(of_allowances)
    }

    fn fits_share(&self, estimate: Estimate<'_>) -> bool {
        let run = self.agent.run();
        run.ledger().fits_share(self.agent.payer(), &estimate)
            && run.allowances().is_none_or(|allowances| allowances.fits_share(&estimate))
    }

    fn conversation_id(&self) -> Option<String> {
        Some(self.agent.run().id().to_string())
    }

    fn screen(&self) -> Option<&dyn CallScreen> {
        self.call_hooks.as_ref().map(|hooks| hooks as _)
    }

    async fn record(&self, event: TurnEvent<'_>) -> Result<(), Stop> {
        let run = self.agent.run();
        let id = self.agent.id();
        match event {
            TurnEvent::Queueing => {
                self.agent.record(Record::Activity(Activity::Throttled));
            }
            TurnEvent::Waiting(reason) => run.emit(id, || EventKind::Waiting { reason: reason.to_owned() }),
            TurnEvent::Reading(call) | TurnEvent::Acting(call) => run.emit(id, || EventKind::calling(call)),
            TurnEvent::AttemptFailed(model, error) => {
                run.emit(id, || EventKind::AttemptFailed { model: model.to_string(), error: error.to_string() });
            }
            // The thread's store has recorded the rest.
            _ => {}
        }
        Ok(())
    }
}
