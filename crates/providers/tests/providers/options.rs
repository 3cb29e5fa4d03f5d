//! Effort, temperature, search and cache markers, and what happens when a model refuses an option.

use depute_config::Effort;
use depute_llm::{LlmErrorKind, Preamble, Route, Tuning};
use serde_json::{Value, json};

use crate::{
    agent::{Agent, CAP, preamble},
    formats::{KINDS, answer},
    server::{Answer, Server},
};

const THINK: Tuning = Tuning { effort: Some(Effort::High), temperature: None };
const WARM: Tuning = Tuning { effort: None, temperature: Some(0.5) };

fn refusal(message: &str) -> Answer {
    Answer::json(400, "", &json!({"error": {"message": message}}))
}

/// The body of the request that the server takes, after refusing one for each message.
async fn sent(kind: &str, preamble: Preamble, refusals: &[&str]) -> Value {
    let server = Server::start(refusals.iter().map(|message| refusal(message)).chain([answer(kind)])).await;
    Agent { preamble, ..Agent::new(kind, &server) }.ask().await.unwrap();
    server.last().json()
}

#[tokio::test]
async fn effort_and_temperature_are_sent_only_when_set() {
    let cases = [
        ("openai", "/reasoning_effort", "high", "/temperature"),
        ("openai_responses", "/reasoning/effort", "high", "/temperature"),
        ("anthropic", "/output_config/effort", "high", "/temperature"),
        ("gemini", "/generationConfig/thinkingConfig/thinkingLevel", "HIGH", "/generationConfig/temperature"),
    ];
    for (kind, effort, level, temperature) in cases {
        let (thinks, warm) =
            (sent(kind, preamble(false, THINK), &[]).await, sent(kind, preamble(false, WARM), &[]).await);
        assert_eq!((thinks.pointer(effort), thinks.pointer(temperature)), (Some(&json!(level)), None), "{kind}");
        assert_eq!((warm.pointer(effort), warm.pointer(temperature)), (None, Some(&json!(0.5))), "{kind}");
        let refused = sent(kind, preamble(false, WARM), &["`temperature` is deprecated for this model"]).await;
        assert_eq!(refused.pointer(temperature), None, "{kind}");
    }
}

#[tokio::test]
async fn a_model_that_takes_no_level_of_effort_gets_a_budget() {
    let refusals =
        ["adaptive thinking is not supported on this model", "This model does not support the effort parameter."];
    let body = sent("anthropic", preamble(false, THINK), &refusals).await;
    assert_eq!(
        (&body["thinking"], body.get("output_config")),
        (&json!({"type": "enabled", "budget_tokens": CAP / 2}), None)
    );
    let body = sent("gemini", preamble(false, THINK), &["Thinking level is not supported for this model."]).await;
    assert_eq!(body["generationConfig"]["thinkingConfig"], json!({"thinkingBudget": CAP / 2}));
}

#[tokio::test]
async fn a_refusal_of_max_tokens_is_remembered_for_that_model_alone() {
    let message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'.";
    let server = Server::start([refusal(message), answer("openai")]).await;
    let mut agent = Agent::new("openai", &server);
    agent.ask().await.unwrap();
    agent.ask().await.unwrap();
    agent.route = Route::new(agent.route.endpoint.clone(), "other");
    agent.ask().await.unwrap();
    let caps = |body: Value| (body["max_tokens"].as_u64(), body["max_completion_tokens"].as_u64());
    let (old, new) = ((Some(CAP), None), (None, Some(CAP)));
    assert_eq!(server.seen().iter().map(|seen| caps(seen.json())).collect::<Vec<_>>(), [old, new, new, old]);
}

#[tokio::test]
async fn the_output_cap_is_never_given_up() {
    let cases = [
        ("max_tokens is too large: this model supports at most 5", 1),
        ("unknown: max_tokens, max_completion_tokens", 2),
    ];
    for (message, requests) in cases {
        let server = Server::start([refusal(message)]).await;
        let error = Agent::new("openai", &server).ask().await.unwrap_err();
        assert_eq!((error.kind, server.seen().len()), (LlmErrorKind::Permanent, requests), "{error}");
    }
}

#[tokio::test]
async fn search_is_offered_only_where_allowed_and_cannot_be_used_on_a_closing_request() {
    let offers = |body: &str| body.contains("web_search") || body.contains("googleSearch");
    for kind in KINDS {
        assert!(!offers(&sent(kind, preamble(false, WARM), &[]).await.to_string()), "{kind}");
        for preamble in [preamble(true, WARM), Preamble::new(None, Vec::new(), true, WARM)] {
            let server = Server::start([answer(kind)]).await;
            let mut agent = Agent { preamble, ..Agent::new(kind, &server) };
            agent.ask().await.unwrap();
            assert!(offers(&server.last().json().to_string()), "{kind}");
            agent.may_call_tools = false;
            agent.ask().await.unwrap();
            let closing = server.last().json();
            let is_barred = kind != "openai" && closing.get("tool_choice").is_some();
            assert!(is_barred || !offers(&closing.to_string()), "{kind}");
        }
    }
}

#[tokio::test]
async fn anthropic_gets_a_cache_marker_after_the_preamble_and_one_that_moves() {
    let marker = json!({"type": "ephemeral"});
    let body = sent("anthropic", preamble(false, WARM), &[]).await;
    assert_eq!([&body["system"][0]["cache_control"], &body["cache_control"]], [&marker; 2]);
    let tools_alone = Preamble::new(None, preamble(false, WARM).tools().into(), false, WARM);
    assert_eq!(sent("anthropic", tools_alone, &[]).await["tools"][0]["cache_control"], marker);
}

#[tokio::test]
async fn a_level_that_a_model_lacks_becomes_the_nearest_and_leaves_other_levels_alone() {
    let refused = refusal("Unsupported value: 'reasoning_effort' does not support this value");
    let server = Server::start([refused, answer("openai")]).await;
    let mut agent = Agent::new("openai", &server);
    for effort in [Effort::Max, Effort::Max, Effort::Minimal] {
        agent.preamble = preamble(false, Tuning { effort: Some(effort), ..THINK });
        agent.ask().await.unwrap();
    }
    let levels: Vec<_> = server.seen().iter().map(|seen| seen.json()["reasoning_effort"].take()).collect();
    assert_eq!(levels, ["max", "high", "high", "minimal"]);
}

#[tokio::test]
async fn a_model_that_cannot_think_is_asked_again_without_an_effort() {
    let server = Server::start([refusal("llama3 does not support thinking"), answer("openai")]).await;
    let mut agent = Agent::new("openai", &server);
    agent.preamble = preamble(false, THINK);
    agent.ask().await.unwrap();
    let sent: Vec<_> = server.seen().iter().map(|seen| seen.json().get("reasoning_effort").is_some()).collect();
    assert_eq!(sent, [true, false]);
}
