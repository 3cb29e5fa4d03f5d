//! Finds restrictions that are in a file's text but not in its parsed header.

use std::collections::BTreeMap;

use depute_config::ToolRules;

use super::{keys::meant, lists};
use crate::{
    Format,
    diagnostic::{Finding, Place},
    draft::Draft,
    names,
    syntax::{Field, Value, markdown::Parts, same_word},
};

/// A restricting key that stands where it has no effect.
struct Stray {
    line: usize,
    key: &'static str,
    /// Whether it is in a sound table under another key.
    is_nested: bool,
}

/// One line of a header.
struct HeaderLine<'a> {
    number: usize,
    text: &'a str,
    /// The line after it, on which a value may stand.
    next: &'a str,
    /// The top-level key that it belongs to.
    owner: Option<&'a Field>,
}

/// Looks through the file's own lines for a restricting key that parsing did not find: one that a description
/// swallowed, that is indented, or that a stray `---` cut off.
pub(super) fn check(format: Format, parts: &Parts<'_>, draft: &mut Draft<'_>) -> Result<(), Finding> {
    let strays = find(format, parts, draft);
    // One that is not nested costs the agent more, so it comes first.
    let Some(&Stray { line, key, is_nested }) = strays.iter().min_by_key(|stray| stray.is_nested) else {
        return Ok(());
    };
    let at = Place::line(line);
    let fix = "put it at the start of its own line among the top keys, or reword it";
    let message = format!("`{key}` stands where it has no effect");
    if format == Format::Native {
        return Err(Finding::new(at, message, fix));
    } else if is_nested {
        draft.limit_to_reading();
        draft.warn(at, format!("{message}, so the agent only reads"), fix);
    } else {
        draft.limit(&ToolRules::default());
        draft.forbid_delegation();
        draft.warn(at, format!("{message}, so the agent has no tools"), fix);
    }
    Ok(())
}

fn find(format: Format, parts: &Parts<'_>, draft: &Draft<'_>) -> Vec<Stray> {
    let has_allowlist = lists::has_allowlist(draft);
    let is_missing = |key: &&str| match format {
        // Its instructions are among these lines, and the other keys are everyday words there.
        Format::Codex if !["sandbox_mode", "approval_policy"].contains(key) => false,
        _ if has_allowlist && lists::ALLOWING.contains(key) => false,
        _ => !draft.fields.iter().any(|field| same_word(key, &field.key)),
    };
    let missing: Vec<_> = super::restricting_keys(format).filter(is_missing).collect();
    let owners: BTreeMap<_, _> = draft.fields.iter().map(|field| (field.at.line, field)).collect();
    let mut strays = Vec::new();
    let mut lines = (parts.header_line..).zip(parts.header.lines()).peekable();
    while let Some((number, text)) = lines.next() {
        let next = lines.peek().map_or("", |(_, next)| next);
        let owner = owners.range(..=number).next_back().map(|(_, field)| *field);
        strays.extend(in_header_line(format, &HeaderLine { number, text, next, owner }, &missing));
    }
    for (number, line) in parts.lines_cut_off() {
        let is_key = |key: &&str| line.strip_prefix(*key).is_some_and(|rest| rest.starts_with(':'));
        if let Some(key) = missing.iter().copied().find(is_key).or_else(|| denied_tool(format, line)) {
            strays.push(Stray { line: number, key, is_nested: false });
        }
    }
    if let Some((line, key)) = key_parted_from_value(format, parts, &owners) {
        strays.push(Stray { line, key, is_nested: false });
    }
    strays
}

/// The stray in one line of the header: one of the `missing` keys, or a tool that is denied outside any table of rules.
fn in_header_line(format: Format, line: &HeaderLine<'_>, missing: &[&'static str]) -> Option<Stray> {
    let &HeaderLine { number, text, next, owner } = line;
    let is_under = |key: &str| owner.is_some_and(|field| same_word(&field.key, key));
    let is_nested = owner.is_some_and(|field| matches!(field.node.value, Value::Map(_)));
    let is_in_list = owner.is_some_and(|field| matches!(field.node.value, Value::List(_)));
    // On the line of a top-level key, only what follows that key is searched.
    let starting_here = owner.filter(|field| field.at.line == number);
    let after_own_key = starting_here.and_then(|field| text.split_once(&field.key)).map(|(_, rest)| rest);

    let has_known_key = after_own_key.is_some() && owner.is_some_and(|field| super::knows(format, &field.key));
    let slip = if has_known_key { None } else { slipped_key(format, text, next) };
    // A server has `tools` of its own.
    let is_in_server = (is_nested || is_in_list) && is_under("mcpServers");
    let mut candidates = missing.iter().copied().filter(|key| !(is_in_server && lists::ALLOWING.contains(key)));
    let mut key =
        candidates.find(|&key| slip == Some(key) || has_as_key(format, key, after_own_key.unwrap_or(text), next));
    if key.is_none() && !super::restricting_keys(format).any(is_under) {
        key = denied_tool(format, text);
    }
    let key = key?;

    // A command has options of its own, and a schema has properties.
    let is_in_command = is_under("check") && after_own_key.is_some();
    let is_property = is_nested && owner.is_some_and(|field| field.node.get(key).is_none());
    let is_in_schema = is_under("result_schema") && (after_own_key.is_some() || is_property);
    if format == Format::Native && (is_in_command || is_in_schema) {
        return None;
    }
    Some(Stray { line: number, key, is_nested })
}

/// The tool in a line such as `  bash: deny`, which belongs in one of opencode's tables.
fn denied_tool(format: Format, line: &str) -> Option<&'static str> {
    if format != Format::OpenCode || !line.starts_with([' ', '\t']) {
        return None;
    }
    let (key, value) = line.split_once(':')?;
    if !["deny", "ask", "false"].contains(&value.trim()) {
        return None;
    }
    names::tools(Some(format)).map(|(tool, _)| tool).find(|tool| *tool == key.trim())
}

/// A restricting key that a stray line has parted from its indented value.
fn key_parted_from_value(
    format: Format,
    parts: &Parts<'_>,
    owners: &BTreeMap<usize, &Field>,
) -> Option<(usize, &'static str)> {
    owners.iter().filter(|(_, field)| field.node.is_blank()).find_map(|(&line, field)| {
        let key = super::restricting_keys(format).find(|key| same_word(key, &field.key))?;
        let mut lines = parts.header.lines().chain(["---"]).chain(parts.body.lines());
        // The stray line follows the key, and the value follows that.
        let value = lines.nth(line + 2 - parts.header_line)?;
        let is_stray = !owners.get(&(line + 1)).is_some_and(|next| super::knows(format, &next.key));
        (is_stray && value.starts_with([' ', '\t'])).then_some((line, key))
    })
}

/// The restricting key that all of a line's label is a slip for, if its value suits one.
fn slipped_key(format: Format, line: &str, next: &str) -> Option<&'static str> {
    let (label, value) = match line.trim_end().strip_suffix(':') {
        Some(label) => (label, next),
        None => line.rsplit_once(": ")?,
    };
    let is_label = label.len() < 32 && !label.trim_start().starts_with('#');
    if is_label && is_restriction(format, value) { meant(format, label) } else { None }
}

/// Whether a line has `key` as a key, and not as a word of prose.
fn has_as_key(format: Format, key: &str, line: &str, next: &str) -> bool {
    if !line.contains(key) || line.trim_start().starts_with('#') {
        return false;
    }
    let first = line.len() - line.trim_start_matches(|c: char| !c.is_alphanumeric()).len();
    line.match_indices(key).take(64).any(|(start, _)| {
        let after = line[start + key.len()..].trim_start_matches(['"', '\'', ' ']);
        match after.strip_prefix([':', '=']) {
            Some(_) if start == first && key.to_ascii_lowercase().ends_with("tools") => true,
            Some(value) => is_restriction(format, if value.trim().is_empty() { next } else { value }),
            // The colon is lost, or something else stands for it.
            None if start == 0 => {
                let rest = after.split_once(' ').map_or(next, |(_, rest)| rest);
                is_restriction(format, after) || is_restriction(format, rest)
            }
            None => false,
        }
    })
}

/// Whether a text starts as the value of a restricting key does.
fn is_restriction(format: Format, value: &str) -> bool {
    const WORDS: &[&str] =
        &["plan", "dontAsk", "deny", "ask", "true", "false", "worktree", "read-only", "untrusted", "PreToolUse"];
    let value = value.trim_start_matches(|c: char| !c.is_alphanumeric() && !"[{*".contains(c));
    let word = value.split([',', '(', ':', '"', '\'']).next().unwrap_or_default().trim();
    let is_amount = word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains(' ');
    let is_star = value.starts_with('*') && !value.starts_with("**");
    is_amount
        || is_star
        || value.starts_with(['[', '{'])
        || super::has_tool(format, word)
        || WORDS.iter().any(|known| same_word(known, word))
}
