//! Replies of chat completions.

use std::mem;

use depute_llm::{Finish, Usage};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::{
    Replay,
    calls::{Calls, Fragment},
};
use crate::{
    failure::Fault,
    wire::{
        Decoder, Draft,
        json::{Few, Text, append_at, parse},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    choices: Few<Choice<'a>>,
    usage: Option<Box<Counts>>,
    error: Option<IgnoredAny>,
    /// Older vLLM servers put an error's fields at the top.
    message: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    delta: Option<Delta<'a>>,
    message: Option<Box<Delta<'a>>>,
    finish_reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    content: Text<'a>,
    refusal: Text<'a>,
    reasoning_content: Option<Text<'a>>,
    reasoning: Text<'a>,
    reasoning_details: Option<Vec<Map<String, Value>>>,
    annotations: Option<Vec<Value>>,
    tool_calls: Few<Fragment<'a>>,
}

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
    fn event(&mut self, data: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        if data == b"[DONE]" {
            self.close(draft);
            return Ok(());
        }
        let mut chunk: Chunk<'_> = parse(data)?;
        if chunk.error.is_some() || (chunk.message.is_some() && chunk.choices.is_none()) {
            return Err(Fault::reported(data));
        }
        if let Some(counts) = chunk.usage.take() {
            draft.count(counts.usage());
        }
        let Some(choice) = chunk.choices.as_mut().and_then(|choices| choices.first_mut()) else { return Ok(()) };
        self.began = true;
        match (&mut choice.delta, &mut choice.message) {
            (Some(delta), _) => self.delta(delta, Calls::push, draft),
            (None, Some(message)) => self.delta(message, Calls::push_whole, draft),
            (None, None) => {}
        }
        match &*choice.finish_reason {
            "" => {}
            "error" | "abort" | "network_error" | "insufficient_system_resource" => return Err(Fault::reported(data)),
            "length" | "model_length" | "max_tokens" => draft.finish = Some(Finish::Cut),
            "content_filter" => draft.finish = Some(Finish::Filtered),
            _ => draft.finish = draft.finish.or(Some(Finish::Complete)),
        }
        Ok(())
    }

    fn whole(&mut self, body: &[u8], draft: &mut Draft) -> Result<(), Fault> {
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

    fn delta(&mut self, delta: &mut Delta<'_>, push: fn(&mut Calls, Fragment<'_>), draft: &mut Draft) {
        draft.text.push_str(&delta.content);
        if !delta.refusal.is_empty() {
            self.refused = true;
            draft.text.push_str(&delta.refusal);
        }
        // Even an empty one goes back: DeepSeek rejects a call that comes back without the field.
        if let Some(text) = &delta.reasoning_content {
            append_at(&mut self.reasoning, "reasoning_content", text);
        }
        if !delta.reasoning.is_empty() {
            append_at(&mut self.reasoning, "reasoning", &delta.reasoning);
        }
        if let Some(details) = delta.reasoning_details.take() {
            details.into_iter().for_each(|detail| self.detail(detail));
        }
        for annotation in delta.annotations.iter().flatten() {
            draft.cite(&annotation["url_citation"], "url");
        }
        if let Some(fragments) = &mut delta.tool_calls {
            fragments.drain(..).for_each(|fragment| push(&mut self.calls, fragment));
        }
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
