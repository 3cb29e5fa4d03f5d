//! Replies of OpenAI Responses. Deltas serve only to show text early: the finished items are what counts.

use std::mem;

use depute_llm::{Finish, ToolCall, Usage};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    failure::Fault,
    wire::{
        Decoder, Draft,
        json::{Text, items_at, parse, str_at},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    delta: Text<'a>,
    error: Option<serde::de::IgnoredAny>,
}

/// The events that end an item or the response. They are parsed a second time, so that the rest need not be built.
#[derive(Deserialize)]
struct ItemDone {
    item: Value,
}

#[derive(Deserialize)]
struct ResponseDone {
    response: Outcome,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome {
    status: Option<String>,
    incomplete_details: Value,
    error: Value,
    usage: Value,
    output: Option<Vec<Value>>,
}

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    replay: Vec<Value>,
    /// Whether the replay holds more than the text and the calls would say.
    is_needed: bool,
    items: usize,
    /// Whether the text of the item under way has come in deltas.
    streamed: bool,
    refused: bool,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, data: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        let event: Event<'_> = parse(data)?;
        match &*event.r#type {
            "response.output_text.delta" | "response.refusal.delta" => self.text(&event.delta, draft),
            "response.output_item.done" => self.item(parse::<ItemDone>(data)?.item, draft),
            "response.completed" | "response.incomplete" | "response.failed" => {
                let mut outcome = parse::<ResponseDone>(data)?.response;
                outcome.status.get_or_insert_with(|| event.r#type.trim_start_matches("response.").into());
                self.outcome(outcome, data, draft)?;
            }
            name if name == "error" || event.error.is_some() => return Err(Fault::reported(data)),
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        self.outcome(parse(body)?, body, draft)
    }

    fn end(&mut self, draft: &mut Draft) {
        draft.replay = self.is_needed.then(|| mem::take(&mut self.replay).into());
    }
}

impl ResponsesDecoder {
    fn text(&mut self, text: &str, draft: &mut Draft) {
        // A commentary and the answer after it are two messages, which must not run together.
        if !mem::replace(&mut self.streamed, true) && !draft.text.is_empty() {
            draft.text.push_str("\n\n");
        }
        draft.text.push_str(text);
    }

    fn item(&mut self, mut item: Value, draft: &mut Draft) {
        self.items += 1;
        match str_at(&item, "type") {
            "function_call" => {
                let [id, name, arguments] = ["call_id", "name", "arguments"].map(|key| str_at(&item, key).into());
                draft.calls.push(ToolCall { id, name, arguments });
                item = Value::Null;
            }
            "message" => {
                let streamed = self.streamed;
                for part in items_at(&item, "content") {
                    let is_refusal = part["type"] == "refusal";
                    self.refused |= is_refusal;
                    if !streamed {
                        self.text(str_at(part, if is_refusal { "refusal" } else { "text" }), draft);
                    }
                    items_at(part, "annotations").iter().for_each(|annotation| draft.cite(annotation, "url"));
                }
                self.streamed = false;
                self.is_needed |= item["phase"].is_string();
            }
            // Its id alone would point at something that the server has not stored.
            "reasoning" if str_at(&item, "encrypted_content").is_empty() && items_at(&item, "content").is_empty() => {
                return;
            }
            _ => self.is_needed = true,
        }
        // An id ties an item to its neighbours' ids, which calls lose. Reasoning and searches must keep theirs.
        if let Some(message) = item.as_object_mut().filter(|item| item.contains_key("role")) {
            message.remove("id");
        }
        self.replay.push(item);
    }

    fn outcome(&mut self, outcome: Outcome, data: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        for item in outcome.output.into_iter().flatten().skip(self.items) {
            self.item(item, draft);
        }
        let count = |place| outcome.usage.pointer(place).and_then(Value::as_u64).unwrap_or(0);
        draft.count(Usage {
            cache_read_tokens: count("/input_tokens_details/cached_tokens"),
            cache_write_tokens: count("/input_tokens_details/cache_write_tokens"),
            ..Usage::new(count("/input_tokens"), count("/output_tokens"))
        });
        draft.closed = true;
        draft.finish = Some(match outcome.status.as_deref() {
            _ if self.refused || outcome.incomplete_details["reason"] == "content_filter" => Finish::Filtered,
            Some("incomplete") => Finish::Cut,
            _ => Finish::Complete,
        });
        let is_whole = matches!(outcome.status.as_deref(), Some("completed" | "incomplete"));
        match outcome.error {
            Value::Null if is_whole => Ok(()),
            Value::Null => Err(Fault::reported(data)),
            // The error alone: the rest repeats the instructions, whose words could pass for the cause.
            error => Err(Fault::Reported(error.to_string())),
        }
    }
}
