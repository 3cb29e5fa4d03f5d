//! Requests for Gemini, on its own API and on Vertex AI.

mod decode;

use std::fmt::Display;

use depute_config::Effort;
use depute_llm::{Message, ModelRef, Preamble, Reply, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    Decoder, Optional, Refusals, Wire,
    json::Out,
    never_blank,
    replay::{Piece, pieces},
    thinking_budget,
};

/// What Google says to sign a call with that another model made: `skip_thought_signature_validator` in Base64.
const NO_SIGNATURE: &str = r#""c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=""#;

const THINKING_LEVEL: Optional = Optional { name: "thinkingLevel", mention: "thinking" };
const THINKING_BUDGET: Optional = Optional { name: "thinkingBudget", mention: "thinking" };

/// The `generateContent` format.
#[derive(PartialEq)]
pub(crate) enum Gemini {
    /// With a key.
    Api,
    /// With a token.
    Vertex,
}

impl Gemini {
    /// The part of a Vertex AI path that names the project.
    pub(crate) fn vertex_scope(project: &str, location: &str) -> String {
        format!("/projects/{}/locations/{}/publishers/google", segment(project), segment(location))
    }
}

impl Wire for Gemini {
    fn path(&self, base: &str, scope: &str, model: &str) -> String {
        // Google's own clients take a base URL without the version.
        let has_version = base.rsplit('/').next().is_some_and(|last| last.starts_with("v1"));
        let version = match self {
            _ if has_version => "",
            Self::Api => "/v1beta",
            Self::Vertex => "/v1",
        };
        let model = segment(model.strip_prefix("models/").unwrap_or(model));
        format!("{base}{version}{scope}/models/{model}:streamGenerateContent?alt=sse")
    }

    fn key_header(&self) -> &'static str {
        match self {
            Self::Api => "x-goog-api-key: ",
            Self::Vertex => "authorization: Bearer ",
        }
    }

    fn preamble(&self, _: &ModelRef, preamble: &Preamble, out: &mut Vec<u8>) {
        out.raw("{");
        if let Some(instructions) = preamble.instructions() {
            out.put(r#""systemInstruction":{"parts":[{"text":"#, instructions).raw("}]},");
        }
        if !preamble.native_search() && !preamble.tools().is_empty() {
            tools(preamble, false, out).raw(",");
        }
        out.raw(r#""contents":["#);
    }

    fn message(&self, model: &ModelRef, message: &Message, out: &mut Vec<u8>) {
        let role = if matches!(message, Message::Assistant(_)) { "model" } else { "user" };
        out.put(r#",{"role":"#, role).raw(r#","parts":["#);
        match message {
            Message::User(text) => {
                out.put(r#"{"text":"#, never_blank(text)).raw("}");
            }
            Message::Assistant(reply) => parts(model, reply, out),
            Message::Results(results) => {
                out.list(results.iter(), |out, result| {
                    out.put(r#"{"functionResponse":{"name":"#, &result.name);
                    out.put_some(r#","id":"#, id(model, &result.call_id)).raw(r#","response":{"#);
                    out.put(if result.is_error { r#""error":"# } else { r#""output":"# }, &result.content).raw("}}}");
                });
            }
        }
        out.raw("]}");
    }

    fn options(&self, request: &Request<'_>, refusals: &Refusals, out: &mut Vec<u8>) {
        let (preamble, tuning) = (request.preamble, request.preamble.tuning());
        let has_functions = !preamble.tools().is_empty();
        // No mode switches search off, so a list that may hold it cannot be part of the cached preamble.
        if preamble.native_search() && (has_functions || request.may_call_tools) {
            tools(preamble, request.may_call_tools, out.raw(","));
        }
        if has_functions && !request.may_call_tools {
            out.raw(r#","toolConfig":{"functionCallingConfig":{"mode":"NONE"}}"#);
        } else if has_functions && preamble.native_search() && *self == Self::Api {
            out.raw(r#","toolConfig":{"includeServerSideToolInvocations":true}"#);
        }
        out.put(r#","generationConfig":{"maxOutputTokens":"#, &request.max_output_tokens);
        out.put_some(r#","temperature":"#, tuning.temperature.filter(|_| refusals.allow(&Optional::TEMPERATURE)));
        match tuning.effort {
            Some(effort) if refusals.allow(&THINKING_LEVEL) => {
                let level = effort.clamp(Effort::Minimal, Effort::High).as_str().to_uppercase();
                out.put(r#","thinkingConfig":{"thinkingLevel":"#, &level).raw("}");
            }
            Some(effort) if refusals.allow(&THINKING_BUDGET) => {
                let budget = thinking_budget(effort, request.max_output_tokens);
                out.put(r#","thinkingConfig":{"thinkingBudget":"#, &budget).raw("}");
            }
            _ => {}
        }
        out.raw("}");
    }

    fn optional(&self) -> &'static [Optional] {
        &[Optional::TEMPERATURE, THINKING_LEVEL, THINKING_BUDGET]
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::GeminiDecoder>::default()
    }
}

fn parts(model: &ModelRef, reply: &Reply, out: &mut Vec<u8>) {
    let mut pieces = pieces(reply, model);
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
                out.put(r#"{"functionCall":{"name":"#, &call.name).put_some(r#","id":"#, id(model, &call.id));
                out.raw(r#","args":"#).raw(call.wire_arguments()).raw("}");
                if let Some(signature) = signature.or(stand_in.take()) {
                    out.raw(r#","thoughtSignature":"#).raw(signature);
                }
                out.raw("}")
            }
        };
    });
}

/// Before Gemini 3, ids are rejected, and results are paired with calls by their order.
fn id<'a>(model: &ModelRef, id: &'a str) -> Option<&'a str> {
    (!model.model.contains("gemini-1.") && !model.model.contains("gemini-2.")).then_some(id)
}

fn tools<'a>(preamble: &Preamble, search: bool, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    out.raw(r#""tools":["#);
    if !preamble.tools().is_empty() {
        out.raw(r#"{"functionDeclarations":["#).list(preamble.tools(), |out, tool| {
            out.put(r#"{"name":"#, tool.name()).put(r#","description":"#, tool.description());
            // Unlike `parameters`, this field takes JSON Schema as it is.
            out.raw(r#","parametersJsonSchema":"#).raw(tool.parameters().get()).raw("}");
        });
        out.raw(if search { "]}," } else { "]}" });
    }
    out.raw(if search { r#"{"googleSearch":{}}]"# } else { "]" })
}

/// Text as one segment of a path.
fn segment(text: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');
    utf8_percent_encode(text, RESERVED)
}
