//! What each product's keys mean: one module for each product, and four for what they share.

pub(crate) mod claude;
mod codex;
mod copilot;
mod gemini;
pub(crate) mod hooks;
mod keys;
mod lists;
mod native;
pub(crate) mod opencode;
mod strays;
mod verification;

use depute_config::ToolRules;

use crate::{
    Format, Targets,
    diagnostic::Finding,
    draft::Draft,
    names,
    syntax::{Field, Node, markdown::Parts, same_word},
};

const MARKDOWN: [Format; 5] =
    [Format::Native, Format::ClaudeCode, Format::GeminiCli, Format::OpenCode, Format::Copilot];

/// The keys of one format.
struct Keys {
    /// The keys that take something from the agent, and so must not be misspelled or mislaid.
    restricting: &'static [&'static str],
    /// The others that are read.
    other: &'static [&'static str],
    /// The keys that restrict nothing and have no use here.
    unused: &'static [&'static str],
}

impl Keys {
    fn of(format: Format) -> &'static Self {
        match format {
            Format::Native => &native::KEYS,
            Format::ClaudeCode => &claude::KEYS,
            Format::Codex => &codex::KEYS,
            Format::OpenCode => &opencode::KEYS,
            Format::GeminiCli => &gemini::KEYS,
            Format::Copilot => &copilot::KEYS,
        }
    }
}

fn restricting_keys(format: Format) -> impl Iterator<Item = &'static str> {
    let lists = lists::ALLOWING.iter().chain(lists::DENYING).filter(move |_| format != Format::Native);
    Keys::of(format).restricting.iter().chain(lists).copied()
}

fn read_keys(format: Format) -> impl Iterator<Item = &'static str> {
    ["name", "description", "model"].iter().chain(Keys::of(format).other).copied().chain(restricting_keys(format))
}

fn knows(format: Format, key: &str) -> bool {
    read_keys(format).chain(Keys::of(format).unused.iter().copied()).any(|known| same_word(known, key))
}

/// Whether the format spells a tool exactly so.
fn has_tool(format: Format, name: &str) -> bool {
    match format {
        Format::Native => native::TOOLS.contains(&name),
        _ => names::tools(Some(format)).any(|(theirs, _)| theirs == name),
    }
}

/// Whether a key is one that the format reads, or a slip for one that restricts. Unset, any Markdown format counts.
pub(crate) fn matters(format: Option<Format>, key: &str) -> bool {
    let matters =
        |format: Format| read_keys(format).any(|known| same_word(known, key)) || keys::meant(format, key).is_some();
    format.map_or_else(|| MARKDOWN.into_iter().any(matters), matters)
}

/// The Markdown format that knows the most of a header's keys and tool names, ours winning a tie.
pub(crate) fn guess(fields: &[Field]) -> Format {
    // Any other reading would lose a limit that only we have.
    let only_ours = |key: &str| {
        verification::OWN_KEYS.contains(&key)
            || (native::KEYS.restricting.contains(&key) && !knows(Format::ClaudeCode, key))
    };
    if fields.iter().any(|field| only_ours(&field.key)) {
        return Format::Native;
    }
    let tools = fields.iter().find(|field| same_word(&field.key, "tools")).map(|field| &field.node);
    let listed = tools.and_then(|node| node.names().ok()).unwrap_or_default();
    let is_table = tools.is_some_and(|node| node.fields().is_ok_and(|fields| !fields.is_empty()));
    let score = |format: &Format| {
        let keys = fields.iter().filter(|field| knows(*format, &field.key)).count();
        let tools = listed.iter().filter(|(_, name)| has_tool(*format, name.split('(').next().unwrap_or(name))).count();
        keys + tools + usize::from(is_table && *format == Format::OpenCode)
    };
    // Of equal scores `max_by_key` takes the last, which from the end is ours.
    MARKDOWN.into_iter().rev().max_by_key(score).unwrap_or(Format::Native)
}

/// Formats differ most in what a missing list of tools means, so a guess never settles that.
pub(crate) fn distrust_guess(format: Format, draft: &mut Draft<'_>) {
    if format != Format::Native && !lists::has_allowlist(draft) {
        draft.limit_to_reading();
        draft.forbid_delegation();
        let fix = "list its tools, or keep it in a folder named as its product's is, such as `.claude/agents`";
        draft.warn(None, "the file lists no tools and its folder does not tell its format, so it only reads", fix);
    }
}

/// Fills a draft from its header.
pub(crate) fn read(format: Format, parts: &Parts<'_>, draft: &mut Draft<'_>) -> Result<(), Finding> {
    draft.agent.format = Some(format);
    draft.read_description();
    let read = match format {
        Format::Native => return native::read(draft).and_then(|()| strays::check(format, parts, draft)),
        Format::ClaudeCode => claude::read,
        Format::Codex => codex::read,
        Format::OpenCode => opencode::read,
        Format::GeminiCli => gemini::read,
        Format::Copilot => copilot::read,
    };
    // In every other product an agent starts with all that its parent has.
    draft.agent.tools = ToolRules::everything();
    draft.agent.can_delegate_to = Targets::All;
    let models = draft.lenient("model", Node::names).unwrap_or_default();
    draft.agent.model = names::models(models.iter().map(|(_, name)| name.as_str()));
    keys::check(format, draft)?;
    lists::read(format, draft)?;
    read(draft)?;
    hooks::read(draft);
    strays::check(format, parts, draft)
}
