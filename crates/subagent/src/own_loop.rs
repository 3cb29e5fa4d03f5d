//! Delegation for a host that keeps its own model loop. The host stands in for the built-in lead.

use depute_config::SpawnOrigin;
use depute_control_plane::ResolvedTargets;
use depute_definitions::Targets;
use depute_llm::{ToolCall, ToolResult, ToolSpec};
use depute_turn_runner::{
    Answer, DelegatorCall, Estimate, FIND_TOOL_NAME, Pending, Refusal, RunTurnOptions, Status, Stop, results_of,
};
use tokio::time::Instant;

use crate::{
    Reservation, Run, SpawnRequest,
    children::{Caller, Delivery, answers},
    ledger::{AccountId, Payer},
    profile::{offer, pick},
};

impl Run {
    /// The delegation tools to show the host's own model. There are none if the gate would refuse every call.
    pub fn tool_specs(&self) -> Vec<ToolSpec> {
        let is_open = self.tree.refusal_before_target(SpawnOrigin::Autonomous, 1).is_none();
        if is_open { self.offered().1.delegation_specs() } else { Vec::new() }
    }

    /// Serves one step's calls of those tools together, as autonomous, and returns their results in order.
    /// [`is_reserved_name`](depute_turn_runner::is_reserved_name) tells these calls from the host's own.
    ///
    /// A call with the id and arguments of an earlier one, as when the host takes a step up again after a crash, gets
    /// the same agent. A call with no id always starts a new one.
    ///
    /// Dropping the future leaves the agents that it started running.
    pub async fn handle_calls(&self, calls: &[ToolCall]) -> Vec<ToolResult> {
        let (mut pending, mut delivery) = (Vec::new(), Delivery::default());
        for call in calls {
            pending.push(self.begin(call).await);
        }
        let answers = answers(pending).await;
        delivery.add(&self.tree, &answers);
        delivery.record(&self.tree, self.id().root());
        let mut results = results_of(&Vec::from_iter(calls), &answers, self.tree.config.max_result_bytes);
        for (call, result) in calls.iter().zip(&mut results).filter(|(call, _)| call.name == FIND_TOOL_NAME) {
            let found = self.offered().1.find_agents(call);
            *result = found.map_or_else(|why| ToolResult::error(call, why), |found| ToolResult::ok(call, found));
        }
        results
    }

    /// Waits for the background agents whose results the host's model has not seen, and returns those as a message
    /// for it. Call it when the model gives its answer. Dropping the future loses nothing.
    pub async fn background_results(&self) -> Option<String> {
        let (caller, mut delivery) = (self.caller(), Delivery::default());
        for child in caller.live_children(|_, child| child.is_owed) {
            child.done.wait().await;
        }
        let results = caller.owed_results(&mut delivery);
        delivery.record(&self.tree, self.id().root());
        results
    }

    /// Counts one of the host's own requests against the run's budget. From the first such call, workers leave the
    /// last tenth to the host.
    ///
    /// It waits while other reservations are in the way; dropping the future holds nothing.
    pub async fn reserve(&self, estimate: Estimate<'_>) -> Result<Reservation, Stop> {
        let tree = &self.tree;
        {
            let core = &mut *tree.core.lock();
            core.tenure.has_lead = true;
            if core.tenure.is_over || tree.deadline(core, true).is_some_and(|end| end <= Instant::now()) {
                return Err(Stop::new(Status::BudgetExhausted, "the run is over"));
            }
        }
        tree.halted().map_or(Ok(()), Err)?;
        tree.ledger.seat_lead(AccountId::RUN);
        let hold = tree.ledger.reserve(Payer { account: AccountId::RUN, is_lead: true }, &estimate).await?;
        Reservation::record(tree, tree.id.root(), hold, estimate.price).await
    }

    async fn begin(&self, call: &ToolCall) -> Pending {
        let find = |name: &str| pick(&self.offered().0, name).map_err(|error| Refusal::unmatched(name, &error));
        // Some servers use the same ids at every step, so an id alone does not name a call.
        let key = (!call.id.is_empty()).then(|| format!("{} {}", call.id, call.arguments));
        match DelegatorCall::parse(call) {
            Some(Ok(DelegatorCall::Delegate(delegation))) => {
                self.caller().delegate(SpawnRequest { key, ..delegation.into() }, find)
            }
            Some(Ok(DelegatorCall::Child(call))) => self.caller().steer(key.as_deref(), call).await,
            Some(Err(why)) => Pending::Ready(Answer::Error(why)),
            Some(Ok(DelegatorCall::Handoff(_))) | None => {
                Pending::Ready(Answer::Error("There is no such tool.".into()))
            }
        }
    }

    fn caller(&self) -> Caller<'_> {
        Caller { tree: &self.tree, life: None }
    }

    fn offered(&self) -> &(ResolvedTargets, RunTurnOptions) {
        self.offer.get_or_init(|| {
            let (targets, mut options) =
                (self.tree.options.resolver.targets(&Targets::All, None), RunTurnOptions::new(""));
            offer(&self.tree, &mut options, &targets);
            (targets, options)
        })
    }
}
