//! Requests for Anthropic Messages.

mod decode;
mod search;

use depute_config::Effort;
use depute_llm::{Attachment, Message, Request, ToolResult};
use serde_json::{Map, json};

use super::{
    AdaptedRequest, Decoder, PlacedMessage, Wire,
    json::Out,
    never_blank,
    replay::{Piece, pieces},
    schema::{self, Optionals},
    segment, thinking_budget, versioned,
};
use crate::{lessons::Feature, media::Media};

const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;
const MIN_THINKING_BUDGET: u64 = 1024;
const MAX_TEMPERATURE: f64 = 1.0;

/// The Messages format.
pub(crate) enum Anthropic {
    /// At Anthropic, on Bedrock, and at the servers that copy it.
    Api,
    /// The model is named in the path, and the version in the body.
    Vertex,
}

impl Wire for Anthropic {
    fn path(&self, base: &str, scope: &str, model: &str) -> String {
        match self {
            // Anthropic's own clients take a base URL without the version.
            Self::Api => [base.strip_suffix("/v1").unwrap_or(base), "/v1/messages"].concat(),
            Self::Vertex => {
                let base = versioned(base, "/v1");
                format!("{base}{scope}/publishers/anthropic/models/{}:streamRawPredict", segment(model))
            }
        }
    }

    /// The cache runs over tools, then instructions. The last of them gets a marker, which siblings share.
    fn preamble(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        let instructions = adapted.request.preamble.instructions().filter(|text| !text.trim().is_empty());
        match self {
            Self::Api => out.put(r#"{"model":"#, adapted.model()),
            Self::Vertex => out.raw(r#"{"anthropic_version":"vertex-2023-10-16""#),
        };
        out.raw(r#","stream":true"#);
        if adapted.has_tools() {
            tools(adapted, instructions.is_none(), out);
        }
        if let Some(text) = instructions {
            out.put(r#","system":[{"type":"text","text":"#, text).raw(CACHE_MARKER).raw("}]");
        }
        out.raw(r#","messages":["#);
    }

    /// The API joins neighbouring messages of one role, so each is encoded on its own.
    fn message(&self, adapted: AdaptedRequest<'_>, place: PlacedMessage<'_>, out: &mut Vec<u8>) {
        match place.message {
            Message::User(content) => blocks(content, content.attachments(), out.raw(r#",{"role":"user","content":["#)),
            Message::Assistant(reply) => {
                let mut pieces = pieces(reply, place.replay);
                if place.has_abandoned_search
                    && let Some(replay) = place.replay
                {
                    let open = search::open_in(replay);
                    pieces.retain(|piece| !matches!(piece, Piece::Own(block) if search::is_among(block, &open)));
                }
                if pieces.is_empty() {
                    pieces.push(Piece::Text(never_blank("")));
                }
                out.raw(r#",{"role":"assistant","content":["#).list(pieces, block)
            }
            Message::Results(results) => {
                out.raw(r#",{"role":"user","content":["#).list(results.iter(), |out, it| result(adapted, it, out))
            }
        }
        .raw("]}");
    }

    fn options(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        out.put(r#","max_tokens":"#, &adapted.cap());
        // At the top level the marker stands for one on the last block, so earlier messages never change.
        if adapted.allows(Feature::MovingCacheMarker) {
            out.raw(CACHE_MARKER);
        }
        if !adapted.request.may_call_tools && adapted.has_tools() {
            out.raw(r#","tool_choice":{"type":"none"}"#);
        }
        output_config(adapted, out);
        let thinks = adapted.effort().is_some_and(|effort| thinking(adapted, effort, out));
        // A model that thinks takes no temperature.
        out.put_some(r#","temperature":"#, adapted.temperature().filter(|_| !thinks).map(|it| it.min(MAX_TEMPERATURE)));
    }

    fn abandoned_searches(&self, adapted: AdaptedRequest<'_>) -> Vec<usize> {
        search::abandoned(adapted)
    }

    fn caps_searches(&self, _: AdaptedRequest<'_>) -> bool {
        true
    }

    fn decoder(&self, _: AdaptedRequest<'_>) -> Box<dyn Decoder> {
        Box::<decode::MessagesDecoder>::default()
    }
}

fn tools(adapted: AdaptedRequest<'_>, ends_preamble: bool, out: &mut Vec<u8>) {
    out.raw(r#","tools":["#).list(adapted.tools(), |out, tool| {
        let (description, schema) = adapted.declaration(tool);
        out.put(r#"{"name":"#, tool.name()).put(r#","description":"#, &description);
        out.raw(r#","input_schema":"#).raw(schema).raw("}");
    });
    if adapted.declares_search() {
        // Zero is no valid cap. It comes only with a closing request, whose `tool_choice` bars the search.
        let most = match adapted.request.max_searches {
            0 => Request::MAX_SEARCHES,
            most => most,
        };
        out.raw(if adapted.tools().is_empty() { "" } else { "," });
        out.put(r#"{"type":"web_search_20250305","name":"web_search","max_uses":"#, &most).raw("}");
    }
    if ends_preamble {
        // The marker goes inside the last tool, so its closing brace is taken back.
        out.pop();
        out.raw(CACHE_MARKER).raw("}");
    }
    out.raw("]");
}

/// Claude does best with the attachments before the text.
fn blocks<'a, 'o>(
    text: &str,
    attachments: impl IntoIterator<Item = &'a Attachment>,
    out: &'o mut Vec<u8>,
) -> &'o mut Vec<u8> {
    for attachment in attachments {
        out.put(r#"{"type":"#, if Media::of(attachment) == Some(Media::Pdf) { "document" } else { "image" });
        out.put(r#","source":{"type":"base64","media_type":"#, attachment.media_type());
        out.put(r#","data":"#, &attachment.to_base64()).raw("}},");
    }
    out.put(r#"{"type":"text","text":"#, never_blank(text)).raw("}")
}

fn result(adapted: AdaptedRequest<'_>, result: &ToolResult, out: &mut Vec<u8>) {
    let (text, attachments) = adapted.shown(result);
    out.put(r#"{"type":"tool_result","tool_use_id":"#, &result.call_id).raw(r#","content":"#);
    if attachments.is_empty() {
        out.value(never_blank(&text));
    } else {
        blocks(&text, attachments, out.raw("[")).raw("]");
    }
    out.put_some(r#","is_error":"#, result.is_error.then_some(true)).raw("}");
}

fn block(out: &mut Vec<u8>, piece: Piece<'_>) {
    match piece {
        Piece::Own(json) => out.raw(json),
        Piece::Text(text) => out.put(r#"{"type":"text","text":"#, text).raw("}"),
        Piece::Call(call, _) => {
            out.put(r#"{"type":"tool_use","id":"#, &call.id).put(r#","name":"#, &call.name);
            out.raw(r#","input":"#).raw(call.wire_arguments()).raw("}")
        }
    };
}

fn output_config(adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
    let mut config = Map::new();
    // A model whose thinking cannot be switched off is at least told to think little.
    let can_stop = adapted.allows(Feature::ThinkingDisabled) || adapted.allows(Feature::ThinkingBetweenTools);
    if let Some(level) = adapted.level().filter(|_| adapted.effort() != Some(Effort::None) || !can_stop) {
        config.insert("effort".into(), level.max(Effort::Low).as_str().into());
    }
    // Only Claude takes a schema beside tools, and not beside the citations of a search.
    let is_enforceable =
        (adapted.tools().is_empty() || adapted.model().contains("claude")) && !adapted.declares_search();
    let wanted = adapted.result_schema().filter(|_| is_enforceable);
    if let Some(schema) = wanted.and_then(|wanted| schema::closed(wanted, Optionals::Allowed)) {
        config.insert("format".into(), json!({ "type": "json_schema", "schema": schema }));
    }
    if !config.is_empty() {
        out.put(r#","output_config":"#, &config);
    }
}

/// Writes how the model should think: by itself, or for older models within a budget. True if it then thinks.
fn thinking(adapted: AdaptedRequest<'_>, effort: Effort, out: &mut Vec<u8>) -> bool {
    if effort == Effort::None {
        let words = [(Feature::ThinkingDisabled, "disabled"), (Feature::ThinkingBetweenTools, "between_tools")];
        let Some((_, word)) = words.iter().find(|(feature, _)| adapted.allows(*feature)) else { return true };
        out.put(r#","thinking":{"type":"#, word).raw("}");
        return false;
    }
    if adapted.allows(Feature::AdaptiveThinking) {
        out.raw(r#","thinking":{"type":"adaptive"}"#);
        return true;
    }
    let budget = thinking_budget(effort, adapted.cap());
    let thinks = budget >= MIN_THINKING_BUDGET && adapted.allows(Feature::ThinkingBudget);
    if thinks {
        out.put(r#","thinking":{"type":"enabled","budget_tokens":"#, &budget).raw("}");
    }
    thinks
}
