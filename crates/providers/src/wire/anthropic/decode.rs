//! Replies of Anthropic Messages.

use std::{collections::BTreeMap, mem};

use depute_llm::{Finish, ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    failure::Fault,
    reasoning::Reasoning,
    wire::{
        Decoder, Draft, Event,
        counts::{count, own_cost},
        json::{append_at, items_at, parse, str_at},
        walk::Walk,
    },
};

/// A message: whole, or as the first event starts it.
#[derive(Deserialize)]
struct Whole {
    content: Option<Vec<Map<String, Value>>>,
    stop_reason: Option<String>,
    #[serde(default)]
    stop_details: Value,
    #[serde(default)]
    usage: Value,
}

/// What an event's `delta` holds, beside its text.
#[derive(Default)]
struct Delta<'a> {
    kind: &'a [u8],
    citation: Option<Value>,
    stop_reason: &'a [u8],
}

/// A content block, as it began and with what has been added to it.
struct Block {
    fields: Map<String, Value>,
    text: String,
    input: String,
}

#[derive(Default)]
pub(super) struct MessagesDecoder {
    /// By index. Some servers keep several open at once.
    blocks: BTreeMap<u64, Block>,
    /// As the API gives them: the input leaves out what the cache read or wrote.
    counts: Usage,
    /// The text of the delta in hand, whose block and kind may come after it.
    piece: String,
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let data = event.data;
        // The fields may come in any order, so all are read before any is acted on.
        let mut kind: &[u8] = &[];
        let mut index = 0;
        let mut delta = Delta::default();
        let mut block = None;
        event.fields(|walk, key| {
            match key {
                b"type" => kind = walk.word()?,
                b"index" => index = walk.number()?,
                b"delta" => delta = self.read_delta(walk, draft)?,
                b"content_block" => block = walk.parse()?,
                b"message" => self.count_input(&walk.optional()?["usage"], draft),
                b"usage" => self.count(&walk.optional()?, draft),
                _ => {}
            }
            Ok(())
        })?;
        match kind {
            b"content_block_delta" => self.delta(index, delta, draft)?,
            b"content_block_start" => self.start(index, block.unwrap_or_default(), draft),
            b"message_delta" => check_reason(delta.stop_reason)?,
            b"message_stop" => draft.closed = true,
            b"error" => return Err(Fault::reported(data)),
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let message: Whole = parse(body.data)?;
        let blocks = message.content.ok_or_else(|| Fault::reported(body.data))?;
        for (index, block) in (0..).zip(blocks) {
            self.start(index, block, draft);
        }
        self.count(&message.usage, draft);
        draft.explanation = str_at(&message.stop_details, "explanation").into();
        draft.finish = message.stop_reason.as_ref().map(|reason| finish(reason.as_bytes()));
        check_reason(message.stop_reason.unwrap_or_default().as_bytes())
    }

    fn end(&mut self, draft: &mut Draft) {
        let mut replay = Vec::new();
        // A reply of only text and calls can be written again from those, and needs no replay.
        let mut is_plain = draft.finish != Some(Finish::Paused);
        for Block { fields, text, input } in mem::take(&mut self.blocks).into_values() {
            let mut block = Value::Object(fields);
            match str_at(&block, "type") {
                "tool_use" => {
                    let arguments = if input.is_empty() { block["input"].to_string() } else { input };
                    let id = str_at(&block, "id").into();
                    let name = str_at(&block, "name").into();
                    draft.calls.push(ToolCall { id, name, arguments });
                    block = Value::Null;
                }
                // The API sends blank text blocks, but does not take them back.
                "text" if text.trim().is_empty() => continue,
                "text" => {
                    for citation in items_at(&block, "citations") {
                        draft.cite(citation, "url");
                    }
                    block["text"] = text.into();
                }
                _ => {
                    is_plain = false;
                    if let Ok(input) = serde_json::from_str(&input) {
                        block["input"] = input;
                    }
                }
            }
            replay.push(block);
        }
        draft.replay = (!is_plain).then_some(replay.into());
    }
}

impl MessagesDecoder {
    fn start(&mut self, index: u64, fields: Map<String, Value>, draft: &mut Draft) {
        let text = fields.get("text").and_then(Value::as_str).unwrap_or_default().to_owned();
        draft.text.push_str(&text);
        match fields.get("type").and_then(Value::as_str) {
            Some("server_tool_use") => draft.searches += 1,
            Some("thinking" | "redacted_thinking") => draft.reasoning = Reasoning::Sealed,
            _ => {}
        }
        self.blocks.insert(index, Block { fields, text, input: String::new() });
    }

    fn read_delta<'a>(&mut self, walk: &mut Walk<'a>, draft: &mut Draft) -> Result<Delta<'a>, Fault> {
        let mut delta = Delta::default();
        self.piece.clear();
        walk.fields(|walk, key| {
            match key {
                b"type" => delta.kind = walk.word()?,
                b"text" | b"thinking" | b"signature" | b"partial_json" => {
                    walk.text(|text| self.piece.push_str(text))?
                }
                b"citation" => delta.citation = walk.parse()?,
                b"stop_reason" => {
                    delta.stop_reason = walk.word()?;
                    draft.finish = Some(finish(delta.stop_reason));
                }
                b"stop_details" => draft.explanation = str_at(&walk.optional()?, "explanation").into(),
                _ => {}
            }
            Ok(())
        })?;
        Ok(delta)
    }

    fn delta(&mut self, index: u64, delta: Delta<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let unknown = || Fault::Broken(format!("block {index} was continued but never started"));
        let block = self.blocks.get_mut(&index).ok_or_else(unknown)?;
        match delta.kind {
            b"text_delta" => {
                block.text.push_str(&self.piece);
                draft.text.push_str(&self.piece);
            }
            b"input_json_delta" => block.input.push_str(draft.unseen(&self.piece)),
            b"thinking_delta" => append_at(&mut block.fields, "thinking", draft.unseen(&self.piece)),
            b"signature_delta" => append_at(&mut block.fields, "signature", &self.piece),
            b"citations_delta" => match block.fields.entry("citations").or_insert(Value::Null) {
                Value::Array(citations) => citations.extend(delta.citation),
                none => *none = delta.citation.into_iter().collect(),
            },
            _ => {}
        }
        Ok(())
    }

    /// The first event's count of output is a placeholder, which must not pass for the final one.
    fn count_input(&mut self, usage: &Value, draft: &mut Draft) {
        draft.service.read(usage);
        let all = &mut self.counts;
        all.input_tokens = all.input_tokens.max(count(&usage["input_tokens"]));
        all.cache_read_tokens = all.cache_read_tokens.max(count(&usage["cache_read_input_tokens"]));
        all.cache_write_tokens = all.cache_write_tokens.max(count(&usage["cache_creation_input_tokens"]));
        let cached = all.cache_read_tokens.saturating_add(all.cache_write_tokens);
        draft.count(Usage { input_tokens: all.input_tokens.saturating_add(cached), ..*all });
    }

    /// Later events repeat only some of the counts.
    fn count(&mut self, usage: &Value, draft: &mut Draft) {
        self.counts.output_tokens = count(&usage["output_tokens"]);
        self.count_input(usage, draft);
        draft.cost = own_cost(usage).or(draft.cost);
        // A search that failed, or that has not run yet, has no fee.
        if let Some(billed) = usage["server_tool_use"].get("web_search_requests") {
            draft.searches = count(billed);
        }
    }
}

/// Anthropic says to discard a reply that has missed its schema.
fn check_reason(reason: &[u8]) -> Result<(), Fault> {
    if reason == b"schema_enforcement_failed" { Err(Fault::reported(reason)) } else { Ok(()) }
}

fn finish(reason: &[u8]) -> Finish {
    match reason {
        b"max_tokens" | b"model_context_window_exceeded" => Finish::Cut,
        b"refusal" => Finish::Filtered,
        b"pause_turn" => Finish::Paused,
        _ => Finish::Complete,
    }
}
