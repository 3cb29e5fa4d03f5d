//! What a front end reads from a live agent's thread, to show it.

use depute_llm::{Message, ToolCall, ToolResult};
use depute_turn_runner::AgentId;

use crate::live::LiveRun;

pub(crate) fn context_use(run: &LiveRun) -> Option<(u64, u64)> {
    let guard = run.lock();
    let lead = guard.state().root();
    let (model, tokens) = lead.thread.last_count()?;
    let model = model.clone();
    let profile = guard.state().profiles[lead.profile()?].clone();
    drop(guard);
    let resolved = run.options().resolver.restore(&profile).ok()?;
    let route = resolved.models.routes().into_iter().find(|route| route.model == model)?;
    Some((tokens, route.context_window()?))
}

pub(crate) fn answered_call(run: &LiveRun, agent: AgentId, call_id: &str) -> Option<(ToolCall, ToolResult)> {
    let guard = run.lock();
    let history = guard.state().agents.get(&agent)?.thread.history();
    if let Some((reply, result)) = history.last_reply().zip(history.held_result(call_id)) {
        let call = reply.calls.iter().find(|call| call.id == call_id)?;
        return Some((call.clone(), result.clone()));
    }
    history.messages().windows(2).rev().find_map(|step| {
        let [Message::Assistant(reply), Message::Results(results)] = step else { return None };
        let call = reply.calls.iter().find(|call| call.id == call_id)?;
        let result = results.iter().find(|result| result.call_id == call_id)?;
        Some((call.clone(), result.clone()))
    })
}
