//! A chat-completions server on loopback, whose model does what the last message of its user says.
//!
//! | message | the model |
//! | --- | --- |
//! | `call TOOL JSON`, on one or more lines | Makes the calls, and then repeats their results. |
//! | `hold NAME` | Streams `Held `, and the name once the test has released it. |
//! | `recall` | Repeats all its user's messages. |
//! | `tools` | Names its tools. |
//! | `fail` | Is refused by its API. |
//! | anything else | Repeats that. |

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse::Event},
    routing::post,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

#[derive(Default)]
struct Seen {
    requests: Vec<Value>,
    released: BTreeSet<String>,
}

#[derive(Clone)]
pub(crate) struct Model {
    pub(crate) url: String,
    seen: Arc<watch::Sender<Seen>>,
}

impl Model {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let model = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let routes = Router::new().fallback(post(reply)).layer(DefaultBodyLimit::disable()).with_state(model.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        model
    }

    /// How many requests have ended in this message.
    pub(crate) fn count(&self, message: &str) -> usize {
        count(&self.seen.borrow(), message)
    }

    pub(crate) fn requests(&self) -> Vec<Value> {
        self.seen.borrow().requests.clone()
    }

    pub(crate) async fn until_asked(&self, message: &str) {
        let mut seen = self.seen.subscribe();
        crate::site::soon(seen.wait_for(|seen| count(seen, message) > 0)).await.unwrap();
    }

    pub(crate) fn release(&self, name: &str) {
        self.seen.send_modify(|seen| _ = seen.released.insert(name.into()));
    }
}

/// The message that has the lead give `task` to `agent`.
pub(crate) fn delegate(agent: &str, task: &str) -> String {
    call("__delegate_to", json!({"target_agent_id": agent, "task": task}))
}

pub(crate) fn call(tool: &str, arguments: Value) -> String {
    format!("call {tool} {arguments}")
}

fn count(seen: &Seen, message: &str) -> usize {
    seen.requests.iter().filter(|request| text(messages(request).last().unwrap()) == message).count()
}

fn messages(request: &Value) -> &[Value] {
    request["messages"].as_array().unwrap()
}

fn text(message: &Value) -> &str {
    message["content"].as_str().or(message["content"][0]["text"].as_str()).unwrap_or_default()
}

async fn reply(State(model): State<Model>, Json(request): Json<Value>) -> Response {
    model.seen.send_modify(|seen| seen.requests.push(request.clone()));
    let all = messages(&request);
    let results: Vec<_> = all.iter().rev().take_while(|it| it["role"] == "tool").map(text).collect();
    let said = text(all.last().unwrap());
    let mut held = None;
    let delta = match said.split_once(' ').unwrap_or((said, "")) {
        _ if !results.is_empty() => json!({"content": format!("Got: {}", results.join("\n"))}),
        ("fail", _) => return (StatusCode::BAD_REQUEST, r#"{"error": {"message": "as asked"}}"#).into_response(),
        ("call", _) => {
            json!({"tool_calls": said.lines().enumerate().map(|it| tool_call(it, all.len())).collect::<Vec<_>>()})
        }
        ("hold", name) => {
            held = Some(name.to_owned());
            json!({"content": "Held "})
        }
        ("recall", _) => {
            json!({"content": all.iter().filter(|it| it["role"] == "user").map(text).collect::<Vec<_>>().join(", ")})
        }
        ("tools", _) => {
            let tools = request["tools"].as_array().into_iter().flatten();
            json!({"content": format!("{:?}", tools.map(|it| it["function"]["name"].as_str().unwrap()).collect::<Vec<_>>())})
        }
        _ => json!({"content": said}),
    };
    let finish = if delta["tool_calls"].is_null() { "stop" } else { "tool_calls" };
    let usage = json!({"prompt_tokens": request.to_string().len() / 4, "completion_tokens": 10 + said.len() / 4});
    let last = async move {
        if let Some(name) = &held {
            model.seen.subscribe().wait_for(|seen| seen.released.contains(name)).await.unwrap();
        }
        json!({"choices": [{"index": 0, "delta": {"content": held}, "finish_reason": finish}], "usage": usage})
    };
    let chunks = stream::iter([json!({"choices": [{"index": 0, "delta": delta}]})]).chain(stream::once(last));
    let lines = chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
    Sse::new(lines.map(|line| Ok::<_, Infallible>(Event::default().data(line)))).into_response()
}

fn tool_call((index, line): (usize, &str), step: usize) -> Value {
    let (name, arguments) = line.trim_start_matches("call ").split_once(' ').unwrap();
    let function = json!({"name": name, "arguments": arguments});
    json!({"index": index, "id": format!("call-{step}-{index}"), "type": "function", "function": function})
}
