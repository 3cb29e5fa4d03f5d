//! Requests for Anthropic Messages.

mod decode;

use depute_config::Effort;
use depute_llm::{Message, ModelRef, Preamble, Request};

use super::{
    Decoder, Optional, Refusals, Wire, has_tools,
    json::Out,
    never_blank,
    replay::{Piece, pieces},
    thinking_budget,
};

const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;
const MIN_THINKING_BUDGET: u64 = 1024;

const ADAPTIVE: Optional = Optional::named("adaptive");
const NO_THINKING: Optional = Optional::named("disabled");
const EFFORT: Optional = Optional::named("effort");
const OUTPUT_CONFIG: Optional = Optional::named("output_config");
const MOVING_MARKER: Optional = Optional::named("cache_control");

/// The Messages format.
pub(crate) struct Anthropic;

impl Wire for Anthropic {
    fn path(&self, base: &str, _: &str, _: &str) -> String {
        // Anthropic's own clients take a base URL without the version.
        [base.strip_suffix("/v1").unwrap_or(base), "/v1/messages"].concat()
    }

    fn key_header(&self) -> &'static str {
        "x-api-key: "
    }

    fn headers(&self) -> &'static str {
        "anthropic-version: 2023-06-01\r\n"
    }

    /// The cache runs over tools, then instructions. The last of them gets a marker, which siblings share.
    fn preamble(&self, model: &ModelRef, preamble: &Preamble, out: &mut Vec<u8>) {
        let instructions = preamble.instructions().filter(|text| !text.trim().is_empty());
        out.put(r#"{"model":"#, &model.model).raw(r#","stream":true"#);
        if has_tools(preamble) {
            let search = preamble.native_search().then_some(None);
            let tools = preamble.tools().iter().map(Some).chain(search);
            out.raw(r#","tools":["#).list(tools, |out, tool| {
                match tool {
                    Some(tool) => (out.put(r#"{"name":"#, tool.name()).put(r#","description":"#, tool.description()))
                        .raw(r#","input_schema":"#)
                        .raw(tool.parameters().get()),
                    None => out.raw(r#"{"type":"web_search_20250305","name":"web_search""#),
                }
                .raw("}");
            });
            if instructions.is_none() {
                out.pop();
                out.raw(CACHE_MARKER).raw("}");
            }
            out.raw("]");
        }
        if let Some(text) = instructions {
            out.put(r#","system":[{"type":"text","text":"#, text).raw(CACHE_MARKER).raw("}]");
        }
        out.raw(r#","messages":["#);
    }

    /// The API joins neighbouring messages of one role, so each is encoded on its own.
    fn message(&self, model: &ModelRef, message: &Message, out: &mut Vec<u8>) {
        match message {
            Message::User(text) => {
                out.put(r#",{"role":"user","content":[{"type":"text","text":"#, never_blank(text)).raw("}")
            }
            Message::Assistant(reply) => {
                let mut pieces = pieces(reply, model);
                if pieces.is_empty() {
                    pieces.push(Piece::Text(never_blank("")));
                }
                out.raw(r#",{"role":"assistant","content":["#).list(pieces, block)
            }
            Message::Results(results) => {
                out.raw(r#",{"role":"user","content":["#).list(results.iter(), |out, result| {
                    out.put(r#"{"type":"tool_result","tool_use_id":"#, &result.call_id);
                    out.put(r#","content":"#, never_blank(&result.content));
                    out.put_some(r#","is_error":"#, result.is_error.then_some(true)).raw("}");
                })
            }
        }
        .raw("]}");
    }

    fn options(&self, request: &Request<'_>, refusals: &Refusals, out: &mut Vec<u8>) {
        let tuning = request.preamble.tuning();
        out.put(r#","max_tokens":"#, &request.max_output_tokens);
        // At the top level the marker stands for one on the last block, so earlier messages never change.
        if refusals.allow(&MOVING_MARKER) {
            out.raw(CACHE_MARKER);
        }
        if !request.may_call_tools && has_tools(request.preamble) {
            out.raw(r#","tool_choice":{"type":"none"}"#);
        }
        let thinks = tuning.effort.is_some_and(|effort| thinking(effort, request.max_output_tokens, refusals, out));
        // A model that thinks takes no temperature.
        let temperature = tuning.temperature.filter(|_| !thinks && refusals.allow(&Optional::TEMPERATURE));
        out.put_some(r#","temperature":"#, temperature);
    }

    fn optional(&self) -> &'static [Optional] {
        &[ADAPTIVE, NO_THINKING, EFFORT, OUTPUT_CONFIG, MOVING_MARKER, Optional::TEMPERATURE]
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::MessagesDecoder>::default()
    }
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

/// Writes an effort as a level, or for older models as a budget. True if that switches thinking on.
fn thinking(effort: Effort, max_output_tokens: u64, refusals: &Refusals, out: &mut Vec<u8>) -> bool {
    if effort == Effort::None {
        if refusals.allow(&NO_THINKING) {
            out.raw(r#","thinking":{"type":"disabled"}"#);
        }
        return false;
    }
    if refusals.allow(&EFFORT) && refusals.allow(&OUTPUT_CONFIG) {
        out.put(r#","output_config":{"effort":"#, &refusals.nearest(effort).max(Effort::Low)).raw("}");
    }
    if refusals.allow(&ADAPTIVE) {
        out.raw(r#","thinking":{"type":"adaptive"}"#);
        return true;
    }
    let budget = thinking_budget(effort, max_output_tokens);
    if budget >= MIN_THINKING_BUDGET {
        out.put(r#","thinking":{"type":"enabled","budget_tokens":"#, &budget).raw("}");
    }
    budget >= MIN_THINKING_BUDGET
}
