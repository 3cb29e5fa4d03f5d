//! The texts that stand in place of what was removed from a history.

use std::sync::Arc;

use depute_llm::{Content, ToolResult};
use serde::Deserialize;

use crate::{AgentId, SUBAGENT_TOOL_NAME, Status, is_reserved_name};

pub(crate) const SUMMARY_HEADING: &str = "A summary of the conversation so far:\n\n";

/// The note for an old result. That of a child keeps its id, by which its report and its worktree are still reached.
pub(super) fn elided(result: &ToolResult) -> Arc<str> {
    #[derive(Deserialize)]
    struct Child {
        id: AgentId,
        status: Status,
    }
    let child = if is_reserved_name(&result.name) { serde_json::from_str(&result.content).ok() } else { None };
    match child {
        Some(Child { id, status }) => format!(
            "[The report of agent {id} ({status}) was removed to free the context window. `{SUBAGENT_TOOL_NAME}` can read it.]"
        )
        .into(),
        None => "[This result was removed to free the context window.]".into(),
    }
}

/// The message that a summarised history starts with: the task as it was given, and then the summary.
pub(super) fn summary(task: &[&Content], summary: &str) -> Content {
    let mut text: String = task.iter().map(|part| format!("{part}\n\n")).collect();
    text += SUMMARY_HEADING;
    text += summary;
    task.iter().flat_map(|part| part.attachments()).cloned().fold(text.into(), Content::with)
}
