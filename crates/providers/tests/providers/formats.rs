//! Each API as its server sees it: how it says one reply, and which requests it takes.

use depute_llm::Finish;
use serde_json::{Value, json};

use crate::{
    agent::{CAP, KEY},
    server::{Answer, Seen},
};

pub(crate) const KINDS: [&str; 5] = ["openai", "openai_responses", "anthropic", "gemini", "vertex"];

pub(crate) const TEXT: [&str; 2] = ["Two \"files\"", "\n☕"];
pub(crate) const ARGUMENTS: [&str; 2] = [r#"{"path":"a"}"#, r#"{"path":"b"}"#];

/// The events, and the whole document, of a reply with `TEXT` and two calls. It reads 100 tokens, 60 of them from a
/// cache, and writes 7.
pub(crate) fn reply(kind: &str, finish: Finish) -> (Vec<Value>, Value) {
    let reason = |words: [&'static str; 3]| match finish {
        Finish::Cut => words[1],
        Finish::Filtered => words[2],
        _ => words[0],
    };
    match kind {
        "openai" => chat(reason(["tool_calls", "length", "content_filter"])),
        "openai_responses" => responses(reason(["", "max_output_tokens", "content_filter"])),
        "anthropic" => messages(reason(["tool_use", "max_tokens", "refusal"])),
        _ => gemini(reason(["STOP", "MAX_TOKENS", "SAFETY"])),
    }
}

pub(crate) fn answer(kind: &str) -> Answer {
    Answer::events(&reply(kind, Finish::Complete).0)
}

/// The event that ends a stream with an error.
pub(crate) fn error(kind: &str, message: &str) -> Value {
    match kind {
        "openai_responses" => json!({"type": "response.failed", "response": {"error": {"message": message}}}),
        "anthropic" => json!({"type": "error", "error": {"type": "overloaded_error", "message": message}}),
        _ => json!({"error": {"code": 503, "message": message}}),
    }
}

fn calls() -> impl Iterator<Item = (usize, String, &'static str, Value)> {
    ARGUMENTS.into_iter().enumerate().map(|(i, text)| (i, format!("c{i}"), text, serde_json::from_str(text).unwrap()))
}

fn chat(reason: &str) -> (Vec<Value>, Value) {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}});
    let delta = |delta: Value| json!({"choices": [{"delta": delta, "finish_reason": null}], "usage": null});
    let mut events: Vec<_> = TEXT.map(|text| delta(json!({"content": text}))).into();
    let call = |i, id, text: &str| json!({"index": i, "id": id, "function": {"name": "read_file", "arguments": text}});
    events.extend(calls().map(|(i, id, text, _)| delta(json!({"tool_calls": [call(i, id, &text[..4])]}))));
    let rest = |i, text: &str| json!({"tool_calls": [{"index": i, "function": {"arguments": text[4..]}}]});
    events.extend(calls().map(|(i, _, text, _)| delta(rest(i, text))));
    events.push(json!({"choices": [{"delta": {}, "finish_reason": reason}], "usage": usage}));
    let calls: Value = calls().map(|(i, id, text, _)| call(i, id, text)).collect();
    let message = json!({"content": TEXT.concat(), "tool_calls": calls});
    (events, json!({"choices": [{"message": message, "finish_reason": reason}], "usage": usage}))
}

fn responses(reason: &str) -> (Vec<Value>, Value) {
    let call =
        |(_, id, text, _)| json!({"type": "function_call", "call_id": id, "name": "read_file", "arguments": text});
    let content = json!([{"type": "output_text", "text": TEXT.concat()}]);
    let mut output = vec![json!({"type": "message", "role": "assistant", "content": content})];
    output.extend(calls().map(call));
    let mut events: Vec<_> = TEXT.map(|text| json!({"type": "response.output_text.delta", "delta": text})).into();
    events.extend(output.iter().map(|item| json!({"type": "response.output_item.done", "item": item})));
    let status = if reason.is_empty() { "completed" } else { "incomplete" };
    let usage = json!({"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}});
    let whole = json!({"status": status, "incomplete_details": {"reason": reason}, "output": output, "usage": usage});
    events.push(json!({"type": format!("response.{status}"), "response": whole}));
    (events, whole)
}

fn messages(reason: &str) -> (Vec<Value>, Value) {
    let usage = |output| json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": output});
    let start = |i, block| json!({"type": "content_block_start", "index": i, "content_block": block});
    let delta = |i, delta| json!({"type": "content_block_delta", "index": i, "delta": delta});
    let call = |id, input| json!({"type": "tool_use", "id": id, "name": "read_file", "input": input});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage(1)}})];
    events.push(start(0, json!({"type": "text", "text": ""})));
    events.extend(TEXT.map(|text| delta(0, json!({"type": "text_delta", "text": text}))));
    let mut content = vec![json!({"type": "text", "text": TEXT.concat()})];
    for (i, id, text, input) in calls() {
        events.push(start(i + 1, call(id.clone(), json!({}))));
        events.push(delta(i + 1, json!({"type": "input_json_delta", "partial_json": text})));
        content.push(call(id, input));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}}));
    events.push(json!({"type": "message_stop"}));
    (events, json!({"type": "message", "content": content, "stop_reason": reason, "usage": usage(7)}))
}

fn gemini(reason: &str) -> (Vec<Value>, Value) {
    let usage = json!({
        "promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 4, "thoughtsTokenCount": 3
    });
    let last = |parts: &[Value]| {
        let candidate = json!({"content": {"parts": parts}, "finishReason": reason});
        json!({"candidates": [candidate], "usageMetadata": usage})
    };
    let mut parts: Vec<_> = TEXT.map(|text| json!({"text": text})).into();
    parts
        .extend(calls().map(|(_, id, _, args)| json!({"functionCall": {"id": id, "name": "read_file", "args": args}})));
    let mut events: Vec<_> =
        parts[..3].iter().map(|part| json!({"candidates": [{"content": {"parts": [part]}}]})).collect();
    events.push(last(&parts[3..]));
    (events, last(&parts))
}

/// Checks a request as a strict server would, and returns its conversation, a line for each text, call and result.
pub(crate) fn transcript(kind: &str, seen: &Seen) -> Vec<String> {
    let body = seen.json();
    let (path, header, cap, list) = match kind {
        "openai" => ("/chat/completions", "authorization", "/max_tokens", "messages"),
        "openai_responses" => ("/responses", "authorization", "/max_output_tokens", "input"),
        "anthropic" => ("/messages", "x-api-key", "/max_tokens", "messages"),
        "gemini" => (
            "/models/m:streamGenerateContent?alt=sse",
            "x-goog-api-key",
            "/generationConfig/maxOutputTokens",
            "contents",
        ),
        _ => (
            "/projects/p/locations/global/publishers/google/models/m:streamGenerateContent?alt=sse",
            "authorization",
            "/generationConfig/maxOutputTokens",
            "contents",
        ),
    };
    assert_eq!(seen.target, format!("/v1{path}"));
    assert_eq!(seen.headers[header], if header == "authorization" { format!("Bearer {KEY}") } else { KEY.into() });
    assert_eq!(seen.headers.contains_key("anthropic-version"), kind == "anthropic");
    assert_eq!(body.pointer(cap), Some(&json!(CAP)));
    assert!(list == "contents" || (body["stream"] == true && body["model"] == "m"), "{body}");

    let system = ["/instructions", "/system/0/text", "/systemInstruction/parts/0/text"];
    let mut lines: Vec<_> = system.iter().filter_map(|place| Some(say("system", body.pointer(place)?))).collect();
    for message in body[list].as_array().unwrap() {
        lines.extend(match kind {
            "openai" => chat_lines(message),
            "openai_responses" => responses_lines(message),
            "anthropic" => blocks(message, "content").map(|block| messages_line(message, block)).collect(),
            _ => blocks(message, "parts").enumerate().map(|(i, _)| gemini_line(message, i)).collect(),
        });
    }
    lines
}

fn blocks<'a>(message: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    let blocks = message[key].as_array().unwrap();
    assert!(!blocks.is_empty(), "{message}");
    blocks.iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

fn say(role: &str, words: &Value) -> String {
    assert!(!text(words).trim().is_empty(), "a blank text");
    format!("{role}: {}", text(words))
}

fn call(id: &Value, name: &Value, arguments: &Value) -> String {
    assert!(arguments.is_object(), "{arguments}");
    format!("call {} {} {arguments}", text(id), text(name))
}

fn result(id: &Value, content: &Value) -> String {
    format!("result {} {}", text(id), text(content))
}

fn parsed(json: &Value) -> Value {
    serde_json::from_str(text(json)).unwrap()
}

fn chat_lines(message: &Value) -> Vec<String> {
    if message["role"] == "tool" {
        return vec![result(&message["tool_call_id"], &message["content"])];
    }
    let words = message["content"].is_string().then(|| say(text(&message["role"]), &message["content"]));
    let calls = message["tool_calls"].as_array().into_iter().flatten();
    let calls = calls.map(|it| call(&it["id"], &it["function"]["name"], &parsed(&it["function"]["arguments"])));
    words.into_iter().chain(calls).collect()
}

fn responses_lines(item: &Value) -> Vec<String> {
    vec![match (text(&item["type"]), item["role"].as_str()) {
        ("function_call", _) => call(&item["call_id"], &item["name"], &parsed(&item["arguments"])),
        ("function_call_output", _) => result(&item["call_id"], &item["output"]),
        ("message", Some("user")) => say("user", &item["content"]),
        ("message", _) => say("assistant", &item["content"][0]["text"]),
        (other, _) => other.into(),
    }]
}

fn messages_line(message: &Value, block: &Value) -> String {
    match (text(&message["role"]), text(&block["type"])) {
        (role, "text") => say(role, &block["text"]),
        ("assistant", "tool_use") => call(&block["id"], &block["name"], &block["input"]),
        ("user", "tool_result") => result(&block["tool_use_id"], &block["content"]),
        (_, other) => other.into(),
    }
}

fn gemini_line(message: &Value, index: usize) -> String {
    let parts = &message["parts"].as_array().unwrap()[..=index];
    let part = &parts[index];
    match (text(&message["role"]), &part["functionCall"], &part["functionResponse"]) {
        ("model", it @ Value::Object(_), _) => {
            let first = parts.iter().find(|part| part["functionCall"].is_object()).unwrap();
            assert!(first["thoughtSignature"].is_string(), "an unsigned call");
            call(&it["id"], &it["name"], &it["args"])
        }
        ("user", _, it @ Value::Object(_)) => result(&it["id"], &it["response"]["output"]),
        (role, ..) if part["text"].is_string() => say(if role == "model" { "assistant" } else { role }, &part["text"]),
        _ => "search".into(),
    }
}
