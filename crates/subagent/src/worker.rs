//! Agents that run their own loop.

use std::{fmt, path::Path, sync::Arc};

use async_trait::async_trait;
use depute_config::{Access, Usd};
use depute_control_plane::file_rights::Confinement;
use depute_llm::{Attachment, Content, ToolCall, Usage};
use depute_turn_runner::{Approver, Stop};

/// An agent that makes its own requests and runs its own tools, such as another program.
///
/// It passes the gate, takes a slot, and is checked, raced, cancelled and timed out like any other. Its requests cannot
/// be reserved, so its spending counts only once it [reports](Supervisor::report) it.
#[async_trait]
pub trait Worker: Send + Sync {
    /// Takes one turn and returns its answer. It is called again for each message, such as a failed check's output.
    /// Dropping the future must stop the agent and end its processes.
    async fn run(&self, task: WorkerTask) -> Result<String, Stop>;

    /// Whether it keeps to [`WorkerTask::confinement`], takes its attachments, and calls [`Supervisor::begin`]. If not,
    /// it is trusted with its folder, and is never resumed in the middle of a turn, which could repeat what it did.
    fn is_supervised(&self) -> bool {
        false
    }
}

/// What a [`Worker`] is given for one turn.
#[non_exhaustive]
pub struct WorkerTask {
    /// What to do, for an agent that remembers nothing: its instructions, its task, and whatever was said since.
    pub prompt: Arc<str>,
    /// The images and documents that go with that.
    pub attachments: Vec<Attachment>,
    /// What to say in its place, if the agent can take its last session up again.
    pub continuation: Option<Continuation>,
    /// Whether its answer must be JSON alone, without what it says on the way there.
    pub has_result_schema: bool,
    /// The folder to work in: the workspace, or a worktree.
    pub folder: Arc<Path>,
    /// What it may do with the files there.
    pub confinement: Confinement,
    /// Whom to ask. It adds the lineage, and says no at once if the run has nobody to ask.
    pub approver: Arc<dyn Approver>,
    /// Records a call that the agent makes.
    pub on_call: Box<dyn Fn(&ToolCall) + Send + Sync>,
    /// Takes all else that the run should know.
    pub supervisor: Arc<dyn Supervisor>,
}

/// How a [`Worker`] goes on in a session that it has had.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Continuation {
    /// What it gave to [`Supervisor::begin`].
    pub session: Arc<str>,
    /// What it has not answered yet.
    pub prompt: Content,
    /// It was interrupted and may have changed files, so it must fail if that session cannot be continued.
    pub is_required: bool,
}

/// The run, as one turn of a [`Worker`] sees it. Nothing that it is told after that turn counts.
#[async_trait]
pub trait Supervisor: Send + Sync {
    /// Records the session, just before the agent is given its prompt, and returns once the journal has it. While the run
    /// drains it never returns. Dropping the future may leave the turn recorded as begun.
    async fn begin(&self, session: &str, is_new: bool) -> Result<(), Stop>;

    /// Records what the agent has said or spent.
    fn report(&self, report: WorkerReport<'_>);

    /// What the agent's rules and the run's hooks say of this call of a built-in tool, for a call of the agent's own
    /// that would do the same. Dropping the future ends the hooks.
    async fn judge(&self, call: &ToolCall) -> Access;

    /// Returns once the agent is cancelled, interrupted or past a limit. It then has five seconds to report what it has
    /// spent and to save its session. Dropping the future changes nothing.
    async fn must_stop(&self);
}

/// What a [`Worker`] tells its [`Supervisor`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum WorkerReport<'a> {
    /// More of its text.
    Text(&'a str),
    /// One of its calls has ended.
    Answered {
        /// The call.
        call_id: &'a str,
        /// Whether it failed or was refused.
        is_error: bool,
    },
    /// The tokens of this whole turn.
    Tokens(Usage),
    /// A part of this turn's tokens, of which the rest is unknown.
    SomeTokens(Usage),
    /// What its session has cost so far, earlier turns included.
    SessionCost(Usd),
    /// This turn has surely changed no file.
    NoFileChanged,
}

impl fmt::Debug for WorkerTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerTask").field("folder", &self.folder).finish_non_exhaustive()
    }
}
