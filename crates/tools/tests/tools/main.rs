//! The tools, used as the turn runner uses them, on real folders and processes.

#![cfg(test)]
#![cfg(target_os = "linux")]

#[cfg(feature = "connectors")]
mod connectors;
mod read;
mod search;
#[cfg(feature = "shell")]
mod shell;
#[cfg(feature = "worktree")]
mod worktrees;
mod world;
mod write;
