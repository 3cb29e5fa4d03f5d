//! Replies of chat completions.

use std::mem;

use depute_llm::{Finish, Usage};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Replay,
    calls::{Calls, Fragment},
};
use crate::{
    failure::Fault,
    wire::{Decoder, Draft, Event, json::append_at, walk::Walk},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<CacheCounts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CacheCounts {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

#[derive(Default)]
pub(super) struct ChatDecoder {
    calls: Calls,
    /// The reasoning so far, under the field names that the server used.
    reasoning: Map<String, Value>,
    details: Vec<Map<String, Value>>,
    refused: bool,
    /// Whether any choice has come.
    began: bool,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let data = event.data;
        if data == b"[DONE]" {
            self.close(draft);
            return Ok(());
        }
        let (mut failed, mut has_message, mut has_choices) = (false, false, false);
        event.fields(|walk, key| {
            match key {
                b"choices" => {
                    has_choices = true;
                    walk.items(|walk| self.choice(walk, draft, &mut failed))?;
                }
                b"usage" => draft.count(walk.parse::<Counts>()?.usage()),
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
            replay.message.insert("reasoning_details".into(), mem::take(&mut self.details).into());
        }
        if !replay.message.is_empty() || replay.calls.iter().any(Option::is_some) {
            draft.replay = serde_json::to_value(replay).ok();
        }
    }
}

impl ChatDecoder {
    /// Some servers end a whole reply without ever giving a reason.
    fn close(&self, draft: &mut Draft) {
        draft.closed = true;
        draft.finish = draft.finish.or(self.began.then_some(Finish::Complete));
    }

    fn choice(&mut self, walk: &mut Walk<'_>, draft: &mut Draft, failed: &mut bool) -> Result<(), Fault> {
        self.began = true;
        walk.fields(|walk, key| match key {
            b"delta" => self.delta(walk, Calls::push, draft),
            // Only in a reply that is not streamed: some streams repeat the whole message beside each delta.
            b"message" if draft.closed => self.delta(walk, Calls::push_whole, draft),
            b"finish_reason" => walk.text(|reason| match reason {
                "" => {}
                "error" | "abort" | "network_error" | "insufficient_system_resource" => *failed = true,
                "length" | "model_length" | "max_tokens" => draft.finish = Some(Finish::Cut),
                "content_filter" => draft.finish = Some(Finish::Filtered),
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
            b"reasoning_content" => walk.text(|text| append_at(&mut self.reasoning, "reasoning_content", text)),
            b"reasoning" => walk.text(|text| append_at(&mut self.reasoning, "reasoning", text)),
            b"reasoning_details" => walk.items(|walk| walk.parse().map(|detail| self.detail(detail))),
            b"annotations" => walk.items(|walk| walk.parse().map(|it: Value| draft.cite(&it["url_citation"], "url"))),
            b"tool_calls" => walk.items(|walk| walk.parse().map(|fragment| push(&mut self.calls, fragment))),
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

impl Counts {
    fn usage(self) -> Usage {
        let input = self.prompt_tokens.unwrap_or(0);
        // Some servers count reasoning in the total alone.
        let rest = self.prompt_tokens.and(self.total_tokens).unwrap_or(0).saturating_sub(input);
        let cache = self.prompt_tokens_details.unwrap_or_default();
        Usage {
            cache_read_tokens: cache.cached_tokens.unwrap_or(0),
            cache_write_tokens: cache.cache_write_tokens.unwrap_or(0),
            ..Usage::new(input, self.completion_tokens.unwrap_or(0).max(rest))
        }
    }
}
