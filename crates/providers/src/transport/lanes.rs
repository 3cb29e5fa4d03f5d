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
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::file_limit::request_limit;

/// The least that RFC 9113 recommends a server to allow, and what the vendors' front ends do allow.
const SEATS_IN_A_LANE: usize = 100;
/// Beyond this, a server or a router on the way has probably forgotten a connection.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// A handshake that takes longer than this may be stuck, so the requests behind it make their own.
const LONGEST_SHARED_HANDSHAKE: Duration = Duration::from_secs(2);

/// On HTTP/1.1 each request in flight takes a file, and which version a server speaks is not known beforehand.
static IN_FLIGHT: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(request_limit()));

/// A lane that is kept between requests holds a file for each idle connection. Together they may hold a quarter of the
/// files, apart from each provider's first.
static SPARE_LANES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(request_limit() / SEATS_IN_A_LANE / 2));

/// One provider's clients.
pub(super) struct Lanes {
    proxy: Option<Proxy>,
    set: Mutex<LaneSet>,
}

#[derive(Default)]
struct LaneSet {
    /// The lanes that take new requests. One that nothing holds closes its connections.
    open: Vec<Weak<Lane>>,
    kept: Vec<KeptLane>,
}

/// A lane that keeps its connections for the next requests.
struct KeptLane {
    lane: Arc<Lane>,
    /// One of [`SPARE_LANES`], which a provider's first lane does not need.
    _permit: Option<SemaphorePermit<'static>>,
}

struct Lane {
    client: reqwest::Client,
    occupancy: Mutex<Occupancy>,
}

#[derive(Default)]
struct Occupancy {
    seats_taken: usize,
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
        Self { proxy, set: Mutex::default() }
    }

    /// Waits, in order, until the process may have one more request in flight.
    pub(super) async fn seat(&self) -> reqwest::Result<Seat> {
        let permit = IN_FLIGHT.acquire().await.ok();
        self.take_seat(permit)
    }

    /// Gives the lane of `seat` no more requests, since its connection may be dead or crowded. Those on it go on.
    pub(super) fn retire(&self, seat: &Seat) {
        let mut set = self.set.lock();
        set.open.retain(|lane| lane.as_ptr() != Arc::as_ptr(&seat.lane));
        set.kept.retain(|kept| !Arc::ptr_eq(&kept.lane, &seat.lane));
    }

    fn take_seat(&self, permit: Option<SemaphorePermit<'static>>) -> reqwest::Result<Seat> {
        let mut set = self.set.lock();
        let has_room = |lane: &Arc<Lane>| lane.occupancy.lock().seats_taken < SEATS_IN_A_LANE;
        let lane = match set.open.iter().filter_map(Weak::upgrade).find(has_room) {
            Some(lane) => lane,
            None => set.add(self.new_client()?),
        };
        let mut occupancy = lane.occupancy.lock();
        occupancy.seats_taken += 1;
        let is_first = occupancy.seats_taken == 1;
        if is_first {
            occupancy.connected = CancellationToken::new();
        }
        drop(occupancy);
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

impl LaneSet {
    fn add(&mut self, client: reqwest::Client) -> Arc<Lane> {
        let lane = Arc::new(Lane { client, occupancy: Mutex::default() });
        self.open.retain(|lane| lane.strong_count() > 0);
        self.open.push(Arc::downgrade(&lane));
        if self.kept.is_empty() {
            self.kept.push(KeptLane { lane: lane.clone(), _permit: None });
        } else if let Ok(permit) = SPARE_LANES.try_acquire() {
            self.kept.push(KeptLane { lane: lane.clone(), _permit: Some(permit) });
        }
        lane
    }
}

impl Seat {
    pub(super) fn client(&self) -> &reqwest::Client {
        &self.lane.client
    }

    /// If this is the lane's first request, a guard for it to drop once it has a connection.
    pub(super) fn until_connected(&self) -> Option<DropGuard> {
        self.is_first.then(|| self.connected().drop_guard())
    }

    /// Waits until the lane's first request has a connection, unless this is that request.
    ///
    /// Only a handshake tells whether a server speaks HTTP/2. Without this, each request of a burst would make its own,
    /// and all but one connection would be thrown away.
    pub(super) async fn wait_for_first(&self) {
        if !self.is_first {
            let _ = timeout(LONGEST_SHARED_HANDSHAKE, self.connected().cancelled()).await;
        }
    }

    fn connected(&self) -> CancellationToken {
        self.lane.occupancy.lock().connected.clone()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut occupancy = self.lane.occupancy.lock();
        occupancy.seats_taken -= 1;
        // A first request may be given up before it has taken its guard, or while a connection still holds that.
        if self.is_first {
            occupancy.connected.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::Instant;

    use super::*;

    #[test]
    fn a_crowd_gets_more_lanes_and_the_next_crowd_gets_the_same() {
        let lanes = Lanes::new(None);
        let loads = || {
            let alive: Vec<_> = lanes.set.lock().open.iter().filter_map(Weak::upgrade).collect();
            alive.iter().map(|lane| lane.occupancy.lock().seats_taken).collect::<Vec<_>>()
        };
        let crowd: Vec<_> = (0..250).map(|_| lanes.take_seat(None).unwrap()).collect();
        assert_eq!(loads(), [100, 100, 50]);
        drop(crowd);
        assert_eq!(loads(), [0, 0, 0]);
    }

    #[test]
    fn a_retired_lane_gets_no_more_requests_and_closes_after_its_last() {
        let lanes = Lanes::new(None);
        let silent = lanes.take_seat(None).unwrap();
        lanes.retire(&silent);
        assert!(!Arc::ptr_eq(&lanes.take_seat(None).unwrap().lane, &silent.lane));
        let retired = Arc::downgrade(&silent.lane);
        drop(silent);
        assert_eq!(retired.strong_count(), 0);
    }

    #[tokio::test]
    async fn a_burst_waits_until_its_first_request_has_a_connection_or_is_given_up() {
        let lanes = Lanes::new(None);
        let can_go = |seat: &Seat| seat.wait_for_first().now_or_never().is_some();
        for is_given_up in [false, true] {
            let [first, second] = [(); 2].map(|()| lanes.take_seat(None).unwrap());
            assert!(can_go(&first) && !can_go(&second));
            if is_given_up {
                drop(first);
            } else {
                drop(first.until_connected());
            }
            assert!(can_go(&second));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_handshake_does_not_hold_up_the_burst() {
        let lanes = Lanes::new(None);
        let [_stuck, second] = [(); 2].map(|()| lanes.take_seat(None).unwrap());
        let began = Instant::now();
        second.wait_for_first().await;
        assert_eq!(began.elapsed(), LONGEST_SHARED_HANDSHAKE);
    }
}
