//! Spreads requests over clients, within the process's limit on open files.
//!
//! A client keeps one HTTP/2 connection to a server, and a server takes only so many requests on one; the rest would
//! queue unseen. So each client, or *lane*, carries at most that many, and more are made as they are needed.

use std::{
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use depute_http::reqwest::{self, Proxy};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The least that RFC 9113 recommends a server to allow, and what the vendors' front ends do allow.
const SEATS_IN_A_LANE: usize = 100;
/// Beyond this, a server or a router on the way has probably forgotten a connection.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// On HTTP/1.1 each request in flight takes a file, and which version a server speaks is not known beforehand.
static IN_FLIGHT: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(request_limit()));

/// Half of the files that the process may open. The rest are for idle connections, tools and the journal.
fn request_limit() -> usize {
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

/// One provider's clients.
pub(super) struct Lanes {
    proxy: Option<Proxy>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    /// Each seat holds its lane, so a lane's count of owners is its load. An unused lane closes its connections.
    lanes: Vec<Weak<reqwest::Client>>,
    /// Keeps the first lane's connections for the next request.
    first: Option<Arc<reqwest::Client>>,
}

/// The right to have one request in flight.
pub(super) struct Seat {
    lane: Arc<reqwest::Client>,
    _permit: Option<SemaphorePermit<'static>>,
}

impl Lanes {
    pub(super) fn new(proxy: Option<Proxy>) -> Self {
        Self { proxy, open: Mutex::default() }
    }

    /// Waits, in order, until the process may have one more request in flight.
    pub(super) async fn seat(&self) -> reqwest::Result<Seat> {
        let permit = IN_FLIGHT.acquire().await.ok();
        Ok(Seat { lane: self.lane_with_room()?, _permit: permit })
    }

    fn lane_with_room(&self) -> reqwest::Result<Arc<reqwest::Client>> {
        let mut open = self.open.lock();
        if let Some(lane) = open.lanes.iter().filter(|it| it.strong_count() < SEATS_IN_A_LANE).find_map(Weak::upgrade) {
            return Ok(lane);
        }
        let builder = depute_http::client_builder().no_proxy();
        let builder =
            builder.pool_idle_timeout(MAX_IDLE).pool_max_idle_per_host(SEATS_IN_A_LANE.min(request_limit() / 4));
        let lane = Arc::new(self.proxy.iter().cloned().fold(builder, reqwest::ClientBuilder::proxy).build()?);
        open.lanes.retain(|lane| lane.strong_count() > 0);
        open.lanes.push(Arc::downgrade(&lane));
        open.first.get_or_insert_with(|| lane.clone());
        Ok(lane)
    }
}

impl Seat {
    pub(super) fn client(&self) -> &reqwest::Client {
        &self.lane
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_gets_more_lanes_and_only_the_first_outlives_it() {
        let lanes = Lanes::new(None);
        let loads = || lanes.open.lock().lanes.iter().map(Weak::strong_count).collect::<Vec<_>>();
        let crowd: Vec<_> = (0..249).map(|_| lanes.lane_with_room().unwrap()).collect();
        assert_eq!(loads(), [100, 100, 50]);
        drop(crowd);
        assert_eq!(loads(), [1, 0, 0]);
    }
}
