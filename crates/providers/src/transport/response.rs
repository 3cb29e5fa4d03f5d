//! A response whose body is read as it arrives.

use std::{mem, time::Duration};

use depute_http::reqwest::{
    self, StatusCode,
    header::{CONTENT_TYPE, HeaderMap},
};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    chunks::{Batch, gather},
    lanes::Seat,
};

/// How long to wait for a body's last bytes for the sake of keeping the connection.
const LINGER: Duration = Duration::from_millis(100);
/// A body with more than this to come is not about to end.
const LAST_BYTES: usize = 4096;

/// A response whose body is still to be read. Dropping it abandons the request.
pub(crate) struct Response {
    status: StatusCode,
    headers: HeaderMap,
    batches: mpsc::Receiver<Batch>,
    idle_timeout: Duration,
    _gatherer: AbortOnDropHandle<()>,
    _seat: Seat,
}

impl Response {
    pub(super) fn new(mut response: reqwest::Response, seat: Seat, idle_timeout: Duration) -> Self {
        let status = response.status();
        let headers = mem::take(response.headers_mut());
        let (sender, batches) = mpsc::channel(1);
        let gatherer = AbortOnDropHandle::new(tokio::spawn(gather(response.into(), idle_timeout, sender)));
        Self { status, headers, batches, idle_timeout, _gatherer: gatherer, _seat: seat }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub(crate) fn has_type(&self, media_type: &str) -> bool {
        let start = self.headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..media_type.len()));
        start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.idle_timeout
    }

    /// All the chunks that have arrived. `None` at the body's proper end; a cut is an error.
    pub(crate) async fn read(&mut self) -> Result<Option<Vec<u8>>, String> {
        self.batches.recv().await.transpose()
    }

    /// As much of the body as can be had, up to about `limit` bytes.
    pub(crate) async fn read_up_to(&mut self, limit: usize) -> Vec<u8> {
        let mut body = Vec::new();
        while body.len() < limit
            && let Ok(Some(batch)) = self.read().await
        {
            body.extend(batch);
        }
        body
    }

    /// Leaves the connection for the next request, if the body has ended or is about to.
    pub(crate) async fn release(mut self) {
        let _ = timeout(LINGER, self.read_up_to(LAST_BYTES)).await;
    }
}
