//! Requests for OpenAI Responses. Nothing is stored at the server: each request carries the whole history.

mod decode;

use depute_llm::{Attachment, Message};

use super::{
    AdaptedRequest, Decoder, PlacedMessage, Wire,
    json::Out,
    never_blank,
    replay::{Piece, pieces},
    schema,
};
use crate::{
    lessons::Feature,
    media::{Media, data_url},
};

/// The Responses format.
pub(crate) struct Responses;

impl Wire for Responses {
    fn path(&self, base: &str, _: &str, _: &str) -> String {
        [base, "/responses"].concat()
    }

    fn preamble(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        out.put(r#"{"model":"#, adapted.model()).raw(r#","stream":true"#);
        out.put_some(r#","instructions":"#, adapted.request.preamble.instructions());
        if adapted.has_tools() {
            out.raw(r#","tools":["#).list(adapted.tools(), |out, tool| {
                let (description, parameters) = adapted.declaration(tool);
                // Strict is the default here, and would make every optional argument required.
                out.put(r#"{"type":"function","strict":false,"name":"#, tool.name());
                out.put(r#","description":"#, &description).raw(r#","parameters":"#).raw(parameters).raw("}");
            });
            if adapted.declares_search() {
                out.raw(if adapted.tools().is_empty() { "" } else { "," }).raw(r#"{"type":"web_search"}"#);
            }
            out.raw("]");
        }
        out.raw(r#","input":["#);
    }

    fn message(&self, adapted: AdaptedRequest<'_>, place: PlacedMessage<'_>, out: &mut Vec<u8>) {
        match place.message {
            Message::User(text) => {
                content(text, text.attachments(), out.raw(r#",{"type":"message","role":"user","content":"#));
            }
            Message::Assistant(reply) => {
                for piece in pieces(reply, place.replay) {
                    item(out.raw(","), piece);
                }
            }
            Message::Results(results) => {
                for result in results.iter() {
                    let (text, attachments) = adapted.shown(result);
                    out.put(r#",{"type":"function_call_output","call_id":"#, &result.call_id);
                    content(&text, attachments, out.raw(r#","output":"#));
                }
            }
        }
    }

    fn options(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        out.put(r#","store":false,"max_output_tokens":"#, &adapted.cap())
            .put_some(r#","temperature":"#, adapted.temperature());
        if let Some(level) = adapted.level() {
            out.put(r#","reasoning":{"effort":"#, &level).raw("}");
        }
        if adapted.allows(Feature::EncryptedReasoning) {
            out.raw(r#","include":["reasoning.encrypted_content"]"#);
        }
        if !adapted.request.may_call_tools && adapted.has_tools() {
            out.raw(r#","tool_choice":"none""#);
        }
        // It counts only the server's own tools.
        if adapted.may_search() && adapted.allows(Feature::SearchCap) {
            out.put(r#","max_tool_calls":"#, &adapted.request.max_searches);
        }
        if let Some(mut format) = schema::for_openai(adapted) {
            format["type"] = "json_schema".into();
            out.put(r#","text":{"format":"#, &format).raw("}");
        }
    }

    /// xAI limits only the turns of a search, each of which may make any number of calls.
    fn caps_searches(&self, adapted: AdaptedRequest<'_>) -> bool {
        adapted.allows(Feature::SearchCap) && !adapted.model().contains("grok")
    }

    fn decoder(&self, _: AdaptedRequest<'_>) -> Box<dyn Decoder> {
        Box::<decode::ResponsesDecoder>::default()
    }
}

/// Ends an item with its text: a string, or a list of parts if there are attachments.
fn content<'a>(text: &str, attachments: impl IntoIterator<Item = &'a Attachment>, out: &mut Vec<u8>) {
    let mut attachments = attachments.into_iter().peekable();
    if attachments.peek().is_none() {
        out.value(text).raw("}");
        return;
    }
    out.put(r#"[{"type":"input_text","text":"#, never_blank(text)).raw("}");
    for attachment in attachments {
        let opening = match Media::of(attachment) {
            Some(Media::Pdf) => r#",{"type":"input_file","filename":"document.pdf","file_data":"#,
            _ => r#",{"type":"input_image","detail":"high","image_url":"#,
        };
        out.put(opening, &data_url(attachment)).raw("}");
    }
    out.raw("]}");
}

fn item(out: &mut Vec<u8>, piece: Piece<'_>) {
    match piece {
        Piece::Own(json) => out.raw(json),
        Piece::Text(text) => {
            out.put(r#"{"type":"message","role":"assistant","content":[{"type":"output_text","text":"#, text).raw("}]}")
        }
        Piece::Call(call, _) => {
            out.put(r#"{"type":"function_call","call_id":"#, &call.id).put(r#","name":"#, &call.name);
            out.put(r#","arguments":"#, call.wire_arguments()).raw("}")
        }
    };
}
