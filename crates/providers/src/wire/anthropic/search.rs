//! Searches that a reply began and did not finish.
//!
//! Claude may end a reply with a search still to run: when it pauses, or calls one of our tools beside it. The result
//! opens its next reply. Anthropic refuses a history in which anything but tool results came between.

use std::collections::HashSet;

use depute_llm::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::wire::AdaptedRequest;

/// The fields of a block that pair a search with its result.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pairing {
    r#type: String,
    id: String,
    tool_use_id: String,
}

/// The indices of the replies whose open search can no longer be finished.
pub(super) fn abandoned(adapted: AdaptedRequest<'_>) -> Vec<usize> {
    let messages = adapted.request.history.messages();
    let is_abandoned = |&index: &usize| {
        let Message::Assistant(reply) = &messages[index] else { return false };
        let Some(replay) = adapted.own_replay(reply) else { return false };
        let goes_on = match messages[index + 1..].iter().find(|next| !matches!(next, Message::Results(_))) {
            Some(Message::Assistant(next)) => adapted.own_replay(next).is_some(),
            Some(_) => false,
            None => adapted.may_search(),
        };
        !goes_on && !open_in(replay).is_empty()
    };
    (0..messages.len()).filter(is_abandoned).collect()
}

/// The ids of the searches in `replay` that have no result in it.
pub(super) fn open_in(replay: &RawValue) -> HashSet<String> {
    if !replay.get().contains("server_tool_use") {
        return HashSet::new();
    }
    let blocks: Vec<Option<Pairing>> = serde_json::from_str(replay.get()).unwrap_or_default();
    let mut open = HashSet::new();
    for block in blocks.into_iter().flatten() {
        if block.r#type == "server_tool_use" {
            open.insert(block.id);
        } else {
            open.remove(&block.tool_use_id);
        }
    }
    open
}

pub(super) fn is_among(block: &str, ids: &HashSet<String>) -> bool {
    serde_json::from_str::<Pairing>(block).is_ok_and(|block| ids.contains(&block.id))
}
