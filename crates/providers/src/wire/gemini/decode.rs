//! Replies of Gemini. Each event is a small response of its own, and the last has a reason for finishing.

use std::mem;

use depute_llm::{Finish, ToolCall, Usage};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    failure::Fault,
    wire::{
        Decoder, Draft,
        json::{Few, Text, items_at, parse, str_at},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    candidates: Few<Candidate<'a>>,
    usage_metadata: Option<Counts>,
    prompt_feedback: Option<Box<Value>>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Candidate<'a> {
    content: Content<'a>,
    finish_reason: Text<'a>,
    grounding_metadata: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Content<'a> {
    parts: Few<Part<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    text: Text<'a>,
    thought: bool,
    thought_signature: Option<String>,
    function_call: Option<Box<Value>>,
    /// The server's own search, and what it found.
    tool_call: Option<Box<Value>>,
    tool_response: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    prompt_token_count: u64,
    tool_use_prompt_token_count: u64,
    cached_content_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
}

#[derive(Default)]
pub(super) struct GeminiDecoder {
    replay: Vec<Value>,
    /// Whether the replay holds more than the text and the calls would say.
    is_needed: bool,
    /// How much of the text is in the replay.
    kept: usize,
}

impl Decoder for GeminiDecoder {
    fn event(&mut self, data: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        let mut chunk: Chunk<'_> = parse(data)?;
        if chunk.error.is_some() {
            return Err(Fault::reported(data));
        }
        if let Some(counts) = &chunk.usage_metadata {
            let input = counts.prompt_token_count.saturating_add(counts.tool_use_prompt_token_count);
            let output = counts.candidates_token_count.saturating_add(counts.thoughts_token_count);
            draft.count(Usage { cache_read_tokens: counts.cached_content_token_count, ..Usage::new(input, output) });
        }
        if chunk.prompt_feedback.is_some_and(|feedback| feedback["blockReason"].is_string()) {
            draft.finish = Some(Finish::Filtered);
        }
        let Some(candidate) = chunk.candidates.as_mut().and_then(|all| all.first_mut()) else { return Ok(()) };
        candidate.content.parts.iter_mut().flatten().for_each(|part| self.part(part, draft));
        if let Some(grounding) = &candidate.grounding_metadata {
            items_at(grounding, "groundingChunks").iter().for_each(|source| draft.cite(&source["web"], "uri"));
        }
        match &*candidate.finish_reason {
            "" | "FINISH_REASON_UNSPECIFIED" => {}
            "STOP" => draft.finish = Some(Finish::Complete),
            "MAX_TOKENS" | "CONTINUATION" => draft.finish = Some(Finish::Cut),
            // The model stumbled, and another attempt may well succeed.
            reason @ ("MALFORMED_FUNCTION_CALL"
            | "MALFORMED_RESPONSE"
            | "UNEXPECTED_TOOL_CALL"
            | "TOO_MANY_TOOL_CALLS"
            | "MISSING_THOUGHT_SIGNATURE"
            | "OTHER") => {
                draft.finish = Some(Finish::Cut);
                return Err(Fault::Broken(format!("the model stopped with {reason}")));
            }
            _ => draft.finish = Some(Finish::Filtered),
        }
        Ok(())
    }

    fn whole(&mut self, body: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        self.event(body, draft)
    }

    fn end(&mut self, draft: &mut Draft) {
        if self.is_needed {
            self.keep_text(draft);
            draft.replay = Some(mem::take(&mut self.replay).into());
        }
    }
}

impl GeminiDecoder {
    /// Plain text parts are joined. A signed part must go back as the part that it was.
    fn part(&mut self, part: &mut Part<'_>, draft: &mut Draft) {
        let signature = part.thought_signature.take();
        let visible = if part.thought { "" } else { &part.text };
        self.is_needed |= signature.is_some() || part.tool_call.is_some();
        let mut own = if let Some(call) = part.function_call.take() {
            let (id, name) = (str_at(&call, "id").into(), str_at(&call, "name").into());
            draft.calls.push(ToolCall { id, name, arguments: call.get("args").map_or("{}".into(), Value::to_string) });
            self.keep_text(draft);
            return self.replay.push(signature.into());
        } else if let Some(call) = part.tool_call.take() {
            json!({ "toolCall": call })
        } else if let Some(response) = part.tool_response.take() {
            json!({ "toolResponse": response })
        } else if signature.is_none() {
            return draft.text.push_str(visible);
        } else if part.thought {
            json!({ "text": &*part.text, "thought": true })
        } else {
            json!({ "text": visible })
        };
        if let Some(signature) = signature {
            own["thoughtSignature"] = signature.into();
        }
        self.keep_text(draft);
        self.replay.push(own);
        draft.text.push_str(visible);
        self.kept = draft.text.len();
    }

    fn keep_text(&mut self, draft: &Draft) {
        let text = &draft.text[mem::replace(&mut self.kept, draft.text.len())..];
        if !text.is_empty() {
            self.replay.push(json!({ "text": text }));
        }
    }
}
