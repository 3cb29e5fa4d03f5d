//! A tool that a hook guards is withheld, unless that hook will be run.

use depute_config::{ToolRule, trust::Trust};

use crate::{
    Format,
    claude_hooks::read::Runnable,
    diagnostic::Place,
    draft::Draft,
    names::{self, DELEGATION, NOTHING, is_slip},
    syntax::{Node, Value, letters},
};

/// The events at which a hook can stop a call.
const GUARDING: &[&str] = &["pretooluse", "permissionrequest", "beforetool"];

const UNTRUSTED: &str = "hooks are not run until they are trusted";
const HOW_TO_TRUST: &str = "read them, then run `depute trust`";

/// A matcher of hooks that can stop a call.
struct Guard<'a> {
    /// What holds the matcher and the hooks.
    group: &'a Node,
    /// `*` if it is missing or unreadable.
    matcher: &'a str,
}

/// Takes the hooks that can be run into the draft, and withholds the tools that any others guard.
pub(crate) fn read(draft: &mut Draft<'_>) {
    let mut runnable = Runnable::default();
    if let Some((file, site)) = draft.hook_site {
        for hooks in draft.all(&["hooks"]) {
            runnable.add(hooks);
        }
        draft.hooks = runnable.of_file(file, site);
    }
    // `None` if the file has no hook that this host could run.
    let is_trusted = draft.hooks.as_ref().map(|hooks| hooks.trust() == Trust::Trusted);
    for hooks in draft.all(&["hooks"]) {
        let (can_run, cannot_run): (Vec<_>, Vec<_>) =
            guards_in(hooks).into_iter().partition(|guard| runnable.has_all_of(guard.group));
        let fix = "say it with a rule instead, such as `Bash(git diff *)` or `Edit(docs/**)`";
        let why = if is_trusted.is_some() { "some of the hooks cannot be run" } else { "hooks are not run" };
        withhold(draft, hooks.at, &cannot_run, why, fix);

        let instead = "put what they do in the instructions, if it matters";
        match is_trusted {
            None if cannot_run.is_empty() => draft.note(hooks.at, why, instead),
            None => {}
            Some(false) if can_run.is_empty() => draft.note(hooks.at, UNTRUSTED, HOW_TO_TRUST),
            Some(false) => withhold(draft, hooks.at, &can_run, UNTRUSTED, HOW_TO_TRUST),
            Some(true) => {
                withhold_search(draft, hooks.at, &can_run);
                warn_of_misspelled_tools(draft, &can_run);
                if runnable.has_left_some_out && cannot_run.is_empty() {
                    draft.note(hooks.at, why, instead);
                }
            }
        }
    }
}

fn withhold(draft: &mut Draft<'_>, at: Place, guards: &[Guard<'_>], why: &str, fix: &str) {
    let mut withheld = guarded_tools(guards);
    if withheld.iter().any(|tool| ["*", DELEGATION].contains(&tool.as_str())) {
        draft.forbid_delegation();
    }
    withheld.retain(|tool| tool != NOTHING);
    if !withheld.is_empty() {
        draft.warn(at, format!("{why}, so what they guard is withheld: `{}`", withheld.join("`, `")), fix);
        draft.deny(withheld.into_iter().filter(|tool| tool != DELEGATION).map(ToolRule::named));
    }
}

/// The provider searches by itself, so even a hook that runs cannot guard that.
fn withhold_search(draft: &mut Draft<'_>, at: Place, guards: &[Guard<'_>]) {
    const SEARCH: &str = "web_search";
    if guarded_tools(guards).iter().any(|tool| ["*", SEARCH].contains(&tool.as_str())) {
        let message = format!("no hook sees the provider's own search, so `{SEARCH}` is withheld");
        draft.note(at, message, "let the matcher list the tools that it is for");
        draft.deny([ToolRule::named(SEARCH)]);
    }
}

/// In Claude Code, too, such a guard never runs, and nothing says so.
fn warn_of_misspelled_tools(draft: &mut Draft<'_>, guards: &[Guard<'_>]) {
    let known = || names::tools(Some(Format::ClaudeCode)).map(|(theirs, _)| theirs);
    for Guard { group, matcher } in guards {
        let is_plain = |name: &&str| name.chars().all(char::is_alphanumeric);
        for name in matcher.split(['|', ',']).map(str::trim).filter(is_plain) {
            let meant = known().find(|tool| is_slip(&name.to_lowercase(), &tool.to_lowercase()));
            if let Some(meant) = meant
                && !known().any(|tool| tool == name)
            {
                draft.warn(
                    group.at,
                    format!("`{name}` matches no tool, so it guards nothing"),
                    format!("write `{meant}`"),
                );
            }
        }
    }
}

fn guarded_tools(guards: &[Guard<'_>]) -> Vec<String> {
    guards.iter().flat_map(|guard| guard.matcher.split(['|', ','])).flat_map(tools).collect()
}

fn guards_in(hooks: &Node) -> Vec<Guard<'_>> {
    let mut guards = Vec::new();
    find_guards(hooks, &mut guards);
    // A matcher with no event above it may be for any.
    for group in hooks.items().unwrap_or_default() {
        if let Some(matcher) = matcher_of(group) {
            guards.push(Guard { group, matcher });
        }
    }
    if hooks.get("matcher").is_some() {
        guards.push(Guard { group: hooks, matcher: "*" });
    }
    guards
}

fn matcher_of(group: &Node) -> Option<&str> {
    group.get("matcher")?.text().ok()
}

/// Finds the guards at any depth. Whatever names a guarding event counts, and so does what cannot be read.
fn find_guards<'a>(node: &'a Node, found: &mut Vec<Guard<'a>>) {
    let is_guarding = |text: &str| {
        let text: String = letters(text).collect();
        GUARDING.iter().any(|event| text.contains(event) || is_slip(&text, event))
    };
    let guard = |group: &'a Node| Guard { group, matcher: matcher_of(group).unwrap_or("*") };
    match &node.value {
        Value::Map(events) => {
            for event in events {
                match &event.node.value {
                    Value::List(hooks) if is_guarding(&event.key) => found.extend(hooks.iter().map(guard)),
                    _ if is_guarding(&event.key) => found.push(guard(&event.node)),
                    _ => find_guards(&event.node, found),
                }
            }
        }
        Value::List(items) => {
            for item in items {
                find_guards(item, found);
            }
        }
        Value::Text(text) if is_guarding(text) => found.push(guard(node)),
        Value::Text(_) => {}
        Value::Broken(_) => found.push(guard(node)),
    }
}

/// Our names for what one alternative of a matcher may match. It is a regular expression, so an odd one matches all.
fn tools(matcher: &str) -> Vec<String> {
    let name = matcher.trim().trim_start_matches('^').trim_end_matches('$');
    let is_plain = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if let Some(rest) = name.strip_prefix("mcp__") {
        let start = rest.strip_suffix(".*").unwrap_or(rest);
        return vec![format!("mcp__{}*", if is_plain(start) { start } else { "" })];
    }
    if !is_plain(name) {
        return vec!["*".into()];
    }
    match names::resembling(Some(Format::ClaudeCode), name).as_slice() {
        [] => vec![name.to_owned()],
        ours => ours.iter().map(|&ours| ours.to_owned()).collect(),
    }
}
