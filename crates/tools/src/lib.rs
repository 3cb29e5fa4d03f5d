//! Depute's built-in tools, sandbox, worktrees and MCP connectors.
//!
//! [`BuiltinTools`] runs the file tools and `shell`. It confines each call to the calling agent's folder; whether
//! the agent may make the call at all is decided before it gets here.
//!
//! | feature | adds |
//! | --- | --- |
//! | `shell` | the `shell` tool and its sandbox |
//! | `worktree` | `Worktrees`, which gives agents folders of their own; it implies `shell` |
//! | `connectors` | `Connectors`, the tools of MCP servers |
//! | `process` | `ProcessTree` and `Environment`, with which all three start other programs |

mod blocking;
mod builtin;
mod confine;
#[cfg(feature = "connectors")]
mod connectors;
#[cfg(feature = "process")]
mod environment;
mod files;
#[cfg(feature = "process")]
mod process;
mod protected;
#[cfg(feature = "shell")]
mod sandbox;
#[cfg(feature = "shell")]
mod shell;
#[cfg(feature = "worktree")]
mod worktree;

pub use builtin::BuiltinTools;
#[cfg(feature = "connectors")]
pub use connectors::{ConnectorError, Connectors};
#[cfg(feature = "worktree")]
pub use worktree::Worktrees;
#[cfg(feature = "process")]
pub use {environment::Environment, process::ProcessTree};

/// The most text that one call gives a model, apart from a note on how to get the rest.
const MAX_OUTPUT_BYTES: usize = 64 << 10;
