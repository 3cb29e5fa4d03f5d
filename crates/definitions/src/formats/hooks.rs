//! Hooks are never run, so a tool that one guards is withheld.

use depute_config::ToolRule;

use crate::{
    Format,
    draft::Draft,
    names::{self, DELEGATION, NOTHING, is_slip},
    syntax::{Node, Value, letters},
};

/// The events at which a hook can stop a call.
const GUARDING: &[&str] = &["pretooluse", "permissionrequest", "beforetool"];

pub(crate) fn read(draft: &mut Draft<'_>) {
    for hooks in draft.all(&["hooks"]) {
        let mut matchers = Vec::new();
        find_guards(hooks, &mut matchers);
        // A matcher with no event above it may be for any.
        if let Value::List(items) = &hooks.value {
            matchers.extend(items.iter().filter_map(|hook| hook.get("matcher")?.text().ok()));
        }
        matchers.extend(hooks.get("matcher").map(|_| "*"));
        if matchers.is_empty() {
            draft.note(hooks.at, "hooks are not run", "put what they do in the instructions, if it matters");
            continue;
        }
        let guarded: Vec<_> = matchers.iter().flat_map(|matcher| matcher.split(['|', ','])).flat_map(tools).collect();
        if guarded.iter().any(|tool| ["*", DELEGATION].contains(&tool.as_str())) {
            draft.limit_targets([]);
        }
        let withheld: Vec<_> = guarded.into_iter().filter(|tool| tool != NOTHING).collect();
        if !withheld.is_empty() {
            let message = format!("hooks are not run, so what they guard is withheld: `{}`", withheld.join("`, `"));
            draft.warn(hooks.at, message, "say it with a rule instead, such as `Bash(git diff *)` or `Edit(docs/**)`");
        }
        draft.deny(withheld.into_iter().filter(|tool| tool != DELEGATION).map(ToolRule::named));
    }
}

/// Collects the matcher of each guarding hook, and `*` for one whose matcher is missing or unreadable.
fn find_guards<'a>(node: &'a Node, matchers: &mut Vec<&'a str>) {
    let guards = |text: &str| {
        let text: String = letters(text).collect();
        GUARDING.iter().any(|event| text.contains(event) || is_slip(&text, event))
    };
    let matcher = |hook: &'a Node| hook.get("matcher").and_then(|matcher| matcher.text().ok()).unwrap_or("*");
    match &node.value {
        Value::Map(events) => {
            for event in events {
                match &event.node.value {
                    Value::List(hooks) if guards(&event.key) => matchers.extend(hooks.iter().map(matcher)),
                    _ if guards(&event.key) => matchers.push(matcher(&event.node)),
                    _ => find_guards(&event.node, matchers),
                }
            }
        }
        Value::List(items) => items.iter().for_each(|item| find_guards(item, matchers)),
        Value::Text(text) => matchers.extend(guards(text).then_some("*")),
        Value::Broken(_) => matchers.push("*"),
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
