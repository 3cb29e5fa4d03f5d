//! A request's body, sent from the cached parts without joining them.

use std::{
    array, io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio_util::sync::DropGuard;

/// A body that can be sent only once, so that no layer below is able to send it again.
pub(super) struct Parts {
    left: array::IntoIter<Bytes, 3>,
    state: Arc<OnceLock<BodyState>>,
    until_taken: Option<DropGuard>,
}

/// What becomes of a body. Whichever happens first stands.
#[derive(PartialEq)]
enum BodyState {
    /// A connection has begun to take it, so a server may work on the request.
    Taken,
    Withdrawn,
}

/// The sender's hold on a body that it has handed over.
pub(super) struct Withdrawal(Arc<OnceLock<BodyState>>);

impl Withdrawal {
    /// Withdraws the body, unless a connection has begun to take it. Returns whether no server will ever see it.
    ///
    /// To give up waiting is not enough: an HTTP/2 connection keeps a queued request, and sends it when it has room.
    pub(super) fn withdraw(&self) -> bool {
        *self.0.get_or_init(|| BodyState::Withdrawn) == BodyState::Withdrawn
    }
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl Parts {
    /// `until_taken` is dropped once a connection takes the body, or none will.
    pub(super) fn new(parts: [Bytes; 3], until_taken: Option<DropGuard>) -> (Self, Withdrawal) {
        let state = Arc::new(OnceLock::new());
        (Self { left: parts.into_iter(), state: state.clone(), until_taken }, Withdrawal(state))
    }

    fn length(&self) -> usize {
        self.left.as_slice().iter().map(Bytes::len).sum()
    }
}

impl Body for Parts {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.until_taken = None;
        if *self.state.get_or_init(|| BodyState::Taken) == BodyState::Withdrawn {
            return Poll::Ready(Some(Err(io::Error::other("the request was withdrawn"))));
        }
        Poll::Ready(self.left.find(|part| !part.is_empty()).map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.length() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length() as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn yields_data(body: &mut Parts) -> bool {
        matches!(Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop())), Poll::Ready(Some(Ok(_))))
    }

    #[test]
    fn a_body_is_either_withdrawn_or_sent_whole() {
        let new = || Parts::new(["{", "1", "}"].map(Bytes::from), None);
        let (mut withdrawn, withdrawal) = new();
        assert!(withdrawal.withdraw());
        assert!(!yields_data(&mut withdrawn));

        let (mut taken, withdrawal) = new();
        assert!(yields_data(&mut taken));
        assert!(!withdrawal.withdraw());
        assert!(yields_data(&mut taken));
    }
}
