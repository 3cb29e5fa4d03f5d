//! The sub-agent manager: one gate, slots, budgets, lineage, cancellation and resume.
//!
//! A [`SubAgentManager`] holds the limits and the slots that all runs share. A [`Run`] is one conversation or command
//! and the agents under it, with its own providers, tools, ceiling and budget. A run is driven in one of three
//! ways:
//!
//! - by a lead model: [`Run::lead`];
//! - by the host's commands or plans: [`Run::spawn`];
//! - by the host's own model loop: [`Run::tool_specs`], [`Run::handle_calls`] and [`Run::reserve`].
//!
//! Whichever it is, every sub-agent passes the same gate, and all that happens goes to the [`Journal`], if there is
//! one, so that [`SubAgentManager::reopen_run`] can continue after a crash.
//!
//! ```
//! use std::{path::Path, sync::Arc};
//!
//! use depute_config::{DelegationMode, SubAgentConfig};
//! use depute_control_plane::{Resolver, definitions::{AgentDefinition, Definitions}};
//! use depute_subagent::{AgentError, MemoryJournal, RunOptions, SpawnRequest, SubAgentManager};
//! use depute_turn_runner::{Status, llm::{Endpoint, ProviderRegistry}};
//! # use depute_llm::{LlmError, LlmProvider, Reply, Request, ToolCall, ToolContext, ToolExecutor, ToolOutput, async_trait};
//! # struct MyModel;
//! # #[async_trait]
//! # impl LlmProvider for MyModel {
//! #     async fn complete(&self, _: Request<'_>) -> Result<Reply, LlmError> { Ok(Reply::text("Looks fine.")) }
//! # }
//! # struct MyTools;
//! # #[async_trait]
//! # impl ToolExecutor for MyTools {
//! #     async fn execute(&self, _: &ToolCall, _: &ToolContext) -> ToolOutput { ToolOutput::ok("") }
//! # }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), AgentError> {
//! let agents = Definitions::from_iter([AgentDefinition::new("reviewer", "Reviews a change.")]);
//! let providers = ProviderRegistry::default().with(Endpoint::new("mine", MyModel)).with_default_model("mine/small");
//! let config = SubAgentConfig { delegation_mode: DelegationMode::ExplicitRequestOnly, ..SubAgentConfig::default() };
//! let options = RunOptions::new(Resolver::new(agents, providers, config), Arc::new(MyTools), Path::new("."));
//! let manager = SubAgentManager::new(options, Some(Arc::new(MemoryJournal::default()).into()));
//!
//! // A request is autonomous unless a person made it, and this mode admits only those.
//! let request = SpawnRequest::new("reviewer", "Review the change.");
//! assert!(matches!(manager.spawn(request.clone()).await, Err(AgentError::Refused(_))));
//!
//! let record = manager.spawn(request.explicit()).await?.wait().await;
//! assert_eq!((record.status, &*record.result), (Status::Completed, "Looks fine."));
//! assert_eq!(manager.status(record.id).await?, record);
//! # Ok(()) }
//! ```
//!
//! Each thing that a host can plug in has a module, with its trait and the types that an implementation needs.
//!
//! | to | see |
//! | --- | --- |
//! | Store runs | [`journal`], [`record`] and [`conformance`] |
//! | Count spending over many runs | [`accounts`] to keep the sums, and [`usage`] to ask for them |
//! | Give agents folders of their own | [`isolation`] |
//! | Run an agent that has its own loop | [`worker`] |
//! | Audit, refuse or rewrite what agents do | [`hook`] |
//! | Check answers in Rust | [`check_function`] |
//! | Tell agents where they are | [`briefer`] |

// The modules depend one way, in this order.

// What is stored, and the traits that hosts implement.
pub mod accounts;
mod amount;
pub mod briefer;
pub mod check_function;
pub mod conformance;
mod error;
mod format;
pub mod hook;
mod identity;
pub mod isolation;
pub mod journal;
mod journal_error;
mod question;
mod quota;
pub mod record;
pub mod usage;
pub mod worker;

// What the records add up to.
mod closing;
mod events;
mod report;
mod state;
mod subscribers;

// Capacity, and a run as its owner holds it.
mod agent;
mod call_hooks;
mod capacity;
mod control;
mod lead;
mod live;
mod options;
mod prepared;
mod request;
mod reservation;
mod verifier;
mod worktrees;

// The gate.
mod gate;

// An agent's task, and what its driver works with.
mod task;

// The public handles.
mod handles;

#[cfg(test)]
mod tests;

pub use accounts::Accounts;
pub use control::AgentHandle;
pub use depute_turn_runner::{AgentId, Outcome, Spending};
pub use error::AgentError;
pub use events::{Event, EventKind, InvalidPosition, Position};
pub use handles::feed::Feed;
pub use handles::manager::SubAgentManager;
pub use handles::run::Run;
pub use handles::workflow::{Workflow, WorkflowError};
pub use identity::Tenant;
pub use isolation::{Applied, Changes, Ending, Isolation, IsolationError, Worktree};
pub use journal::memory::MemoryJournal;
pub use journal::{Journal, JournalError, Lease, Owners, RunQuery, Storage};
pub use lead::Lead;
pub use options::RunOptions;
pub use question::{Question, QuestionId};
pub use record::{Activity, Entry, Record, RunId};
pub use report::{RunReport, RunSummary, StoredRun};
pub use request::SpawnRequest;
pub use reservation::Reservation;
pub use subscribers::Events;
pub use tokio_util::sync::CancellationToken;
pub use worker::{Worker, WorkerTask};

/// For a front end that does more than start runs and wait: it asks what a request would come to before a run is open,
/// lets a chat's lead rest, or serves one call from another program in several steps.
pub mod front_end {
    pub use crate::{
        gate::prospect::Prospect,
        handles::own_loop::{Steps, host_targets},
        task::rest::RestingLead,
    };
}
