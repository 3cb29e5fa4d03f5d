//! Keeps a signal from making a call on a file fail.
//!
//! Programs count on `open` and `mkdir` never being interrupted. But while such a call waits for the broker, a signal
//! whose handler lacks `SA_RESTART` ends it with `EINTR`. dash handles `SIGCHLD` so, and its globs then match nothing.
//! So the flag is added for the signals that only report a status. One that is meant to interrupt, such as an alarm, still does.

use super::{caller::Caller, reply::Reply};

/// The kernel's `struct sigaction` begins with the handler, and the flags follow.
const FLAGS_OFFSET: u64 = 8;

/// `action` is the address of the structure that the caller is passing to `rt_sigaction`.
pub(super) fn make_calls_restart(caller: &Caller, action: u64) -> Reply {
    // If the structure cannot be reached, the kernel has the last word on that.
    if let Ok(flags) = caller.word(action.saturating_add(FLAGS_OFFSET)) {
        let _ = caller.set_word(action + FLAGS_OFFSET, flags | libc::SA_RESTART as u64);
    }
    Reply::Proceed
}
