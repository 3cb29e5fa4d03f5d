//! Runs Claude Code's command hooks by that product's protocol.
//!
//! Until a hook is trusted, the tools that it guards are withheld from its agent, and so from that agent's descendants.
//! Once it is, it must bind those descendants too, or to delegate would be a way around it.

mod calls;
mod catalog;
mod matcher;
mod verdicts;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use depute_definitions::ClaudeEvent;
use depute_llm::{ToolCall, ToolResult, async_trait};
use depute_subagent::hook::{Caller, Calling, Finishing, Hook, Spawning, Veto};
use depute_tools::{HookCommand, HookInput};
use depute_turn_runner::AgentId;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(super) use self::catalog::Catalog;
use self::{
    calls::{ClaudeCall, text_of_response},
    catalog::Entry,
    verdicts::Verdicts,
};

/// Claude Code's hooks, with what they have said about agents that have not answered yet.
pub(super) struct ClaudeCodeHooks {
    catalog: Arc<Catalog>,
    agents: Mutex<HashMap<AgentId, AgentNotes>>,
    /// The untrusted files that the user has been told of.
    warned_of: Mutex<HashSet<PathBuf>>,
}

/// What is remembered about an agent between two events.
#[derive(Default)]
struct AgentNotes {
    /// Why it may make no more calls in this turn.
    halt: Option<String>,
    /// What hooks have said before a call, for its result, by the call's id.
    context: HashMap<Arc<str>, Vec<String>>,
}

impl ClaudeCodeHooks {
    pub(super) fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, agents: Mutex::default(), warned_of: Mutex::default() }
    }

    /// The call in Claude Code's terms, and the hooks of `event` that apply to it. `None` if no hook does.
    fn hooks_of_call(
        &self,
        event: ClaudeEvent,
        caller: &Caller,
        tool: &str,
        arguments: &Value,
    ) -> Option<(ClaudeCall, Vec<&Entry>)> {
        let claude_lineage = || caller.lineage().iter().filter(|name| self.catalog.may_be_claudes(name));
        // A hook of the settings binds every Claude Code agent, and one of an agent's file only that agent. Either
        // also binds the descendants.
        let binds =
            |entry: &&Entry| claude_lineage().any(|name| entry.agent.as_ref().is_none_or(|agent| **agent == **name));
        let mut entries: Vec<_> = self.catalog.entries.iter().filter(binds).collect();
        entries.retain(|entry| entry.hook.event == event);
        if entries.is_empty() {
            return None;
        }
        let call = ClaudeCall::new(tool, arguments, self.catalog.runner.workspace(), caller.folder());
        entries.retain(|entry| entry.sees(&call, self.catalog.user_home.as_deref()));
        (!entries.is_empty()).then_some((call, entries))
    }

    /// The hooks that bind the start and the answers of this agent itself.
    fn hooks_of_agent(&self, name: &str) -> impl Iterator<Item = &Entry> {
        let is_claudes = self.catalog.is_claudes(name);
        self.catalog.entries.iter().filter(move |entry| is_claudes && entry.agent.as_ref().is_none_or(|it| it == name))
    }

    /// Runs the trusted ones among `entries` side by side, and a command that stands twice only once.
    async fn run(&self, entries: Vec<&Entry>, event: ClaudeEvent, caller: &Caller, mut fields: Value) -> Verdicts {
        fields["hook_event_name"] = json!(event.as_str());
        fields["session_id"] = json!(caller.run().to_string());
        // Scripts expect the field. The journal is no file that they could read.
        fields["transcript_path"] = json!("");
        let distinct = distinct_commands(entries);
        let mut runs = Vec::new();
        for &(entry, command) in &distinct {
            let input = HookInput {
                text: format!("{fields}\n"),
                variables: vec![("CLAUDE_PROJECT_DIR", command.folder().into())],
                timeout: entry.hook.timeout,
                agent_folder: caller.folder().clone(),
                shares_agents_view: true,
            };
            runs.push(self.catalog.runner.run(command, input));
        }
        let outputs = join_all(runs).await;
        let mut verdicts = Verdicts::default();
        for ((entry, _), output) in distinct.iter().zip(&outputs) {
            verdicts.add(entry, output);
        }
        verdicts
    }

    fn warn_unless_trusted(&self, entry: &Entry) {
        if entry.command.is_none() && self.warned_of.lock().insert(entry.file.clone()) {
            tracing::warn!("{}", untrusted(entry));
        }
    }

    /// Notes a `continue: false`, and gives what the model is told of it.
    fn halt(&self, caller: &Caller, reason: &str) -> String {
        let told = format!("Make no more calls, and give your answer now: {reason}");
        self.agents.lock().entry(caller.agent()).or_default().halt = Some(told.clone());
        told
    }

    fn cwd(&self) -> Value {
        json!(self.catalog.runner.workspace().to_string_lossy())
    }
}

/// The trusted entries with their commands, less each that would run an earlier one's command in the same way.
fn distinct_commands(entries: Vec<&Entry>) -> Vec<(&Entry, &HookCommand)> {
    let manner = |entry: &Entry| (entry.hook.is_async, entry.hook.blocks_on_failure);
    let mut distinct: Vec<(&Entry, &HookCommand)> = Vec::new();
    for entry in entries {
        let Some(command) = &entry.command else { continue };
        let is_repeat = distinct.iter().any(|&(earlier, its)| its == command && manner(earlier) == manner(entry));
        if !is_repeat {
            distinct.push((entry, command));
        }
    }
    distinct
}

fn untrusted(entry: &Entry) -> String {
    let file = entry.file.display();
    format!(
        "the hooks of {file} are not trusted as they now stand, so what they guard is withheld: read them, then run `depute trust`"
    )
}

fn call_fields(caller: &Caller, id: &str, call: &ClaudeCall) -> Value {
    let cwd = call.cwd.to_string_lossy();
    let fields = json!({"cwd": cwd, "tool_name": call.name(), "tool_input": call.input, "tool_use_id": id});
    with_agent(fields, caller)
}

fn with_agent(mut fields: Value, caller: &Caller) -> Value {
    fields["agent_type"] = json!(caller.name());
    if caller.depth() > 0 {
        fields["agent_id"] = json!(caller.agent());
    }
    fields
}

#[async_trait]
impl Hook for ClaudeCodeHooks {
    async fn before_spawn(&self, parent: &Caller, spawn: &mut Spawning) -> Result<(), Veto> {
        self.agents.lock().remove(&spawn.id);

        let mut entries: Vec<_> = self.hooks_of_agent(&spawn.name).collect();
        for entry in &entries {
            self.warn_unless_trusted(entry);
        }
        entries.retain(|entry| entry.hook.event == ClaudeEvent::SubagentStart && entry.matcher.matches(&spawn.name));
        let fields = json!({"cwd": self.cwd(), "agent_id": spawn.id, "agent_type": &*spawn.name});
        let verdicts = self.run(entries, ClaudeEvent::SubagentStart, parent, fields).await;
        // This event cannot block.
        for reason in &verdicts.objections {
            tracing::warn!("a hook says: {reason}");
        }
        for context in &verdicts.context {
            spawn.task += &format!("\n\n{context}");
        }
        Ok(())
    }

    async fn before_call(&self, caller: &Caller, calling: &mut Calling) -> Result<(), Veto> {
        let halt = self.agents.lock().get(&caller.agent()).and_then(|notes| notes.halt.clone());
        if let Some(told) = halt {
            return Err(Veto::new(told));
        }
        let event = ClaudeEvent::PreToolUse;
        let Some((call, entries)) = self.hooks_of_call(event, caller, &calling.tool, &calling.arguments) else {
            return Ok(());
        };
        // A resumed agent has the tools that it was given while its file's hooks were still the trusted ones.
        if let Some(entry) = entries.iter().find(|entry| entry.command.is_none() && entry.agent.is_some()) {
            return Err(Veto::new(untrusted(entry)));
        }
        let verdicts = self.run(entries, event, caller, call_fields(caller, &calling.id, &call)).await;
        if let Some(reason) = &verdicts.halt {
            return Err(Veto::new(self.halt(caller, reason)));
        }
        if !verdicts.objections.is_empty() {
            return Err(Veto::new([verdicts.objections, verdicts.context].concat().join("\n")));
        }
        if let Some(updated) = verdicts.updated_input {
            call.update(&mut calling.arguments, updated);
        }
        if !verdicts.context.is_empty() {
            self.agents.lock().entry(caller.agent()).or_default().context.insert(calling.id.clone(), verdicts.context);
        }
        Ok(())
    }

    async fn after_call(&self, caller: &Caller, made: &ToolCall, result: &mut ToolResult) -> Result<(), Veto> {
        let earlier = self.agents.lock().get_mut(&caller.agent()).and_then(|notes| notes.context.remove(&*made.id));
        let mut remarks = earlier.unwrap_or_default();
        let event = if result.is_error { ClaudeEvent::PostToolUseFailure } else { ClaudeEvent::PostToolUse };
        // The arguments are parsed only if a hook could want them.
        let has_such_hooks = self.catalog.entries.iter().any(|entry| entry.hook.event == event);
        if has_such_hooks
            && let arguments = made.parse::<Value>().unwrap_or_default()
            && let Some((call, entries)) = self.hooks_of_call(event, caller, &made.name, &arguments)
        {
            let mut fields = call_fields(caller, &made.id, &call);
            if result.is_error {
                fields["error"] = json!(&*result.content);
            } else {
                fields["tool_response"] = call.response(&result.content);
            }
            let verdicts = self.run(entries, event, caller, fields).await;
            if let Some(response) = &verdicts.updated_output {
                result.content = text_of_response(response).into();
            }
            remarks.extend(verdicts.objections.into_iter().chain(verdicts.context));
            if let Some(reason) = verdicts.halt {
                remarks.push(self.halt(caller, &reason));
            }
        }
        for remark in remarks {
            result.content = format!("{}\n\n[A hook says: {remark}]", result.content).into();
        }
        Ok(())
    }

    async fn before_finish(&self, caller: &Caller, answer: &mut Finishing) -> Result<(), Veto> {
        let halt = self.agents.lock().remove(&caller.agent()).and_then(|notes| notes.halt);
        if halt.is_some() || !answer.is_whole {
            return Ok(());
        }
        let is_lead = caller.depth() == 0;
        let is_due = |entry: &&Entry| match entry.hook.event {
            ClaudeEvent::Stop => is_lead || entry.agent.is_some(),
            ClaudeEvent::SubagentStop => !is_lead && entry.matcher.matches(caller.name()),
            _ => false,
        };
        let entries: Vec<_> = self.hooks_of_agent(caller.name()).filter(is_due).collect();
        if entries.is_empty() {
            return Ok(());
        }
        let event = if is_lead { ClaudeEvent::Stop } else { ClaudeEvent::SubagentStop };
        let fields =
            json!({"cwd": self.cwd(), "stop_hook_active": answer.vetoes > 0, "last_assistant_message": answer.text});
        let verdicts = self.run(entries, event, caller, with_agent(fields, caller)).await;
        let feedback = [verdicts.objections, verdicts.context].concat();
        if feedback.is_empty() || verdicts.halt.is_some() { Ok(()) } else { Err(Veto::new(feedback.join("\n"))) }
    }

    fn guards_answers(&self) -> bool {
        self.catalog.has_stop_hooks()
    }
}
