//! One process describes a turn as data. Another binds it to its own providers and tools, and runs it.

use std::{
    env,
    error::Error,
    io,
    process::{Command, Stdio},
    sync::Arc,
};

use depute::{
    Paths, Settings,
    llm::{History, ModelRef},
    turn::{Bindings, DescriptorInput, ToolKey, TurnInput, TurnServices, run_turn_with},
};

const SETTINGS: &str = r#"providers.scripted = { kind = "stub", script = "crates/depute/examples/script.toml" }"#;

fn main() -> Result<(), Box<dyn Error>> {
    if env::args().any(|argument| argument == "--receive") { receive() } else { send() }
}

/// This side has no provider, no key and no tool: only their names.
fn send() -> Result<(), Box<dyn Error>> {
    let agent = |agent_id: &str, model: &str, tools: &[&str]| DescriptorInput {
        agent_id: agent_id.into(),
        instructions: None,
        model: ModelRef { provider: "scripted".into(), model: model.into() },
        fallbacks: Vec::new(),
        tools: tools.iter().map(|&name| ToolKey { name: name.into(), policy: Default::default() }).collect(),
        max_steps: 1000,
        native_search_allowed: false,
    };
    let input = TurnInput {
        agent: agent("lead", "lead", &[]),
        history: History::from_prompt("README.md"),
        delegate_descriptors: vec![agent("worker", "reader", &["read_file", "write_file"])],
        descriptions: [("worker".into(), "Reads a file.".into())].into(),
    };
    let mut receiver = Command::new(env::current_exe()?).arg("--receive").stdin(Stdio::piped()).spawn()?;
    serde_json::to_writer(receiver.stdin.take().ok_or("no pipe")?, &input)?;
    assert!(receiver.wait()?.success());
    Ok(())
}

/// This side gives only its read-only tools and ten steps, whatever the turn asks for.
#[tokio::main(flavor = "current_thread")]
async fn receive() -> Result<(), Box<dyn Error>> {
    let (settings, paths): (Settings, _) = (SETTINGS.parse()?, Paths::from_env()?);
    let providers = &depute::providers::registry(&settings, &paths.workspace, &|name| env::var(name).ok())?;
    let executor = depute::tools::BuiltinTools::new(&settings, &paths, Vec::new());
    let tools: Vec<_> = executor.specs().into_iter().filter(|tool| tool.is_read_only()).collect();

    let mut input: TurnInput = serde_json::from_reader(io::stdin())?;
    let (provider, options) =
        input.bind(&Bindings { providers, tools: &tools, max_steps: 10, native_search_allowed: false })?;
    println!("{:?}", options.delegate_descriptors[0]);
    let services = TurnServices::new("lead", Arc::new(executor), paths.workspace);
    let outcome = run_turn_with(&provider, &mut input.history, options, services).await;
    println!("{}", outcome.text);
    assert!(outcome.text.contains("# Depute"));
    Ok(())
}
