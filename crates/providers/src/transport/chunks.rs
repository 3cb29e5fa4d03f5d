//! Gathers the chunks of a body that have arrived, under an idle timeout.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use depute_http::reqwest;
use http_body::Body;
use tokio::{
    sync::mpsc::Sender,
    time::{Instant, Sleep, sleep},
};

use super::{describe, silence};

/// A batch ends once it has this much, even if more is ready.
const BATCH_BYTES: usize = 64 << 10;

/// The longest rest between two batches, at which text still seems to flow.
const LONGEST_REST: Duration = Duration::from_millis(50);
/// Timers are no finer than this.
const SHORTEST_REST: Duration = Duration::from_millis(2);

/// Some bytes of a body, or why the rest will not come.
pub(super) type Batch = Result<Vec<u8>, String>;

/// Sends `body` on in batches, until it ends or nobody listens.
///
/// The connection's task hands over one chunk in each of its turns, and a chunk is often one token. So this runs as a
/// task of its own, which is far cheaper to wake for each than the agent's.
pub(super) async fn gather(body: reqwest::Body, idle_timeout: Duration, batches: Sender<Batch>) {
    let began = Instant::now();
    // One timer serves all waits, since putting a timer off is much cheaper than making one.
    let timer = pin!(sleep(idle_timeout));
    let mut source = Source { body, idle_timeout, timer, end: None };
    while source.end.is_none() {
        let mut batch = Vec::new();
        poll_fn(|cx| source.poll_batch(cx, &mut batch)).await;
        let has_caught_up = source.end.is_none() && batch.len() < BATCH_BYTES;
        if !batch.is_empty() && batches.send(Ok(batch)).await.is_err() {
            return;
        }
        if has_caught_up {
            rest(began.elapsed()).await;
        }
        source.timer.as_mut().reset(Instant::now() + idle_timeout);
    }
    if let Some(Err(why)) = source.end {
        let _ = batches.send(Err(why)).await;
    }
}

/// Lets tokens pile up, since to wake for each one costs more than to decode it. The rest is a twentieth of the stream's
/// `age`, so no reply is noticeably later for it.
async fn rest(age: Duration) {
    let length = LONGEST_REST.min(age / 20);
    if length >= SHORTEST_REST {
        sleep(length).await;
    }
}

struct Source<'a> {
    body: reqwest::Body,
    idle_timeout: Duration,
    /// Fires when the body has been silent for `idle_timeout`.
    timer: Pin<&'a mut Sleep>,
    /// How the body ended, once it has.
    end: Option<Result<(), String>>,
}

impl Source<'_> {
    /// Fills `batch` until it is full, the connection has no more for now, or the body ends.
    fn poll_batch(&mut self, cx: &mut Context<'_>, batch: &mut Vec<u8>) -> Poll<()> {
        let before = batch.len();
        self.take_ready(cx, batch);
        if self.end.is_some() || batch.len() >= BATCH_BYTES {
            return Poll::Ready(());
        }
        if batch.len() > before {
            // The connection may hold more, so it is given another turn.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if batch.is_empty() {
            ready!(self.timer.as_mut().poll(cx));
            self.end = Some(Err(silence(self.idle_timeout)));
        }
        Poll::Ready(())
    }

    fn take_ready(&mut self, cx: &mut Context<'_>, batch: &mut Vec<u8>) {
        while self.end.is_none() && batch.len() < BATCH_BYTES {
            match Pin::new(&mut self.body).poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => batch.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                Poll::Ready(Some(Err(error))) => {
                    self.end = Some(Err(format!("the connection was cut: {}", describe(&error))));
                }
                Poll::Ready(None) => self.end = Some(Ok(())),
                Poll::Pending => return,
            }
        }
    }
}
