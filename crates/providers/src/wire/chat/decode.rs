//! Replies of chat completions.

use std::mem;

use depute_llm::{Finish, Usage};
use serde_json::{Map, Value};

use super::{
    Replay,
    calls::{Calls, Fragment},
};
use crate::{
    failure::Fault,
    reasoning::Reasoning,
    wire::{
        Decoder, Draft, Event,
        counts::{completed_by, count, count_at, dollars, own_cost},
        json::append_at,
        walk::Walk,
    },
};

/// Where servers count the input that a cache served.
const CACHE_READS: &[&str] = &[
    "prompt_tokens_details/cached_tokens", // OpenAI
    "prompt_cache_hit_tokens",             // DeepSeek
    "cached_tokens",                       // Moonshot, Together
    "num_cached_tokens",                   // Mistral
    "cache_read_input_tokens",             // litellm, Venice
];
const CACHE_WRITES: &[&str] = &[
    "prompt_tokens_details/cache_write_tokens", // OpenAI, OpenRouter
    "cache_creation_input_tokens",              // litellm, Venice
];
const SEARCHES: &[&str] = &[
    "server_tool_use_details/web_search_requests", // OpenRouter
    "server_tool_use/web_search_requests",         // litellm
    "num_search_queries",                          // Perplexity
];

#[derive(Default)]
pub(super) struct ChatDecoder {
    calls: Calls,
    /// The reasoning so far, under the field names that the server used.
    reasoning: Map<String, Value>,
    details: Vec<Map<String, Value>>,
    refused: bool,
    /// Whether any choice has come.
    began: bool,
    /// Whether the server searches once for this request, without saying so.
    searches_first: bool,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let data = event.data;
        if data == b"[DONE]" {
            self.close(draft);
            return Ok(());
        }
        let mut failed = false;
        let mut has_message = false;
        let mut has_choices = false;
        event.fields(|walk, key| {
            match key {
                b"choices" => {
                    has_choices = true;
                    walk.items(|walk| self.choice(walk, draft, &mut failed))?;
                }
                b"usage" => account(&walk.optional()?, draft),
                // Groq may count only here, and Venice gives its cost beside the usage.
                b"x_groq" => account(&walk.optional()?["usage"], draft),
                b"cost" => draft.cost = dollars(&walk.optional()?["usd"]).filter(|it| it.nanos() > 0).or(draft.cost),
                b"system_fingerprint" => walk.text(|text| draft.is_from_ollama = text == "fp_ollama")?,
                b"service_tier" => walk.text(|tier| draft.service.read_tier(tier))?,
                b"error" => failed = true,
                b"message" => has_message = true,
                _ => {}
            }
            Ok(())
        })?;
        // Older vLLM servers put an error's fields at the top.
        if failed || (has_message && !has_choices) { Err(Fault::reported(data)) } else { Ok(()) }
    }

    fn whole(&mut self, body: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        draft.closed = true;
        self.event(body, draft)?;
        self.close(draft);
        Ok(())
    }

    fn end(&mut self, draft: &mut Draft) {
        if self.refused {
            draft.finish = Some(Finish::Filtered);
        }
        draft.calls = mem::take(&mut self.calls.calls);
        let mut replay = Replay { message: mem::take(&mut self.reasoning), calls: mem::take(&mut self.calls.extras) };
        if !self.details.is_empty() {
            draft.reasoning = Reasoning::Sealed;
            replay.message.insert("reasoning_details".into(), mem::take(&mut self.details).into());
        }
        if !replay.message.is_empty() || replay.calls.iter().any(Option::is_some) {
            draft.replay = serde_json::to_value(replay).ok();
        }
    }
}

impl ChatDecoder {
    pub(super) fn new(searches_first: bool) -> Self {
        Self { searches_first, ..Self::default() }
    }

    /// Some servers end a whole reply without ever giving a reason.
    fn close(&self, draft: &mut Draft) {
        draft.closed = true;
        draft.finish = draft.finish.or(self.began.then_some(Finish::Complete));
    }

    fn choice(&mut self, walk: &mut Walk<'_>, draft: &mut Draft, failed: &mut bool) -> Result<(), Fault> {
        self.began = true;
        draft.searches = draft.searches.max(self.searches_first.into());
        walk.fields(|walk, key| match key {
            b"delta" => self.delta(walk, Calls::push, draft),
            // Only in a reply that is not streamed: some streams repeat the whole message beside each delta.
            b"message" if draft.closed => self.delta(walk, Calls::push_whole, draft),
            b"finish_reason" => walk.text(|reason| match reason {
                "" => {}
                "error" | "abort" | "network_error" | "insufficient_system_resource" => *failed = true,
                "length" | "model_length" | "max_tokens" | "model_context_window_exceeded" => {
                    draft.finish = Some(Finish::Cut)
                }
                "content_filter" | "sensitive" | "refusal" => draft.finish = Some(Finish::Filtered),
                _ => draft.finish = draft.finish.or(Some(Finish::Complete)),
            }),
            _ => Ok(()),
        })
    }

    fn delta(
        &mut self,
        walk: &mut Walk<'_>,
        push: fn(&mut Calls, Fragment<'_>),
        draft: &mut Draft,
    ) -> Result<(), Fault> {
        walk.fields(|walk, key| match key {
            b"content" => walk.text(|text| draft.text.push_str(text)),
            b"refusal" => walk.text(|text| {
                self.refused |= !text.is_empty();
                draft.text.push_str(text);
            }),
            // Even an empty one goes back: a server that sends the field may insist on it.
            b"reasoning_content" => {
                walk.text(|text| append_at(&mut self.reasoning, "reasoning_content", draft.thought(text)))
            }
            b"reasoning" => walk.text(|text| append_at(&mut self.reasoning, "reasoning", draft.thought(text))),
            b"reasoning_details" => walk.items(|walk| walk.parse().map(|detail| self.detail(detail))),
            b"annotations" => walk.items(|walk| {
                let annotation: Value = walk.parse()?;
                draft.searches = draft.searches.max(annotation["url_citation"].is_object().into());
                draft.cite(&annotation["url_citation"], "url");
                Ok(())
            }),
            b"tool_calls" => walk.items(|walk| {
                let fragment: Fragment<'_> = walk.parse()?;
                draft.unseen(fragment.arguments());
                push(&mut self.calls, fragment);
                Ok(())
            }),
            _ => Ok(()),
        })
    }

    /// OpenRouter streams a block of reasoning as many details, and signs only their sum.
    fn detail(&mut self, detail: Map<String, Value>) {
        let continues = |last: &&mut Map<String, Value>| {
            !detail.contains_key("data") && ["type", "index"].iter().all(|&key| last.get(key) == detail.get(key))
        };
        let Some(last) = self.details.last_mut().filter(continues) else { return self.details.push(detail) };
        for (key, value) in detail {
            match (key.as_str(), &value) {
                ("text" | "summary", Value::String(more)) => append_at(last, &key, more),
                _ if value.is_null() || value == "" => {}
                _ => drop(last.insert(key, value)),
            }
        }
    }
}

/// Takes a `usage` object.
fn account(usage: &Value, draft: &mut Draft) {
    let input = count_at(usage, &["prompt_tokens", "input_tokens"]);
    let counted = Usage {
        cache_read_tokens: count_at(usage, CACHE_READS),
        cache_write_tokens: count_at(usage, CACHE_WRITES),
        ..Usage::new(input, count_at(usage, &["completion_tokens", "output_tokens"]))
    };
    draft.count(completed_by(count(&usage["total_tokens"]), counted));
    draft.searches = draft.searches.max(count_at(usage, SEARCHES));
    draft.cost = own_cost(usage).or(draft.cost);
}
