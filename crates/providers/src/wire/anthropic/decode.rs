//! Replies of Anthropic Messages.

use std::{collections::BTreeMap, mem};

use depute_llm::{Finish, ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    failure::Fault,
    wire::{
        Decoder, Draft, Event,
        json::{append_at, items_at, parse, str_at},
        walk::Walk,
    },
};

/// A message: whole, or as the first event starts it.
#[derive(Deserialize)]
struct Whole {
    content: Option<Vec<Map<String, Value>>>,
    stop_reason: Option<String>,
    usage: Option<Counts>,
}

/// What an event's `delta` holds, beside its text.
#[derive(Default)]
struct Delta<'a> {
    kind: &'a [u8],
    citation: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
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
    counts: Counts,
    /// The text of the delta in hand, whose block and kind may come after it.
    piece: String,
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let data = event.data;
        let (mut kind, mut index, mut delta, mut block) = (&[][..], 0, Delta::default(), None);
        event.fields(|walk, key| {
            match key {
                b"type" => kind = walk.word()?,
                b"index" => index = walk.number()?,
                b"delta" => delta = self.read_delta(walk, draft)?,
                b"content_block" => block = walk.parse()?,
                b"message" => self.count(walk.parse::<Whole>()?.usage, draft),
                b"usage" => self.count(walk.parse()?, draft),
                _ => {}
            }
            Ok(())
        })?;
        match kind {
            b"content_block_delta" => self.delta(index, delta, draft)?,
            b"content_block_start" => self.start(index, block.unwrap_or_default(), draft),
            b"message_stop" => draft.closed = true,
            b"error" => return Err(Fault::reported(data)),
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let message: Whole = parse(body.data)?;
        let blocks = message.content.ok_or_else(|| Fault::reported(body.data))?;
        (0..).zip(blocks).for_each(|(index, block)| self.start(index, block, draft));
        self.count(message.usage, draft);
        draft.finish = message.stop_reason.map(|reason| finish(reason.as_bytes()));
        Ok(())
    }

    fn end(&mut self, draft: &mut Draft) {
        let mut replay = Vec::new();
        let mut is_plain = draft.finish != Some(Finish::Paused);
        for Block { fields, text, input } in mem::take(&mut self.blocks).into_values() {
            let mut block = Value::Object(fields);
            match str_at(&block, "type") {
                "tool_use" => {
                    let arguments = if input.is_empty() { block["input"].to_string() } else { input };
                    let (id, name) = (str_at(&block, "id").into(), str_at(&block, "name").into());
                    draft.calls.push(ToolCall { id, name, arguments });
                    block = Value::Null;
                }
                // The API sends blank text blocks, but does not take them back.
                "text" if text.trim().is_empty() => continue,
                "text" => {
                    items_at(&block, "citations").iter().for_each(|citation| draft.cite(citation, "url"));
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
                b"stop_reason" => draft.finish = Some(finish(walk.word()?)),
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
            b"input_json_delta" => block.input.push_str(&self.piece),
            b"thinking_delta" => append_at(&mut block.fields, "thinking", &self.piece),
            b"signature_delta" => append_at(&mut block.fields, "signature", &self.piece),
            b"citations_delta" => match block.fields.entry("citations").or_insert(Value::Null) {
                Value::Array(citations) => citations.extend(delta.citation),
                none => *none = delta.citation.into_iter().collect(),
            },
            _ => {}
        }
        Ok(())
    }

    /// Later events repeat only some of the counts. `input_tokens` leaves out what the cache read or wrote.
    fn count(&mut self, new: Option<Counts>, draft: &mut Draft) {
        let (Some(new), all) = (new, &mut self.counts) else { return };
        let latest = |old: &mut Option<u64>, new: Option<u64>| *old.insert(new.max(*old).unwrap_or(0));
        let read = latest(&mut all.cache_read_input_tokens, new.cache_read_input_tokens);
        let written = latest(&mut all.cache_creation_input_tokens, new.cache_creation_input_tokens);
        let input = latest(&mut all.input_tokens, new.input_tokens).saturating_add(read).saturating_add(written);
        let usage = Usage::new(input, latest(&mut all.output_tokens, new.output_tokens));
        draft.count(Usage { cache_read_tokens: read, cache_write_tokens: written, ..usage });
    }
}

fn finish(reason: &[u8]) -> Finish {
    match reason {
        b"max_tokens" | b"model_context_window_exceeded" => Finish::Cut,
        b"refusal" => Finish::Filtered,
        b"pause_turn" => Finish::Paused,
        _ => Finish::Complete,
    }
}
