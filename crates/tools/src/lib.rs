//! Depute's built-in tools, sandbox, worktrees and MCP connectors.
//!
//! [`BuiltinTools`] runs the file tools and `shell`. It confines each call to the calling agent's folder; whether
//! the agent may make the call at all is decided before it gets here.

mod blocking;
mod builtin;
mod confine;
mod files;
mod protected;

pub use builtin::BuiltinTools;

/// The most text that one call gives a model, apart from a note on how to get the rest.
const MAX_OUTPUT_BYTES: usize = 64 << 10;
