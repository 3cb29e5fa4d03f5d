//! The operating system's part of Depute's sandbox and worktrees. It knows nothing of agents, settings or git.
//!
//! - A [`Sandbox`] starts a program in namespaces of its own, and asks a [`Guard`] about each file that it touches.
//! - A [`View`] shows one folder at the path of another, over that one's files.
//! - [`run_to_end`] makes a list of changes to files, even if this process is killed in the middle.
//! - [`without_terminal`] keeps a program that is not confined from waiting on the terminal.
//! - [`raise_file_limit`] lets this process open more files, but not the programs that it starts.
//!
//! The first two need Linux. This is the only crate with `unsafe` code: `child` starts processes, and `sys` has the
//! system calls that rustix lacks.

#![cfg(unix)]

#[cfg(target_os = "linux")]
mod child;
mod file_limit;
mod layers;
#[cfg(target_os = "linux")]
mod sandbox;
mod steps;
#[cfg(target_os = "linux")]
mod sys;
mod terminal;
#[cfg(not(target_os = "linux"))]
mod unsupported;
#[cfg(target_os = "linux")]
mod view;

pub use file_limit::{raise_file_limit, with_original_file_limit};
pub use layers::Layers;
pub use steps::{Step, run_to_end};
pub use terminal::without_terminal;
#[cfg(not(target_os = "linux"))]
pub use unsupported::{View, lock_names};
#[cfg(target_os = "linux")]
pub use {
    sandbox::{Confined, Ending, Entry, EntryKind, Guard, Limits, Mount, Program, Reading, Sandbox, lock_names},
    view::View,
};
