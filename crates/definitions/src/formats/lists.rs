//! Lists of tools to allow or deny, as Claude Code, Gemini CLI and Copilot write them.

use depute_config::{
    Access, ToolRule, ToolRules,
    patterns::{FileUse, PathPattern},
};

use crate::{
    Format,
    diagnostic::{Finding, Place},
    draft::Draft,
    file_tools,
    names::{self, COPILOT_SETS, DELEGATION, NOTHING},
    narrow::{self, ShellGlob, contains},
    paths::{self, ignore_list},
    syntax::{Node, Value},
    targets::{TargetRule, TargetRules},
};

/// The keys of lists that allow, and of those that deny. The products pass over all but the first of each, yet the
/// meaning of the others is plain.
pub(super) const ALLOWING: &[&str] = &["tools", "allowedTools", "allowed-tools", "allowed_tools"];
pub(super) const DENYING: &[&str] = &["disallowedTools", "disallowed-tools", "disallowed_tools", "excludeTools"];

pub(super) fn has_allowlist(draft: &Draft<'_>) -> bool {
    draft.all(ALLOWING).any(|node| !matches!(node.value, Value::Map(_)))
}

/// Applies every list in the header. Where there are several, a tool must pass them all.
pub(super) fn read(format: Format, draft: &mut Draft<'_>) -> Result<(), Finding> {
    // Codex has no names of its own.
    let column = Some(format).filter(|format| *format != Format::Codex);
    for node in draft.all(ALLOWING) {
        match &node.value {
            // Their own modules read these tables.
            Value::Map(_) if is_own_table(format, draft, node) => {}
            Value::Map(fields) => {
                let mut switched_on = Vec::new();
                for field in fields {
                    if field.node.flag().map_err(|_| node.expected("a list of tools"))? {
                        switched_on.push((field.at, field.key.clone()));
                    }
                }
                allow(column, node.at, switched_on, draft);
            }
            _ => allow(column, node.at, node.names()?, draft),
        }
        if node.is_blank() {
            draft.warn(node.at, "the list is blank, so the agent has no tools", "name some, or remove the key");
        }
    }
    for node in draft.all(DENYING) {
        deny_or_ask(column, Access::Deny, node.names()?, draft);
    }
    Ok(())
}

fn is_own_table(format: Format, draft: &Draft<'_>, node: &Node) -> bool {
    matches!(format, Format::OpenCode | Format::Codex) && draft.all(&["tools"]).any(|own| own.at == node.at)
}

/// One item of a list: `Bash(git *)` has the name `Bash` and the argument `git *`.
struct Item<'a> {
    name: &'a str,
    argument: Option<&'a str>,
}

impl<'a> Item<'a> {
    /// The items of a list, each with its place.
    fn all_in(format: Option<Format>, list: &'a [(Place, String)]) -> impl Iterator<Item = (Place, Self)> {
        list.iter().flat_map(move |(at, text)| Self::split(format, text).into_iter().map(|item| (*at, item)))
    }

    /// The items in a text. Some people part them with spaces alone.
    fn split(format: Option<Format>, text: &'a str) -> Vec<Self> {
        let mut depth = 0;
        let pieces = text.split(|c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c.is_whitespace() && depth == 0
        });
        let items: Vec<_> = pieces.filter(|piece| !piece.is_empty()).map(Self::new).collect();
        let is_tool = |item: &Self| connector(format, item.name).is_some() || !names::ours(None, item.name).is_empty();
        if items.len() > 1 && items.iter().all(is_tool) { items } else { vec![Self::new(text)] }
    }

    fn new(text: &'a str) -> Self {
        match text.strip_suffix(')').and_then(|text| text.split_once('(')) {
            Some((name, argument)) => Self { name: name.trim(), argument: Some(argument.trim()) },
            None => Self { name: text, argument: None },
        }
    }

    /// The argument, unless it says "everything".
    fn condition(&self) -> Option<&'a str> {
        self.argument.filter(|argument| !["*", "**"].contains(argument))
    }

    fn commands(&self, format: Option<Format>, condition: &str) -> ShellGlob {
        // Gemini CLI's argument is a prefix.
        let is_prefix = format == Some(Format::GeminiCli) && !condition.is_empty() && !condition.ends_with('*');
        // In a list of tools, `git:*` is the older spelling of `git *`.
        match condition.trim().strip_suffix(":*").or(is_prefix.then_some(condition)) {
            Some(start) => ShellGlob::new(&format!("{start} *")),
            None => ShellGlob::new(condition),
        }
    }

    fn targets(&self, allows: bool) -> impl Iterator<Item = TargetRule> {
        self.argument.unwrap_or("*").split(',').map(move |name| TargetRule::new(name.trim(), allows))
    }
}

/// Limits the agent to the tools and targets that a list names. The list begins at `start`.
fn allow(format: Option<Format>, start: Place, list: Vec<(Place, String)>, draft: &mut Draft<'_>) {
    let mut rules = Vec::new();
    let mut targets = TargetRules::new();
    let mut by_path = Vec::new();
    // The names that no tool stands for, and those that are another product's.
    let mut unused = Vec::new();
    let mut borrowed = Vec::new();
    for (at, item) in Item::all_in(format, &list) {
        if item.argument.is_none() && item.name == "*" {
            rules.push(ToolRule::any());
            targets.push(TargetRule::for_everyone(true));
            continue;
        }
        let name = item.name.strip_suffix("/*").filter(|set| COPILOT_SETS.contains(set)).unwrap_or(item.name);
        let mut ours = names::ours(format, name);
        if ours.is_empty() {
            ours = names::borrowed(name);
            if ours.first().is_some_and(|&tool| tool != NOTHING) {
                borrowed.push(item.name);
            }
        }
        match (ours.as_slice(), item.condition()) {
            ([DELEGATION, ..], _) => targets.extend(item.targets(true)),
            ([NOTHING, ..], _) => unused.push(item.name),
            ([], None) => match connector(format, name) {
                Some(found) => rules.extend(found),
                None => unused.push(item.name),
            },
            ([], Some(_)) => unused.push(item.name),
            (_, None) => rules.extend(ours.into_iter().map(ToolRule::named)),
            (["shell", ..], Some(glob)) => rules.extend(allowed_commands(at, glob, item.commands(format, glob), draft)),
            (["web_fetch", ..], Some(condition)) if let Some(rule) = for_domain(condition) => rules.push(rule),
            ([first, ..], Some(glob)) if file_tools::use_of(first).is_some() => match glob.parse::<PathPattern>() {
                Ok(pattern) => by_path.extend(ours.iter().map(|&tool| (tool, pattern.clone()))),
                Err(error) => draft.warn(at, format!("{error}, so it allows nothing"), "correct the pattern"),
            },
            (_, Some(condition)) => {
                let message = format!("`{name}` cannot be limited to `{condition}`, so this does not allow it");
                draft.warn(at, message, "allow the whole tool, or do without it");
            }
        }
    }
    allow_paths(&by_path, &mut rules, draft);
    if !borrowed.is_empty() {
        let message = format!("these are another product's names, and are taken as there: `{}`", borrowed.join("`, `"));
        draft.note(start, message, "write this product's own names, if the file is to work in it too");
    }
    if !unused.is_empty() {
        let message = format!("no tool here stands for `{}`", unused.join("`, `"));
        let fix = "check the spelling; a connector's tools are named with their server";
        if rules.is_empty() {
            draft.warn(start, message + ", so the agent has no tools", fix);
        } else {
            draft.note(start, message, fix);
        }
    }
    draft.limit(&ToolRules::allowing(rules));
    draft.limit_targets(targets);
}

/// The rule for Claude Code's `WebFetch(domain:HOST)`.
fn for_domain(condition: &str) -> Option<ToolRule> {
    let (kind, host) = condition.split_once(':')?;
    if !kind.trim().eq_ignore_ascii_case("domain") {
        return None;
    }
    format!("web_fetch({host})").parse().ok()
}

/// Adds to `allowed` each tool that a list names only with paths, and limits it to those.
fn allow_paths(by_path: &[(&str, PathPattern)], allowed: &mut Vec<ToolRule>, draft: &mut Draft<'_>) {
    for file_use in FileUse::ALL {
        for &tool in file_tools::tools_of(file_use) {
            let whole = ToolRule::named(tool);
            let patterns = by_path.iter().filter(|(name, _)| *name == tool);
            let rules: Vec<_> = patterns.map(|(_, pattern)| ToolRule::for_paths(file_use, pattern.clone())).collect();
            if rules.is_empty() || allowed.iter().any(|rule| contains(rule, &whole)) {
                continue;
            }
            // Each tool has a limit of its own, since the list may give the others of its group other paths.
            let limit = ToolRules::allowing(rules).then(Access::Deny, [whole.clone()]);
            draft.limit(&limit.then(Access::Allow, [ToolRule::any()]));
            allowed.push(whole);
        }
    }
}

/// The rule for a glob that allows, with a word on what it loses.
pub(super) fn allowed_commands(at: Place, written: &str, glob: ShellGlob, draft: &mut Draft<'_>) -> Option<ToolRule> {
    match &glob.within {
        _ if glob.is_exact() => {}
        Some(rule) => draft.note(at, format!("`{written}` is taken as `{rule}`"), WHOLE_WORDS),
        None => draft.warn(at, format!("`{written}` cannot be matched by words, so it allows nothing"), WHOLE_WORDS),
    }
    glob.within
}

/// The rule for a glob that denies or asks, with a warning if it takes more.
pub(super) fn restricted_commands(at: Place, written: &str, glob: ShellGlob, draft: &mut Draft<'_>) -> ToolRule {
    if !glob.is_exact() {
        let message = format!("`{written}` cannot be matched by words, so it holds for all of `{}`", glob.around);
        draft.warn(at, message, WHOLE_WORDS);
    }
    glob.around
}

const WHOLE_WORDS: &str = "write whole words and at most a final ` *`, as in `git push *`";

/// Limits what a list names to `access`, which denies or asks.
pub(super) fn deny_or_ask(format: Option<Format>, access: Access, list: Vec<(Place, String)>, draft: &mut Draft<'_>) {
    let mut rules = Vec::new();
    let mut targets = TargetRules::new();
    let mut reads = Vec::new();
    let mut writes = Vec::new();
    for (at, item) in Item::all_in(format, &list) {
        let is_known = !names::ours(format, item.name).is_empty();
        if !is_known && let Some(found) = connector(format, item.name) {
            rules.extend(found);
            continue;
        }
        if !is_known && item.name.contains('*') {
            rules.extend(by_wildcard(format, item.name, &mut targets));
            continue;
        }
        let ours = names::resembling(format, item.name);
        if let (["shell", ..], Some(glob)) = (ours.as_slice(), item.condition()) {
            rules.push(restricted_commands(at, glob, item.commands(format, glob), draft));
            continue;
        }
        if ours.contains(&DELEGATION) {
            // A delegation cannot wait for approval, so an ask denies it.
            targets.extend(item.targets(false));
        }
        let tools: Vec<_> = ours.into_iter().filter(|ours| names::is_tool(ours)).collect();
        let name = item.name;
        if !is_known && tools.is_empty() {
            draft.note(at, format!("no tool here stands for `{name}`"), "check the spelling");
        } else if !is_known {
            draft.warn(at, format!("`{name}` is taken to {access} `{}`", tools.join("`, `")), "check the spelling");
        }
        for tool in tools {
            // A path holds for the tool's whole group: `grep` shows what `read_file` would.
            match (item.condition(), file_tools::use_of(tool)) {
                (Some(glob), Some(FileUse::Read)) => reads.push((at, paths::claude_denial(glob))),
                (Some(glob), Some(FileUse::Write)) => writes.push((at, paths::claude_denial(glob))),
                (Some(condition), None) if let ("web_fetch", Some(rule)) = (tool, for_domain(condition)) => {
                    rules.push(rule)
                }
                (Some(condition), None) => {
                    let message =
                        format!("`{name}` cannot be limited by `{condition}`, so this holds for all of `{tool}`");
                    draft.warn(at, message, "name the whole tool, or remove the rule");
                    rules.push(ToolRule::named(tool));
                }
                (None, _) => rules.push(ToolRule::named(tool)),
            }
        }
        if !is_known {
            // It may be a tool of the host's.
            rules.push(ToolRule::named(name));
        }
    }
    ignore_list::limit(FileUse::Read, access, reads, draft);
    ignore_list::limit(FileUse::Write, access, writes, draft);
    draft.limit(&narrow::except(access, rules));
    draft.limit_targets(targets.into_iter().chain([TargetRule::for_everyone(true)]));
}

/// What a denial such as `Web*` covers.
fn by_wildcard(format: Option<Format>, glob: &str, targets: &mut TargetRules) -> Vec<ToolRule> {
    let matcher = wildmatch::WildMatch::new_case_insensitive(glob);
    let matched = names::tools(format).filter(|(theirs, _)| matcher.matches(theirs)).map(|(_, ours)| ours);
    let ours: Vec<_> = matched.chain(names::resembling(format, glob)).collect();
    if ours.contains(&DELEGATION) {
        targets.push(TargetRule::for_everyone(false));
    }
    let start = glob.split('*').next().unwrap_or_default();
    let rest = if start.is_empty() && glob != "*" { "mcp__*".to_owned() } else { format!("{start}*") };
    let tools = ours.into_iter().filter(|ours| names::is_tool(ours));
    tools.map(ToolRule::named).chain([ToolRule::named(rest)]).collect()
}

/// The rules for a connector's tool or tools, if `name` is spelled as one.
fn connector(format: Option<Format>, name: &str) -> Option<Vec<ToolRule>> {
    let one = |name: &str| Some(vec![name.parse().ok()?]);
    match (format, name.split_once('/')) {
        _ if name.starts_with("mcp__") => one(name),
        (Some(Format::Copilot), Some((set, _))) if COPILOT_SETS.contains(&set) => None,
        (Some(Format::Copilot), Some((server, "*"))) => one(&format!("mcp__{server}")),
        (Some(Format::Copilot), Some((server, tool))) => one(&format!("mcp__{server}__{tool}")),
        (Some(Format::GeminiCli), _) if name.contains("__") => one(&format!("mcp__{name}")),
        (Some(Format::GeminiCli), _) => name.strip_prefix("mcp_").map(joined_connector),
        _ => None,
    }
}

/// Every reading of `server_tool`, where either name may hold a `_` itself.
pub(super) fn joined_connector(name: &str) -> Vec<ToolRule> {
    let cuts = name.match_indices('_').take(16).map(|(cut, _)| format!("mcp__{}__{}", &name[..cut], &name[cut + 1..]));
    let whole = (name.ends_with('*') && !name.ends_with("_*")).then(|| format!("mcp__{name}"));
    cuts.chain(whole).filter_map(|rule| rule.parse().ok()).collect()
}
