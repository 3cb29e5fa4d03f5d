//! An agent's turn as a parent: it starts its children, waits for them without a slot, and hears from them.

use async_trait::async_trait;
use depute_turn_runner::{Answer, Delegator, DelegatorCall, Pending, Refusal, Status};

use crate::{
    Activity, AgentHandle, SpawnRequest,
    children::{Caller, Delivery, answers, when_done},
    control::Control,
    gate::unavailable,
    life::Life,
    state::AgentState,
};

impl Life {
    fn caller(&self) -> Caller<'_> {
        Caller { tree: &self.tree, life: Some(self) }
    }

    pub(crate) fn live_children(&self, wanted: impl Fn(&Control, &AgentState) -> bool) -> Vec<AgentHandle> {
        self.caller().live_children(wanted)
    }

    /// Restarts the interrupted children that no open call will ask for again.
    pub(crate) fn revive_children(&self) {
        let core = &mut *self.tree.core.lock();
        for id in core.state.agents[&self.id()].children.clone() {
            let child = &core.state.agents[&id];
            if child.is_owed && child.record.status == Status::Interrupted {
                // If it is refused, that is recorded, and the parent is told that it was interrupted.
                let _ = self.tree.reattach(core, Some(self), id);
            }
        }
    }

    pub(crate) async fn await_owed_children(&self) {
        let running = self.live_children(|_, child| child.is_owed);
        self.await_children(running.into_iter().map(when_done).collect()).await;
    }

    async fn await_children(&self, pending: Vec<Pending>) -> Vec<Answer> {
        let answers = if pending.iter().all(|pending| matches!(pending, Pending::Ready(_))) {
            answers(pending).await
        } else {
            self.without_slot(Activity::AwaitingChildren, answers(pending)).await
        };
        if self.check().is_err() {
            // The children stopped because this agent is stopping. To record that as their answer would keep a
            // resumed run from continuing them.
            std::future::pending::<()>().await;
        }
        answers
    }
}

#[async_trait]
impl Delegator for Life {
    async fn begin(&self, call_id: &str, call: DelegatorCall) -> Pending {
        let no_targets = |name: &str| unavailable(name, "an external agent has no targets");
        match call {
            DelegatorCall::Delegate(delegation) => {
                self.caller().delegate(SpawnRequest::from(delegation).keyed(call_id), |name| {
                    let profile = self.profile().ok_or_else(|| no_targets(name))?;
                    profile.target(&self.tree, name).map_err(|error| Refusal::unmatched(name, &error))
                })
            }
            DelegatorCall::Child(call) => Box::pin(self.caller().steer(Some(call_id), call)).await,
            DelegatorCall::Handoff(request) => Pending::Ready(match self.profile().filter(|_| self.payer.is_lead) {
                Some(lead) => (self.tree.hand_off(lead, call_id, &request.child_agent_id))
                    .map_or_else(Answer::Refused, |()| Answer::HandedOff),
                None => Answer::Error("Only the lead can hand the conversation off.".into()),
            }),
        }
    }

    async fn wait(&self, pending: Vec<Pending>) -> Vec<Answer> {
        let answers = self.await_children(pending).await;
        let mut delivery = std::mem::take(&mut *self.delivery.lock());
        delivery.add(&self.tree, &answers);
        *self.delivery.lock() = delivery;
        answers
    }

    async fn news(&self, finishing: bool) -> Option<String> {
        if finishing {
            Box::pin(self.await_owed_children()).await;
        }
        let mut delivery = Delivery::default();
        let results = finishing.then(|| self.caller().owed_results(&mut delivery)).flatten();
        let mail = self.tree.core.lock().state.agents[&self.id()].mailbox.clone();
        delivery.messages = mail.len();
        let news: Vec<_> = results.as_deref().into_iter().chain(mail.iter().map(|text| &**text)).collect();
        *self.delivery.lock() = delivery;
        (!news.is_empty()).then(|| news.join("\n\n"))
    }
}
