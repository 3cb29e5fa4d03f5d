//! How an agent's turn is paid for, recorded and approved.

use async_trait::async_trait;
use depute_config::PermissionMode;
use depute_llm::Usage;
use depute_turn_runner::{ApprovalRequest, Approver, Decision, Estimate, Stop, TurnEvent, TurnHooks};

use crate::{
    Activity, EventKind, Record, Reservation,
    life::{Life, Mind},
};

#[async_trait]
impl TurnHooks for Life {
    async fn reserve(&self, estimate: Estimate<'_>) -> Result<u64, Stop> {
        drop(self.queueing.lock().take());
        let hold = self.control.queue(self.tree.ledger.reserve(self.payer, &estimate)).await?;
        let reservation = Reservation::record(&self.tree, self.id(), hold, estimate.price).await?;
        if let Err(stop) = self.check() {
            reservation.settle(Some(Usage::default()));
            return Err(stop);
        }
        Ok(self.reservation.lock().insert(reservation).max_output_tokens())
    }

    fn settle(&self, usage: Option<Usage>) {
        let reservation = self.reservation.lock().take();
        reservation.into_iter().for_each(|reservation| reservation.settle(usage));
    }

    fn headroom(&self, estimate: Estimate<'_>) -> u64 {
        self.tree.ledger.headroom(self.payer, &estimate)
    }

    async fn record(&self, event: TurnEvent<'_>) -> Result<(), Stop> {
        let (tree, id) = (&self.tree, self.id());
        match event {
            TurnEvent::Message(message) => {
                tree.record(id, Record::Message(message.clone()));
                let delivery = std::mem::take(&mut *self.delivery.lock());
                delivery.record(tree, id);
            }
            TurnEvent::Queueing => *self.queueing.lock() = Some(self.control.stall()),
            TurnEvent::Reading(call) => tree.emit(id, || EventKind::calling(call)),
            TurnEvent::Acting(call) => {
                tree.flush(tree.record(id, Record::Acting(Some(call.id.clone())))).await.map_err(Stop::failed)?;
                self.check()?;
                tree.emit(id, || EventKind::calling(call));
            }
            TurnEvent::FilesChanged(files) => _ = tree.record(id, Record::FilesChanged(files.to_vec())),
            TurnEvent::AttemptFailed(model, error) => {
                tree.emit(id, || EventKind::AttemptFailed { model: model.to_string(), error: error.to_string() });
            }
            _ => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Approver for Life {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        let asking = self.tree.ask(self.id(), request);
        match self.mind {
            Mind::Own(_) if self.tree.options.approver.is_none() => Decision::Deny,
            Mind::Own(_) => self.without_slot(Activity::AwaitingApproval, asking).await,
            Mind::External(_) if self.tree.options.resolver.ceiling().mode() < PermissionMode::Default => {
                Decision::Deny
            }
            // It may go on working while it asks, so it keeps its slot.
            Mind::External(_) => {
                let _stalled = self.control.stall();
                asking.await
            }
        }
    }
}

impl crate::tree::Tree {
    /// Puts a request to the run's approver when its turn comes, with the asker's true lineage.
    pub(crate) async fn ask(&self, id: crate::AgentId, mut request: ApprovalRequest) -> Decision {
        let Some(approver) = &self.options.approver else { return Decision::Deny };
        request.agent = Some(id);
        request.lineage = self.core.lock().state.lineage(id).map(|it| it.record.agent_id.to_string()).collect();
        request.lineage.reverse();
        let _turn = self.approvals.lock().await;
        approver.approve(request).await
    }
}
