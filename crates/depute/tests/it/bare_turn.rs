//! `run_turn_with` alone, and a turn as plain data.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use depute::{
    Status, async_trait,
    llm::{
        DynProvider, Endpoint, History, ProviderRegistry, ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolSpec,
    },
    turn::{Bindings, DELEGATE_TOOL_NAME, DelegateDescriptor, RunTurnOptions, TurnInput, TurnServices, run_turn_with},
};
use depute_testkit::{Models, Script, call, calls, delegate, say, slowly, turns};
use serde_json::json;
use tokio::time::Instant;

/// Each call takes a second, and notes when it began.
#[derive(Default)]
struct Clocked(Mutex<Vec<(String, Instant)>>);

#[async_trait]
impl ToolExecutor for Clocked {
    async fn execute(&self, call: &ToolCall, _: &ToolContext) -> ToolOutput {
        self.0.lock().unwrap().push((call.name.clone(), Instant::now()));
        tokio::time::sleep(Duration::from_secs(1)).await;
        let output = ToolOutput::ok(&call.name);
        if call.name == "act" { output.with_unlisted_changes() } else { output }
    }
}

fn spec(name: &str) -> ToolSpec {
    let spec = ToolSpec::new(name, "", &json!({}));
    if name == "look" { spec.read_only() } else { spec }
}

fn descriptor(models: &Models, name: &str, tools: &[&str], script: Script) -> DelegateDescriptor {
    models.set(name, script);
    DelegateDescriptor {
        agent_id: name.into(),
        instructions: None,
        provider: DynProvider::new("fake", models.clone()).into(),
        provider_name: "fake".into(),
        model: name.into(),
        tool_specs: tools.iter().copied().map(spec).collect(),
        max_steps: 5,
        native_search_allowed: true,
    }
}

async fn lead(
    models: &Models,
    step: Vec<ToolCall>,
    workers: Vec<DelegateDescriptor>,
    tools: Arc<Clocked>,
) -> Vec<Status> {
    let lead = descriptor(models, "lead", &["look", "act"], turns([calls(step), say("done")]));
    let mut options = RunTurnOptions::from(&lead);
    options.delegate_descriptors = workers;
    let services = TurnServices::new("lead", tools, Path::new("."));
    let outcome = run_turn_with(&lead.provider, &mut History::from_prompt("go"), options, services).await;
    assert_eq!(outcome.text, "done");
    outcome.delegations.iter().map(|record| record.status).collect()
}

#[tokio::test(start_paused = true)]
async fn reads_and_delegations_run_together_and_any_other_call_alone() {
    let (models, tools, start) = (Models::default(), Arc::new(Clocked::default()), Instant::now());
    let (look, act) = (call("look", json!({})), call("act", json!({})));
    let step = vec![look.clone(), delegate("slow", "go"), look.clone(), act.clone(), act, look];
    lead(&models, step, vec![descriptor(&models, "slow", &[], slowly(3, say("ok")))], tools.clone()).await;
    let began: Vec<_> =
        tools.0.lock().unwrap().iter().map(|(name, at)| format!("{name}@{}", (*at - start).as_secs())).collect();
    assert_eq!(began, ["look@0", "look@0", "act@3", "act@4", "look@5"]);
    assert_eq!(models.last("lead").results(0)[2..], ["look", "act", "act", "look"]);
}

#[tokio::test]
async fn depth_is_one_scopes_hold_and_a_panic_spares_the_siblings() {
    let (models, tools) = (Models::default(), Arc::new(Clocked::default()));
    let overreach = turns([calls([delegate("bold", "again"), call("act", json!({}))]), say("ok")]);
    let panics = Script::new(|_| std::panic::resume_unwind(Box::new("scripted")));
    let workers =
        vec![descriptor(&models, "bold", &[DELEGATE_TOOL_NAME], overreach), descriptor(&models, "frail", &[], panics)];
    let statuses = lead(&models, vec![delegate("frail", "go"), delegate("bold", "go")], workers, tools.clone()).await;
    assert_eq!(statuses, [Status::Failed, Status::Completed]);
    let bold = models.last("bold");
    assert!(
        bold.tools().is_empty() && bold.results(0)[0].contains("depth_limit") && tools.0.lock().unwrap().is_empty()
    );
}

#[tokio::test(start_paused = true)]
async fn a_nested_workers_list_of_files_is_unknown_after_a_call_that_cannot_list_its_changes() {
    let models = Models::default();
    let worker = |tool| descriptor(&models, tool, &[tool], turns([calls([call(tool, json!({}))]), say("ok")]));
    let step = vec![delegate("act", "go"), delegate("look", "go")];
    lead(&models, step, vec![worker("act"), worker("look")], Arc::default()).await;
    let told = models.last("lead").delegations(0);
    assert_eq!((told[0].get("files_changed"), told[1].get("files_changed")), (Some(&json!(null)), None));
}

#[test]
fn binding_a_turn_from_elsewhere_can_only_narrow_it() {
    let models = Models::default();
    let sent = descriptor(&models, "a", &["look", "act"], say(""));
    let (agent, history) = ((&sent).into(), History::from_prompt("go"));
    let input =
        TurnInput { agent, history, delegate_descriptors: vec![(&sent).into()], descriptions: Default::default() };
    let input: TurnInput = serde_json::from_str(&serde_json::to_string(&input).unwrap()).unwrap();

    let providers = &ProviderRegistry::default().with(Endpoint::new("fake", models));
    let local =
        Bindings { providers, tools: &[spec("look"), spec("more")], max_steps: 2, native_search_allowed: false };
    let bound = &input.bind(&local).unwrap().1.delegate_descriptors[0];

    let expected =
        DelegateDescriptor { tool_specs: vec![spec("look")], max_steps: 2, native_search_allowed: false, ..sent };
    assert_eq!(format!("{bound:?}"), format!("{expected:?}"));
    assert!(input.bind(&Bindings { providers: &ProviderRegistry::default(), ..local }).is_err());
}
