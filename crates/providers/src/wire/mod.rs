//! What a wire format must do, and the parts that the formats share.
//!
//! A request's body is three runs of bytes: the preamble, which ends inside the list of messages; the messages; and
//! the options. The first two are encoded once and cached, so all that they depend on is in the keys that `body` makes.

mod adapted;
mod anthropic;
mod body;
mod chat;
mod counts;
mod draft;
pub(crate) mod fingerprints;
mod gemini;
mod json;
mod ollama;
mod replay;
mod responses;
mod schema;
mod walk;

use std::fmt::Display;

use depute_config::Effort;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::adapted::PlacedMessage;
pub(crate) use self::{
    adapted::AdaptedRequest, anthropic::Anthropic, body::encode, chat::Chat, draft::Draft, gemini::Gemini,
    ollama::Ollama, responses::Responses, walk::Event,
};
use crate::failure::Fault;

/// One API's encoding of requests.
pub(crate) trait Wire: Send + Sync {
    /// The path and query to post to. `base` is the base URL's path, with no slash at its end.
    fn path(&self, base: &str, scope: &str, model: &str) -> String;

    /// Writes from the opening brace to the place of the first message.
    fn preamble(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>);

    /// Writes the list items, if any, that stand for a message. Each starts with a comma.
    fn message(&self, adapted: AdaptedRequest<'_>, place: PlacedMessage<'_>, out: &mut Vec<u8>);

    /// Writes the fields that follow the messages. Each starts with a comma.
    fn options(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>);

    /// How many of the history's messages are sent.
    fn messages_to_send(&self, adapted: AdaptedRequest<'_>) -> usize {
        adapted.request.history.messages().len()
    }

    /// The indices of the replies that began a search which can no longer be finished.
    fn abandoned_searches(&self, _: AdaptedRequest<'_>) -> Vec<usize> {
        Vec::new()
    }

    /// Whether the request is billed for no more searches than it allows.
    fn caps_searches(&self, adapted: AdaptedRequest<'_>) -> bool;

    /// A decoder for the reply.
    fn decoder(&self, adapted: AdaptedRequest<'_>) -> Box<dyn Decoder>;
}

/// One API's decoding of one reply.
pub(crate) trait Decoder: Send {
    /// Takes one event.
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault>;

    /// Takes a reply that was not streamed.
    fn whole(&mut self, body: Event<'_>, draft: &mut Draft) -> Result<(), Fault>;

    /// Hands over what it has held back, once the reply is known to be whole.
    fn end(&mut self, draft: &mut Draft);
}

/// The part of a Vertex AI path that names the project.
pub(crate) fn vertex_scope(project: &str, location: &str) -> String {
    format!("/projects/{}/locations/{}", segment(project), segment(location))
}

/// `base` with `version` after it, unless it ends in one. Google's own clients take a base URL without.
fn versioned(base: &str, version: &str) -> String {
    let has_version = base.rsplit('/').next().is_some_and(|last| last.starts_with("v1"));
    [base, if has_version { "" } else { version }].concat()
}

/// Text as one segment of a path.
fn segment(text: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');
    utf8_percent_encode(text, RESERVED)
}

/// Text for an API that rejects a blank message.
fn never_blank(text: &str) -> &str {
    if text.trim().is_empty() { "(empty)" } else { text }
}

/// The thinking budget that stands for an effort, for models that take no level. It leaves half of the output cap
/// for the answer.
fn thinking_budget(effort: Effort, max_output_tokens: u64) -> u64 {
    let budget = match effort {
        Effort::None => 0,
        Effort::Minimal => 1024,
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16384,
        Effort::ExtraHigh | Effort::Max => 24576,
    };
    budget.min(max_output_tokens / 2)
}
