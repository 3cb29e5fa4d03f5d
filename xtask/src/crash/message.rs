//! A message of the chat-completions format, as far as the script and the referee read it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub(super) role: String,
    pub(super) content: Option<String>,
    pub(super) tool_calls: Vec<Call>,
    pub(super) tool_call_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Call {
    pub(super) id: String,
    pub(super) function: Function,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Function {
    pub(super) name: String,
    pub(super) arguments: String,
}

impl Message {
    pub(super) fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }
}
