//! Agents that run their own loop.

use std::{fmt, path::Path, sync::Arc};

use async_trait::async_trait;
use depute_llm::ToolCall;
use depute_turn_runner::{Approver, Stop};

/// An agent that makes its own requests and runs its own tools, such as another program.
///
/// It passes the gate, takes a slot, and is cancelled and timed out like any other. Its spending cannot be seen, so
/// only time bounds it; and it is never resumed, since that could repeat what it did.
#[async_trait]
pub trait Worker: Send + Sync {
    /// Does the task and returns the answer. Dropping the future must stop the agent and end its processes.
    async fn run(&self, task: WorkerTask) -> Result<String, Stop>;
}

/// What a [`Worker`] is given.
#[non_exhaustive]
pub struct WorkerTask {
    /// What to do.
    pub prompt: Arc<str>,
    /// Where.
    pub folder: Arc<Path>,
    /// Whom to ask. It adds the lineage, and says no at once if the run has nobody to ask.
    pub approver: Arc<dyn Approver>,
    /// Tells subscribers of a call that the agent makes.
    pub on_call: Box<dyn Fn(&ToolCall) + Send + Sync>,
}

impl fmt::Debug for WorkerTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerTask").field("folder", &self.folder).finish_non_exhaustive()
    }
}
