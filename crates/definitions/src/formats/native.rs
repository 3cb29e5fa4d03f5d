//! Depute's own format. Every key must be known and every value good.

use depute_config::{Budget, ModelSelector, TokenLimit, ToolRule, ToolRules, duration, text::nearest};

use super::Keys;
use crate::{
    Format, Targets,
    definition::external_tools,
    diagnostic::Finding,
    draft::{Draft, steps, temperature},
    syntax::{Field, Node, same_word},
    targets::TargetRule,
};

pub(super) const KEYS: Keys = Keys {
    restricting: &[
        "external",
        "tools",
        "can_grant",
        "permission_mode",
        "isolation",
        "max_steps",
        "timeout",
        "budget",
        "listed",
    ],
    other: &[
        "can_delegate_to",
        "can_handoff_to",
        "background",
        "effort",
        "temperature",
        "skills",
        "briefing",
        "project_instructions",
        "check",
        "attempts",
        "escalate_to",
        "best_of",
        "apply",
        "result_schema",
    ],
    unused: &[],
};

/// The keys that only Depute's own loop heeds.
const OF_OWN_LOOP: [&str; 9] = [
    "model",
    "effort",
    "temperature",
    "skills",
    "briefing",
    "project_instructions",
    "can_grant",
    "can_delegate_to",
    "can_handoff_to",
];

pub(super) const TOOLS: &[&str] = &[
    "*",
    "read",
    "read_file",
    "glob",
    "grep",
    "write",
    "write_file",
    "edit_file",
    "shell",
    "web_fetch",
    "web_search",
    "skill",
];

pub(super) fn read(draft: &mut Draft<'_>) -> Result<(), Finding> {
    let keys: Vec<_> = super::read_keys(Format::Native).collect();
    refuse_unknown_keys(&keys, draft.fields)?;
    for key in ["name", "description"] {
        draft.strict(key, Node::text)?;
    }
    draft.agent.skills = draft.strict("skills", names)?.unwrap_or_default();
    draft.agent.external = external(draft)?;
    if let Some(node) = draft.one("tools")? {
        draft.agent.tools = rules(draft, node)?;
    } else if draft.agent.external.is_some() {
        draft.agent.tools = external_tools();
    } else if !draft.agent.skills.is_empty() {
        // A skill's other files are read through its tool.
        draft.agent.tools = ToolRules::allowing(["read", "skill"].map(ToolRule::named));
    }
    draft.agent.briefing = draft.strict("briefing", Node::flag)?.unwrap_or(true);
    draft.agent.project_instructions = draft.strict("project_instructions", Node::flag)?.unwrap_or(true);
    draft.agent.can_grant = draft.one("can_grant")?.map(|node| rules(draft, node)).transpose()?;
    let targets = draft.strict("can_delegate_to", names)?.unwrap_or_default();
    let names_all = targets.iter().any(|name| name == "*");
    if names_all && targets.len() > 1 {
        // `*` leaves out the unlisted, so the names beside it still count.
        let rules = targets.iter().filter(|name| *name != "*").cloned().chain(["*".to_owned()]);
        draft.limit_targets(rules.map(|name| TargetRule::new(name, true)));
    }
    draft.agent.can_delegate_to = if names_all { Targets::All } else { Targets::Named(targets) };
    draft.agent.can_handoff_to = draft.strict("can_handoff_to", names)?.unwrap_or_default();
    draft.agent.listed = draft.strict("listed", Node::flag)?.unwrap_or(true);
    draft.agent.model = draft.strict("model", names)?.and_then(ModelSelector::chain);
    draft.agent.effort = draft.strict("effort", |node| node.parsed(str::parse))?;
    draft.agent.temperature = draft.strict("temperature", temperature)?;
    draft.agent.permission_mode = draft.strict("permission_mode", |node| node.parsed(str::parse))?;
    draft.agent.isolation = draft.strict("isolation", |node| node.parsed(str::parse))?.unwrap_or_default();
    draft.agent.background = draft.strict("background", Node::flag)?.unwrap_or_default();
    draft.agent.max_steps = draft.strict("max_steps", steps)?;
    draft.agent.timeout = draft.strict("timeout", |node| node.parsed(duration::parse))?;
    draft.agent.budget = draft.strict("budget", budget)?.unwrap_or_default();
    super::verification::read(draft)
}

/// The external agent that it names, if any.
fn external(draft: &Draft<'_>) -> Result<Option<String>, Finding> {
    let Some(name) = draft.strict("external", Node::text)? else { return Ok(None) };
    for key in OF_OWN_LOOP {
        if let Some(node) = draft.one(key)? {
            let message = format!("`{key}` has no effect on an external agent, which runs its own loop");
            return Err(Finding::new(node.at, message, "remove it, and set that in the program's own settings"));
        }
    }
    Ok(Some(name.trim().to_owned()))
}

fn refuse_unknown_keys(keys: &[&str], fields: &[Field]) -> Result<(), Finding> {
    let Some(field) = fields.iter().find(|field| !keys.iter().any(|key| same_word(key, &field.key))) else {
        return Ok(());
    };
    let fix = match nearest(&field.key, keys.iter().copied()) {
        Some(key) => format!("did you mean `{key}`?"),
        None => format!("use only {}", keys.join(", ")),
    };
    Err(Finding::new(field.at, format!("unknown key `{:.80}`", field.key), fix))
}

fn names(node: &Node) -> Result<Vec<String>, Finding> {
    Ok(node.names()?.into_iter().map(|(_, name)| name).collect())
}

fn rules(draft: &mut Draft<'_>, node: &Node) -> Result<ToolRules, Finding> {
    if node.is_blank() {
        draft.warn(node.at, "the list is blank, so it holds no tools", "name some, or write `[]` for none");
    }
    let mut rules = Vec::new();
    for (at, name) in node.names()? {
        let fix = "list names such as `read`, `shell(cargo test *)` or `mcp__docs`, with commas between";
        let rule = name.parse::<ToolRule>().map_err(|error| Finding::new(at, error.to_string(), fix))?;
        if !name.to_ascii_lowercase().starts_with("mcp__") && !TOOLS.iter().any(|tool| rule.covers(tool)) {
            let fix = match nearest(&name, TOOLS.iter().copied()) {
                Some(tool) => format!("did you mean `{tool}`?"),
                None => format!("the built-in names are {}", TOOLS.join(", ")),
            };
            draft.note(at, format!("`{name}` is no built-in tool, so it counts only if the host adds it"), fix);
        }
        rules.push(rule);
    }
    Ok(ToolRules::allowing(rules))
}

fn budget(node: &Node) -> Result<Budget, Finding> {
    let fields = node.fields()?;
    refuse_unknown_keys(&["tokens", "usd", "time"], fields)?;
    let table = Draft::new(String::new(), fields, "");
    let tokens = |node: &Node| match node.text() {
        Ok(text) if same_word(text, "unlimited") => Ok(TokenLimit::UNLIMITED),
        _ => node.number("a whole number of tokens, or `unlimited`").map(TokenLimit),
    };
    Ok(Budget {
        tokens: table.strict("tokens", tokens)?,
        usd: table.strict("usd", |node| node.parsed(str::parse))?,
        time: table.strict("time", |node| node.parsed(duration::parse))?,
    })
}
