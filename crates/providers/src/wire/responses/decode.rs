//! Replies of OpenAI Responses. Deltas serve only to show text early: the finished items are what counts.

use std::mem;

use depute_llm::{Finish, ToolCall, Usage};
use serde_json::Value;

use crate::{
    failure::Fault,
    reasoning::Reasoning,
    wire::{
        Decoder, Draft, Event,
        counts::{completed_by, count, count_at, own_cost},
        json::{items_at, parse, str_at},
        walk::Walk,
    },
};

/// What a response says of its end.
#[derive(Default)]
struct Outcome<'a> {
    status: &'a [u8],
    is_filtered: bool,
    /// The searches that have a fee. To open a page is a call too, but has none.
    searches: u64,
    /// The error alone: the rest repeats the instructions, whose words could pass for the cause.
    error: Option<Value>,
}

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    replay: Vec<Value>,
    /// Whether the replay holds more than the text and the calls would say.
    needs_replay: bool,
    /// How many items have been taken.
    items: usize,
    /// Whether the text of the item under way has come in deltas.
    streamed: bool,
    refused: bool,
    /// The text of the delta in hand, whose kind may come after it.
    piece: String,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let data = event.data;
        let mut kind: &[u8] = &[];
        let mut failed = false;
        // What these hold depends on the kind, and only the finished ones are worth reading.
        let mut item: &[u8] = &[];
        let mut response: &[u8] = &[];
        let mut piece = mem::take(&mut self.piece);
        piece.clear();
        event.fields(|walk, key| {
            match key {
                b"type" => kind = walk.word()?,
                b"delta" => walk.text(|text| piece.push_str(text))?,
                b"item" => item = walk.raw()?,
                b"response" => response = walk.raw()?,
                b"error" => failed = true,
                _ => {}
            }
            Ok(())
        })?;
        match kind.strip_prefix(b"response.").unwrap_or(kind) {
            b"output_text.delta" | b"refusal.delta" => self.text(&piece, draft),
            unseen if unseen.ends_with(b".delta") => {
                draft.unseen(&piece);
            }
            b"output_item.done" => self.item(parse(item)?, draft),
            status @ (b"completed" | b"incomplete" | b"failed") => {
                self.outcome(Event { data: response, scratch: &mut Vec::new() }, status, draft)?;
            }
            other if failed || other == b"error" => return Err(Fault::reported(data)),
            _ => {}
        }
        self.piece = piece;
        Ok(())
    }

    fn whole(&mut self, body: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        self.outcome(body, b"", draft)
    }

    fn end(&mut self, draft: &mut Draft) {
        draft.replay = self.needs_replay.then(|| mem::take(&mut self.replay).into());
    }
}

impl ResponsesDecoder {
    fn text(&mut self, text: &str, draft: &mut Draft) {
        // A commentary and the answer after it are two messages, which must not run together.
        if !self.streamed && !draft.text.is_empty() {
            draft.text.push_str("\n\n");
        }
        self.streamed = true;
        draft.text.push_str(text);
    }

    fn item(&mut self, mut item: Value, draft: &mut Draft) {
        self.items += 1;
        if item["type"] == "reasoning" {
            draft.reasoning = Reasoning::Sealed;
        }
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
                    for annotation in items_at(part, "annotations") {
                        draft.cite(annotation, "url");
                    }
                }
                self.streamed = false;
                self.needs_replay |= item["phase"].is_string();
            }
            // Its id alone would point at something that the server has not stored.
            "reasoning" if str_at(&item, "encrypted_content").is_empty() && items_at(&item, "content").is_empty() => {
                return;
            }
            other => {
                draft.searches += u64::from(other == "web_search_call");
                self.needs_replay = true;
            }
        }
        // An id ties an item to its neighbours' ids, which calls lose. Reasoning and searches must keep theirs.
        if let Some(message) = item.as_object_mut().filter(|item| item.contains_key("role")) {
            message.remove("id");
        }
        self.replay.push(item);
    }

    fn outcome<'a>(&mut self, response: Event<'a>, status: &'a [u8], draft: &mut Draft) -> Result<(), Fault> {
        let data = response.data;
        let mut outcome = Outcome { status, ..Outcome::default() };
        response.fields(|walk, key| {
            match key {
                b"status" => outcome.status = walk.word()?,
                b"incomplete_details" => outcome.is_filtered = walk.parse::<Value>()?["reason"] == "content_filter",
                b"error" => outcome.error = walk.parse()?,
                b"usage" => account(&walk.optional()?, draft),
                b"service_tier" => walk.text(|tier| draft.service.read_tier(tier))?,
                b"tool_usage" => outcome.searches = count_at(&walk.optional()?, &["web_search/num_requests"]),
                b"output" => self.unseen_items(walk, draft)?,
                _ => {}
            }
            Ok(())
        })?;
        if outcome.searches > 0 {
            draft.searches = outcome.searches;
        }
        draft.closed = true;
        draft.finish = Some(match outcome.status {
            _ if self.refused || outcome.is_filtered => Finish::Filtered,
            b"completed" => Finish::Complete,
            _ => Finish::Cut,
        });
        match (outcome.error, outcome.status) {
            (Some(error), _) => Err(Fault::Reported(error.to_string().into())),
            (None, b"completed" | b"incomplete") => Ok(()),
            (None, _) => Err(Fault::reported(data)),
        }
    }

    /// Takes the items of the final list that no event has brought.
    fn unseen_items(&mut self, walk: &mut Walk<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let mut listed = 0;
        walk.items(|walk| {
            listed += 1;
            if listed > self.items {
                self.item(walk.parse()?, draft);
            }
            Ok(())
        })
    }
}

/// Takes a `usage` object.
fn account(usage: &Value, draft: &mut Draft) {
    let cache = &usage["input_tokens_details"];
    let counted = Usage {
        cache_read_tokens: count(&cache["cached_tokens"]),
        cache_write_tokens: count(&cache["cache_write_tokens"]),
        ..Usage::new(count(&usage["input_tokens"]), count(&usage["output_tokens"]))
    };
    draft.count(completed_by(count(&usage["total_tokens"]), counted));
    draft.cost = own_cost(usage);
}
