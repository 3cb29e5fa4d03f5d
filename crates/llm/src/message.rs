//! The messages of a conversation. They are immutable and cheap to clone.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Attachment, Content};

/// One entry of a [`History`](crate::History). An agent's instructions are no message: see
/// [`Preamble`](crate::Preamble).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Text from the user, the parent agent or the runtime.
    User(Content),
    /// What the model said.
    Assistant(Arc<Reply>),
    /// The results of all the calls of the preceding reply, in call order.
    Results(Arc<[ToolResult]>),
}

impl Message {
    /// A message from the user.
    pub fn user(text: impl Into<Content>) -> Self {
        Self::User(text.into())
    }

    /// The images and documents that stand beside its text.
    pub fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        let (own, results): (&[Attachment], &[ToolResult]) = match self {
            Self::User(content) => (content.attachments(), &[]),
            Self::Assistant(_) => (&[], &[]),
            Self::Results(results) => (&[], results),
        };
        own.iter().chain(results.iter().flat_map(|result| &result.attachments))
    }

    /// The bytes of text that a model reads, with an allowance for the framing of each part. What an attachment holds
    /// is not counted, since its tokens [depend on the model](crate::LlmProvider::attachment_tokens).
    pub fn size(&self) -> usize {
        const FRAME: usize = 32;
        const ATTACHMENT_FRAME: usize = 256;
        let text = match self {
            Self::User(text) => FRAME + text.len(),
            Self::Assistant(reply) => {
                let call_size = |call: &ToolCall| FRAME + call.id.len() + call.name.len() + call.arguments.len();
                let calls: usize = reply.calls.iter().map(call_size).sum();
                let reasoning = reply.replay.as_ref().map_or(0, |raw| raw.get().len());
                FRAME + reply.text.len() + reasoning + calls
            }
            Self::Results(results) => {
                results.iter().map(|result| FRAME + result.call_id.len() + result.content.len()).sum()
            }
        };
        text + ATTACHMENT_FRAME * self.attachments().count()
    }
}

/// A provider's registry key and one of its models, written `provider/model`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModelRef {
    /// The provider's key.
    pub provider: Arc<str>,
    /// The id that the provider's API takes.
    pub model: Arc<str>,
}

impl fmt::Display for ModelRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}

/// A model's whole reply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The visible text, without reasoning.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The tools that it calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Why it ended.
    pub finish: Finish,
    /// What the provider reported, if anything. A count of 0 is one that it left out, which is then estimated.
    #[serde(skip)]
    pub usage: Option<crate::Usage>,
    /// Reasoning, signatures and the like, in the provider's own format. Read it through
    /// [`replay_for`](Self::replay_for).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Box<RawValue>>,
    /// Who wrote it. The turn runner fills this in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<ModelRef>,
}

impl Reply {
    /// What a provider puts between the model's text and the list of pages that its search cited.
    pub const SOURCES: &str = "\n\nSources:";

    /// A reply of text alone.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A reply of calls alone.
    pub fn calls(calls: impl IntoIterator<Item = ToolCall>) -> Self {
        Self { calls: calls.into_iter().collect(), ..Self::default() }
    }

    /// The reasoning to send back, if `reader` is the model that wrote it.
    pub fn replay_for(&self, reader: &ModelRef) -> Option<&RawValue> {
        self.replay.as_deref().filter(|_| self.author.as_ref() == Some(reader))
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model said all that it meant to, whether text or calls.
    #[default]
    Complete,
    /// The output cap cut it off. Its calls do not run.
    Cut,
    /// The model refused, or the provider's filter stopped it.
    Filtered,
    /// The provider paused a long use of its own tools, and goes on if the history is sent again as it is.
    Paused,
}

/// A model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Pairs the call with its result. A provider may leave it empty: the history repairs missing and repeated ids.
    pub id: String,
    /// The tool.
    pub name: String,
    /// JSON as the model wrote it, so perhaps malformed.
    pub arguments: String,
}

impl ToolCall {
    /// A call with no id yet.
    pub fn new(name: impl Into<String>, arguments: impl ToString) -> Self {
        Self { id: String::new(), name: name.into(), arguments: arguments.to_string() }
    }

    /// Parses the arguments. The error is worded for the model.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        let invalid = |why: &dyn fmt::Display| format!("Invalid arguments for `{}`: {why}", self.name);
        if !self.arguments.trim_start().starts_with('{') {
            return Err(invalid(&"expected a JSON object"));
        }
        serde_json::from_str(&self.arguments).map_err(|error| invalid(&error))
    }

    /// The arguments if they are a JSON object, else `{}`: strict servers reject a history with anything else.
    pub fn wire_arguments(&self) -> &str {
        if self.parse::<serde::de::IgnoredAny>().is_ok() { &self.arguments } else { "{}" }
    }
}

/// What a model is told about one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The call's id.
    pub call_id: String,
    /// The call's tool.
    pub name: String,
    /// The text.
    pub content: Arc<str>,
    /// The images and documents beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Whether the call failed or was refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

impl ToolResult {
    /// The result of a call that worked.
    pub fn ok(call: &ToolCall, content: impl Into<Arc<str>>) -> Self {
        Self {
            call_id: call.id.clone(),
            name: call.name.clone(),
            content: content.into(),
            attachments: Vec::new(),
            is_error: false,
        }
    }

    /// The result of a call that failed or was refused.
    pub fn error(call: &ToolCall, content: impl Into<Arc<str>>) -> Self {
        Self { is_error: true, ..Self::ok(call, content) }
    }
}
