//! Requests for OpenAI chat completions, and the many servers that copy it.

mod calls;
mod decode;

use depute_llm::{Message, ModelRef, Preamble, Reply, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Decoder, Optional, Refusals, Wire, json::Out};

/// Sent first because compatible servers all honour it, while some ignore `max_completion_tokens` without a word.
const MAX_TOKENS: Optional = Optional::named("max_tokens");
const STREAM_OPTIONS: Optional = Optional::named("stream_options");
const EFFORT: Optional = Optional { name: "reasoning_effort", mention: "reasoning" };
/// The same, in Ollama's words.
const THINKING: Optional = Optional { mention: "think", ..EFFORT };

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

    fn preamble(&self, model: &ModelRef, preamble: &Preamble, out: &mut Vec<u8>) {
        out.put(r#"{"model":"#, &model.model).raw(r#","stream":true"#);
        if *self == Self::OpenRouter && model.model.starts_with("anthropic/") {
            out.raw(r#","cache_control":{"type":"ephemeral"}"#);
        }
        if !preamble.tools().is_empty() {
            out.raw(r#","tools":["#).list(preamble.tools(), |out, tool| {
                out.put(r#"{"type":"function","function":{"name":"#, tool.name());
                out.put(r#","description":"#, tool.description());
                out.raw(r#","parameters":"#).raw(tool.parameters().get()).raw("}}");
            });
            out.raw("]");
        }
        out.raw(r#","messages":["#);
        if let Some(instructions) = preamble.instructions() {
            out.put(r#"{"role":"system","content":"#, instructions).raw("}");
        }
    }

    fn message(&self, model: &ModelRef, message: &Message, out: &mut Vec<u8>) {
        match message {
            Message::User(text) => {
                out.put(r#",{"role":"user","content":"#, text).raw("}");
            }
            Message::Assistant(reply) => assistant(model, reply, out),
            Message::Results(results) => {
                for result in results.iter() {
                    out.put(r#",{"role":"tool","tool_call_id":"#, &result.call_id);
                    out.put(r#","content":"#, &result.content).raw("}");
                }
            }
        }
    }

    fn options(&self, request: &Request<'_>, refusals: &Refusals, out: &mut Vec<u8>) {
        let tuning = request.preamble.tuning();
        let cap = if refusals.allow(&MAX_TOKENS) { r#","max_tokens":"# } else { r#","max_completion_tokens":"# };
        out.put(cap, &request.max_output_tokens);
        out.put_some(r#","temperature":"#, tuning.temperature.filter(|_| refusals.allow(&Optional::TEMPERATURE)));
        let effort = tuning.effort.filter(|_| refusals.allow(&EFFORT));
        out.put_some(r#","reasoning_effort":"#, effort.map(|effort| refusals.nearest(effort)));
        if refusals.allow(&STREAM_OPTIONS) {
            out.raw(r#","stream_options":{"include_usage":true}"#);
        }
        if !request.may_call_tools && !request.preamble.tools().is_empty() {
            out.raw(r#","tool_choice":"none""#);
        }
        if request.may_call_tools && request.preamble.native_search() {
            out.raw(match self {
                Self::Plain => r#","web_search_options":{}"#,
                Self::OpenRouter => r#","plugins":[{"id":"web"}]"#,
            });
        }
    }

    fn optional(&self) -> &'static [Optional] {
        &[STREAM_OPTIONS, EFFORT, THINKING, Optional::TEMPERATURE, MAX_TOKENS]
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::ChatDecoder>::default()
    }
}

fn assistant(model: &ModelRef, reply: &Reply, out: &mut Vec<u8>) {
    let replay = reply.replay_for(model).and_then(|raw| serde_json::from_str::<Replay>(raw.get()).ok());
    let replay = replay.unwrap_or_default();
    // An empty reply is still sent, since many chat templates insist that the roles take turns.
    let content = match reply.text.as_str() {
        "" if !reply.calls.is_empty() => None,
        text if reply.calls.is_empty() => Some(super::never_blank(text)),
        text => Some(text),
    };
    out.put(r#",{"role":"assistant","content":"#, &content);
    for (key, value) in &replay.message {
        out.put(",", key).put(":", value);
    }
    if !reply.calls.is_empty() {
        out.raw(r#","tool_calls":["#).list(reply.calls.iter().enumerate(), |out, (index, call)| {
            out.put(r#"{"id":"#, &call.id).put(r#","type":"function","function":{"name":"#, &call.name);
            out.put(r#","arguments":"#, call.wire_arguments()).raw("}");
            out.put_some(r#","extra_content":"#, replay.calls.get(index).and_then(Option::as_ref)).raw("}");
        });
        out.raw("]");
    }
    out.raw("}");
}
