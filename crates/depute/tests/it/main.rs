//! The tests that cross crates, as one binary.

#![allow(clippy::unwrap_used, reason = "this is test code, and a panic is how it fails")]

mod apply_rights;
mod bare_turn;
mod changed_files;
mod children;
mod connectors;
mod forest;
mod limits;
mod models;
mod path_rules;
mod paths;
mod plans;
mod promises;
mod receipts;
mod restrictions;
mod resume;
mod scopes;
mod session;
mod storm;
mod workshop;
mod worktrees;
mod answers;
mod approvals;
mod conversations;
mod draining;
mod fixture;
mod upgrade;
