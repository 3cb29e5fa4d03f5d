//! Gemini CLI's `.gemini/agents`.

use depute_config::duration;

use super::Keys;
use crate::{
    diagnostic::Finding,
    draft::{Draft, steps, temperature},
    syntax::Node,
};

pub(super) const KEYS: Keys = Keys {
    restricting: &["tools", "max_turns", "timeout_mins", "hooks"],
    other: &["kind", "temperature"],
    unused: &["display_name", "mcp_servers"],
};

pub(super) fn read(draft: &mut Draft<'_>) -> Result<(), Finding> {
    let is_local = |kind: &Node| kind.text().is_ok_and(|kind| kind.eq_ignore_ascii_case("local"));
    if let Some(kind) = draft.one("kind")?
        && !is_local(kind)
    {
        return Err(Finding::new(kind.at, "only local agents can run here", "write `kind: local`, or remove the file"));
    }
    // Its sub-agents never get to call one another, even with `*`.
    draft.forbid_delegation();
    draft.agent.max_steps = draft.strict("max_turns", steps)?;
    let minutes =
        |node: &Node| duration::parse(&format!("{}m", node.text()?)).map_err(|_| node.expected("a number of minutes"));
    draft.agent.timeout = draft.strict("timeout_mins", minutes)?;
    draft.agent.temperature = draft.lenient("temperature", temperature);
    Ok(())
}
