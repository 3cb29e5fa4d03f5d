//! A tenant's client, on plain HTTP and JSON.

use depute::RunId;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use crate::site::{eventually, soon};

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Client {
    pub(crate) fn new(url: &str, token: String) -> Self {
        #[allow(deprecated, reason = "the client wants a provider, and never speaks TLS here")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { http, url: url.into(), token }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        request.bearer_auth(&self.token).header("A2A-Version", "1.0")
    }

    pub(crate) async fn open(&self, path: &str) -> Response {
        soon(self.request(Method::GET, path).send()).await.unwrap()
    }

    /// The JSON at a path.
    pub(crate) async fn get(&self, path: &str) -> Value {
        self.open(path).await.json().await.unwrap()
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Response {
        soon(self.request(Method::POST, path).json(&body).send()).await.unwrap()
    }

    /// The `result` of a JSON-RPC call, or else its `error`.
    pub(crate) async fn rpc(&self, method: &str, params: Value) -> Value {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let mut response: Value = self.post("/", call).await.json().await.unwrap();
        let key = if response["error"].is_null() { "result" } else { "error" };
        response[key].take()
    }

    /// The task once it is at rest, or the error.
    pub(crate) async fn send(&self, message: Value) -> Value {
        let mut result = self.rpc("SendMessage", json!({"message": message})).await;
        if result["task"].is_null() { result } else { result["task"].take() }
    }

    pub(crate) async fn say(&self, text: &str) -> Value {
        self.send(message(text)).await
    }

    /// The id of the task, which it does not wait for.
    pub(crate) async fn submit(&self, text: &str) -> String {
        let params = json!({"message": message(text), "configuration": {"returnImmediately": true}});
        id(&self.rpc("SendMessage", params).await["task"])
    }

    pub(crate) async fn task(&self, id: &str) -> Value {
        self.get(&format!("/tasks/{id}")).await
    }

    pub(crate) async fn cancel(&self, id: &str) -> Value {
        self.rpc("CancelTask", json!({"id": id})).await
    }

    pub(crate) async fn until(&self, id: &str, wanted: &str) -> Value {
        eventually(async || state(&self.task(id).await) == wanted).await;
        self.task(id).await
    }
}

pub(crate) fn message(text: &str) -> Value {
    json!({"messageId": RunId::random(), "role": "ROLE_USER", "parts": [{"text": text}]})
}

/// The same with one more field.
pub(crate) fn message_with(text: &str, field: &str, value: impl serde::Serialize) -> Value {
    let mut message = message(text);
    message[field] = json!(value);
    message
}

pub(crate) fn to_worker(text: &str) -> Value {
    message_with(text, "metadata", json!({"agent": "worker"}))
}

#[track_caller]
pub(crate) fn id(task: &Value) -> String {
    task["id"].as_str().unwrap_or_else(|| panic!("{task}")).to_owned()
}

/// The state of a task or of a status update.
#[track_caller]
pub(crate) fn state(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap_or_else(|| panic!("{task}")).trim_start_matches("TASK_STATE_")
}

/// What its status says.
pub(crate) fn remark(task: &Value) -> &str {
    task["status"]["message"]["parts"][0]["text"].as_str().unwrap_or_default()
}

#[track_caller]
pub(crate) fn answer(task: &Value) -> &str {
    assert_eq!(state(task), "COMPLETED", "{task}");
    task["artifacts"][0]["parts"][0]["text"].as_str().unwrap()
}

/// A response of server-sent events.
pub(crate) struct Events {
    response: Response,
    unread: Vec<u8>,
    /// The id of the last event that had one.
    pub(crate) last_id: Option<String>,
}

impl Events {
    pub(crate) fn of(response: Response) -> Self {
        assert_eq!(response.status(), 200);
        Self { response, unread: Vec::new(), last_id: None }
    }

    pub(crate) async fn next(&mut self) -> Option<Value> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(soon(self.response.chunk()).await.unwrap()?);
                continue;
            };
            let event = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            self.last_id = field("id: ").map(String::from).or(self.last_id.take());
            if let Some(data) = field("data: ") {
                return Some(serde_json::from_str(data).unwrap());
            }
        }
    }

    pub(crate) async fn rest(&mut self) -> Vec<Value> {
        let mut all = Vec::new();
        while let Some(event) = self.next().await {
            all.push(event);
        }
        all
    }
}
