//! Depute's built-in tools, sandbox, worktrees and MCP connectors.
//!
//! [`BuiltinTools`] runs the file tools and `shell`. It confines each call to the calling agent's folder; whether
//! the agent may make the call at all is decided before it gets here.

mod blocking;
mod builtin;
mod confine;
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

pub use builtin::BuiltinTools;
#[cfg(feature = "process")]
pub use {environment::Environment, process::ProcessTree};

/// The most text that one call gives a model, apart from a note on how to get the rest.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// The folder in `$DEPUTE_HOME` that holds one folder for each worktree.
#[cfg(feature = "shell")]
const WORKTREES: &str = "worktrees";
