//! Depute's built-in tools, sandbox, worktrees and MCP connectors.
//!
//! [`BuiltinTools`] runs the file tools, `shell` and `web_fetch`. It confines each call to the files that the calling agent may have;
//! whether the agent may make the call at all is decided before it gets here.
//!
//! | feature | adds |
//! | --- | --- |
//! | `shell` | the `shell` tool and its sandbox, `HookRunner` and `ExternalRunner` |
//! | `web` | the `web_fetch` tool, with HTTP and TLS |
//! | `worktree` | `Worktrees`, which gives agents folders of their own; it implies `shell` |
//! | `connectors` | `Connectors`, the tools of MCP servers |
//! | `process` | `ProcessTree`, with which commands, git and connectors are started |

mod access;
mod attached;
#[cfg(feature = "shell")]
mod bash;
mod blocking;
mod builtin;
#[cfg(feature = "shell")]
mod claim;
#[cfg(feature = "connectors")]
mod connectors;
mod dependencies;
mod diff;
mod environment;
#[cfg(feature = "shell")]
mod external;
mod files;
mod folder;
mod folders;
mod git;
mod guidance;
mod hook_scripts;
#[cfg(feature = "shell")]
mod hooks;
#[cfg(feature = "shell")]
mod leftovers;
#[cfg(unix)]
mod linked_secrets;
mod media;
#[cfg(feature = "worktree")]
mod mounted;
mod paths;
#[cfg(feature = "process")]
mod process;
#[cfg(feature = "shell")]
mod sandbox;
mod setup;
mod shared;
#[cfg(feature = "shell")]
mod shell;
#[cfg(feature = "worktree")]
mod store;
mod utf16;
#[cfg(feature = "web")]
mod web;
#[cfg(feature = "worktree")]
mod worktree;

pub use attached::Attached;
pub use builtin::BuiltinTools;
#[cfg(feature = "connectors")]
pub use connectors::{ConnectorError, ConnectorLogin, Connectors};
pub use diff::unified_diff;
pub use environment::Environment;
#[cfg(feature = "shell")]
pub use external::{ExternalEnd, ExternalPlace, ExternalProcess, ExternalRunner, ExternalStart};
pub use files::matching::matching_files;
pub use guidance::{Instructions, Skills, git_state};
#[cfg(feature = "shell")]
pub use hooks::{HookCommand, HookInput, HookOutput, HookRunner};
#[cfg(feature = "shell")]
pub use leftovers::clear_leftovers;
#[cfg(feature = "process")]
pub use process::ProcessTree;
#[cfg(feature = "worktree")]
pub use worktree::Worktrees;

/// The most text that one call gives a model, apart from a note on how to get the rest.
const MAX_OUTPUT_BYTES: usize = 64 << 10;
