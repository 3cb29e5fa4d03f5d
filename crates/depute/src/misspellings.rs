//! Finds misspelled names in `[permissions]`, and in the agents that were defined in code. A misspelled denial would
//! otherwise deny nothing, in silence.

use depute_config::{ConfigError, Settings, ToolRule, text::nearest};
use depute_control_plane::{NATIVE_SEARCH_GROUNDING, find_definition};
use depute_definitions::{AgentDefinition, Targets};
use depute_llm::{ToolSpec, group};

use crate::{Error, parts::Parts};

/// The names of the built-in tools and groups. A rule may use them even in a host that was built without them.
const BUILT_IN: [&str; 11] = [
    group::READ,
    group::WRITE,
    group::SKILL,
    "read_file",
    "glob",
    "grep",
    "write_file",
    "edit_file",
    "shell",
    "web_fetch",
    NATIVE_SEARCH_GROUNDING,
];

/// Fails at the first rule of `[permissions]` that names no tool.
pub(crate) fn check_permissions(settings: &Settings, tools: &[ToolSpec]) -> Result<(), ConfigError> {
    let permissions = &settings.permissions;
    let ask = permissions.ask.as_deref().unwrap_or_default();
    for (key, rules) in [("deny", &*permissions.deny), ("allow", &permissions.allow), ("ask", ask)] {
        if let Some(message) = rules.iter().find_map(|rule| fault_of_rule(rule, settings, tools)) {
            return Err(ConfigError::Invalid { place: format!("permissions.{key}"), message });
        }
    }
    Ok(())
}

/// Fails if an agent that was defined in code names a tool or a target that is not there. An agent that came from a
/// file, also through the host's own code, gets diagnostics instead.
pub(crate) fn check_own_agents(parts: &Parts) -> Result<(), Error> {
    for agent in parts.own_agents.iter().filter(|agent| agent.path.is_none()) {
        if let Some(why) = fault_of_agent(agent, parts) {
            return Err(Error::Definition { name: agent.name.clone(), why });
        }
    }
    Ok(())
}

fn fault_of_agent(agent: &AgentDefinition, parts: &Parts) -> Option<String> {
    let lists = [&agent.tools].into_iter().chain(&agent.can_grant).chain(&agent.limits);
    let mut rules = lists.flat_map(|list| list.iter());
    if let Some(why) = rules.find_map(|(rule, _)| fault_of_rule(rule, &parts.settings, &parts.tools.specs)) {
        return Some(why);
    }
    let delegates = if let Targets::Named(names) = &agent.can_delegate_to { &names[..] } else { &[] };
    for name in delegates.iter().chain(&agent.can_handoff_to) {
        if let Err(error) = find_definition(&parts.definitions, name) {
            return Some(format!("its target `{name}`: {error}"));
        }
    }
    None
}

/// Why `rule` names no tool, with the nearest name. `None` if it names one.
pub(crate) fn fault_of_rule(rule: &ToolRule, settings: &Settings, tools: &[ToolSpec]) -> Option<String> {
    if BUILT_IN.iter().any(|name| rule.covers(name)) || tools.iter().any(|tool| tool.is_covered_by(rule)) {
        return None;
    }
    let name = rule.name().to_lowercase();
    if let Some(rest) = name.strip_prefix("mcp__") {
        // Settings for all projects may name a connector that this one lacks, so only a near miss is an error.
        let server = rest.split("__").next().filter(|server| !server.contains('*'))?;
        let distance = |known: &&String| strsim::osa_distance(&known.to_lowercase(), server);
        let known = settings.connectors.keys().min_by_key(distance).filter(|known| distance(known) == 1)?;
        return Some(format!("`{rule}` names no connector; did you mean `mcp__{known}`?"));
    }
    let names = BUILT_IN.into_iter().chain(tools.iter().map(ToolSpec::name));
    Some(match nearest(&name, names) {
        Some(nearest) => format!("`{rule}` names no tool; did you mean `{nearest}`?"),
        None => format!("`{rule}` names no tool; the built-in ones are {}", BUILT_IN.join(", ")),
    })
}
