//! What an agent is told of all its children at once.

use std::fmt::Write;

use depute_turn_runner::{AgentId, Status};
use serde::Serialize;

use crate::state::RunState;

const TASK_BYTES: usize = 120;

#[derive(Serialize)]
struct ChildLine<'a> {
    id: AgentId,
    agent: &'a str,
    status: Status,
    task: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    worktree: Option<&'static str>,
}

/// A line of JSON for each child of `parent`, the oldest first.
pub(crate) fn list(state: &RunState, parent: AgentId) -> String {
    let children = &state.agents[&parent].children;
    let mut text = format!("You have started {} agents.", children.len());
    for child in children.iter().map(|child| &state.agents[child]) {
        let record = &child.record;
        let first_paragraph = record.task.split("\n\n").next().unwrap_or_default();
        let line = ChildLine {
            id: record.id,
            agent: &record.agent_id,
            status: record.status,
            task: &first_paragraph[..first_paragraph.floor_char_boundary(TASK_BYTES)],
            worktree: record.worktree.as_ref().map(|_| "not applied"),
        };
        let _ = write!(text, "\n{}", serde_json::to_string(&line).unwrap_or_default());
    }
    text
}
