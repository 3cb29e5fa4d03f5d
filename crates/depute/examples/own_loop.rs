//! A host that keeps its own model loop and tools, and adds only delegation. Its own requests count in the budget.

use std::error::Error;

use depute::{
    AgentDefinition, Host, Job, Paths,
    llm::{Reply, ToolCall, ToolSpec, Usage},
    turn::{Estimate, is_reserved_name},
};
use serde_json::json;

const SETTINGS: &str = r#"
    model = "scripted/reader"
    providers.scripted = { kind = "stub", script = "crates/depute/examples/script.toml" }
    budget.tokens = 50_000
    journal.enabled = false
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let worker = AgentDefinition::new("worker", "Reads a file.");
    let host = Host::builder(SETTINGS.parse()?, Paths::from_env()?).without_agent_files().agent(worker).build()?;
    let launch = host.prepare(Job::Open("my own loop".into())).await?;
    let run = launch.run();

    let mut tools = vec![ToolSpec::new("today", "Gives the date.", &json!({"type": "object"}))];
    tools.extend(run.tool_specs());
    let mut messages = vec!["What is the date, and how does README.md begin?".to_owned()];
    let answer = loop {
        // A token for each byte is an upper bound. Give the model's price too, if there is a dollar budget.
        let bytes = messages.iter().map(String::len).chain(tools.iter().map(ToolSpec::size)).sum::<usize>();
        let reservation = run.reserve(Estimate::new("my-model", bytes as u64, 1024)).await?;
        let reply = my_model(&messages, &tools, reservation.max_output_tokens());
        reservation.settle(reply.usage);

        if reply.calls.is_empty() {
            let Some(late) = run.background_results().await else { break reply.text };
            messages.push(late);
        }
        let (delegations, own): (Vec<_>, Vec<_>) = reply.calls.into_iter().partition(|it| is_reserved_name(&it.name));
        messages.extend(own.iter().map(|_| "It is Saturday.".to_owned()));
        messages.extend(run.handle_calls(&delegations).await.iter().map(|result| result.content.to_string()));
    };

    let report = launch.complete().await?;
    println!("{answer}\n{} tokens in all", report.usage.total());
    assert!(answer.contains("# Depute") && report.usage.total() == report.delegations[0].usage.total() + 2 * 120);
    Ok(())
}

/// Stands in for the host's own client of a model API.
fn my_model(messages: &[String], _tools: &[ToolSpec], _max_output_tokens: u64) -> Reply {
    let delegation = ToolCall::new("__delegate_to", json!({"target_agent_id": "worker", "task": "README.md"}));
    let reply = match messages {
        [_prompt] => Reply::calls([ToolCall::new("today", "{}"), delegation]),
        _ => Reply::text(messages[1..].join("\n")),
    };
    Reply { usage: Some(Usage::new(100, 20)), ..reply }
}
