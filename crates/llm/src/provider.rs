//! The trait that a model API implements, and the request that it is given.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use depute_config::{Effort, ModelInfo};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attachment, History, LlmError, ModelRef, Rate, Reply, Tally, ToolSpec, history::EncodingCache};

/// A model API.
///
/// ```
/// use depute_llm::{LlmError, LlmProvider, Reply, Request, Usage, async_trait};
///
/// struct Counter;
///
/// #[async_trait]
/// impl LlmProvider for Counter {
///     async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
///         let text = format!("I see {} messages.", request.history.messages().len());
///         Ok(Reply { usage: Some(Usage::new(10, 5)), ..Reply::text(text) })
///     }
/// }
/// ```
#[async_trait]
pub trait LlmProvider: Send + Sync {
    /// Makes one attempt, and returns a whole reply or none. It does not retry: each attempt needs a reservation
    /// of its own.
    ///
    /// Dropping the future must abandon the request.
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError>;

    /// Whether it sends a message's [attachments](crate::Content::attachments) to the model. If not, a history that
    /// has any is never given to it, since the model would answer without having seen them.
    fn reads_attachments(&self) -> bool {
        false
    }

    /// The most input tokens that `model` counts for `attachment`. Budgets go by it. The default is one for each
    /// byte, which is safe but far too much for a photograph.
    fn attachment_tokens(&self, _model: &ModelRef, attachment: &Attachment) -> u64 {
        attachment.data().len() as u64
    }

    /// What `model` probably counts for `attachment`. The context window goes by it. The default is the most.
    fn likely_attachment_tokens(&self, model: &ModelRef, attachment: &Attachment) -> u64 {
        self.attachment_tokens(model, attachment)
    }

    /// The list price and the limits of `model` here. The default is the bundled ones.
    fn model_info(&self, model: &str) -> ModelInfo {
        ModelInfo::bundled(model)
    }

    /// The host and port to which requests go, for traces and metrics.
    fn server(&self) -> Option<(&str, u16)> {
        None
    }

    /// The rate at which the next request to `model` must be reserved for.
    fn rate(&self, _model: &ModelRef) -> Rate {
        Rate::LISTED
    }
}

/// One attempt at a request.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The model to ask.
    pub model: &'a ModelRef,
    /// What comes before the messages.
    pub preamble: &'a Preamble,
    /// The messages. No step is open.
    pub history: &'a History,
    /// The output cap, reasoning included. The budget rests on it, so it must be sent.
    pub max_output_tokens: u64,
    /// False on a closing request: the tools stay declared, but none may be called, nor the provider's search.
    pub may_call_tools: bool,
    /// How many searches the provider may make, if the preamble switches its search on. The budget rests on it too.
    /// At 0 it must make none.
    pub max_searches: u32,
    /// Whether a dollar budget rests on that number. If so, a provider that cannot keep to it must not search at all.
    pub must_cap_searches: bool,
    /// The context window that the history was fitted to, for a server that lets each request choose one.
    pub context_window: Option<u64>,
    /// The JSON Schema that the final answer must fit. The prompt has it too, and the answer is checked anyway, so a
    /// provider need pass it on only where its API can enforce it beside the tools.
    pub result_schema: Option<&'a Value>,
    /// Takes the visible text as it arrives, if anyone is listening.
    pub on_text: Option<&'a (dyn Fn(&str) + Sync)>,
    /// Takes what becomes known of the attempt's cost before it ends.
    pub tally: &'a Tally,
}

impl<'a> Request<'a> {
    /// The most searches that one request may make.
    pub const MAX_SEARCHES: u32 = 5;

    /// A request that may call tools and search, with no schema and no listener.
    pub fn new(
        model: &'a ModelRef,
        preamble: &'a Preamble,
        history: &'a History,
        max_output_tokens: u64,
        tally: &'a Tally,
    ) -> Self {
        Self {
            model,
            preamble,
            history,
            max_output_tokens,
            may_call_tools: true,
            max_searches: Self::MAX_SEARCHES,
            must_cap_searches: false,
            context_window: None,
            result_schema: None,
            on_text: None,
            tally,
        }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages = self.history.messages().len();
        f.debug_struct("Request").field("model", self.model).field("messages", &messages).finish_non_exhaustive()
    }
}

/// How a model should sample. What is unset is not sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// How hard it should think.
    pub effort: Option<Effort>,
    /// How freely it should choose words.
    pub temperature: Option<f64>,
}

/// The part of a request that stays the same from step to step, and among sibling workers.
#[derive(Clone, Debug, Default)]
pub struct Preamble {
    instructions: Option<Arc<str>>,
    tools: Vec<ToolSpec>,
    native_search: bool,
    tuning: Tuning,
    cache: EncodingCache,
}

impl Preamble {
    /// A preamble from its parts. Empty instructions count as none.
    pub fn new(instructions: Option<Arc<str>>, tools: Vec<ToolSpec>, native_search: bool, tuning: Tuning) -> Self {
        let instructions = instructions.filter(|text| !text.is_empty());
        Self { instructions, tools, native_search, tuning, cache: EncodingCache::default() }
    }

    /// The system prompt. Never empty.
    pub fn instructions(&self) -> Option<&str> {
        self.instructions.as_deref()
    }

    /// The tools to declare.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    /// Whether to switch the provider's own web search on.
    pub fn native_search(&self) -> bool {
        self.native_search
    }

    /// How to sample.
    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// The bytes that a model reads.
    pub fn size(&self) -> usize {
        self.instructions().map_or(0, str::len) + self.tools.iter().map(ToolSpec::size).sum::<usize>()
    }

    /// The preamble in `reader`'s wire format. `encode` is called only when the reader changes.
    pub fn encoded(&self, reader: &ModelRef, mut encode: impl FnMut(&mut Vec<u8>)) -> Bytes {
        self.cache.extend(reader, 1, |_, out| encode(out))
    }
}
