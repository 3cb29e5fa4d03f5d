//! GitHub Copilot's `.github/agents`.

use super::Keys;
use crate::{
    diagnostic::Finding,
    draft::Draft,
    syntax::{Node, Value},
    targets::TargetRule,
};

pub(super) const KEYS: Keys = Keys {
    restricting: &["tools", "agents", "hooks", "disable-model-invocation"],
    other: &["handoffs", "infer"],
    unused: &["target", "argument-hint", "user-invocable", "user-invokable", "mcp-servers", "metadata", "agent"],
};

pub(super) fn read(draft: &mut Draft<'_>) -> Result<(), Finding> {
    draft.label = draft.lenient("name", Node::text).map(str::to_owned);
    match draft.strict("agents", Node::names)? {
        Some(agents) => draft.limit_targets(agents.into_iter().map(|(_, name)| TargetRule::new(name, true))),
        None => draft.limit_targets([TargetRule::for_everyone(true)]),
    }
    draft.agent.can_handoff_to = draft.lenient("handoffs", handoffs).unwrap_or_default();
    // The newer key decides where both are given.
    let inferred = draft.strict("infer", Node::flag)?.unwrap_or(true);
    draft.agent.listed = draft.strict("disable-model-invocation", Node::flag)?.map_or(inferred, |off| !off);
    Ok(())
}

fn handoffs(node: &Node) -> Result<Vec<String>, Finding> {
    let Value::List(items) = &node.value else { return Err(node.expected("a list of handoffs")) };
    items.iter().map(|item| Ok(item.get("agent").unwrap_or(item).text()?.to_owned())).collect()
}
