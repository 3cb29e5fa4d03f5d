//! The process's limit on open files, which bounds its requests in flight.

use tokio::sync::Semaphore;

/// Half of the files that the process may open. The rest are for idle connections, tools and the journal.
pub(super) fn request_limit() -> usize {
    #[cfg(unix)]
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let files = None::<u64>;
    files.map_or(usize::MAX, |files| usize::try_from(files / 2).unwrap_or(usize::MAX)).clamp(1, Semaphore::MAX_PERMITS)
}

/// Lets the process open up to 65,536 files, since each request in flight takes one. Call it before the first request.
/// Where the limit cannot be raised, requests queue instead.
pub fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(1 << 16);
        if current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
    }
}
