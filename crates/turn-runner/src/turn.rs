//! The ways into the driver for a caller that keeps its own history.

use std::sync::Arc;

use depute_llm::{DynProvider, History, Message, Reply, ToolCall, ToolResult};

use crate::{
    Delegator, OfferedTargets, RunTurnOptions, Stop, ThreadRecord, ThreadStore, TurnOutcome, TurnServices,
    driver::CallRunner, memory::MemoryThread, nested::NestedTurns,
};

/// Runs an agent until it answers or must stop, adding to `history` as it goes.
///
/// If `history` ends in calls without results, the turn takes them as cut off by a crash: delegations are begun
/// again under the same call id, reads of the agent's folder run again, and other calls are reported as interrupted.
///
/// Dropping the future cancels the request or calls under way, and any nested workers. `history` keeps what had
/// finished.
pub async fn run_turn_with(
    provider: &DynProvider,
    history: &mut History,
    options: RunTurnOptions,
    services: TurnServices,
) -> TurnOutcome {
    let assignment = options.into_assignment(services.context.agent(), provider);
    let thread = MemoryThread::new(history, &services);
    if let Some(delegator) = &services.delegator {
        return thread.run(&assignment, &**delegator).await;
    }
    let nested = NestedTurns::new(assignment.targets(), &services);
    let outcome = thread.run(&assignment, &nested).await;
    TurnOutcome { delegations: nested.into_records(), ..outcome }
}

/// Serves one step's calls of the delegation tools as a turn would, for a caller that makes its own requests. The
/// results are in the order of the calls.
///
/// The calls' own ids may be empty or repeated, so `delegator` is given each call's index in their place. Dropping
/// the future gives up the wait for the delegations that have begun.
pub async fn answer_calls(
    calls: &[ToolCall],
    targets: &OfferedTargets,
    delegator: &dyn Delegator,
    services: &TurnServices,
) -> Vec<ToolResult> {
    let numbered = calls.iter().enumerate().map(|(index, call)| ToolCall { id: index.to_string(), ..call.clone() });
    let step = Message::Assistant(Reply::calls(numbered).into());
    let mut history = History::default();
    let thread = MemoryThread::new(&mut history, services);
    let around = thread.surroundings(delegator);
    let served: Result<(), Stop> = async {
        thread.record(ThreadRecord::Message(step))?;
        CallRunner::new(Arc::default(), targets, &around).close_step().await
    }
    .await;
    match (served, thread.thread().history().messages()) {
        (Ok(()), [_, Message::Results(results)]) => {
            let own_id =
                |(call, result): (&ToolCall, &ToolResult)| ToolResult { call_id: call.id.clone(), ..result.clone() };
            calls.iter().zip(results.iter()).map(own_id).collect()
        }
        (Ok(()), _) => Vec::new(),
        (Err(stop), _) => calls.iter().map(|call| ToolResult::error(call, stop.message.as_str())).collect(),
    }
}
