//! A request to the model, and how far its agent has come.

use serde::Deserialize;

use super::Message;

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Request {
    /// The number that [`Server::settings`](super::Server::settings) gave the process that sent it.
    #[serde(skip)]
    pub(crate) client: usize,
    /// What it is reported to have cost.
    #[serde(skip)]
    pub(crate) input_tokens: usize,
    #[serde(default)]
    pub(crate) stream: bool,
    pub(crate) model: String,
    pub(crate) messages: Vec<Message>,
    /// The tools that the model is offered.
    #[serde(default)]
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the conformance suite runs only on Linux"))]
    pub(crate) tools: Vec<serde_json::Value>,
}

impl Request {
    pub(crate) fn task(&self) -> &str {
        self.prompts().next().unwrap_or_default()
    }

    /// Which attempt at the task this is, from 1. Each rejected answer is followed by a prompt.
    pub(crate) fn attempt(&self) -> usize {
        self.prompts().count()
    }

    /// What began this attempt: the task, or the reason why the last answer was rejected.
    pub(crate) fn prompt(&self) -> &str {
        self.prompts().last().unwrap_or_default()
    }

    /// The results of this attempt's calls.
    pub(crate) fn results(&self) -> Vec<&str> {
        let attempt = self.messages.rsplit(|message| message.role == "user").next().unwrap_or_default();
        attempt.iter().filter(|message| message.role == "tool").map(Message::text).collect()
    }

    /// A prefix for the ids of the reply's calls, which no earlier reply has had.
    pub(crate) fn call_prefix(&self) -> String {
        format!("call_{}", self.messages.len())
    }

    fn prompts(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().filter(|message| message.role == "user").map(Message::text)
    }
}
