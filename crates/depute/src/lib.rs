//! The delegation layer for LLM agent hosts. It decides whether a sub-agent may start and what it may use and spend,
//! and runs it, records it and resumes it.
//!
//! [`Host`] wires everything from settings:
//!
//! ```no_run
//! # async fn example() -> Result<(), depute::Error> {
//! let host = depute::Host::load()?;
//! let report = host.run("Find every place that parses a date, and review each.").await?;
//! println!("{}", report.output);
//! for worker in report.unfinished() {
//!     eprintln!("{} ended as {}", worker.agent_id, worker.status);
//! }
//! # Ok(()) }
//! ```
//!
//! [`HostBuilder`] adds your own [`Tool`]s, agents, providers and [`Approver`]. [`Host::prepare`] gives the [`Run`]
//! before anything is spent, to watch or to stop. A host with its own model loop takes [`Job::Open`] and calls
//! [`Run::handle_calls`]; one that wants no gate, budget or journal calls [`turn::run_turn_with`].
//!
//! # Features
//! All are on by default. With none, no HTTP, TLS or SQLite is compiled.
//!
//! | feature | adds |
//! | --- | --- |
//! | `providers`, `vertex` | The model APIs; Google's default credentials. |
//! | `tools`, `shell`, `web`, `worktree`, `connectors` | The file tools; the sandboxed shell; `web_fetch`; git worktrees; MCP servers. |
//! | `aws` | AWS's default credentials, for Bedrock. It is off by default. |
//! | `journal` | The SQLite journal, and so resuming after a crash. |
//! | `orchestration` | Plans and schedules. |

// The way of a job through this crate:
//
// 1. `host::builder` makes the `Parts` of a `Host` from settings. `adapters` alone knows which features are on, `models`
//    finds the providers and their keys, `misspellings` checks names, and `host::tenancy` gives the manager.
// 2. `preparer` makes a run's options: it finds the agents that could take part, starts their connectors, and has `survey`
//    find what would go wrong. `plan_survey` does that for a plan's tasks. Then `host::opening` opens the run, or
//    `host::resuming` takes over one that `records` has found. Nothing is spent yet.
// 3. `launch` starts what was prepared, waits for it, and closes the run.
//
// While it runs, `toolbox`, `briefing` and `command_hooks` serve its agents.

mod adapters;
mod briefing;
mod command_hooks;
mod describe;
mod description;
#[cfg(feature = "orchestration")]
mod draft;
mod error;
mod host;
mod inbox;
mod job;
mod job_options;
mod launch;
mod misspellings;
mod models;
mod notice;
mod overrides;
mod parts;
#[cfg(feature = "orchestration")]
mod plan_survey;
#[cfg(feature = "orchestration")]
mod plans;
mod preparer;
#[cfg(feature = "orchestration")]
pub mod preview;
mod records;
mod session;
mod slash;
mod survey;
pub mod text;
mod tool;
mod toolbox;
mod typed;

pub use depute_config::{self as config, Paths, Settings, SpawnOrigin};
pub use depute_control_plane as control_plane;
pub use depute_definitions::{self as definitions, AgentDefinition};
#[cfg(feature = "journal")]
pub use depute_journal as journal;
pub use depute_llm::{self as llm, async_trait};
#[cfg(feature = "orchestration")]
pub use depute_orchestration as orchestration;
#[cfg(feature = "providers")]
pub use depute_providers as providers;
pub use depute_subagent::{
    self as subagent, Event, EventKind, Position, Question, QuestionId, Run, RunId, RunReport, RunSummary,
    SpawnRequest, Tenant, Workflow, WorkflowError,
    check_function::Submission,
    hook::{Caller, Calling, Finishing, Hook, Spawning, Veto},
    usage::{Split, UsageQuery, UsageRow},
};
#[cfg(feature = "tools")]
pub use depute_tools as tools;
pub use depute_turn_runner::{
    self as turn, AgentId, ApprovalRequest, Approver, Decision, DelegateRecord, ResultSchema, Ruling, Status,
};
pub use description::AgentDescription;
pub use error::Error;
pub use host::{Host, HostBuilder};
#[cfg(feature = "orchestration")]
pub use host::{JobEvent, Timing};
pub use job::{Job, Prompt};
pub use job_options::JobOptions;
pub use launch::Launch;
pub use notice::Notice;
pub use overrides::Overrides;
pub use schemars;
pub use session::{Reply, Session};
pub use tool::{Tool, ToolError};
pub use typed::Typed;

/// For a program that puts a [`Host`] before people or clients, as the `depute` command and its protocol servers do:
/// a chat's slash commands, a run that opens only once it is needed, and the settings file that a run remembers.
pub mod front_end {
    pub use crate::{
        host::Standby,
        overrides::SettingsFile,
        slash::{SlashCommand, SlashError, SlashHelp},
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct Manual;
