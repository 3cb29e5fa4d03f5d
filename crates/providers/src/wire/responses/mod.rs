//! Requests for OpenAI Responses. Nothing is stored at the server: each request carries the whole history.

mod decode;

use depute_llm::{Message, ModelRef, Preamble, Request};

use super::{
    Decoder, Optional, Refusals, Wire, has_tools,
    json::Out,
    replay::{Piece, pieces},
};

const ENCRYPTED_REASONING: Optional = Optional { name: "reasoning.encrypted_content", mention: "encrypted content" };
const INCLUDE: Optional = Optional::named("include");
const EFFORT: Optional = Optional { name: "effort", mention: "reasoning" };

/// The Responses format.
pub(crate) struct Responses;

impl Wire for Responses {
    fn path(&self, base: &str, _: &str, _: &str) -> String {
        [base, "/responses"].concat()
    }

    fn preamble(&self, model: &ModelRef, preamble: &Preamble, out: &mut Vec<u8>) {
        out.put(r#"{"model":"#, &model.model).raw(r#","stream":true,"store":false"#);
        out.put_some(r#","instructions":"#, preamble.instructions());
        if has_tools(preamble) {
            out.raw(r#","tools":["#).list(preamble.tools(), |out, tool| {
                // Strict is the default here, and would make every optional argument required.
                out.put(r#"{"type":"function","strict":false,"name":"#, tool.name());
                out.put(r#","description":"#, tool.description());
                out.raw(r#","parameters":"#).raw(tool.parameters().get()).raw("}");
            });
            if preamble.native_search() {
                out.raw(if preamble.tools().is_empty() { "" } else { "," }).raw(r#"{"type":"web_search"}"#);
            }
            out.raw("]");
        }
        out.raw(r#","input":["#);
    }

    fn message(&self, model: &ModelRef, message: &Message, out: &mut Vec<u8>) {
        match message {
            Message::User(text) => {
                out.put(r#",{"type":"message","role":"user","content":"#, text).raw("}");
            }
            Message::Assistant(reply) => pieces(reply, model).into_iter().for_each(|piece| item(out.raw(","), piece)),
            Message::Results(results) => {
                for result in results.iter() {
                    out.put(r#",{"type":"function_call_output","call_id":"#, &result.call_id);
                    out.put(r#","output":"#, &result.content).raw("}");
                }
            }
        }
    }

    fn options(&self, request: &Request<'_>, refusals: &Refusals, out: &mut Vec<u8>) {
        let tuning = request.preamble.tuning();
        out.put(r#","max_output_tokens":"#, &request.max_output_tokens);
        out.put_some(r#","temperature":"#, tuning.temperature.filter(|_| refusals.allow(&Optional::TEMPERATURE)));
        if let Some(effort) = tuning.effort.filter(|_| refusals.allow(&EFFORT)) {
            out.put(r#","reasoning":{"effort":"#, &refusals.nearest(effort)).raw("}");
        }
        if refusals.allow(&ENCRYPTED_REASONING) && refusals.allow(&INCLUDE) {
            out.raw(r#","include":["reasoning.encrypted_content"]"#);
        }
        if !request.may_call_tools && has_tools(request.preamble) {
            out.raw(r#","tool_choice":"none""#);
        }
    }

    fn optional(&self) -> &'static [Optional] {
        &[Optional::TEMPERATURE, ENCRYPTED_REASONING, INCLUDE, EFFORT]
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::ResponsesDecoder>::default()
    }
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
