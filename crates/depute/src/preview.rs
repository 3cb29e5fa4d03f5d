//! What a plan would do, as it is shown to a person or a script.

use std::fmt::{self, Write};

use depute_config::Access;
use depute_control_plane::ResolvedAgent;
use depute_orchestration::{Each, Outline};
use depute_subagent::front_end::Prospect;
use depute_turn_runner::Refusal;
use serde::Serialize;
use serde_json::Value;

use crate::{
    Notice,
    text::{fields, one_line},
};

/// How many items the text shows.
const SHOWN_ITEMS: usize = 5;

/// A plan's tasks and what they may use. It displays as text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanPreview {
    /// The tasks, in the order in which they were written.
    pub tasks: Vec<TaskPreview>,
    /// The first reason for which the plan would be refused, if it would.
    pub refusal: Option<Refusal>,
    /// What the user should hear first.
    #[serde(skip)]
    pub notices: Vec<Notice>,
}

/// One task of a [`PlanPreview`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TaskPreview {
    /// Its id.
    pub id: String,
    /// The tasks that it waits for.
    pub needs: Vec<String>,
    /// What its agent is asked, with the plan's values filled in. A command has none.
    pub task: Option<String>,
    /// The task whose result has its items, or the glob that lists them.
    pub each: Option<Each>,
    /// Its items, if they are known already.
    pub items: Option<Vec<Value>>,
    /// Its agent, or its candidates.
    pub agents: Vec<AgentPreview>,
    /// Its checks, or its command.
    pub commands: Vec<CommandPreview>,
    /// How many answers are checked.
    pub attempts: Option<u32>,
    /// The model of the last attempt.
    pub escalate_to: Option<String>,
    /// If its work is applied, what the rules say of that.
    pub apply: Option<Access>,
}

/// An agent of a [`TaskPreview`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AgentPreview {
    /// Its definition.
    pub name: String,
    /// Its first choice, as `provider/model`.
    pub model: String,
    /// Its tools, as `name` or `name(pattern)`.
    pub tools: Vec<String>,
}

/// A check or a command of a [`TaskPreview`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CommandPreview {
    /// The command, or the name of the host's function.
    pub command: String,
    /// What the rules say of it, for the item of which they say the worst. `None` if that depends on items that are not
    /// known yet.
    pub access: Option<Access>,
}

impl TaskPreview {
    /// Unless `is_certain`, a denial in `prospect` may not hold for the real items.
    pub(crate) fn new(outline: &Outline<'_>, prospect: &Prospect, is_certain: bool) -> Self {
        let task = outline.task();
        let request = outline.request();
        let model = |agent: &ResolvedAgent| agent.models.first().model.to_string();
        let agent = |agent: &ResolvedAgent| AgentPreview {
            name: agent.definition.name.clone(),
            model: model(agent),
            tools: agent.authority.tool_names(),
        };
        let command = |(check, access): &(depute_config::verification::Check, Access)| CommandPreview {
            command: check.to_string(),
            access: (is_certain || *access != Access::Deny).then_some(*access),
        };
        Self {
            id: task.id.clone(),
            needs: outline.needs().map(str::to_owned).collect(),
            task: task.run.is_none().then(|| request.task().to_owned()),
            each: task.each.clone().filter(|each| matches!(each, Each::Result { .. } | Each::Glob { .. })),
            items: outline.items().map(<[_]>::to_vec),
            agents: prospect.agents.iter().map(agent).collect(),
            commands: prospect.checks.iter().map(command).collect(),
            attempts: prospect.attempts.filter(|_| task.run.is_none()),
            escalate_to: prospect.escalations.first().map(model),
            apply: prospect.apply,
        }
    }

    fn items_in_words(&self) -> String {
        match (&self.items, &self.each) {
            (Some(items), _) => {
                let shown: Vec<_> =
                    items.iter().take(SHOWN_ITEMS).map(|item| one_line(&item.to_string(), 60)).collect();
                let more = if items.len() > SHOWN_ITEMS { ", …" } else { "" };
                format!("{} in all: {}{more}", items.len(), shown.join(", "))
            }
            (None, Some(Each::Result { result })) => format!("those in the result of `{result}`"),
            (None, Some(Each::Glob { glob })) => format!("the files that match `{glob}` when it begins"),
            (None, _) => String::new(),
        }
    }
}

impl fmt::Display for PlanPreview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, task) in self.tasks.iter().enumerate() {
            let agent = |AgentPreview { name, model, tools }: &AgentPreview| {
                let tools = if tools.is_empty() { "no tools".into() } else { tools.join(", ") };
                format!("{name} on {model}, with {tools}")
            };
            let command = |it: &CommandPreview| format!("{}  ({})", it.command, verdict(it.access));
            if index > 0 {
                f.write_char('\n')?;
            }
            f.write_str(&fields([
                ("id", task.id.clone()),
                ("needs", task.needs.join(", ")),
                ("items", task.items_in_words()),
                ("task", task.task.clone().unwrap_or_default()),
                (if task.agents.len() > 1 { "best of" } else { "agent" }, lines(task.agents.iter().map(agent))),
                (if task.task.is_some() { "check" } else { "run" }, lines(task.commands.iter().map(command))),
                ("attempts", task.attempts.map(|count| count.to_string()).unwrap_or_default()),
                ("escalate to", task.escalate_to.clone().unwrap_or_default()),
                ("apply", task.apply.map(|access| verdict(Some(access))).unwrap_or_default().into()),
            ]))?;
        }
        Ok(())
    }
}

fn lines(all: impl Iterator<Item = String>) -> String {
    all.collect::<Vec<_>>().join("\n")
}

const fn verdict(access: Option<Access>) -> &'static str {
    match access {
        Some(Access::Allow) => "allowed",
        Some(Access::Ask) => "needs approval",
        Some(Access::Deny) => "not allowed",
        None => "whether it is allowed depends on the item",
    }
}
