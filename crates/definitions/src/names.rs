//! Other products' names for tools and models. `docs/definitions.md` publishes both tables.

use depute_config::ModelSelector;

use crate::Format;

/// The row of the tools that start another agent.
pub(crate) const DELEGATION: &str = "delegation";
/// The row of the tools that have no counterpart. Listing them keeps `TodoWrite` from passing for a slip of `Write`.
pub(crate) const NOTHING: &str = "nothing";

const COLUMNS: [Format; 4] = [Format::ClaudeCode, Format::OpenCode, Format::GeminiCli, Format::Copilot];

/// Our name, then each of the `COLUMNS`' names with spaces between. A name may stand in several rows.
const TOOLS: &[(&str, [&str; 4])] = &[
    (
        "read_file",
        [
            "Read NotebookRead",
            "read",
            "read_file read_many_files",
            "read view NotebookRead readFile read/readFile search/readFile codebase search/codebase",
        ],
    ),
    (
        "glob",
        [
            "Glob LS",
            "glob",
            "glob list_directory",
            "search Glob Grep codebase search/codebase fileSearch search/fileSearch search/listDirectory",
        ],
    ),
    (
        "grep",
        [
            "Grep",
            "grep",
            "grep_search search_file_content",
            "search Glob Grep codebase search/codebase textSearch search/textSearch",
        ],
    ),
    (
        "write_file",
        [
            "Write",
            "edit write patch multiedit apply_patch",
            "write_file",
            "edit Write MultiEdit NotebookEdit editFiles edit/editFiles create createFile edit/createFile",
        ],
    ),
    (
        "edit_file",
        [
            "Edit MultiEdit",
            "edit write patch multiedit apply_patch",
            "replace",
            "edit Write MultiEdit NotebookEdit editFiles edit/editFiles",
        ],
    ),
    (
        "shell",
        [
            "Bash",
            "bash",
            "run_shell_command",
            "execute shell Bash powershell runCommands runInTerminal execute/runInTerminal runCommands/runInTerminal",
        ],
    ),
    ("web_fetch", ["WebFetch", "webfetch", "web_fetch", "web WebFetch fetch web/fetch"]),
    ("web_search", ["WebSearch", "websearch", "google_web_search", "web WebSearch WebFetch"]),
    ("skill", ["Skill", "skill", "activate_skill", ""]),
    (DELEGATION, ["Agent Task", "task", "", "agent custom-agent Task runSubagent agent/runSubagent"]),
    (
        NOTHING,
        [
            "NotebookEdit TodoWrite TodoRead BashOutput KillShell KillBash PowerShell LSP",
            "list batch lsp question todowrite todoread codesearch external_directory doom_loop",
            "write_todos save_memory",
            "todo TodoWrite",
        ],
    ),
];

/// Copilot's own tool sets. `SET/tool` names a built-in tool, not a connector's.
pub(crate) const COPILOT_SETS: &[&str] =
    &["agent", "browser", "edit", "execute", "read", "runCommands", "runTasks", "search", "vscode", "web"];

/// How a model's name starts, once in lower case with hyphens, and what is put before it.
const MODELS: &[(&str, &str)] = &[
    ("claude-", "anthropic/"),
    ("gpt-", "openai/"),
    ("o1", "openai/"),
    ("o3", "openai/"),
    ("o4", "openai/"),
    ("gemini-", "gemini/"),
];

/// Whether one of our names in the table is a tool's, and not [`DELEGATION`] or [`NOTHING`].
pub(crate) fn is_tool(ours: &str) -> bool {
    ours != DELEGATION && ours != NOTHING
}

/// Each of a format's tool names with our name for it, or those of all formats.
pub(crate) fn tools(format: Option<Format>) -> impl Iterator<Item = (&'static str, &'static str)> {
    TOOLS.iter().flat_map(move |(ours, cells)| {
        let cells = COLUMNS.iter().zip(cells).filter(move |(column, _)| format.is_none_or(|format| format == **column));
        cells.flat_map(|(_, cell)| cell.split_ascii_whitespace()).map(|theirs| (theirs, *ours))
    })
}

/// Our names for one of a format's, in any letter case.
pub(crate) fn ours(format: Option<Format>, name: &str) -> Vec<&'static str> {
    tools(format).filter(|(theirs, _)| theirs.eq_ignore_ascii_case(name)).map(|(_, ours)| ours).collect()
}

/// Our names for one that a file's own product does not have, but another does, or we do. People copy agents from
/// product to product. Where those differ on the name, it gives only what it gives in all of them.
pub(crate) fn borrowed(name: &str) -> Vec<&'static str> {
    let meanings = COLUMNS.iter().map(|&format| ours(Some(format), name)).filter(|meaning| !meaning.is_empty());
    let shared = meanings.reduce(|mut shared, meaning| {
        shared.retain(|tool| meaning.contains(tool));
        shared
    });
    if let Some(shared) = shared {
        return shared;
    }
    // Those of our names that no product has, such as `edit_file`. The `_` keeps out the rows that are no tools.
    TOOLS.iter().map(|(ours, _)| *ours).filter(|ours| ours.contains('_') && ours.eq_ignore_ascii_case(name)).collect()
}

/// Our names for whatever `name` could have been meant as: another product's name, a slip or a fragment.
/// This is for denials, where too much is the safe side.
pub(crate) fn resembling(format: Option<Format>, name: &str) -> Vec<&'static str> {
    let exact = [format, None].into_iter().map(|format| ours(format, name)).find(|found| !found.is_empty());
    if let Some(exact) = exact {
        return exact;
    }
    let name = name.to_ascii_lowercase();
    let joined: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
    let pieces = || name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').chain([joined.as_str()]);
    let close = |(theirs, ours): &(&str, &str)| {
        let theirs = theirs.to_ascii_lowercase();
        let is_fragment = |piece: &str| piece.len() > 1 && (theirs.starts_with(piece) || theirs.ends_with(piece));
        pieces().any(|piece| piece == *ours || is_fragment(piece) || is_slip(piece, &theirs))
    };
    let mut found: Vec<_> = tools(format).filter(close).map(|(_, ours)| ours).collect();
    found.dedup();
    found
}

/// Whether `word` is `of` but for one slip of the fingers, or two in a long word.
pub(crate) fn is_slip(word: &str, of: &str) -> bool {
    let allowed = if of.len() > 7 { 2 } else { 1 };
    word.len().abs_diff(of.len()) <= 4 && strsim::osa_distance(word, of) <= allowed
}

/// A chain that takes a vendor's model where that vendor is registered, and the parent's otherwise.
pub(crate) fn models<'a>(written: impl Iterator<Item = &'a str>) -> Option<ModelSelector> {
    let mut chain: Vec<_> = written.filter_map(model).collect();
    if chain.iter().any(|name| name.contains('/')) {
        chain.push("inherit".into());
    }
    ModelSelector::chain(chain)
}

/// Our name for a model as another product's file has it. `None` if it stands for the parent's.
fn model(written: &str) -> Option<String> {
    // Copilot adds ` (copilot)`, and Claude Code `[1m]`.
    let written = written.split(['(', '[']).next()?.trim();
    let written = match written.split_once('/') {
        Some(("github-copilot", model)) => model,
        Some(("google", model)) => return Some(format!("gemini/{model}")),
        Some(_) => return Some(written.to_owned()),
        None => written,
    };
    let name = written.to_ascii_lowercase().replace(' ', "-");
    if ["", "inherit", "default", "auto"].contains(&name.as_str()) {
        return None;
    }
    let family = ["sonnet", "opus", "haiku"].into_iter().find(|family| name.contains(family));
    match (MODELS.iter().find(|(start, _)| name.starts_with(start)), family) {
        (Some((_, provider)), None) => Some(format!("{provider}{name}")),
        (Some((start, provider)), Some(family)) => match name.strip_prefix(&format!("{start}{family}-")) {
            Some("4") => Some(format!("{provider}{name}-0")),
            Some(_) => Some(format!("{provider}{}", name.replace('.', "-"))),
            // `Claude 3.5 Sonnet` is no id of the API's.
            None => Some(family.to_owned()),
        },
        (None, Some(family)) if name == family => Some(name),
        (None, _) => Some(written.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manual() -> String {
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/definitions.md")).unwrap()
    }

    /// The cells of the table that has this first heading, less their backquotes.
    fn table(heading: &str) -> Vec<Vec<String>> {
        let cells = |row: &str| row.trim_matches('|').split('|').map(|cell| cell.trim().replace('`', "")).collect();
        let manual = manual();
        let rows = manual.lines().skip_while(|line| !line.starts_with(&format!("| {heading} |"))).skip(2);
        rows.take_while(|line| line.starts_with('|')).map(cells).collect()
    }

    #[test]
    fn the_manual_has_the_table_of_tools() {
        let row = |(ours, cells): &(&str, [&str; 4])| [*ours].iter().chain(cells).map(|&cell| cell.into()).collect();
        assert_eq!(table("Depute"), TOOLS.iter().map(row).collect::<Vec<Vec<String>>>());
    }

    #[test]
    fn the_manual_has_a_true_example_of_each_model_rule() {
        let rows = table("written");
        for row in &rows {
            let chain = models([row[0].as_str()].into_iter());
            assert_eq!(chain.map_or("the parent's".into(), |chain| chain.to_string()), row[1]);
        }
        let manual = manual();
        for (start, provider) in MODELS {
            assert!(manual.contains(&format!("`{start}`")), "{start}");
            assert!(rows.iter().any(|row| row[1].starts_with(provider)), "{provider}");
        }
    }
}
