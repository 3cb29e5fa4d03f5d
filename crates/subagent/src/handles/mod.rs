//! What a host holds: the manager, its runs, and the ways to drive, follow and change a run from outside.

mod archive;
pub(crate) mod conversation;
mod decisions;
mod deletion;
pub(crate) mod feed;
pub(crate) mod manager;
pub(crate) mod own_loop;
pub(crate) mod run;
mod thread_view;
pub(crate) mod workflow;
