//! Claude Code's `.claude/agents` and `.claude/settings.json`. Its lists of tools and its hooks are read by the shared modules.

use std::fmt::Display;

use depute_config::{Access, IsolationMode, PermissionMode};

use super::{Format, Keys, lists};
use crate::{
    diagnostic::Finding,
    draft::{Draft, steps},
    syntax::{Node, same_word},
};

pub(super) const KEYS: Keys = Keys {
    restricting: &["tools", "permissionMode", "hooks", "isolation", "maxTurns"],
    other: &["background", "effort", "skills", "omitClaudeMd"],
    unused: &["color", "memory", "mcpServers", "initialPrompt", "disable-model-invocation"],
};

pub(super) fn read(draft: &mut Draft<'_>) -> Result<(), Finding> {
    draft.agent.permission_mode = or_strictest(draft, "permissionMode", mode, PermissionMode::Plan)?;
    draft.agent.isolation = or_strictest(draft, "isolation", isolation, IsolationMode::Worktree)?.unwrap_or_default();
    draft.agent.max_steps = draft.strict("maxTurns", steps)?;
    draft.agent.background = draft.lenient("background", Node::flag).unwrap_or_default();
    draft.agent.project_instructions = !draft.lenient("omitClaudeMd", Node::flag).unwrap_or_default();
    let skills = draft.lenient("skills", Node::names).unwrap_or_default();
    draft.agent.skills = skills.into_iter().map(|(_, name)| name).collect();
    draft.agent.effort = draft.lenient("effort", |node| node.parsed(str::parse));
    Ok(())
}

/// Reads a settings file's denials and asks.
pub(crate) fn read_settings(draft: &mut Draft<'_>) -> Result<(), Finding> {
    for permissions in draft.all(&["permissions"]) {
        for field in permissions.fields()? {
            let is_named = |access: &Access| same_word(access.as_str(), &field.key);
            let Some(access) = [Access::Deny, Access::Ask].into_iter().find(is_named) else { continue };
            let rule = |item: &Node| match item.text()? {
                text if text.contains('(') && !text.ends_with(')') => {
                    Err(item.expected("a rule that ends with its `)`"))
                }
                text => Ok((item.at, text.to_owned())),
            };
            let rules = field.node.items()?.iter().filter(|item| !item.is_blank()).map(rule);
            lists::deny_or_ask(Some(Format::ClaudeCode), access, rules.collect::<Result<_, _>>()?, draft);
        }
    }
    Ok(())
}

/// Reads a keyword, and takes one that it does not know for the `strictest`.
fn or_strictest<T: Display>(
    draft: &mut Draft<'_>,
    key: &str,
    read: fn(&Node) -> Result<T, Finding>,
    strictest: T,
) -> Result<Option<T>, Finding> {
    let Some(node) = draft.one(key)? else { return Ok(None) };
    match read(node) {
        Ok(value) => Ok(Some(value)),
        Err(finding) => {
            draft.warn_of(finding, &format!("`{key}` is taken as `{strictest}`"));
            Ok(Some(strictest))
        }
    }
}

fn mode(node: &Node) -> Result<PermissionMode, Finding> {
    let text = node.text()?;
    // In these, calls are approved by a person or a classifier.
    if ["auto", "manual", "ask"].iter().any(|word| same_word(word, text)) {
        return Ok(PermissionMode::Default);
    }
    let found = PermissionMode::ALL.iter().find(|mode| same_word(mode.as_str(), text));
    found.copied().ok_or_else(|| node.expected("`plan`, `dontAsk`, `default`, `acceptEdits` or `bypassPermissions`"))
}

fn isolation(node: &Node) -> Result<IsolationMode, Finding> {
    if node.is_blank() { Ok(IsolationMode::None) } else { node.parsed(str::parse) }
}
