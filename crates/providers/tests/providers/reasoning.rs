//! Reasoning and search results go back to the model that made them, and citations reach the text.

use depute_llm::{Finish, Route};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    formats::{answer, transcript},
    server::{Answer, Server},
};

const MESSAGES: &str = include_str!("../streams/search-messages.sse");

/// Takes a step on `stream`, as a resumed agent would, and returns the next request's body.
async fn replayed(kind: &str, stream: &str) -> Value {
    let server = Server::start([Answer::stream(stream), answer(kind)]).await;
    let mut agent = Agent::new(kind, &server);
    assert_eq!(agent.step().await.text, "Café ☕\n\nSources:\n- Café news https://example.org/é");
    agent.answer(&["text"]);
    agent.history = serde_json::from_str(&serde_json::to_string(&agent.history).unwrap()).unwrap();
    agent.ask().await.unwrap();
    let own = server.last();
    assert!(transcript(kind, &own).contains(&r#"call c1 read_file {"path":"a"}"#.into()));

    agent.route = Route::new(agent.route.endpoint.clone(), "other");
    agent.ask().await.unwrap();
    let other = server.last().body;
    assert!(["SIGNED", "SEALED", "ON-CALL", "Look"].iter().all(|word| !other.contains(word)), "{other}");
    own.json()
}

#[tokio::test]
async fn chat_completions_gets_back_its_reasoning_fields() {
    let message = &replayed("openai", include_str!("../streams/search-chat.sse")).await["messages"][2];
    assert_eq!(message["reasoning_content"], "Look it up.");
    let detail = json!({"type": "reasoning.text", "index": 0, "text": "Look it up.", "signature": "SIGNED"});
    assert_eq!(message["reasoning_details"], json!([detail]));
    assert_eq!(message["tool_calls"][0]["extra_content"], json!({"google": {"thought_signature": "ON-CALL"}}));
}

#[tokio::test]
async fn anthropic_gets_back_its_blocks_in_order() {
    let blocks = &replayed("anthropic", MESSAGES).await["messages"][1]["content"];
    let types: Vec<_> = blocks.as_array().unwrap().iter().map(|block| &block["type"]).collect();
    assert_eq!(types, ["thinking", "server_tool_use", "web_search_tool_result", "text", "tool_use"]);
    assert_eq!(blocks[0], json!({"type": "thinking", "thinking": "Look it up.", "signature": "SIGNED"}));
    assert_eq!(blocks[1]["input"], json!({"query": "café"}));
    assert_eq!(blocks[3]["citations"][0]["encrypted_index"], "i");
}

#[tokio::test]
async fn responses_gets_back_its_items_in_order() {
    let body = replayed("openai_responses", include_str!("../streams/search-responses.sse")).await;
    assert_eq!((&body["store"], &body["include"]), (&json!(false), &json!(["reasoning.encrypted_content"])));
    assert_eq!(
        body["input"][1],
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNED"})
    );
    assert_eq!([&body["input"][2]["id"], &body["input"][3]["phase"]], ["ws_1", "commentary"]);
}

#[tokio::test]
async fn gemini_gets_back_each_signature_on_its_part() {
    let body = replayed("gemini", include_str!("../streams/search-gemini.sse")).await;
    let expected = json!([
        {"toolCall": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB"}, "thoughtSignature": "SEALED"},
        {"toolResponse": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB"}},
        {"text": "Café ☕"},
        {"functionCall": {"id": "c1", "name": "read_file", "args": {"path": "a"}}, "thoughtSignature": "SIGNED"},
    ]);
    assert_eq!(body["contents"][1]["parts"], expected);
}

#[tokio::test]
async fn a_paused_reply_goes_back_as_it_stands_and_cut_reasoning_not_at_all() {
    let ending = |reason: &str| {
        let kept = MESSAGES.split_inclusive("\n\n").filter(|event| !event.contains(r#""index":5"#));
        Answer::stream(
            &kept.collect::<String>().replace(r#""stop_reason":"tool_use""#, &format!(r#""stop_reason":"{reason}""#)),
        )
    };
    let server = Server::start([ending("pause_turn"), ending("max_tokens")]).await;
    let mut agent = Agent::new("anthropic", &server);
    assert_eq!(agent.step().await.finish, Finish::Paused);
    assert!(agent.step().await.replay.is_none());
    assert_eq!(transcript("anthropic", &server.last()).last().unwrap(), "assistant: Café ☕");
}

#[tokio::test]
async fn reasoning_that_the_server_no_longer_takes_is_left_out() {
    let stale = json!({"error": {"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}});
    let server = Server::start([Answer::stream(MESSAGES), Answer::json(400, "", &stale), answer("anthropic")]).await;
    let mut agent = Agent::new("anthropic", &server);
    agent.step().await;
    agent.answer(&["text"]);
    agent.ask().await.unwrap();
    assert_eq!(server.seen().iter().map(|seen| seen.body.contains("SIGNED")).collect::<Vec<_>>(), [false, true, false]);
}
