//! A request's body, sent from the cached parts without joining them.

use std::{
    array,
    convert::Infallible,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio_util::sync::DropGuard;

/// A body that can be sent only once, so that no layer below is able to send it again.
pub(super) struct Parts {
    left: array::IntoIter<Bytes, 3>,
    was_taken: WasTaken,
    until_taken: Option<DropGuard>,
}

/// Whether a connection has begun to take the body. Until then no server can have worked on the request.
#[derive(Clone, Default)]
pub(super) struct WasTaken(Arc<AtomicBool>);

impl WasTaken {
    pub(super) fn get(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl Parts {
    /// `until_taken` is dropped once a connection takes the body, or none will.
    pub(super) fn new(parts: [Bytes; 3], until_taken: Option<DropGuard>) -> (Self, WasTaken) {
        let was_taken = WasTaken::default();
        (Self { left: parts.into_iter(), was_taken: was_taken.clone(), until_taken }, was_taken)
    }

    fn length(&self) -> usize {
        self.left.as_slice().iter().map(Bytes::len).sum()
    }
}

impl Body for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.was_taken.0.store(true, Ordering::Release);
        self.until_taken = None;
        Poll::Ready(self.left.find(|part| !part.is_empty()).map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.length() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length() as u64)
    }
}
