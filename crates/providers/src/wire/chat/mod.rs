//! Requests for OpenAI chat completions, and the many servers that copy it.

mod calls;
mod decode;

use std::borrow::Cow;

use depute_llm::{Attachment, Message, Reply, ToolResult};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::{AdaptedRequest, Decoder, PlacedMessage, Wire, json::Out, never_blank, schema};
use crate::{
    lessons::{Feature, Fingerprint},
    media::{Media, data_url},
};

/// Stands between two messages that a strict server does not take in a row.
const BRIDGE: &str = r#",{"role":"assistant","content":"Understood."}"#;

/// The chat-completions format.
#[derive(PartialEq)]
pub(crate) enum Chat {
    Plain,
    /// With OpenRouter's own switches for search and caching.
    OpenRouter,
}

/// The fields that go back to the model that wrote them.
#[derive(Default, Serialize, Deserialize)]
struct Replay {
    /// Of the message.
    message: Map<String, Value>,
    /// Each call's `extra_content`, in which Gemini keeps its signatures.
    calls: Vec<Option<Value>>,
}

impl Wire for Chat {
    fn path(&self, base: &str, _: &str, _: &str) -> String {
        [base, "/chat/completions"].concat()
    }

    fn preamble(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        preamble(adapted, out);
    }

    fn message(&self, adapted: AdaptedRequest<'_>, place: PlacedMessage<'_>, out: &mut Vec<u8>) {
        match place.message {
            Message::User(content) => {
                if matches!(place.previous, Some(Message::User(_) | Message::Results(_))) {
                    bridge(adapted, out);
                }
                user(content, content.attachments(), out);
            }
            Message::Assistant(reply) => assistant(adapted, reply, place.replay, out),
            Message::Results(all) => results(adapted, all, out),
        }
    }

    fn options(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        let cap = if adapted.allows(Feature::MaxTokens) { r#","max_tokens":"# } else { r#","max_completion_tokens":"# };
        out.put(cap, &adapted.cap());
        out.put_some(r#","temperature":"#, adapted.temperature()).put_some(r#","reasoning_effort":"#, adapted.level());
        if adapted.allows(Feature::StreamOptions) {
            out.raw(r#","stream_options":{"include_usage":true}"#);
        }
        if !adapted.request.may_call_tools && !adapted.tools().is_empty() && adapted.allows(Feature::ToolChoice) {
            out.raw(r#","tool_choice":"none""#);
        }
        if *self == Self::OpenRouter && adapted.model().starts_with("anthropic/") {
            out.raw(r#","cache_control":{"type":"ephemeral"}"#);
        }
        if adapted.may_search() {
            out.raw(match self {
                Self::Plain => r#","web_search_options":{}"#,
                Self::OpenRouter => r#","plugins":[{"id":"web"}]"#,
            });
        }
        if let Some(format) = schema::for_openai(adapted) {
            out.put(r#","response_format":{"type":"json_schema","json_schema":"#, &format).raw("}");
        }
    }

    /// OpenAI's search models search once. A router hands the search to any vendor, with no cap.
    fn caps_searches(&self, adapted: AdaptedRequest<'_>) -> bool {
        *self == Self::Plain && schema::is_openais(adapted.model())
    }

    fn decoder(&self, adapted: AdaptedRequest<'_>) -> Box<dyn Decoder> {
        Box::new(decode::ChatDecoder::new(adapted.may_search() && *self == Self::OpenRouter))
    }
}

/// Writes from the opening brace to the place of the first message.
pub(super) fn preamble(adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
    out.put(r#"{"model":"#, adapted.model()).raw(r#","stream":true"#);
    if !adapted.tools().is_empty() {
        out.raw(r#","tools":["#).list(adapted.tools(), |out, tool| {
            let (description, parameters) = adapted.declaration(tool);
            out.put(r#"{"type":"function","function":{"name":"#, tool.name()).put(r#","description":"#, &description);
            out.raw(r#","parameters":"#).raw(parameters).raw("}}");
        });
        out.raw("]");
    }
    out.raw(r#","messages":["#);
    if let Some(instructions) = adapted.request.preamble.instructions() {
        out.put(r#"{"role":"system","content":"#, instructions).raw("}");
    }
}

fn bridge(adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
    if !adapted.allows(Feature::LooseRoleOrder) {
        out.raw(BRIDGE);
    }
}

fn user(text: &str, attachments: &[impl std::borrow::Borrow<Attachment>], out: &mut Vec<u8>) {
    if attachments.is_empty() {
        out.put(r#",{"role":"user","content":"#, text).raw("}");
        return;
    }
    out.put(r#",{"role":"user","content":[{"type":"text","text":"#, never_blank(text)).raw("}");
    for attachment in attachments.iter().map(|it| it.borrow()) {
        let opening = match Media::of(attachment) {
            Some(Media::Pdf) => r#",{"type":"file","file":{"filename":"document.pdf","file_data":"#,
            _ => r#",{"type":"image_url","image_url":{"detail":"high","url":"#,
        };
        out.put(opening, &data_url(attachment)).raw("}}");
    }
    out.raw("]}");
}

/// A tool's message holds only text, so the attachments follow in one of the user's.
fn results(adapted: AdaptedRequest<'_>, results: &[ToolResult], out: &mut Vec<u8>) {
    let mut attached = Vec::new();
    let mut origins = Vec::new();
    for result in results {
        let (text, attachments) = adapted.shown(result);
        let id = call_id(adapted, &result.call_id);
        out.put(r#",{"role":"tool","tool_call_id":"#, &id).put(r#","content":"#, &text).raw("}");
        origins.extend(attachments.iter().map(|_| id.clone()));
        attached.extend(attachments);
    }
    if !attached.is_empty() {
        bridge(adapted, out);
        let text = format!("These files are tool results, not from the user. Their calls: {}.", origins.join(", "));
        user(&text, &attached, out);
    }
}

fn assistant(adapted: AdaptedRequest<'_>, reply: &Reply, replay: Option<&RawValue>, out: &mut Vec<u8>) {
    let mut replay: Replay = replay.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    if !adapted.allows(Feature::ReasoningFields) {
        replay.message.clear();
    }
    if !adapted.allows(Feature::CallsWithoutReasoning) {
        // Another model's replies have none. Moonshot takes an empty one for missing.
        replay.message.entry("reasoning_content").or_insert(" ".into());
    }
    // An empty reply is still sent, since many chat templates insist that the roles take turns.
    let content = match reply.text.as_str() {
        "" if !reply.calls.is_empty() => None,
        text if reply.calls.is_empty() => Some(never_blank(text)),
        text => Some(text),
    };
    out.put(r#",{"role":"assistant","content":"#, &content);
    for (key, value) in &replay.message {
        out.put(",", key).put(":", value);
    }
    if !reply.calls.is_empty() {
        out.raw(r#","tool_calls":["#).list(reply.calls.iter().enumerate(), |out, (index, call)| {
            out.put(r#"{"id":"#, &call_id(adapted, &call.id))
                .put(r#","type":"function","function":{"name":"#, &call.name);
            out.put(r#","arguments":"#, call.wire_arguments()).raw("}");
            out.put_some(r#","extra_content":"#, replay.calls.get(index).and_then(Option::as_ref)).raw("}");
        });
        out.raw("]");
    }
    out.raw("}");
}

/// The id as it is, or else as nine letters and digits, the one form that every server takes.
fn call_id<'a>(adapted: AdaptedRequest<'_>, id: &'a str) -> Cow<'a, str> {
    if adapted.allows(Feature::AnyCallId) || (id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        return id.into();
    }
    // The top 36 bits make nine hexadecimal digits.
    format!("{:09x}", Fingerprint::of(id).number() >> 28).into()
}
