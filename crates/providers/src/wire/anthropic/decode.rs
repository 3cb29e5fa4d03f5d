//! Replies of Anthropic Messages.

use std::{collections::BTreeMap, mem};

use depute_llm::{Finish, ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    failure::Fault,
    wire::{
        Decoder, Draft,
        json::{Text, append_at, items_at, parse, str_at},
    },
};

/// An event, or a whole message.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    index: u64,
    delta: Delta<'a>,
    content_block: Option<Map<String, Value>>,
    message: Option<Box<Event<'a>>>,
    content: Option<Vec<Map<String, Value>>>,
    stop_reason: Text<'a>,
    usage: Option<Box<Counts>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    r#type: Text<'a>,
    #[serde(alias = "thinking", alias = "signature", alias = "partial_json", alias = "stop_reason")]
    text: Text<'a>,
    citation: Option<Box<Value>>,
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
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, data: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        let event: Event<'_> = parse(data)?;
        match &*event.r#type {
            "content_block_delta" => self.delta(event.index, event.delta, draft)?,
            "content_block_start" => self.start(event.index, event.content_block.unwrap_or_default(), draft),
            "message_start" => self.count(event.message.and_then(|message| message.usage), draft),
            "message_delta" => {
                self.count(event.usage, draft);
                draft.finish = finish(&event.delta.text).or(draft.finish);
            }
            "message_stop" => draft.closed = true,
            "error" => return Err(Fault::reported(data)),
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        let message: Event<'_> = parse(body)?;
        let blocks = message.content.ok_or_else(|| Fault::reported(body))?;
        (0..).zip(blocks).for_each(|(index, block)| self.start(index, block, draft));
        self.count(message.usage, draft);
        draft.finish = finish(&message.stop_reason);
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

    fn delta(&mut self, index: u64, delta: Delta<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let unknown = || Fault::Broken(format!("block {index} was continued but never started"));
        let block = self.blocks.get_mut(&index).ok_or_else(unknown)?;
        match &*delta.r#type {
            "text_delta" => {
                block.text.push_str(&delta.text);
                draft.text.push_str(&delta.text);
            }
            "input_json_delta" => block.input.push_str(&delta.text),
            "thinking_delta" => append_at(&mut block.fields, "thinking", &delta.text),
            "signature_delta" => append_at(&mut block.fields, "signature", &delta.text),
            "citations_delta" => {
                let citation = delta.citation.map(|citation| *citation);
                match block.fields.entry("citations").or_insert(Value::Null) {
                    Value::Array(citations) => citations.extend(citation),
                    none => *none = citation.into_iter().collect(),
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Later events repeat only some of the counts. `input_tokens` leaves out what the cache read or wrote.
    fn count(&mut self, new: Option<Box<Counts>>, draft: &mut Draft) {
        let (Some(new), all) = (new, &mut self.counts) else { return };
        let latest = |old: &mut Option<u64>, new: Option<u64>| *old.insert(new.max(*old).unwrap_or(0));
        let read = latest(&mut all.cache_read_input_tokens, new.cache_read_input_tokens);
        let written = latest(&mut all.cache_creation_input_tokens, new.cache_creation_input_tokens);
        let input = latest(&mut all.input_tokens, new.input_tokens).saturating_add(read).saturating_add(written);
        let usage = Usage::new(input, latest(&mut all.output_tokens, new.output_tokens));
        draft.count(Usage { cache_read_tokens: read, cache_write_tokens: written, ..usage });
    }
}

fn finish(reason: &str) -> Option<Finish> {
    match reason {
        "" => None,
        "max_tokens" | "model_context_window_exceeded" => Some(Finish::Cut),
        "refusal" => Some(Finish::Filtered),
        "pause_turn" => Some(Finish::Paused),
        _ => Some(Finish::Complete),
    }
}
