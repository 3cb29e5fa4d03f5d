//! A tenant that calls the API node, over A2A's REST binding.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::process::PATIENCE;

#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) port: u16,
    pub(super) tenant: &'static str,
}

/// A task, as the API shows it.
#[derive(Debug)]
pub(super) struct Task(pub(super) Value);

impl Task {
    pub(super) fn id(&self) -> &str {
        self.text("/id")
    }

    /// Such as `COMPLETED`.
    pub(super) fn state(&self) -> &str {
        self.text("/status/state").trim_start_matches("TASK_STATE_")
    }

    pub(super) fn answer(&self) -> &str {
        self.text("/artifacts/0/parts/0/text")
    }

    pub(super) fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
}

pub(super) fn token_of(tenant: &str) -> String {
    format!("the-trial-token-of-{tenant}")
}

impl Caller {
    /// The prompt is also the message's id, so to submit it again gives the same task.
    pub(super) fn submit(&self, prompt: &str) -> Result<Task> {
        self.send(json!({"messageId": prompt}), prompt, false)
    }

    /// The same, and waits until the task has ended or needs its caller.
    pub(super) fn run(&self, prompt: &str) -> Result<Task> {
        self.send(json!({"messageId": prompt}), prompt, true)
    }

    pub(super) fn approve(&self, task: &Task) -> Result<Task> {
        self.send(json!({"messageId": task.text("/status/message/messageId"), "taskId": task.id()}), "approve", false)
    }

    pub(super) fn get(&self, id: &str) -> Result<Task> {
        self.call("GET", &format!("/tasks/{id}"), "").map(Task)
    }

    pub(super) fn cancel(&self, id: &str) -> Result<Task> {
        self.call("POST", &format!("/tasks/{id}:cancel"), "{}").map(Task)
    }

    fn send(&self, mut message: Value, text: &str, waits: bool) -> Result<Task> {
        message["role"] = "ROLE_USER".into();
        message["parts"] = json!([{"text": text}]);
        let body = json!({"message": message, "configuration": {"returnImmediately": !waits}});
        Ok(Task(self.call("POST", "/message:send", &body.to_string())?["task"].take()))
    }

    /// HTTP/1.0, so that the response is all that comes before the connection closes.
    pub(super) fn call(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let (token, length) = (token_of(self.tenant), body.len());
        let request = format!(
            "{method} {path} HTTP/1.0\r\nauthorization: Bearer {token}\r\na2a-version: 1.0\r\n\
             content-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("the response has no body")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "{method} {path} gave {response}");
        Ok(serde_json::from_str(body)?)
    }
}
