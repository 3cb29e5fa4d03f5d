//! Replies of Ollama's own chat API. Each line is a small response, and the last says that it is done.

use std::mem;

use depute_llm::{Finish, ToolCall, Usage};
use serde_json::Value;

use crate::{
    failure::Fault,
    wire::{Decoder, Draft, Event, json::str_at, walk::Walk},
};

#[derive(Default)]
pub(super) struct OllamaDecoder {
    thinking: String,
}

impl Decoder for OllamaDecoder {
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let data = event.data;
        let mut usage = Usage::default();
        let mut finish = Finish::Complete;
        event.fields(|walk, key| {
            match key {
                b"message" => self.message(walk, draft)?,
                b"done" => draft.closed = walk.parse()?,
                b"done_reason" if walk.word()? == b"length" => finish = Finish::Cut,
                b"prompt_eval_count" => usage.input_tokens = walk.count()?,
                b"eval_count" => usage.output_tokens = walk.count()?,
                b"error" => return Err(Fault::reported(data)),
                _ => {}
            }
            Ok(())
        })?;
        draft.count(usage);
        draft.finish = draft.closed.then_some(finish);
        Ok(())
    }

    fn whole(&mut self, body: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        self.event(body, draft)
    }

    fn end(&mut self, draft: &mut Draft) {
        draft.replay = (!self.thinking.is_empty()).then(|| mem::take(&mut self.thinking).into());
    }
}

impl OllamaDecoder {
    fn message(&mut self, walk: &mut Walk<'_>, draft: &mut Draft) -> Result<(), Fault> {
        walk.fields(|walk, key| match key {
            b"content" => walk.text(|text| draft.text.push_str(text)),
            b"thinking" => walk.text(|text| self.thinking.push_str(draft.thought(text))),
            b"tool_calls" => walk.items(|walk| {
                let call: Value = walk.parse()?;
                let id = str_at(&call, "id").into();
                let name = str_at(&call["function"], "name").into();
                let arguments = call["function"]["arguments"].to_string();
                draft.unseen(&arguments);
                draft.calls.push(ToolCall { id, name, arguments });
                Ok(())
            }),
            _ => Ok(()),
        })
    }
}
