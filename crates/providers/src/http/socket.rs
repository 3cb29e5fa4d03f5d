//! Reads and writes on one connection, under an idle timeout.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use depute_config::duration;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};

const READ_BYTES: usize = 64 << 10;

/// A connection, with or without TLS.
pub(super) type Stream = Pin<Box<dyn Duplex>>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A connection for the length of one request.
pub(super) struct Socket {
    pub(super) stream: Stream,
    /// What has been received and not yet parsed.
    pub(super) input: Vec<u8>,
    pub(super) idle_timeout: Duration,
    /// One timer serves all waits, since putting a timer off is much cheaper than making one.
    timer: Pin<Box<Sleep>>,
}

impl Socket {
    pub(super) fn new(stream: Stream, idle_timeout: Duration) -> Self {
        Self { stream, input: Vec::new(), idle_timeout, timer: Box::pin(sleep(idle_timeout)) }
    }

    /// Writes the parts in a row, without joining them.
    pub(super) async fn send<const N: usize>(&mut self, parts: [&[u8]; N]) -> io::Result<()> {
        let mut slices = parts.map(IoSlice::new);
        let mut left = &mut slices[..];
        while !left.is_empty() {
            match self.unless_idle(|stream, _, cx| stream.as_mut().poll_write_vectored(cx, left)).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut left, written),
            }
        }
        self.unless_idle(|stream, _, cx| stream.as_mut().poll_flush(cx)).await
    }

    /// Adds one read to the input. False at the end of the stream.
    pub(super) async fn receive(&mut self) -> io::Result<bool> {
        self.unless_idle(|stream, input, cx| {
            // On the stack, so that a request holds no buffer while it waits.
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(stream.as_mut().poll_read(cx, &mut buffer))?;
            input.extend_from_slice(buffer.filled());
            Poll::Ready(Ok(!buffer.filled().is_empty()))
        })
        .await
    }

    fn unless_idle<T>(
        &mut self,
        mut poll: impl FnMut(&mut Stream, &mut Vec<u8>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> impl Future<Output = io::Result<T>> {
        let mut waiting = false;
        poll_fn(move |cx| {
            if let ready @ Poll::Ready(_) = poll(&mut self.stream, &mut self.input, cx) {
                return ready;
            }
            if !std::mem::replace(&mut waiting, true) {
                self.timer.as_mut().reset(Instant::now() + self.idle_timeout);
            }
            ready!(self.timer.as_mut().poll(cx));
            let message = format!("the server was silent for {} (`idle_timeout`)", duration::format(self.idle_timeout));
            Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, message)))
        })
    }
}
