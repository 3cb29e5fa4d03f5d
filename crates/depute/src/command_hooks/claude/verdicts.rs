//! What the hooks of one event have said, by their exit statuses and their JSON.

use depute_definitions::ClaudeEvent;
use depute_tools::HookOutput;
use serde_json::{Map, Value};

use super::catalog::Entry;
use crate::command_hooks::{REFUSAL, failure_reason, printed_object};

/// Claude Code, too, gives a model no more of one text.
const MAX_CONTEXT_CHARS: usize = 10_000;
/// The statuses by which bash says that it could not start the program.
const NOT_STARTED: [i32; 2] = [126, 127];

#[derive(Debug, Default)]
pub(super) struct Verdicts {
    /// The reason of each hook that blocks.
    pub(super) objections: Vec<String>,
    /// Why the agent is to stop, if a hook has said `continue: false`.
    pub(super) halt: Option<String>,
    /// Each `additionalContext`.
    pub(super) context: Vec<String>,
    pub(super) updated_input: Option<Map<String, Value>>,
    pub(super) updated_output: Option<Value>,
}

impl Verdicts {
    pub(super) fn add(&mut self, entry: &Entry, output: &HookOutput) {
        let printed = Value::Object(printed_object(output));
        let has_json = printed.as_object().is_some_and(|fields| !fields.is_empty());
        let has_run = output.status.is_some_and(|status| !NOT_STARTED.contains(&status));
        // A hook that prints JSON has answered, whatever its status.
        let has_answered = has_json || matches!(output.status, Some(0 | REFUSAL));
        let has_failed = !has_run || !has_answered;
        if has_failed {
            tracing::warn!("a hook of {} failed: {}", entry.file.display(), failure_reason(output));
        }
        if entry.hook.is_async {
            return;
        }
        if !has_failed {
            return self.add_verdict(&printed, output);
        }
        // Claude Code goes on without such a guard. But here the sandbox may be what keeps it from running.
        let is_missing_guard = !has_run && entry.hook.event == ClaudeEvent::PreToolUse;
        if is_missing_guard || entry.hook.blocks_on_failure {
            self.objections.push(format!("it failed: {}", failure_reason(output)));
        }
    }

    fn add_verdict(&mut self, printed: &Value, output: &HookOutput) {
        let specific = &printed["hookSpecificOutput"];
        let text = |value: &Value| value.as_str().map(|text| format!("{text:.MAX_CONTEXT_CHARS$}"));
        let stated_reason = text(&specific["permissionDecisionReason"]).or_else(|| text(&printed["reason"]));
        let mut reason = stated_reason.unwrap_or_else(|| output.errors.clone());
        if reason.is_empty() {
            reason = "it gave no reason.".into();
        }

        let decision = specific["permissionDecision"].as_str().unwrap_or("allow");
        if output.status == Some(REFUSAL) || printed["decision"] == "block" || decision == "deny" {
            self.objections.push(reason);
        } else if decision != "allow" {
            self.objections
                .push(format!("it wants a person to decide (`{decision}`), which no hook can ask for here: {reason}"));
        }
        if printed["continue"] == false {
            self.halt = Some(text(&printed["stopReason"]).unwrap_or_else(|| "it gave no reason.".into()));
        }
        if let Some(message) = text(&printed["systemMessage"]) {
            tracing::warn!("a hook says: {message}");
        }
        self.context.extend(text(&specific["additionalContext"]).filter(|context| !context.is_empty()));
        if let Some(input) = specific["updatedInput"].as_object() {
            self.updated_input = Some(input.clone());
        }
        let outputs = [&specific["updatedToolOutput"], &specific["updatedMCPToolOutput"]];
        if let Some(output) = outputs.into_iter().find(|output| !output.is_null()) {
            self.updated_output = Some(output.clone());
        }
    }
}
