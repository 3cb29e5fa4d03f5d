//! Runs the `[hooks]` of the settings.

use std::sync::Arc;

use depute_config::{
    ConfigError, ToolRule,
    hooks::{HookEvent, HookSettings},
};
use depute_control_plane::NATIVE_SEARCH_GROUNDING;
use depute_definitions::Definitions;
use depute_llm::{ToolCall, ToolResult, ToolSpec, async_trait};
use depute_subagent::hook::{Caller, Calling, Finishing, Hook, Spawning, Veto};
use depute_tools::{HookCommand, HookInput, HookRunner};
use depute_turn_runner::is_reserved_name;
use serde_json::{Value, json};

use super::{REFUSAL, failure_reason, printed_object};

/// One `[hooks.NAME]`, ready to run.
pub(super) struct Entry {
    settings: HookSettings,
    command: HookCommand,
}

impl Entry {
    /// Fails if the hook names a tool that it could never see.
    pub(super) fn new(
        hook: &HookSettings,
        fault_of_rule: &dyn Fn(&ToolRule) -> Option<String>,
        runner: &HookRunner,
    ) -> Result<Self, ConfigError> {
        let fault = |rule: &ToolRule| match rule.name() {
            name if name.eq_ignore_ascii_case(NATIVE_SEARCH_GROUNDING) => {
                Some(format!("`{name}` runs at the provider, where no hook sees it"))
            }
            name if is_reserved_name(name) => None,
            _ => fault_of_rule(rule),
        };
        if let Some(message) = hook.tools.iter().flatten().find_map(fault) {
            return Err(ConfigError::Invalid { place: format!("hooks.{}.tools", hook.name), message });
        }
        let command = runner.prepare(&hook.command, hook.folder.as_deref().unwrap_or(runner.workspace()));
        Ok(Self { settings: hook.clone(), command })
    }

    /// Settings for all projects may name an agent that this one lacks, so only a near miss is worth a word.
    pub(super) fn warn_of_misspelled_agents(&self, definitions: &Definitions) {
        let known = || definitions.iter().map(|agent| agent.name.as_str()).chain(["lead"]);
        for name in self.settings.agents.iter().flatten().filter(|name| !known().any(|agent| is_name_of(name, agent))) {
            if let Some(near) = known().find(|agent| strsim::osa_distance(agent, name) == 1) {
                tracing::warn!("hooks.{}.agents: `{name}` names no agent; did you mean `{near}`?", self.settings.name);
            }
        }
    }

    fn sees(&self, occasion: &Occasion<'_>) -> bool {
        let HookSettings { on, agents, tools, .. } = &self.settings;
        *on == occasion.event
            && agents.as_ref().is_none_or(|agents| agents.iter().any(|name| is_name_of(name, occasion.agent)))
            && tools.as_ref().is_none_or(|rules| rules.iter().any(|rule| occasion.is_covered_by(rule)))
    }
}

/// Whether `name` is the agent's whole name or its last part, in any letter case.
fn is_name_of(name: &str, agent: &str) -> bool {
    let mut spellings = [agent].into_iter().chain(agent.rsplit('/').next());
    spellings.any(|spelling| spelling.eq_ignore_ascii_case(name.trim()))
}

/// What decides which hooks run.
struct Occasion<'a> {
    event: HookEvent,
    /// The name of the agent that it is about.
    agent: &'a str,
    /// Empty unless it is about a call.
    tool: &'a str,
    spec: Option<&'a ToolSpec>,
}

impl<'a> Occasion<'a> {
    fn of_agent(event: HookEvent, agent: &'a str) -> Self {
        Self { event, agent, tool: "", spec: None }
    }

    fn is_covered_by(&self, rule: &ToolRule) -> bool {
        // An operator's hooks have no spec of a tenant's connector's tools, but the name tells the group.
        let mut connectors = self.tool.match_indices("__").map(|(end, _)| &self.tool[..end]);
        rule.covers(self.tool)
            || self.spec.is_some_and(|spec| spec.is_covered_by(rule))
            || connectors.any(|connector| rule.covers(connector))
    }

    /// The field of the event that a hook may replace.
    fn changeable_field(&self) -> &'static str {
        match self.event {
            HookEvent::BeforeSpawn => "task",
            HookEvent::BeforeCall => "arguments",
            HookEvent::AfterCall => "result",
            _ => "answer",
        }
    }
}

/// The settings' hooks, for one run.
pub(super) struct OwnHooks {
    entries: Arc<[Entry]>,
    runner: Arc<HookRunner>,
    tools: Vec<ToolSpec>,
}

impl OwnHooks {
    pub(super) fn new(entries: Arc<[Entry]>, runner: Arc<HookRunner>, tools: &[ToolSpec]) -> Self {
        Self { entries, runner, tools: tools.to_vec() }
    }

    fn call_occasion<'a>(&'a self, event: HookEvent, caller: &'a Caller, tool: &'a str) -> Occasion<'a> {
        Occasion { event, agent: caller.name(), tool, spec: self.tools.iter().find(|spec| spec.name() == tool) }
    }

    /// Runs each hook that sees the occasion, and gives the changeable field as they leave it, if any ran. `details` are
    /// the event's own fields, which are made only if a hook wants them.
    async fn run_all(
        &self,
        caller: &Caller,
        occasion: Occasion<'_>,
        details: impl FnOnce() -> Value,
    ) -> Result<Option<Value>, Veto> {
        let entries: Vec<_> = self.entries.iter().filter(|entry| entry.sees(&occasion)).collect();
        if entries.is_empty() {
            return Ok(None);
        }
        let mut event = event_of(caller, occasion.event, details());
        let field = occasion.changeable_field();
        for entry in entries {
            if let Some(replacement) = self.run(entry, caller, &event, field).await? {
                event[field] = replacement;
            }
        }
        Ok(Some(event[field].take()))
    }

    /// Runs one hook, and gives its replacement for `field`, if it printed one. A hook that fails vetoes, except after
    /// a call, when there is nothing left to prevent.
    async fn run(&self, entry: &Entry, caller: &Caller, event: &Value, field: &str) -> Result<Option<Value>, Veto> {
        let HookSettings { name, on, timeout, .. } = &entry.settings;
        let input = HookInput {
            text: format!("{event}\n"),
            variables: vec![("DEPUTE_AGENT_FOLDER", caller.folder().to_path_buf())],
            timeout: *timeout,
            agent_folder: caller.folder().clone(),
            shares_agents_view: false,
        };
        let ran = self.runner.run(&entry.command, input).await;
        let fault = match ran.status {
            Some(0) => match printed_object(&ran).remove(field) {
                None => return Ok(None),
                Some(value) if kind_of(&value) == kind_of(&event[field]) => return Ok(Some(value)),
                Some(_) => format!("The `{field}` that it printed is not {}.", kind_of(&event[field])),
            },
            Some(REFUSAL) if ran.errors.is_empty() => return Err(Veto::new(format!("`{name}` gave no reason."))),
            Some(REFUSAL) => return Err(Veto::new(ran.errors)),
            _ => failure_reason(&ran),
        };
        tracing::warn!("the hook `{name}` failed: {fault}");
        match on {
            HookEvent::AfterCall => Ok(None),
            _ => Err(Veto::new(format!("`{name}` failed: {fault}"))),
        }
    }
}

/// What a value is, in words.
fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::String(_) => "a string",
        Value::Object(_) => "an object",
        _ => "another value",
    }
}

fn event_of(caller: &Caller, event: HookEvent, mut fields: Value) -> Value {
    let common = [
        ("event", json!(event)),
        ("run", json!(caller.run().to_string())),
        ("tenant", json!(caller.tenant())),
        ("labels", json!(caller.labels())),
        ("cwd", json!(caller.folder().to_string_lossy())),
    ];
    for (key, value) in common {
        fields[key] = value;
    }
    // A spawn names the new agent itself.
    if event != HookEvent::BeforeSpawn {
        fields["agent"] = json!(caller.name());
        fields["agent_id"] = json!(caller.agent());
    }
    fields
}

#[async_trait]
impl Hook for OwnHooks {
    async fn before_spawn(&self, parent: &Caller, spawn: &mut Spawning) -> Result<(), Veto> {
        let details = || {
            json!({
                "agent": &*spawn.name,
                "agent_id": spawn.id,
                "parent": parent.name(),
                "parent_id": parent.agent(),
                "task": spawn.task,
                "is_resumed": spawn.is_resumed,
            })
        };
        let occasion = Occasion::of_agent(HookEvent::BeforeSpawn, &spawn.name);
        if let Some(Value::String(task)) = self.run_all(parent, occasion, details).await? {
            spawn.task = task;
        }
        Ok(())
    }

    async fn before_call(&self, caller: &Caller, call: &mut Calling) -> Result<(), Veto> {
        let details = || json!({"call_id": &*call.id, "tool": &*call.tool, "arguments": call.arguments});
        let occasion = self.call_occasion(HookEvent::BeforeCall, caller, &call.tool);
        if let Some(arguments) = self.run_all(caller, occasion, details).await? {
            call.arguments = arguments;
        }
        Ok(())
    }

    async fn after_call(&self, caller: &Caller, call: &ToolCall, result: &mut ToolResult) -> Result<(), Veto> {
        let details = || {
            json!({
                "call_id": call.id,
                "tool": call.name,
                "arguments": call.parse::<Value>().unwrap_or_default(),
                "result": &*result.content,
                "is_error": result.is_error,
            })
        };
        let occasion = self.call_occasion(HookEvent::AfterCall, caller, &call.name);
        if let Some(Value::String(text)) = self.run_all(caller, occasion, details).await? {
            result.content = text.into();
        }
        Ok(())
    }

    async fn before_finish(&self, caller: &Caller, answer: &mut Finishing) -> Result<(), Veto> {
        let details = || json!({"answer": answer.text, "is_whole": answer.is_whole, "vetoes": answer.vetoes});
        let occasion = Occasion::of_agent(HookEvent::BeforeFinish, caller.name());
        if let Some(Value::String(text)) = self.run_all(caller, occasion, details).await? {
            answer.text = text;
        }
        Ok(())
    }

    fn guards_answers(&self) -> bool {
        self.entries.iter().any(|entry| entry.settings.on == HookEvent::BeforeFinish)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connectors_group_covers_its_tools_even_where_those_are_not_known() {
        let occasion = Occasion { event: HookEvent::BeforeCall, agent: "lead", tool: "mcp__docs__find", spec: None };
        let covers = |name| occasion.is_covered_by(&ToolRule::named(name));
        assert_eq!(["mcp__docs", "mcp__docs__f*", "mcp__doc", "write"].map(covers), [true, true, false, false]);
    }
}
