//! What a wire format must do, and the parts that the formats share.
//!
//! A request's body is three runs of bytes: the preamble, which ends inside the list of messages; the messages; and
//! the options. The first two are encoded once and cached, so nothing that may change from step to step goes in them.

mod anthropic;
mod chat;
mod draft;
mod gemini;
mod json;
mod refusals;
mod replay;
mod responses;
mod walk;

use depute_config::Effort;
use depute_llm::{Message, ModelRef, Preamble, Request};

use self::refusals::Optional;
pub(crate) use self::{
    anthropic::Anthropic, chat::Chat, draft::Draft, gemini::Gemini, refusals::Refusals, responses::Responses,
    walk::Event,
};
use crate::failure::Fault;

/// One API's encoding of requests.
pub(crate) trait Wire: Send + Sync {
    /// The path and query to post to. `base` is the base URL's path, with no slash at its end.
    fn path(&self, base: &str, scope: &str, model: &str) -> String;

    /// The header line that carries the key, up to the key.
    fn key_header(&self) -> &'static str {
        "authorization: Bearer "
    }

    /// Whole header lines that every request needs.
    fn headers(&self) -> &'static str {
        ""
    }

    /// Writes from the opening brace to the place of the first message.
    fn preamble(&self, model: &ModelRef, preamble: &Preamble, out: &mut Vec<u8>);

    /// Writes the list items, if any, that stand for a message. Each starts with a comma.
    fn message(&self, model: &ModelRef, message: &Message, out: &mut Vec<u8>);

    /// Writes the fields that follow the messages. Each starts with a comma.
    fn options(&self, request: &Request<'_>, refusals: &Refusals, out: &mut Vec<u8>);

    /// The options that a request can do without, or say in another way.
    fn optional(&self) -> &'static [Optional];

    /// A decoder for one reply.
    fn decoder(&self) -> Box<dyn Decoder>;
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

/// Whether there is anything to declare, for an API that lists its own search among the tools.
fn has_tools(preamble: &Preamble) -> bool {
    preamble.native_search() || !preamble.tools().is_empty()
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
