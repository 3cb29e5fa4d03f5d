//! Runs git on folders that agents have written, without running anything of theirs.
//!
//! The user's configuration can name scripts in the folder as hooks, file monitors, filters and drivers. Hooks that are
//! named there (git 2.54) cannot even be switched off together. So on a repository that has a configuration, git is
//! only ever asked to list things, which starts no hook. All that writes happens in a git folder of Depute's own, with
//! no configuration at all.

mod command;
mod facts;
mod repository;

#[cfg(feature = "worktree")]
pub(crate) use self::command::{Git, failure, path_of, records};
pub(crate) use self::{
    facts::{Config, Tracked},
    repository::Repository,
};
