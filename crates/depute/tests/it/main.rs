//! The tests that cross crates, as one binary.

#![allow(clippy::unwrap_used, reason = "this is test code, and a panic is how it fails")]

mod bare_turn;
mod children;
mod connectors;
mod forest;
mod limits;
mod models;
mod path_rules;
mod paths;
mod plans;
mod promises;
mod restrictions;
mod resume;
mod scopes;
mod session;
mod storm;
mod worktrees;
