//! What is left of an old message when its bulk is removed to free the context window.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{Message, ToolCall, ToolResult};

/// A result or an argument up to this size stays, since a note in its place would save little.
const SHORT_BYTES: usize = 256;

/// Whether [`elide`] would make it shorter.
pub(crate) fn has_bulk(message: &Message) -> bool {
    match message {
        Message::User(_) => false,
        Message::Assistant(reply) => reply.calls.iter().any(|call| shorter_arguments(call).is_some()),
        Message::Results(results) => results.iter().any(is_bulky),
    }
}

/// Puts `note` in place of each long result, and a mark in place of each long argument.
pub(crate) fn elide(message: &mut Message, note: &dyn Fn(&ToolResult) -> Arc<str>) {
    match message {
        Message::User(_) => {}
        Message::Assistant(reply) => {
            for index in 0..reply.calls.len() {
                let Some(arguments) = shorter_arguments(&reply.calls[index]) else { continue };
                let reply = Arc::make_mut(reply);
                reply.calls[index].arguments = arguments;
                // The provider's own form of the reply repeats the arguments.
                reply.replay = None;
            }
        }
        Message::Results(results) if results.iter().any(is_bulky) => {
            for result in Arc::make_mut(results).iter_mut().filter(|result| is_bulky(result)) {
                result.content = note(result);
                result.attachments.clear();
            }
        }
        Message::Results(_) => {}
    }
}

fn is_bulky(result: &ToolResult) -> bool {
    result.content.len() > SHORT_BYTES || !result.attachments.is_empty()
}

/// The arguments without their long values, if they have any. Short ones, such as a path, say what the call did.
fn shorter_arguments(call: &ToolCall) -> Option<String> {
    if call.arguments.len() <= 2 * SHORT_BYTES {
        return None;
    }
    let mut fields: Map<String, Value> = serde_json::from_str(&call.arguments).unwrap_or_default();
    for value in fields.values_mut() {
        let size = value.as_str().map_or_else(|| value.to_string().len(), str::len);
        if size > SHORT_BYTES {
            *value =
                format!("[{size} bytes were here in the real call; removed later to free the context window]").into();
        }
    }
    let shorter = Value::Object(fields).to_string();
    // Without a real gain, arguments that have been shortened once would count as bulk for ever.
    let is_worth_it = shorter.len() + SHORT_BYTES / 2 < call.arguments.len();
    is_worth_it.then_some(shorter)
}
