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
/// Where the limit cannot be raised, requests queue instead. Commands and connectors still get the earlier limit.
pub fn raise_file_limit() {
    #[cfg(unix)]
    depute_os::raise_file_limit(1 << 16);
}
