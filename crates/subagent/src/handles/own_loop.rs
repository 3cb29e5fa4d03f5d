//! Delegation for a host that keeps its own model loop. The host stands in for the built-in lead.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use depute_llm::{ToolCall, ToolResult};
use depute_turn_runner::{
    AgentId, Estimate, Status, Stop, TurnServices,
    delegation::{Answer, Delegator, DelegatorCall, OfferedTargets, Pending},
    engine::answer_calls,
    hooks::CallScreen,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Record, Reservation, RunOptions,
    call_hooks::CallHooks,
    capacity::ledger::{AccountId, Payer},
    closing,
    live::LiveRun,
    prepared::Offer,
    reservation::{self, Funds},
    task::{children::Children, launch},
};

/// Whom a host's own model would be offered in a run with these options, found without opening one.
pub fn host_targets(options: &RunOptions) -> OfferedTargets {
    let mut config = options.resolver.config().clone();
    config.delegation_mode = config.effective_mode().stricter(options.mode);
    Offer::new(&options.resolver, &config, None, 0).targets(&config)
}

/// Records, once, that the run's status is the host's and not that of its last child.
pub(crate) fn note_host_leads(run: &LiveRun) {
    let mut guard = run.lock();
    if !guard.state().host_leads {
        guard.commit(run.id().root(), Record::HostLeads);
    }
}

pub(crate) async fn handle_calls(run: &Arc<LiveRun>, targets: &OfferedTargets, calls: &[ToolCall]) -> Vec<ToolResult> {
    note_host_leads(run);
    let caller = run.caller(run.id().root());
    let Some(hooks) = CallHooks::new(&run.options().hooks, &caller) else { return serve(run, targets, calls).await };
    let mut passed = Vec::new();
    // One place for each call, so that the results can be put back in the calls' order.
    let mut refusals = Vec::new();
    for call in calls {
        match hooks.before(call).await {
            Ok(rewritten) => {
                let arguments = rewritten.unwrap_or_else(|| call.arguments.clone());
                passed.push(ToolCall { arguments, ..call.clone() });
                refusals.push(None);
            }
            Err(why) => refusals.push(Some(ToolResult::error(call, why))),
        }
    }
    let mut results = serve(run, targets, &passed).await;
    for (call, result) in passed.iter().zip(&mut results) {
        hooks.after(call, result).await;
    }
    let mut results = results.into_iter();
    refusals.into_iter().filter_map(|refusal| refusal.or_else(|| results.next())).collect()
}

/// Serves the calls into which a host divides one of its model's: see [`Run::handle_in_steps`](crate::Run::handle_in_steps).
pub struct Steps<'a> {
    run: &'a Arc<LiveRun>,
    targets: &'a OfferedTargets,
}

impl Steps<'_> {
    /// Serves a call that the hooks on calls do not see. The gate and all other hooks apply as ever. Dropping the future
    /// leaves the agents that it started running.
    pub async fn handle(&self, call: &ToolCall) -> ToolResult {
        let result = serve(self.run, self.targets, std::slice::from_ref(call)).await.pop();
        result.unwrap_or_else(|| ToolResult::error(call, "The call got no result."))
    }
}

impl fmt::Debug for Steps<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Steps").field("run", &self.run.id()).finish_non_exhaustive()
    }
}

pub(crate) async fn handle_in_steps<'a, F: Future<Output = ToolResult>>(
    run: &'a Arc<LiveRun>,
    targets: &'a OfferedTargets,
    mut call: ToolCall,
    answer: impl FnOnce(ToolCall, Steps<'a>) -> F,
) -> ToolResult {
    note_host_leads(run);
    let steps = Steps { run, targets };
    let caller = run.caller(run.id().root());
    let Some(hooks) = CallHooks::new(&run.options().hooks, &caller) else { return answer(call, steps).await };
    match hooks.before(&call).await {
        Ok(rewritten) => call.arguments = rewritten.unwrap_or(call.arguments),
        Err(why) => return ToolResult::error(&call, why),
    }
    let mut result = answer(call.clone(), steps).await;
    hooks.after(&call, &mut result).await;
    result
}

async fn serve(run: &Arc<LiveRun>, targets: &OfferedTargets, calls: &[ToolCall]) -> Vec<ToolResult> {
    let step = HostStep { children: Children::of_host(run, launch), calls, delivered: Mutex::default() };
    let services = TurnServices::new("lead", run.options().tools.clone(), run.options().workspace.clone());
    let results = run.wait_or_park(answer_calls(calls, targets, &step, &services)).await;
    // Only now, since a host that dropped this future has seen none of them.
    record_delivery(run, step.delivered.into_inner());
    results
}

pub(crate) async fn background_results(run: &Arc<LiveRun>) -> Option<String> {
    run.wait_or_park(Children::of_host(run, launch).await_owed()).await;
    let (children, text) = closing::owed_results(run.lock().state(), run.id().root(), run.config().max_result_bytes)?;
    record_delivery(run, children);
    Some(text)
}

pub(crate) async fn reserve(run: &Arc<LiveRun>, estimate: Estimate<'_>) -> Result<Reservation, Stop> {
    note_host_leads(run);
    {
        let mut guard = run.lock();
        guard.keep_share_for_lead(AccountId::RUN);
        if guard.is_closed() || guard.deadline(true).is_some_and(|end| end <= Instant::now()) {
            return Err(Stop::new(Status::BudgetExhausted, "the run is over"));
        }
    }
    if let Some(stop) = run.halted() {
        return Err(stop);
    }
    let block_hold = reservation::wait_for_allowance(run, &estimate).await?;
    let funds = Funds::obtain(run, Payer { account: AccountId::RUN, is_lead: true }, &estimate, block_hold).await?;
    let reservation = Reservation::record(run.id().root(), funds, &estimate).await?;
    reservation.ok_or_else(|| Stop::new(Status::Interrupted, "the run is being drained"))
}

fn record_delivery(run: &LiveRun, children: Vec<AgentId>) {
    if !children.is_empty() {
        run.record(run.id().root(), Record::Delivered { children, messages: 0 });
    }
}

/// One step of the host's model.
struct HostStep<'a> {
    children: Children<'a>,
    calls: &'a [ToolCall],
    delivered: Mutex<Vec<AgentId>>,
}

#[async_trait]
impl Delegator for HostStep<'_> {
    async fn begin(&self, index: &str, call: DelegatorCall) -> Pending {
        let original = index.parse().ok().and_then(|index: usize| self.calls.get(index));
        // Some servers use the same ids at every step, so an id alone does not name a call.
        let with_id = original.filter(|call| !call.id.is_empty());
        let key = with_id.map(|call| format!("{} {}", call.id, call.arguments));
        self.children.serve(key.as_deref(), call).await
    }

    async fn wait(&self, pending: Vec<Pending>) -> Vec<Answer> {
        let answers = self.children.answers(pending).await;
        let delivered = self.children.delivered_by(&answers);
        self.delivered.lock().extend(delivered);
        answers
    }
}
