//! Plain-text renderings, which the command line and the slash commands share.
//!
//! They quote files and models, so a front end escapes them for wherever it shows them.

use std::fmt::Write;

use depute_config::{
    Verification,
    verification::{BestOf, Candidate},
};
use depute_definitions::Definitions;
use depute_subagent::Applied;
use depute_turn_runner::{Charge, CheckRecord, Spending};

use crate::{AgentDescription, DelegateRecord};

/// `text` as one line of at most `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut chars = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// Each agent's name and purpose, on a line that fits `columns`.
pub fn definitions(agents: &Definitions, columns: usize) -> String {
    let width = agents.iter().map(|it| it.name.chars().count()).max().unwrap_or(0).min(32);
    let room = columns.saturating_sub(width + 2).max(20);
    agents.iter().map(|it| format!("{:width$}  {}\n", it.name, one_line(&it.description, room))).collect()
}

/// What an agent would get.
pub fn description(agent: &AgentDescription) -> String {
    let model = agent.provider.iter().zip(&agent.model).map(|(provider, model)| format!("{provider}/{model}"));
    let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
    let Verification { check, attempts, escalate_to, best_of, apply } = &agent.verification;
    fields([
        ("name", agent.name.clone()),
        ("description", one_line(&agent.description, 400)),
        ("file", agent.path.as_ref().map_or("built in".into(), |path| path.display().to_string())),
        ("model", or_none(model.chain(agent.fallbacks.iter().cloned()).collect::<Vec<_>>().join(", then "))),
        ("tools", or_none(agent.tools.join(", "))),
        ("mode", agent.permission_mode.to_string()),
        ("delegates to", one_line(&agent.can_delegate_to.join(", "), 400)),
        ("check", or_empty(check.as_ref())),
        ("attempts", or_empty((check.is_some() || attempts.is_some()).then(|| agent.verification.attempts()))),
        ("escalate to", or_empty(escalate_to.as_ref())),
        ("best of", or_empty(best_of.as_ref().map(candidates))),
        ("apply", or_empty(*apply)),
        ("result schema", one_line(&or_empty(agent.result_schema.as_ref()), 400)),
        ("notes", agent.notes.join("\n")),
    ])
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// How many candidates race, or their names if they are not all the agent itself.
fn candidates(best_of: &BestOf) -> String {
    match best_of.candidates() {
        all if all.iter().all(|it| *it == Candidate::default()) => all.len().to_string(),
        all => all.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    }
}

/// A check's verdict and command, and its output if it failed.
fn verdict(check: &CheckRecord) -> String {
    let verdict = if check.passed { "passed" } else { "failed" };
    let when = if check.on_merged { ", on the merged result" } else { "" };
    let output = if check.passed { "" } else { &check.output };
    format!("{verdict} at attempt {}{when}: {}\n{output}", check.attempts, check.command).trim_end().to_owned()
}

/// How one sub-agent stands.
pub fn details(agent: &DelegateRecord) -> String {
    fields([
        ("id", agent.id.to_string()),
        ("agent", agent.agent_id.to_string()),
        ("task", one_line(&agent.task, 400)),
        ("status", agent.status.to_string()),
        ("tool", one_line(agent.current_tool.as_deref().unwrap_or_default(), 80)),
        ("error", agent.error.clone().unwrap_or_default()),
        ("task id", or_empty(agent.task_id.as_ref())),
        ("item", one_line(&or_empty(agent.item.as_ref()), 400)),
        ("check", or_empty(agent.check.as_deref().map(verdict))),
        ("winner", or_empty(agent.candidacy.and_then(|candidacy| candidacy.winner))),
        ("model", agent.model().to_string()),
        (
            "work",
            format!("steps: {}, tool calls: {}, tokens: {}", agent.steps, agent.tool_calls, tokens(&agent.spending)),
        ),
        ("cost", cost(&agent.spending).unwrap_or_default()),
        ("changed", changed_files(agent)),
        ("worktree", agent.worktree.as_ref().map(|path| path.display().to_string()).unwrap_or_default()),
        ("applied", or_empty(agent.is_applied.then_some("yes"))),
        ("apply failed", agent.apply_error.clone().unwrap_or_default()),
        ("result", agent.result.to_string()),
    ])
}

/// The files that an agent changed, one a line, and a last line if there may be others.
fn changed_files(agent: &DelegateRecord) -> String {
    let mut lines: Vec<_> = agent.files_changed.iter().map(String::as_str).collect();
    if agent.has_unlisted_changes {
        lines.push(if lines.is_empty() { "(not known)" } else { "(and perhaps others)" });
    }
    lines.join("\n")
}

/// Sub-agents, each with its current tool and its task on a second line.
pub fn table(agents: &[DelegateRecord]) -> String {
    if agents.is_empty() {
        return "no sub-agent in this folder's latest run".into();
    }
    let mut text = format!("{:16}  {:17} {:>5} {:>9}  AGENT\n", "ID", "STATUS", "STEPS", "TOKENS");
    for agent in agents {
        let DelegateRecord { id, steps, agent_id, .. } = agent;
        let status = agent.status.to_string();
        let tokens = tokens(&agent.spending);
        let check = match &agent.check {
            Some(check) if check.passed => " (check passed)",
            Some(_) => " (check failed)",
            None => "",
        };
        let unapplied = match agent.worktree {
            Some(_) if agent.apply_error.is_some() => " (not applied: its apply failed)",
            Some(_) if !agent.status.is_live() => " (not applied)",
            _ => "",
        };
        let tool = agent.current_tool.as_deref().map(|tool| format!("[{}] ", one_line(tool, 64))).unwrap_or_default();
        let _ = writeln!(text, "{id}  {status:17} {steps:5} {tokens:>9}  {agent_id}{check}{unapplied}");
        let _ = writeln!(text, "  {tool}{}", one_line(&agent.task, 76));
    }
    text
}

/// A count of tokens: `1200`; or `1200+` or `unknown` where an external agent has not reported them all.
pub fn tokens(spending: &Spending) -> String {
    let more = if spending.is_incomplete() { "+" } else { "" };
    spending.known_usage().map_or_else(|| "unknown".into(), |usage| format!("{}{more}", usage.total()))
}

/// A cost in a few characters: `$0.0040`; or `~$0.0040 (at most $0.1100)` where part of it is an estimate. `None` if a
/// model had no price.
pub fn cost(spending: &Spending) -> Option<String> {
    let cost = spending.total().cost_usd?;
    let about = if spending.is_estimated() { "~" } else { "" };
    if spending.is_incomplete() {
        return Some(format!("at least {about}{cost}"));
    }
    Some(match spending.bound().cost_usd.filter(|&bound| bound > cost) {
        Some(bound) => format!("{about}{cost} (at most {bound})"),
        None => format!("{about}{cost}"),
    })
}

/// `1200 tokens, $0.0040`. Unless all of it was reported, the three figures follow.
pub fn spending(spending: &Spending) -> String {
    let figure = |Charge { usage, cost_usd }| {
        format!("{} tokens{}", usage.total(), cost_usd.map(|cost| format!(", {cost}")).unwrap_or_default())
    };
    let reported = figure(spending.reported());
    let bound = figure(spending.bound());
    if spending.is_exact() {
        reported
    } else if spending.is_incomplete() {
        let cost = cost(spending).unwrap_or_else(|| "cost unknown".into());
        format!("{} tokens, {cost}: an external agent did not report all", tokens(spending))
    } else if spending.is_estimated() {
        format!("reported: {reported}; estimated besides: {}; at most: {bound}", figure(spending.estimate()))
    } else {
        format!("reported: {reported}; at most: {bound}")
    }
}

/// What a conversation has spent.
pub fn charge(spent: &Spending) -> String {
    let usage = spent.total().usage;
    fields([
        ("tokens", format!("{} in, {} out", usage.input_tokens, usage.output_tokens)),
        ("cost", cost(spent).unwrap_or_else(|| "not known, as a model has no price or an agent reports none".into())),
        ("of which", if spent.is_exact() { String::new() } else { spending(spent) }),
    ])
}

/// What applying a worktree did.
pub fn merged(applied: &Applied) -> String {
    let clean = applied.files.iter().filter(|file| !applied.conflicts.contains(file));
    let mut lines: Vec<_> = clean.map(|file| format!("applied   {file}")).collect();
    lines.extend(applied.conflicts.iter().map(|file| format!("conflict  {file}")));
    if !applied.conflicts.is_empty() {
        lines.push(
            "A file in conflict has both sides between markers, or else is as you had it. Then the agent's side is only in \
             its worktree: `depute agent diff` shows it, and `depute agent status` says where. Once you have all that you \
             want of it, `depute agent discard` the worktree."
                .into(),
        );
    }
    lines.join("\n")
}

/// Aligned `name  value` lines, less the empty ones.
pub(crate) fn fields(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{name:14}{}\n", value.replace('\n', &format!("\n{:14}", "")))).collect()
}
