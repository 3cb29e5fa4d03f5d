//! Keys that a foreign format does not read. Its product would pass over them in silence, restrictions included.

use super::lists;
use crate::{
    Format,
    diagnostic::Finding,
    draft::Draft,
    names::{self, is_slip},
    syntax::{Field, letters, same_word},
};

/// An unknown key with one of these in it was probably meant to take something away.
const RESTRICTING_STEMS: &[&str] = &[
    "allow", "approval", "blocked", "denied", "deny", "disable", "exclu", "forbid", "grant", "permis", "policy",
    "readonly", "restrict", "sandbox",
];

/// The restricting key that `key` is, or is a slip for.
pub(super) fn meant(format: Format, key: &str) -> Option<&'static str> {
    let key: String = letters(key).take(32).collect();
    let close =
        |known: &&str| known.len().abs_diff(key.len()) <= 4 && is_slip(&key, &letters(known).collect::<String>());
    super::restricting_keys(format).find(close)
}

/// Refuses the file, narrows the agent or leaves a note, by how much each unknown key looks like a restriction.
pub(super) fn check(format: Format, draft: &mut Draft<'_>) -> Result<(), Finding> {
    let mut ignored = Vec::new();
    for Field { key, at, node } in draft.fields {
        if same_word(key, "mcpServers") {
            draft.note(
                *at,
                "servers that a file declares are not started",
                "add them to `[connectors]` in the settings",
            );
        }
        if super::knows(format, key) {
            continue;
        }
        if super::verification::OWN_KEYS.iter().any(|ours| same_word(ours, key)) {
            let message = format!("`{key}` is read only in Depute's own format, so it has no effect here");
            draft.warn(*at, message, "move the agent to `.depute/agents`, or pass the flag of that name");
            continue;
        }
        if let Some(meant) = meant(format, key) {
            return Err(Finding::new(*at, format!("unknown key `{key}`"), format!("did you mean `{meant}`?")));
        }
        let is_verdict =
            node.flag().is_ok() || node.text().map_or(true, |text| ["deny", "ask", "allow"].contains(&text));
        let last_word = key.rsplit(' ').next().unwrap_or(key);
        if is_verdict && (key.contains('*') || !names::ours(Some(format), last_word).is_empty()) {
            let message = format!("`{key}` is a tool, but stands outside the key that restricts tools");
            return Err(Finding::new(*at, message, "indent it under that key"));
        }
        let word: String = letters(key).collect();
        let is_switched_off = word == "readonly" && matches!(node.flag(), Ok(false));
        let is_tool_list = word.contains("tool") && !lists::has_allowlist(draft);
        if !is_switched_off && (is_tool_list || RESTRICTING_STEMS.iter().any(|stem| word.contains(stem))) {
            draft.limit_to_reading();
            let message = format!("`{key}` looks like a restriction but cannot be enforced, so the agent only reads");
            draft.warn(
                *at,
                message,
                format!("say it with `{}`, and remove this key", super::Keys::of(format).restricting[0]),
            );
        } else {
            ignored.push((*at, key.as_str()));
        }
    }
    if let Some(&(at, _)) = ignored.first() {
        let keys: Vec<_> = ignored.into_iter().map(|(_, key)| key).collect();
        draft.note(at, format!("unknown keys have no effect: `{}`", keys.join("`, `")), "check the spelling");
    }
    Ok(())
}
