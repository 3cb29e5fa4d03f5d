//! Requests for Gemini, on its own API and on Vertex AI.

mod decode;

use depute_config::Effort;
use depute_llm::{Attachment, Finish, Message, Reply, ToolResult};
use serde_json::value::RawValue;

use super::{
    AdaptedRequest, Decoder, PlacedMessage, Wire,
    json::Out,
    never_blank,
    replay::{Piece, pieces},
    segment, thinking_budget, versioned,
};
use crate::lessons::Feature;

/// What Google says to sign a call with that another model made: `skip_thought_signature_validator` in Base64.
const NO_SIGNATURE: &str = r#""c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=""#;
/// How the piece starts that holds the token with which a paused reply goes on. It is no part of the message.
const CONTINUATION: &str = r#"{"continuationToken":"#;

/// The `generateContent` format.
#[derive(PartialEq)]
pub(crate) enum Gemini {
    /// With a key.
    Api,
    /// With a token.
    Vertex,
}

impl Wire for Gemini {
    fn path(&self, base: &str, scope: &str, model: &str) -> String {
        let start = match self {
            Self::Api => versioned(base, "/v1beta"),
            Self::Vertex => format!("{}{scope}/publishers/google", versioned(base, "/v1")),
        };
        let model = segment(model.strip_prefix("models/").unwrap_or(model));
        format!("{start}/models/{model}:streamGenerateContent?alt=sse")
    }

    fn preamble(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        out.raw("{");
        if let Some(instructions) = adapted.request.preamble.instructions() {
            out.put(r#""systemInstruction":{"parts":[{"text":"#, instructions).raw("}]},");
        }
        if !adapted.declares_search() && !adapted.tools().is_empty() {
            tools(adapted, out).raw(",");
        }
        out.raw(r#""contents":["#);
    }

    fn message(&self, adapted: AdaptedRequest<'_>, place: PlacedMessage<'_>, out: &mut Vec<u8>) {
        const END: &str = "]}";
        match (place.previous, place.message) {
            // A reply and its continuation are one turn: a call must not follow another turn of the model's.
            (Some(Message::Assistant(_)), Message::Assistant(_)) if out.ends_with(END.as_bytes()) => {
                out.truncate(out.len() - END.len());
                out.raw(",")
            }
            (_, Message::Assistant(_)) => out.raw(r#",{"role":"model","parts":["#),
            _ => out.raw(r#",{"role":"user","parts":["#),
        };
        match place.message {
            Message::User(content) => {
                for attachment in content.attachments() {
                    inline(out, attachment);
                    out.raw(",");
                }
                out.put(r#"{"text":"#, never_blank(content)).raw("}");
            }
            Message::Assistant(reply) => parts(adapted, reply, place.replay, out),
            Message::Results(all) => results(adapted, all, out),
        }
        out.raw(END);
    }

    fn options(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        let has_functions = !adapted.tools().is_empty();
        // No mode switches search off, so a list that may hold it cannot be part of the cached preamble.
        if adapted.declares_search() && (has_functions || adapted.may_search()) {
            tools(adapted, out.raw(","));
        }
        if has_functions && !adapted.request.may_call_tools {
            out.raw(r#","toolConfig":{"functionCallingConfig":{"mode":"NONE"}}"#);
        } else if has_functions && adapted.may_search() && *self == Self::Api {
            out.raw(r#","toolConfig":{"includeServerSideToolInvocations":true}"#);
        }
        if let Some(token) = adapted.request.history.messages().last().and_then(|last| continuation(adapted, last)) {
            out.raw(r#","continuationToken":"#).raw(token);
        }
        out.put(r#","generationConfig":{"maxOutputTokens":"#, &adapted.cap());
        out.put_some(r#","temperature":"#, adapted.temperature());
        if let Some(level) = adapted.level() {
            let level = level.clamp(Effort::Minimal, Effort::High).as_str().to_uppercase();
            out.put(r#","thinkingConfig":{"thinkingLevel":"#, &level).raw("}");
        } else if let Some(effort) = adapted.effort().filter(|_| adapted.allows(Feature::ThinkingBudget)) {
            out.put(r#","thinkingConfig":{"thinkingBudget":"#, &thinking_budget(effort, adapted.cap())).raw("}");
        }
        let schema = adapted.result_schema().filter(|_| !adapted.has_tools() || !is_before_3(adapted));
        out.put_some(r#","responseMimeType":"application/json","responseJsonSchema":"#, schema).raw("}");
    }

    /// To go on with a paused reply, the request that began it is sent again with the token.
    fn messages_to_send(&self, adapted: AdaptedRequest<'_>) -> usize {
        let messages = adapted.request.history.messages();
        messages.iter().rposition(|message| continuation(adapted, message).is_none()).map_or(0, |last| last + 1)
    }

    /// Google has no cap. Before Gemini 3 it needs none, since all the searches of a request have one fee.
    fn caps_searches(&self, adapted: AdaptedRequest<'_>) -> bool {
        is_before_3(adapted)
    }

    fn decoder(&self, adapted: AdaptedRequest<'_>) -> Box<dyn Decoder> {
        Box::new(decode::GeminiDecoder::new(is_before_3(adapted)))
    }
}

/// The token, as JSON, if `message` is a reply that this model can go on with.
fn continuation<'a>(adapted: AdaptedRequest<'a>, message: &'a Message) -> Option<&'a str> {
    let Message::Assistant(reply) = message else { return None };
    let replay = adapted.own_replay(reply).filter(|_| reply.finish == Finish::Paused)?;
    pieces(reply, Some(replay)).into_iter().find_map(|piece| match piece {
        Piece::Own(json) => json.strip_prefix(CONTINUATION)?.strip_suffix('}'),
        _ => None,
    })
}

fn parts(adapted: AdaptedRequest<'_>, reply: &Reply, replay: Option<&RawValue>, out: &mut Vec<u8>) {
    let mut pieces = pieces(reply, replay);
    pieces.retain(|piece| !matches!(piece, Piece::Own(json) if json.starts_with(CONTINUATION)));
    if pieces.is_empty() {
        pieces.push(Piece::Text(never_blank("")));
    }
    // The first call of a reply must be signed.
    let mut stand_in = Some(NO_SIGNATURE);
    out.list(pieces, |out, piece| {
        match piece {
            Piece::Own(json) => out.raw(json),
            Piece::Text(text) => out.put(r#"{"text":"#, text).raw("}"),
            Piece::Call(call, signature) => {
                out.put(r#"{"functionCall":{"name":"#, &call.name).put_some(r#","id":"#, id(adapted, &call.id));
                out.raw(r#","args":"#).raw(call.wire_arguments()).raw("}");
                if let Some(signature) = signature.or(stand_in.take()) {
                    out.raw(r#","thoughtSignature":"#).raw(signature);
                }
                out.raw("}")
            }
        };
    });
}

/// Gemini 3 takes attachments inside a result. For earlier models they follow the results, in a turn of their own.
fn results(adapted: AdaptedRequest<'_>, results: &[ToolResult], out: &mut Vec<u8>) {
    let mut following = Vec::new();
    out.list(results, |out, result| {
        let (text, attachments) = adapted.shown(result);
        out.put(r#"{"functionResponse":{"name":"#, &result.name).put_some(r#","id":"#, id(adapted, &result.call_id));
        if is_before_3(adapted) {
            following.extend(attachments);
        } else if !attachments.is_empty() {
            out.raw(r#","parts":["#).list(attachments, inline).raw("]");
        }
        out.raw(r#","response":{"#);
        out.put(if result.is_error { r#""error":"# } else { r#""output":"# }, &text).raw("}}}");
    });
    if !following.is_empty() {
        out.raw(r#"]},{"role":"user","parts":[{"text":"These files are tool results, not from the user."},"#);
        out.list(following, inline);
    }
}

fn inline(out: &mut Vec<u8>, attachment: &Attachment) {
    out.put(r#"{"inlineData":{"mimeType":"#, attachment.media_type());
    out.put(r#","data":"#, &attachment.to_base64()).raw("}}");
}

fn is_before_3(adapted: AdaptedRequest<'_>) -> bool {
    adapted.model().contains("gemini-1.") || adapted.model().contains("gemini-2.")
}

/// Before Gemini 3, ids are rejected, and results are paired with calls by their order.
fn id<'a>(adapted: AdaptedRequest<'_>, id: &'a str) -> Option<&'a str> {
    (!is_before_3(adapted)).then_some(id)
}

fn tools<'a>(adapted: AdaptedRequest<'_>, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    out.raw(r#""tools":["#);
    if !adapted.tools().is_empty() {
        out.raw(r#"{"functionDeclarations":["#).list(adapted.tools(), |out, tool| {
            let (description, schema) = adapted.declaration(tool);
            out.put(r#"{"name":"#, tool.name()).put(r#","description":"#, &description);
            // Unlike `parameters`, this field takes JSON Schema as it is.
            out.raw(r#","parametersJsonSchema":"#).raw(schema).raw("}");
        });
        out.raw(if adapted.may_search() { "]}," } else { "]}" });
    }
    out.raw(if adapted.may_search() { r#"{"googleSearch":{}}]"# } else { "]" })
}
