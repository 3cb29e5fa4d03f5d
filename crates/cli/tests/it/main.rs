//! The `depute` command, driven as its users drive it.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "helpers of tests")]

mod acp;
mod applying;
mod approvals;
#[cfg(unix)]
mod chat;
#[cfg(unix)]
mod connectors;
mod conversations;
#[cfg(unix)]
mod draining;
mod hook_trust;
mod input;
mod maps;
mod parking;
mod progress;
mod project;
mod readme;
mod records;
mod rpc;
mod terminal;
mod traces;
mod trust;
#[cfg(unix)]
mod unread;
mod usage;
