//! The process's idle connections, and its limit on open ones.
//!
//! 1. A request holds a permit for as long as it has a connection; the rest queue in order.
//! 2. There are never more idle connections than free permits, so all connections together stay within the limit.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::{self, Handle},
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use super::socket::Stream;

/// Beyond this, a server or a router on the way has probably forgotten the connection.
const MAX_IDLE: Duration = Duration::from_secs(60);

static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(connection_limit()));

/// Half of the files that the process may open. The rest are for tools, connectors and the journal.
fn connection_limit() -> usize {
    #[cfg(unix)]
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let files = None::<u64>;
    files.map_or(usize::MAX, |files| usize::try_from(files / 2).unwrap_or(usize::MAX)).clamp(1, Semaphore::MAX_PERMITS)
}

/// A shelf, and a runtime: a socket works only on the one that opened it.
type Key = (u64, runtime::Id);

struct Pool {
    permits: Semaphore,
    /// Oldest first.
    idle: Mutex<HashMap<Key, VecDeque<(Instant, Stream)>>>,
}

impl Pool {
    fn new(limit: usize) -> Self {
        Self { permits: Semaphore::new(limit), idle: Mutex::default() }
    }
}

/// One client's part of the pool. Dropping it closes that client's idle connections.
pub(super) struct Shelf {
    pool: &'static Pool,
    id: u64,
}

/// The right to have one connection open.
pub(super) struct Lease<'a> {
    shelf: &'a Shelf,
    _permit: Option<SemaphorePermit<'static>>,
}

impl Shelf {
    pub(super) fn new() -> Self {
        Self::within(&POOL)
    }

    fn within(pool: &'static Pool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { pool, id: NEXT.fetch_add(1, Ordering::Relaxed) }
    }

    /// Waits for a lease, which comes with the most recently used connection if there is one.
    pub(super) async fn lease(&self) -> (Lease<'_>, Option<Stream>) {
        let lease = Lease { shelf: self, _permit: self.pool.permits.acquire().await.ok() };
        let mut idle = self.pool.idle.lock();
        if let Some(own) = idle.get_mut(&self.key()) {
            while own.pop_front_if(|(since, _)| since.elapsed() > MAX_IDLE).is_some() {}
            if let Some((_, stream)) = own.pop_back() {
                return (lease, Some(stream));
            }
        }
        if idle.values().map(VecDeque::len).sum::<usize>() > self.pool.permits.available_permits() {
            idle.values_mut().find_map(VecDeque::pop_front);
        }
        (lease, None)
    }

    fn key(&self) -> Key {
        (self.id, Handle::current().id())
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.pool.idle.lock().retain(|&(id, _), _| id != self.id);
    }
}

impl Lease<'_> {
    /// Leaves the connection for the next request.
    pub(super) fn keep(self, stream: Stream) {
        self.shelf.pool.idle.lock().entry(self.shelf.key()).or_default().push_back((Instant::now(), stream));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn stream() -> Stream {
        Box::pin(tokio::io::empty())
    }

    fn shelves(limit: usize) -> [Shelf; 2] {
        let pool = Box::leak(Box::new(Pool::new(limit)));
        [Shelf::within(pool), Shelf::within(pool)]
    }

    #[tokio::test]
    async fn a_request_past_the_limit_waits_and_takes_over_the_connection() {
        let [shelf, _] = shelves(1);
        let (first, _) = shelf.lease().await;
        let mut second = Box::pin(shelf.lease());
        assert!(second.as_mut().now_or_never().is_none());
        first.keep(stream());
        assert!(second.await.1.is_some());
    }

    #[tokio::test]
    async fn an_idle_connection_is_closed_only_to_make_room() {
        for (limit, survives) in [(1, false), (2, true)] {
            let [one, other] = shelves(limit);
            one.lease().await.0.keep(stream());
            assert!(other.lease().await.1.is_none());
            assert_eq!(one.lease().await.1.is_some(), survives);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_lay_idle_too_long_is_not_used() {
        let [shelf, _] = shelves(1);
        shelf.lease().await.0.keep(stream());
        tokio::time::advance(2 * MAX_IDLE).await;
        assert!(shelf.lease().await.1.is_none());
    }
}
