//! Requests for Ollama's own chat API, the only one of its APIs in which a request can choose its window.

mod decode;

use depute_config::Effort;
use depute_llm::{Attachment, Message};

use super::{AdaptedRequest, Decoder, PlacedMessage, Wire, chat, json::Out};

/// The format of `/api/chat`.
pub(crate) struct Ollama;

impl Ollama {
    /// The path of one of Ollama's own endpoints, which lie beside the ones that it copies.
    pub(crate) fn path_of(base: &str, endpoint: &str) -> String {
        [base.strip_suffix("/v1").unwrap_or(base), "/api/", endpoint].concat()
    }
}

impl Wire for Ollama {
    fn path(&self, base: &str, _: &str, _: &str) -> String {
        Self::path_of(base, "chat")
    }

    fn preamble(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        chat::preamble(adapted, out);
    }

    fn message(&self, adapted: AdaptedRequest<'_>, place: PlacedMessage<'_>, out: &mut Vec<u8>) {
        match place.message {
            Message::User(content) => {
                out.put(r#",{"role":"user","content":"#, &**content);
                images(content.attachments(), out);
            }
            Message::Assistant(reply) => {
                out.put(r#",{"role":"assistant","content":"#, &reply.text);
                if let Some(thinking) = place.replay.filter(|replay| replay.get().starts_with('"')) {
                    out.raw(r#","thinking":"#).raw(thinking.get());
                }
                out.raw(r#","tool_calls":["#).list(&reply.calls, |out, call| {
                    out.put(r#"{"id":"#, &call.id).put(r#","function":{"name":"#, &call.name);
                    out.raw(r#","arguments":"#).raw(call.wire_arguments()).raw("}}");
                });
                out.raw("]}");
            }
            Message::Results(results) => {
                for result in results.iter() {
                    let (text, attachments) = adapted.shown(result);
                    out.put(r#",{"role":"tool","tool_call_id":"#, &result.call_id);
                    out.put(r#","tool_name":"#, &result.name).put(r#","content":"#, &text);
                    images(attachments, out);
                }
            }
        }
    }

    fn options(&self, adapted: AdaptedRequest<'_>, out: &mut Vec<u8>) {
        // With these two off, a conversation that does not fit is an error.
        out.raw(r#","truncate":false,"shift":false"#);
        out.put(r#","options":{"num_predict":"#, &adapted.cap())
            .put_some(r#","num_ctx":"#, adapted.request.context_window);
        out.put_some(r#","temperature":"#, adapted.temperature()).raw("}");
        match adapted.level() {
            Some(Effort::None) => out.raw(r#","think":false"#),
            level => out.put_some(r#","think":"#, level.map(|level| level.clamp(Effort::Low, Effort::High))),
        };
        // The schema binds the whole reply, so no tool could be called under it.
        out.put_some(r#","format":"#, adapted.result_schema().filter(|_| adapted.tools().is_empty()));
    }

    /// Ollama makes no searches.
    fn caps_searches(&self, _: AdaptedRequest<'_>) -> bool {
        true
    }

    fn decoder(&self, _: AdaptedRequest<'_>) -> Box<dyn Decoder> {
        Box::<decode::OllamaDecoder>::default()
    }
}

/// Ends a message with its images.
fn images<'a>(images: impl IntoIterator<Item = &'a Attachment>, out: &mut Vec<u8>) {
    let images: Vec<_> = images.into_iter().map(Attachment::to_base64).collect();
    if !images.is_empty() {
        out.put(r#","images":"#, &images);
    }
    out.raw("}");
}
