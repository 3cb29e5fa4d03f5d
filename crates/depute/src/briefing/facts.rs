//! The short briefing: where an agent is, what it may do and spend, and who reads its answer.
//!
//! It holds nothing that changes as the work goes on, such as the time of day or what is left of a budget. That would
//! spoil the provider's cache of a whole conversation at each prompt.

use std::{env::consts, path::Path, time::SystemTime};

use depute_config::{Access, Budget, TokenLimit, duration};
use depute_llm::{ToolPolicy, ToolSpec, group};
use depute_subagent::briefer::Situation;

/// How much is said of the rules on commands, and of those on writing. A refusal gives them all.
const MAX_COMMAND_BYTES: usize = 480;
const MAX_WRITING_BYTES: usize = 100;

const TO_THE_USER: &str = "Your last message is shown to the user, who may not have seen your calls or their results.";
const TO_THE_CALLER: &str = "Only your last message reaches whoever gave you the task, so put all that they need in \
    it, and say what is not done. Nobody answers questions meanwhile.";
const IN_A_WORKTREE: &str = "You work in a worktree, a private copy of the folder. Leave your changes uncommitted: \
    they are merged later, if they are wanted. What a command leaves in a path that git ignores is thrown away, so put \
    any result of yours elsewhere, or write it with a file tool.";

/// The lines that all the agents of a run share.
pub(super) struct Place(String);

impl Place {
    pub(super) fn new(folder: &Path, now: SystemTime, git: Option<String>) -> Self {
        let folder = folder.display();
        let timestamp = humantime::format_rfc3339_seconds(now).to_string();
        let date = timestamp.split('T').next().unwrap_or_default();
        let git = git.map(|state| format!("\nGit: {state}")).unwrap_or_default();
        let system = consts::OS;
        let machine = consts::ARCH;
        Self(format!("Folder: {folder} (give paths from there)\nDate: {date} (UTC)\nSystem: {system}, {machine}{git}"))
    }
}

pub(super) fn section(place: &Place, situation: &Situation<'_>) -> String {
    let tools = situation.agent.authority.tools();
    let mut lines = vec!["# Your situation".to_owned(), place.0.clone()];
    lines.push(format!("Commands: {}", commands(tools.iter().find(|tool| tool.runs_commands()))));
    let writer = tools.iter().find(|tool| tool.is_in(group::WRITE) && tool.policy.limited_to_paths().is_some());
    if let Some(writer) = writer {
        lines.push(format!("Writing: {}", abridged(&writer.policy, MAX_WRITING_BYTES)));
    }
    lines.push(format!("Limits: {}", limits(situation)));
    lines.push(if situation.is_lead { TO_THE_USER } else { TO_THE_CALLER }.into());
    if situation.is_in_worktree {
        lines.push(IN_A_WORKTREE.into());
    }
    lines.join("\n")
}

/// Which commands the agent can run without asking, in words.
fn commands(shell: Option<&ToolSpec>) -> String {
    let Some(ToolSpec { policy, .. }) = shell else { return "you can run none.".into() };
    let unasked = policy.answering_asks(Access::Deny);
    let rules = |policy| abridged(policy, MAX_COMMAND_BYTES);
    let text = match unasked.limited_to() {
        None => format!("you may run any. {}", rules(policy)),
        Some(free) if free.is_empty() => format!("each needs the user's approval. {}", rules(policy)),
        Some(_) if unasked == *policy => rules(policy),
        Some(_) => format!("{} Others may need the user's approval.", rules(&unasked)),
    };
    text.trim_end().to_owned()
}

/// A policy in its own words, cut after the last whole rule that fits.
fn abridged(policy: &ToolPolicy, max_bytes: usize) -> String {
    let text = policy.to_string();
    if text.len() <= max_bytes {
        return text;
    }
    let start = &text[..text.floor_char_boundary(max_bytes)];
    let end = start.rfind("`, ").max(start.rfind("`. ")).map_or(0, |at| at + 1);
    format!("{} … (a refusal lists all the rules).", &start[..end])
}

fn limits(situation: &Situation<'_>) -> String {
    let mut text = format!("{} steps, each a reply with any number of calls", situation.max_steps);
    if let Some(timeout) = situation.timeout {
        text += &format!("; {} of work", duration::format(timeout));
    }
    if let Some(own) = amounts(situation.agent.definition.budget) {
        text += &format!("; your budget is {own}");
    }
    let run_budget = situation.run_budget.or(Budget::tokens(Budget::RUN_TOKENS));
    if let Some(shared) = amounts(run_budget) {
        text += &format!("; all agents share {shared}");
    }
    text + "."
}

/// The limits of a budget in words, or `None` if it has none.
fn amounts(budget: Budget) -> Option<String> {
    let tokens =
        budget.tokens.filter(|&limit| limit != TokenLimit::UNLIMITED).map(|limit| format!("{} tokens", limit.0));
    let time = budget.time.map(|time| duration::format(time).to_string());
    let amounts: Vec<_> = [tokens, budget.usd.map(|usd| usd.to_string()), time].into_iter().flatten().collect();
    (!amounts.is_empty()).then(|| amounts.join(", "))
}
