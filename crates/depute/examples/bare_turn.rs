//! `run_turn_with` alone. Depth is one and tool scopes hold, but there is no gate, budget or journal.
//!
//! All of this comes from `depute-llm` and `depute-turn-runner`, which compile no HTTP, TLS or SQLite.

use std::{path::Path, sync::Arc};

use depute::{
    async_trait,
    llm::{
        DynProvider, History, LlmError, LlmProvider, Message, Reply, Request, ToolCall, ToolContext, ToolExecutor,
        ToolOutput, ToolSpec,
    },
    turn::{DELEGATE_TOOL_NAME, DelegateDescriptor, RunTurnOptions, TurnServices, run_turn_with},
};
use serde_json::json;

/// Stands in for a model API: each model makes one call, and then repeats its result.
struct Parrot;

#[async_trait]
impl LlmProvider for Parrot {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
        let delegation = ToolCall::new(DELEGATE_TOOL_NAME, json!({"target_agent_id": "worker", "task": "Roll."}));
        Ok(match (request.history.messages().last(), &*request.model.model) {
            (Some(Message::Results(results)), _) => Reply::text(&*results[0].content),
            (_, "large") => Reply::calls([delegation]),
            _ => Reply::calls([ToolCall::new("roll", "{}")]),
        })
    }
}

struct Dice;

#[async_trait]
impl ToolExecutor for Dice {
    async fn execute(&self, _: &ToolCall, context: &ToolContext) -> ToolOutput {
        ToolOutput::ok(format!("{} rolled {}", context.agent(), fastrand::u8(1..=6)))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let provider = Arc::new(DynProvider::new("parrot", Parrot));
    let mut options = RunTurnOptions::new("large");
    options.descriptions.insert("team/worker".into(), "Rolls a die.".into());
    options.delegate_descriptors.push(DelegateDescriptor {
        agent_id: "team/worker".into(),
        instructions: Some("Roll once.".into()),
        provider: provider.clone(),
        provider_name: "parrot".into(),
        model: "small".into(),
        tool_specs: vec![ToolSpec::new("roll", "Rolls a die.", &json!({"type": "object"})).read_only()],
        max_steps: 4,
        native_search_allowed: false,
    });

    let services = TurnServices::new("lead", Arc::new(Dice), Path::new("."));
    let outcome = run_turn_with(&provider, &mut History::from_prompt("Have a die rolled."), options, services).await;
    println!("{}: {}", outcome.status, outcome.text);
    assert!(outcome.delegations[0].result.starts_with("team/worker rolled"));
}
