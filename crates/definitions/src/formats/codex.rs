//! Codex's `.codex/agents`: each file is a layer of that product's settings.

use depute_config::{Access, PermissionMode, ToolRule};

use super::Keys;
use crate::{
    diagnostic::Finding,
    draft::Draft,
    narrow::{self, WRITING},
    syntax::{Field, Node, Value, same_word},
    targets::TargetRule,
};

pub(super) const KEYS: Keys = Keys {
    restricting: &["sandbox_mode", "approval_policy", "web_search", "hooks"],
    other: &["developer_instructions", "model_reasoning_effort", "features", "mcp_servers"],
    // The shell's sandbox and environment are the host's to set.
    unused: &["nickname_candidates", "model_verbosity", "model_reasoning_summary", "skills", "sandbox_workspace_write"],
};

pub(super) fn read(draft: &mut Draft<'_>) -> Result<(), Finding> {
    match draft.strict("developer_instructions", Node::text)? {
        Some(text) => draft.agent.instructions = text.into(),
        None => draft.warn(None, "the agent has no instructions", "add `developer_instructions`"),
    }
    draft.agent.effort = draft.lenient("model_reasoning_effort", |node| node.parsed(str::parse));
    if has_strict_value(draft, "sandbox_mode", "read-only", &["workspace-write", "danger-full-access"])? {
        // Our shell may write its folder, so it goes too. The mode holds back connectors' tools that write.
        draft.deny(narrow::named(WRITING));
        draft.agent.permission_mode = Some(PermissionMode::Plan);
    }
    if has_strict_value(draft, "approval_policy", "untrusted", &["on-request", "on-failure", "never"])? {
        draft.limit(&narrow::except(Access::Ask, narrow::named(WRITING)));
    }
    let is_off = |table: &str, key: &str| match draft.one(table)?.and_then(|table| table.get(key)) {
        Some(Node { value: Value::Map(_), .. }) | None => Ok(false),
        Some(switch) => switch.flag().map(|on| !on),
    };
    let no_search = has_strict_value(draft, "web_search", "disabled", &["cached", "live", "indexed"])?
        || is_off("tools", "web_search")?
        || is_off("features", "web_search_request")?;
    let no_shell = is_off("features", "shell_tool")?;
    let no_agents = is_off("features", "multi_agent")?;
    let mut switched_off = Vec::new();
    if no_search {
        switched_off.push(ToolRule::named("web_search"));
    }
    if no_shell {
        switched_off.push(ToolRule::named("shell"));
    }
    draft.deny(switched_off);
    draft.limit_targets([TargetRule::for_everyone(!no_agents)]);
    for server in draft.strict("mcp_servers", Node::fields)?.unwrap_or_default() {
        connector(server, draft)?;
    }
    Ok(())
}

/// Whether a key has its `strict` value. One that is none of the `others` either is an error.
fn has_strict_value(draft: &Draft<'_>, key: &str, strict: &str, others: &[&str]) -> Result<bool, Finding> {
    let Some(node) = draft.one(key)? else { return Ok(false) };
    match node.text() {
        Ok(text) if same_word(text, strict) => Ok(true),
        Ok(text) if others.iter().any(|other| same_word(text, other)) => Ok(false),
        _ => Err(node.expected(&format!("`{}` or `{strict}`", others.join("`, `")))),
    }
}

/// A server's table can hold back the tools of the connector with its name.
fn connector(Field { key, node, .. }: &Field, draft: &mut Draft<'_>) -> Result<(), Finding> {
    let all = || [ToolRule::named(format!("mcp__{key}"))];
    let tools = |list: &str| -> Result<Option<Vec<_>>, Finding> {
        let rule = |(_, tool)| ToolRule::named(format!("mcp__{key}__{tool}"));
        let Some(names) = node.get(list) else { return Ok(None) };
        Ok(Some(names.names()?.into_iter().map(rule).collect()))
    };
    if node.get("enabled").map(Node::flag).transpose()? == Some(false) {
        draft.deny(all());
    }
    if let Some(enabled) = tools("enabled_tools")? {
        let rules = depute_config::ToolRules::allowing(enabled).then(Access::Deny, all());
        draft.limit(&rules.then(Access::Allow, [ToolRule::any()]));
    }
    draft.deny(tools("disabled_tools")?.unwrap_or_default());
    Ok(())
}
