//! The `depute` command, driven as its users drive it.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "helpers of tests")]

mod acp;
mod applying;
mod approvals;
mod chat;
mod desk;
mod progress;
mod records;
mod terminal;
mod traces;
mod trust;
#[cfg(unix)]
mod unread;
