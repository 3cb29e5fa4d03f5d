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
use tokio_util::sync::{CancellationToken, DropGuard};

/// The least that RFC 9113 recommends a server to allow, and what the vendors' front ends do allow.
const SEATS_IN_A_LANE: usize = 100;
/// Beyond this, a server or a router on the way has probably forgotten a connection.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// On HTTP/1.1 each request in flight takes a file, and which version a server speaks is not known beforehand.
static IN_FLIGHT: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(request_limit()));

/// A lane that is kept between requests holds a file for each idle connection. Together they may hold a quarter of the
/// files, apart from each provider's first.
static SPARE_LANES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(request_limit() / SEATS_IN_A_LANE / 2));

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
    /// A lane that nothing holds closes its connections.
    lanes: Vec<Weak<Lane>>,
    /// Keep their connections for the next requests.
    kept: Vec<(Arc<Lane>, Option<SemaphorePermit<'static>>)>,
}

struct Lane {
    client: reqwest::Client,
    load: Mutex<Load>,
}

#[derive(Default)]
struct Load {
    seats: usize,
    /// Fires once the request that found the lane empty has a connection, or has failed.
    connected: CancellationToken,
}

/// The right to have one request in flight.
pub(super) struct Seat {
    lane: Arc<Lane>,
    /// Whether it found its lane empty.
    is_first: bool,
    _permit: Option<SemaphorePermit<'static>>,
}

impl Lanes {
    pub(super) fn new(proxy: Option<Proxy>) -> Self {
        Self { proxy, open: Mutex::default() }
    }

    /// Waits, in order, until the process may have one more request in flight.
    pub(super) async fn seat(&self) -> reqwest::Result<Seat> {
        let permit = IN_FLIGHT.acquire().await.ok();
        self.take_seat(permit)
    }

    fn take_seat(&self, permit: Option<SemaphorePermit<'static>>) -> reqwest::Result<Seat> {
        let mut open = self.open.lock();
        let has_room = |lane: &Arc<Lane>| lane.load.lock().seats < SEATS_IN_A_LANE;
        let lane = match open.lanes.iter().filter_map(Weak::upgrade).find(has_room) {
            Some(lane) => lane,
            None => open.add(self.new_client()?),
        };
        let mut load = lane.load.lock();
        load.seats += 1;
        let is_first = load.seats == 1;
        if is_first {
            load.connected = CancellationToken::new();
        }
        drop(load);
        Ok(Seat { lane, is_first, _permit: permit })
    }

    fn new_client(&self) -> reqwest::Result<reqwest::Client> {
        let mut builder = depute_http::client_builder().no_proxy().pool_idle_timeout(MAX_IDLE);
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(proxy.clone());
        }
        builder.pool_max_idle_per_host(SEATS_IN_A_LANE.min(request_limit() / 4)).build()
    }
}

impl Open {
    fn add(&mut self, client: reqwest::Client) -> Arc<Lane> {
        let lane = Arc::new(Lane { client, load: Mutex::default() });
        self.lanes.retain(|lane| lane.strong_count() > 0);
        self.lanes.push(Arc::downgrade(&lane));
        if self.kept.is_empty() {
            self.kept.push((lane.clone(), None));
        } else if let Ok(permit) = SPARE_LANES.try_acquire() {
            self.kept.push((lane.clone(), Some(permit)));
        }
        lane
    }
}

impl Seat {
    pub(super) fn client(&self) -> &reqwest::Client {
        &self.lane.client
    }

    /// Waits until the lane's first request has a connection. That request itself gets a guard instead, to drop then.
    ///
    /// Only a handshake tells whether a server speaks HTTP/2. Without this, each request of a burst would make its own,
    /// and all but one connection would be thrown away.
    pub(super) async fn wait_for_connection(&self) -> Option<DropGuard> {
        let connected = self.lane.load.lock().connected.clone();
        if self.is_first {
            return Some(connected.drop_guard());
        }
        connected.cancelled().await;
        None
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut load = self.lane.load.lock();
        load.seats -= 1;
        if self.is_first {
            load.connected.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_crowd_gets_more_lanes_and_the_next_crowd_gets_the_same() {
        let lanes = Lanes::new(None);
        let loads = || {
            let alive: Vec<_> = lanes.open.lock().lanes.iter().filter_map(Weak::upgrade).collect();
            alive.iter().map(|lane| lane.load.lock().seats).collect::<Vec<_>>()
        };
        let crowd: Vec<_> = (0..250).map(|_| lanes.take_seat(None).unwrap()).collect();
        assert_eq!(loads(), [100, 100, 50]);
        drop(crowd);
        assert_eq!(loads(), [0, 0, 0]);
    }

    #[test]
    fn a_burst_waits_until_its_first_request_has_a_connection_or_is_given_up() {
        let lanes = Lanes::new(None);
        let can_go = |seat: &Seat| seat.wait_for_connection().now_or_never().is_some();
        for is_given_up in [false, true] {
            let [first, second] = [(); 2].map(|()| lanes.take_seat(None).unwrap());
            assert!(!can_go(&second));
            if is_given_up {
                drop(first);
            } else {
                drop(first.wait_for_connection().now_or_never().unwrap());
            }
            assert!(can_go(&second));
        }
    }
}
