//! Why a host could not be built, or a job could not begin.

use std::path::PathBuf;

use depute_config::ConfigError;
use depute_control_plane::ModelError;
use depute_definitions::Diagnostic;
use depute_llm::ModelRef;
use depute_subagent::{AgentError, JournalError, RunId, Tenant};

/// A failure before anything was spent. How a run ended, a refusal included, is in its
/// [`RunReport`](crate::RunReport) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings are wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A provider's settings are wrong.
    #[cfg(feature = "providers")]
    #[error(transparent)]
    Provider(#[from] depute_providers::SetupError),
    /// One of the repository's settings files for another product cannot be read, so nobody knows what it denies.
    #[error("{}{}: {}; {}", .0.path.display(), line_of(.0), .0.message, .0.fix)]
    UnreadableRestrictions(Box<Diagnostic>),
    /// The agent has no model.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// No one definition has this name.
    #[error("agent `{name}`: {why}")]
    UnknownAgent {
        /// The name.
        name: String,
        /// The nearest name, the candidates, or what kept its file from loading.
        why: String,
    },
    /// There is a budget or an allowance of dollars, and the run could use a model that has no price.
    #[error(
        "a dollar budget needs a price for `{0}`: add `[models.\"{0}\"]` with `price = {{ input = …, output = … }}`"
    )]
    Unpriced(ModelRef),
    /// One of the host's own tools has a name that models cannot call, or that is taken.
    #[error("`{0}` cannot name a tool: a name is 1 to 64 letters, digits, `_` and `-`, and must be its own")]
    ToolName(String),
    /// An agent that was defined in code names a tool or another agent that is not there.
    #[error("agent `{name}`: {why}")]
    Definition {
        /// The agent.
        name: String,
        /// What it names, and the nearest that exists.
        why: String,
    },
    /// A tenant's setting cannot hold in what it would share.
    #[error("this host cannot share the other: {0}")]
    CannotShare(&'static str),
    /// There is an allowance, and no journal that counts spending.
    #[error("an allowance needs a journal that keeps accounts, such as the built-in one (`journal.enabled`)")]
    NoAccounts,
    /// The caller's id is that of a run with another job.
    #[error("this id belongs to run {0}, which was started with another prompt or task")]
    IdReused(RunId),
    /// A session takes one prompt at a time.
    #[error("the last prompt is still being answered: wait for it, or cancel it")]
    Busy,
    /// While background agents work, a session takes only prompts of plain text.
    #[error("the lead's background agents are still working: wait for them, or cancel them")]
    BackgroundAgents,
    /// A lead works in the workspace, and this definition asks not to.
    #[error("`{0}` asks for a worktree, which only a sub-agent gets: start it with `depute agent spawn`")]
    NeedsWorktree(String),
    /// Only Depute's own loop can lead, and this definition names an external agent.
    #[error("`{0}` is an external agent, which cannot lead: start it with `depute agent spawn`")]
    ExternalLead(String),
    /// Only a sub-agent's work is checked, raced or applied, and this definition asks for that.
    #[error(
        "`{0}` has a `check`, `best_of` or `apply`, which only a sub-agent gets: start it with `depute agent spawn`"
    )]
    NeedsVerifying(String),
    /// A task sets `attempts` or `escalate_to`, and has nothing that could reject an answer.
    #[error("`attempts` and `escalate_to` have no effect without a `check` or `apply`")]
    NothingToCheck,
    /// A task needs a worktree, and none can be made here, for this reason.
    #[error("`apply`, `best_of` and `isolation` need worktrees: {0}")]
    NoWorktrees(String),
    /// The result schema of a definition that was made in code cannot be used.
    #[error(transparent)]
    Schema(#[from] depute_turn_runner::InvalidSchema),
    /// Only the program that has the workflow's code can continue its run.
    #[error("run {run} belongs to the workflow `{name}` of another program: start that program again to continue it")]
    ProgramsRun {
        /// The run.
        run: RunId,
        /// The workflow.
        name: String,
    },
    /// No run of this workspace belongs to the workflow that was to be retried.
    #[error("no run of the workflow `{0}` is recorded for this folder")]
    NoWorkflow(String),
    /// A slash command merged a worktree, and some files conflict.
    #[error("the merge has conflicts\n{}", crate::text::merged(.0))]
    Conflicts(depute_subagent::Applied),
    /// This workspace has no recorded run.
    #[error("no run is recorded for this folder")]
    NoRun,
    /// No run of this workspace has a lead to go on with.
    #[error("no conversation is recorded for this folder")]
    NoConversation,
    /// The run has no lead that could take a prompt: it is a plan's, say, or one agent's.
    #[error("run {0} is not a conversation")]
    NotAConversation(RunId),
    /// A summary was asked for before the first prompt.
    #[error("there is nothing to summarise yet")]
    NothingToSummarise,
    /// An imported history ends in calls without results.
    #[error("the imported history cannot be continued: {0}")]
    History(#[from] depute_llm::OutOfOrder),
    /// A run continues only under its own workspace's settings and definitions.
    #[error("run {run} belongs to {}: continue it from there", workspace.display())]
    OtherWorkspace {
        /// The run.
        run: RunId,
        /// Its workspace.
        workspace: PathBuf,
    },
    /// A tenant's run continues only on a host for that tenant.
    #[error("run {run} belongs to the tenant `{tenant}`: continue it through a host for that tenant")]
    OtherTenant {
        /// The run.
        run: RunId,
        /// Its tenant.
        tenant: Tenant,
    },
    /// A tenant's host was asked to act for another.
    #[error("this host is for the tenant `{0}`, and cannot be made another's: start from one that has no tenant")]
    AlreadyForTenant(Tenant),
    /// A job's options have an allowance, and no tenant whose runs would share it.
    #[error("an allowance in a job's options needs a tenant; `[allowance]` in the settings is for all runs")]
    AllowanceWithoutTenant,
    /// The key that was given for this provider is empty.
    #[error("the key for the provider `{0}` is empty")]
    EmptyKey(String),
    /// The manager could not find, read or take over a run or an agent.
    #[error(transparent)]
    Agent(#[from] AgentError),
}

fn line_of(diagnostic: &Diagnostic) -> String {
    diagnostic.location.as_ref().map(|at| format!(":{}:{}", at.line, at.column)).unwrap_or_default()
}

impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        Self::Agent(error.into())
    }
}
