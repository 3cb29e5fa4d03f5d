//! A reply as far as it has arrived.

use depute_config::Usd;
use depute_llm::{Finish, Reply, ToolCall, Usage};
use indexmap::IndexMap;
use serde_json::Value;

use super::json::str_at;
use crate::{pricing::Service, reasoning::Reasoning};

/// What a decoder fills in.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) text: String,
    pub(super) calls: Vec<ToolCall>,
    /// Unset until the server has said that the reply is whole.
    pub(crate) finish: Option<Finish>,
    pub(crate) usage: Option<Usage>,
    /// The stream's last event has come.
    pub(crate) closed: bool,
    pub(super) replay: Option<Value>,
    /// The bytes of reasoning and arguments that have arrived.
    unseen_bytes: usize,
    pub(crate) reasoning: Reasoning,
    pub(crate) service: Service,
    pub(crate) searches: u64,
    /// What the server says that the request cost.
    pub(crate) cost: Option<Usd>,
    /// Why the provider's filter stopped the reply, in its own words.
    pub(super) explanation: String,
    pub(crate) is_from_ollama: bool,
    /// The titles of cited pages, by address.
    sources: IndexMap<String, String>,
}

impl Draft {
    /// Takes a running count. Counts only grow, and one of nothing at all is a server's way of not counting.
    pub(super) fn count(&mut self, new: Usage) {
        if new.total() > 0 {
            let old = self.usage.unwrap_or_default();
            self.usage = Some(Usage {
                input_tokens: old.input_tokens.max(new.input_tokens),
                output_tokens: old.output_tokens.max(new.output_tokens),
                cache_read_tokens: old.cache_read_tokens.max(new.cache_read_tokens),
                cache_write_tokens: old.cache_write_tokens.max(new.cache_write_tokens),
            });
        }
    }

    /// Counts output that is no part of the text, and passes it on.
    pub(super) fn unseen<'a>(&mut self, output: &'a str) -> &'a str {
        self.unseen_bytes += output.len();
        output
    }

    /// Counts a piece of reasoning, notes that the reply shows some, and passes it on.
    pub(super) fn thought<'a>(&mut self, reasoning: &'a str) -> &'a str {
        if !reasoning.is_empty() {
            self.reasoning = self.reasoning.max(Reasoning::Shown);
        }
        self.unseen(reasoning)
    }

    pub(crate) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// The bytes of text, reasoning and arguments that have arrived.
    pub(crate) fn output_bytes(&self) -> usize {
        self.text.len() + self.unseen_bytes
    }

    /// Notes a cited page: an object with a `title`, and an address under `key`.
    pub(super) fn cite(&mut self, page: &Value, key: &str) {
        if let Some(address) = page[key].as_str() {
            self.sources.entry(address.into()).or_insert_with(|| str_at(page, "title").into());
        }
    }

    /// Puts the reason for a refusal under the text, or else the cited pages, one a line.
    pub(crate) fn append_notes(&mut self) {
        if self.finish == Some(Finish::Filtered) && !self.explanation.is_empty() {
            self.text.push_str(if self.text.is_empty() { "" } else { "\n\n" });
            return self.text.push_str(&self.explanation);
        }
        if !self.sources.is_empty() {
            self.text.push_str(Reply::SOURCES);
        }
        for (address, title) in self.sources.drain(..) {
            self.text.push_str("\n-");
            self.text.extend(title.split_whitespace().chain(address.split_whitespace()).flat_map(|word| [" ", word]));
        }
    }

    pub(crate) fn into_reply(self) -> Reply {
        let finish = self.finish.unwrap_or_default();
        // Servers reject reasoning that was broken off, or that led to nothing.
        let led_somewhere = !self.text.is_empty() || !self.calls.is_empty();
        let replay = self.replay.filter(|_| finish == Finish::Paused || (finish == Finish::Complete && led_somewhere));
        let replay = replay.and_then(|replay| serde_json::value::to_raw_value(&replay).ok());
        Reply { text: self.text, calls: self.calls, finish, usage: self.usage, replay, author: None }
    }
}
