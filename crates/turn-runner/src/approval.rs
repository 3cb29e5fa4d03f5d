//! Asking someone whether a call may run.

use std::time::Duration;

use async_trait::async_trait;
use depute_llm::ToolCall;

use crate::AgentId;

/// Answers for the user when a call needs approval. Without one, the answer is an immediate no.
#[async_trait]
pub trait Approver: Send + Sync {
    /// Decides on one call. The future is dropped if the agent that asks is cancelled.
    async fn approve(&self, request: ApprovalRequest) -> Decision;
}

/// A call that waits for approval.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The agent that asks, if a manager runs it.
    pub agent: Option<AgentId>,
    /// The names of the agents from the lead down to the one that asks.
    pub lineage: Vec<String>,
    /// The exact call.
    pub call: ToolCall,
    /// What it would do, such as a diff, if its tool can tell.
    pub preview: Option<String>,
}

impl ApprovalRequest {
    /// A request with no lineage yet: each layer that passes it on adds what it knows.
    pub fn new(call: ToolCall, preview: Option<String>) -> Self {
        Self { agent: None, lineage: Vec::new(), call, preview }
    }

    /// The preview, if it is a file tool's diff and so says all that the arguments do. Any other preview may leave
    /// something out, so an approver shows the arguments beside it.
    pub fn diff(&self) -> Option<&str> {
        let is_file_tool = matches!(self.call.name.as_str(), "write_file" | "edit_file");
        self.preview.as_deref().filter(|preview| is_file_tool && preview.starts_with("--- "))
    }
}

/// An approver's answer. No grant spreads to a parent, a sibling or a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// The call does not run.
    Deny,
    /// This call runs.
    Once,
    /// This call runs, and so do this agent's further calls of the same tool, for this long or until its turn ends.
    ForAgent(Duration),
}

impl Decision {
    /// How many minutes Depute's own approvers grant when a person answers "for this agent".
    pub const USUAL_MINUTES: u64 = 10;

    /// Whether the call may run. It lists the answers that allow, so a new variant refuses.
    pub const fn is_granted(self) -> bool {
        matches!(self, Self::Once | Self::ForAgent(_))
    }
}
