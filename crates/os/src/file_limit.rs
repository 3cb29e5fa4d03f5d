//! Raises this process's limit on open files, and keeps the programs that it starts from inheriting that.
//!
//! A raised limit breaks programs that use `select`, and slows those that close every possible descriptor.

use std::{os::unix::process::CommandExt, process::Command, sync::OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Set only if the limit has been raised.
static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Lets this process open up to `wanted` files, or as many as its hard limit allows. A higher limit stays.
pub fn raise_file_limit(wanted: u64) {
    let original = getrlimit(Resource::Nofile);
    let wanted = wanted.min(original.maximum.unwrap_or(u64::MAX));
    let is_lower = original.current.is_some_and(|current| current < wanted);
    if is_lower && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..original }).is_ok() {
        ORIGINAL.get_or_init(|| original);
    }
}

/// Makes `command` start with the limit that this process had before [`raise_file_limit`]. A program in a sandbox always
/// does.
#[allow(unsafe_code, reason = "it runs code between `fork` and `exec`")]
pub fn with_original_file_limit(command: &mut Command) {
    // With nothing to put back, the command keeps the quicker start that needs no `fork`.
    if ORIGINAL.get().is_none() {
        return;
    }
    let before_exec = || {
        restore();
        Ok(())
    };
    // SAFETY: one system call, which neither allocates nor locks.
    unsafe { command.pre_exec(before_exec) };
}

/// Runs in a child, once that has opened all it needs: the host's descriptors may already pass the original limit.
pub(crate) fn restore() {
    if let Some(&original) = ORIGINAL.get() {
        // It fails only if the hard limit has been lowered since, and the program can run all the same.
        let _ = setrlimit(Resource::Nofile, original);
    }
}
