//! What an agent is told of work that ended without it: the step in which it was stopped, and its background children.

use depute_llm::{Message, ToolCall};
use depute_turn_runner::{
    AgentId, DelegateRecord,
    delegation::{Answer, render_answers, results_of},
    engine::IN_DOUBT,
    thread::CallState,
};

use crate::{
    Lead,
    state::{AgentState, KeyOutcome, RunState, races},
};

/// The results that close a stopped agent's open step, if it has one. They say how each child ended, so that the next
/// turn does not do its work again. No call is run.
pub(crate) fn open_step(state: &RunState, id: AgentId, allowance: usize) -> Option<Message> {
    let agent = &state.agents[&id];
    let calls: Vec<_> = agent.thread.history().open_calls().collect();
    let answer = |call: &&ToolCall| match (agent.served.get(&call.id), agent.thread.call_state(&call.id)) {
        (Some(&KeyOutcome::Started(child)), _) => races::representative(state, child).record.clone().into(),
        (Some(KeyOutcome::Sent(child)), _) => state.agents[child].record.clone().into(),
        (Some(&KeyOutcome::Refused(index)), _) => Answer::Refused(state.refusals[index].clone()),
        (Some(KeyOutcome::HandedOff), _) => Answer::HandedOff,
        (None, CallState::Started) => Answer::Error(IN_DOUBT.into()),
        (None, _) => Answer::Error("Not run: you were stopped before this call did anything.".into()),
    };
    let answers: Vec<_> = calls.iter().map(answer).collect();
    (!calls.is_empty()).then(|| Message::Results(results_of(&calls, &answers, allowance).into()))
}

/// The background children of `id` that have stopped, and that it has not been told of.
pub(crate) fn owed(state: &RunState, id: AgentId) -> impl Iterator<Item = &AgentState> {
    let children = state.agents[&id].children.iter().map(|child| &state.agents[child]);
    children.filter(|child| child.is_owed && !child.record.status.is_live())
}

/// The ids of the [`owed`] children, and the message that gives their results in at most `allowance` bytes.
pub(crate) fn owed_results(state: &RunState, id: AgentId, allowance: usize) -> Option<(Vec<AgentId>, String)> {
    let owed: Vec<_> = owed(state, id).collect();
    if owed.is_empty() {
        return None;
    }
    let answers: Vec<_> = owed.iter().map(|child| Answer::from(child.record.clone())).collect();
    let results = render_answers(&answers, allowance).join("\n");
    let text = format!("These background agents have stopped. Answer with their results:\n{results}");
    Some((owed.iter().map(|child| child.record.id).collect(), text))
}

/// What an agent is told when a person has it try again.
pub(crate) fn retry_prompt(record: &DelegateRecord) -> String {
    let why = record.error.as_deref().unwrap_or_default();
    let failure = record.check.as_deref().filter(|check| !check.passed);
    let output = failure.map(|check| format!("\n\nThe last check gave:\n{}", check.output)).unwrap_or_default();
    format!("You stopped as `{}`: {why}{output}\n\nYou now have another chance. Go on with your task.", record.status)
}

/// A copy of a stopped lead's conversation, in which the results that close its last turn take at most `allowance`.
pub(crate) fn conversation(state: &RunState, allowance: usize) -> Option<Lead> {
    let root = state.id.root();
    let lead = Some(state.root()).filter(|lead| !lead.record.status.is_live())?;
    let mut history = lead.thread.history().clone();
    let owed = owed_results(state, root, allowance).map(|(_, text)| Message::user(text));
    for message in open_step(state, root, allowance).into_iter().chain(owed) {
        history.push(message).ok()?;
    }
    Some(Lead::of(state.profiles[lead.profile()?].clone(), history))
}
