//! The tools, used as the turn runner uses them, on real folders and processes.

#![cfg(all(test, target_os = "linux"))]

mod read;
mod search;
#[cfg(feature = "shell")]
mod shell;
mod world;
mod write;
