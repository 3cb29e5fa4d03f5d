//! The stored terms on which an agent's work is accepted, and the records of how that went.

use std::sync::Arc;

use depute_config::{ModelSelector, verification::Check};
use depute_turn_runner::AgentId;
use serde::{Deserialize, Serialize};

/// What must hold before an agent counts as completed. For a plan's command, the one check is that command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Assurance {
    /// All of them must pass, in this order.
    pub checks: Vec<Check>,
    /// How many answers are checked.
    pub attempts: u32,
    /// The model of the last attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalate_to: Option<ModelSelector>,
    /// Whether its work is to be applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub applies: bool,
    /// Whether a person gave the first check, which then needs no rule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_check_granted: bool,
    /// Whether a person asked for the apply, which then needs no right to write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_apply_granted: bool,
}

impl Assurance {
    /// What the agent is told of these terms, after its task.
    pub(crate) fn in_words(&self) -> String {
        let describe = |check: &Check| match check {
            Check::Command(line) => format!("`{line}`"),
            Check::Function { .. } => "a check".into(),
        };
        if self.checks.is_empty() {
            return String::new();
        }
        let checks = self.checks.iter().map(describe).collect::<Vec<_>>().join(" and ");
        format!(
            "\n\nWhen you answer, {checks} is run for you on your files. You have finished only if it passes; \
             otherwise you get its output."
        )
    }
}

/// One run of an agent's checks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checked {
    /// The check that failed, or else the last.
    pub command: Arc<str>,
    /// Whether all passed.
    pub passed: bool,
    /// The end of what it printed.
    pub output: Arc<str>,
    /// Whether they ran on the merged result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_merged: bool,
}

/// What a workflow calls one of its tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Label {
    /// The task's id.
    pub task_id: Arc<str>,
    /// Which of the task's items this agent has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Arc<serde_json::Value>>,
    /// A hash of what was asked, by which a key that comes back with another task is noticed.
    pub fingerprint: u64,
}

/// The unapplied work that a worktree began with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inherited {
    /// Whose it is, each with the count of its steps at that time.
    pub from: Vec<(AgentId, usize)>,
    /// A hash of the worktree's diff at that time. While it is the same, the agent has added nothing.
    pub diff: u64,
    /// The files in which that work conflicts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
}

/// FNV-1a. Journals hold it, so it cannot be the standard library's hash, which may change between releases.
pub(crate) fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
