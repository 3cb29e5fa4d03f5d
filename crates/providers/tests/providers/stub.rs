//! The scripted model.

use depute_config::Price;
use depute_llm::{Finish, History, LlmErrorKind};
use serde_json::json;

use crate::agent::{Agent, CAP};

fn agent(script: &str, model: &str) -> Agent {
    let workspace = tempfile::tempdir().unwrap();
    std::fs::write(workspace.path().join("script.toml"), script).unwrap();
    let settings = "providers.stub.script = 'script.toml'".parse().unwrap();
    let registry = depute_providers::registry(&settings, workspace.path(), &|_| None).unwrap();
    assert_eq!(registry.default_model(), None);
    Agent::on(registry.route(&format!("stub/{model}")).unwrap())
}

#[tokio::test]
async fn a_script_builds_its_answer_from_the_task_and_the_real_results() {
    let script = r#"
        [[lead]]
        calls = [{ tool = "__delegate_to", arguments = { task = "Do {{task}}" } }, { tool = "grep" }]
        [[lead]]
        text = "{{ result.2 }} | {{results}}"
    "#;
    let mut agent = agent(script, "lead");
    let first = agent.step().await;
    assert_eq!(first.calls[0].parse(), Ok(json!({"task": "Do the \"task\""})));
    agent.answer(&[r#"{"status":"completed","result":"found"}"#, "{{task}}"]);
    let second = agent.step().await;
    assert_eq!((&*second.text, &*agent.shown.lock().concat()), ("{{task}} | found\n\n{{task}}", &*second.text));
    assert!(second.usage.unwrap().input_tokens > first.usage.unwrap().input_tokens);
    assert_eq!(agent.route.info.price, Some(Price::default()));
}

#[tokio::test]
async fn a_script_keeps_to_the_output_cap_and_to_a_closing_request() {
    let mut agent = agent("m = [{ text = '{{task}}', calls = [{ tool = 'grep' }] }]", "m");
    agent.may_call_tools = false;
    assert_eq!(agent.ask().await.unwrap().calls, []);
    agent.history = History::from_prompt("é".repeat(100_000));
    let reply = agent.ask().await.unwrap();
    assert_eq!((reply.finish, reply.usage.unwrap().output_tokens), (Finish::Cut, CAP));
}

#[tokio::test]
async fn a_script_that_does_not_fit_says_why() {
    let script = "none = []\nodd = [{ text = '{{tsak}}' }]\nearly = [{ text = '{{result.1}}' }]";
    let cases = [
        ("none", "has no step 1"),
        ("odd", "`tsak` is not"),
        ("early", "had 0 results"),
        ("x", "only: early, none, odd"),
    ];
    for (model, words) in cases {
        let error = agent(script, model).ask().await.unwrap_err();
        assert!(error.kind == LlmErrorKind::Permanent && error.message.contains(words), "{error}");
    }
}
