//! Replies of Gemini. Each event is a small response of its own, and the last has a reason for finishing.

use std::{collections::HashSet, mem};

use depute_llm::{Finish, ToolCall, Usage};
use serde_json::{Value, json};

use crate::{
    failure::Fault,
    reasoning::Reasoning,
    wire::{
        Decoder, Draft, Event,
        counts::completed_by,
        json::{items_at, str_at},
        walk::Walk,
    },
};

/// The reasons for stopping after which another attempt may well succeed.
const STUMBLES: &[&[u8]] = &[
    b"MALFORMED_FUNCTION_CALL",
    b"MALFORMED_RESPONSE",
    b"UNEXPECTED_TOOL_CALL",
    b"TOO_MANY_TOOL_CALLS",
    b"MISSING_THOUGHT_SIGNATURE",
    b"OTHER",
];

/// What a part holds, beside its text.
#[derive(Default)]
struct Part {
    thought: bool,
    signature: Option<String>,
    call: Option<Value>,
    /// The server's own search, or what it found, as a whole part.
    search: Option<Value>,
}

#[derive(Default)]
pub(super) struct GeminiDecoder {
    replay: Vec<Value>,
    /// Whether the replay holds more than the text and the calls would say.
    needs_replay: bool,
    /// How much of the text is in the replay.
    kept: usize,
    /// The text of the part in hand, which may turn out to be a thought.
    piece: String,
    /// The token with which the reply can go on.
    continuation: Option<String>,
    queries: HashSet<String>,
    /// Before Gemini 3, all the searches of a request have one fee.
    has_one_fee: bool,
}

impl Decoder for GeminiDecoder {
    fn event(&mut self, event: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        let data = event.data;
        let mut reason: &[u8] = &[];
        event.fields(|walk, key| {
            match key {
                b"candidates" => walk.items(|walk| self.candidate(walk, &mut reason, draft))?,
                b"usageMetadata" if walk.is_object() => account(walk, draft)?,
                b"promptFeedback" => {
                    let feedback = walk.optional()?;
                    if let Some(why) = feedback["blockReason"].as_str() {
                        reason = b"SAFETY";
                        draft.explanation = feedback["blockReasonMessage"].as_str().unwrap_or(why).into();
                    }
                }
                b"error" => return Err(Fault::reported(data)),
                _ => {}
            }
            Ok(())
        })?;
        match reason {
            b"" | b"FINISH_REASON_UNSPECIFIED" => {}
            b"STOP" => draft.finish = Some(Finish::Complete),
            b"CONTINUATION" if self.continuation.is_some() => draft.finish = Some(Finish::Paused),
            b"MAX_TOKENS" | b"CONTINUATION" => draft.finish = Some(Finish::Cut),
            _ if STUMBLES.contains(&reason) => {
                draft.finish = Some(Finish::Cut);
                return Err(Fault::Reported([b"the model stopped with ", reason].concat()));
            }
            _ => draft.finish = Some(Finish::Filtered),
        }
        Ok(())
    }

    fn whole(&mut self, body: Event<'_>, draft: &mut Draft) -> Result<(), Fault> {
        self.event(body, draft)
    }

    fn end(&mut self, draft: &mut Draft) {
        let continuation = self.continuation.take().filter(|_| draft.finish == Some(Finish::Paused));
        if self.needs_replay || continuation.is_some() {
            self.keep_text(draft);
            self.replay.extend(continuation.map(|token| json!({ "continuationToken": token })));
            draft.replay = Some(mem::take(&mut self.replay).into());
        }
    }
}

impl GeminiDecoder {
    pub(super) fn new(has_one_fee: bool) -> Self {
        Self { has_one_fee, ..Self::default() }
    }

    fn candidate<'a>(&mut self, walk: &mut Walk<'a>, reason: &mut &'a [u8], draft: &mut Draft) -> Result<(), Fault> {
        walk.fields(|walk, key| match key {
            b"content" => walk.fields(|walk, key| match key {
                b"parts" => walk.items(|walk| self.read_part(walk).map(|part| self.part(part, draft))),
                _ => Ok(()),
            }),
            b"finishReason" => walk.word().map(|word| *reason = word),
            b"finishMessage" => walk.text(|text| draft.explanation = text.into()),
            b"continuationToken" => walk.text(|token| self.continuation = Some(token.into())),
            b"groundingMetadata" => walk.parse().map(|grounding| self.ground(&grounding, draft)),
            _ => Ok(()),
        })
    }

    /// Google bills each distinct query that is not empty.
    fn ground(&mut self, grounding: &Value, draft: &mut Draft) {
        for source in items_at(grounding, "groundingChunks") {
            draft.cite(&source["web"], "uri");
        }
        let queries = items_at(grounding, "webSearchQueries").iter().filter_map(Value::as_str);
        self.queries.extend(queries.filter(|query| !query.is_empty()).map(String::from));
        let queries = self.queries.len() as u64;
        draft.searches = if self.has_one_fee { queries.min(1) } else { queries };
    }

    fn read_part(&mut self, walk: &mut Walk<'_>) -> Result<Part, Fault> {
        let mut part = Part::default();
        self.piece.clear();
        walk.fields(|walk, key| {
            match key {
                b"text" => walk.text(|text| self.piece.push_str(text))?,
                b"thought" => part.thought = walk.parse()?,
                b"thoughtSignature" => part.signature = walk.parse()?,
                b"functionCall" => part.call = walk.parse()?,
                b"toolCall" => part.search = Some(json!({ "toolCall": walk.parse::<Value>()? })),
                b"toolResponse" => part.search = Some(json!({ "toolResponse": walk.parse::<Value>()? })),
                _ => {}
            }
            Ok(())
        })?;
        Ok(part)
    }

    /// Plain text parts are joined. A signed part must go back as the part that it was.
    fn part(&mut self, Part { thought, signature, call, search }: Part, draft: &mut Draft) {
        if thought || signature.is_some() {
            draft.reasoning = Reasoning::Sealed;
        }
        let is_special = signature.is_some() || search.is_some();
        self.needs_replay |= is_special;
        if is_special || call.is_some() {
            self.keep_text(draft);
        }
        if thought {
            draft.unseen(&self.piece);
        } else {
            draft.text.push_str(&self.piece);
        }
        if let Some(call) = call {
            let id = str_at(&call, "id").into();
            let name = str_at(&call, "name").into();
            let arguments = call.get("args").map_or("{}".into(), Value::to_string);
            draft.unseen(&arguments);
            draft.calls.push(ToolCall { id, name, arguments });
            self.replay.push(signature.into());
        } else if is_special {
            let mut own = search.unwrap_or_else(|| json!({ "text": self.piece }));
            if thought {
                own["thought"] = true.into();
            }
            if let Some(signature) = signature {
                own["thoughtSignature"] = signature.into();
            }
            self.replay.push(own);
            self.kept = draft.text.len();
        }
    }

    /// Adds the text that has come since the last piece of the replay, as one part.
    fn keep_text(&mut self, draft: &Draft) {
        let text = &draft.text[self.kept..];
        self.kept = draft.text.len();
        if !text.is_empty() {
            self.replay.push(json!({ "text": text }));
        }
    }
}

/// Takes a `usageMetadata` object.
fn account(walk: &mut Walk<'_>, draft: &mut Draft) -> Result<(), Fault> {
    let mut usage = Usage::default();
    let mut total = 0;
    walk.fields(|walk, key| {
        let count = match key {
            b"promptTokenCount" | b"toolUsePromptTokenCount" => &mut usage.input_tokens,
            b"candidatesTokenCount" | b"thoughtsTokenCount" => &mut usage.output_tokens,
            b"cachedContentTokenCount" => &mut usage.cache_read_tokens,
            b"totalTokenCount" => &mut total,
            b"serviceTier" | b"trafficType" => return walk.text(|tier| draft.service.read_tier(tier)),
            _ => return Ok(()),
        };
        *count = count.saturating_add(walk.count()?);
        Ok(())
    })?;
    draft.count(completed_by(total, usage));
    Ok(())
}
