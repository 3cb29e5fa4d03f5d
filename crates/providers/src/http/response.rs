//! Reads a response's head and body.

use std::{io, time::Duration};

use http::{HeaderMap, StatusCode};
use tokio::time::timeout;
use ureq_proto::{
    BodyMode,
    client::{
        Call, RecvBodyResult, RecvResponseResult, SendRequestResult,
        state::{RecvBody, RecvResponse},
    },
};

use super::{pool::Lease, socket::Socket};

/// The most that a head, or the framing between two chunks, may take.
const MAX_FRAMING_BYTES: usize = 256 << 10;
/// How long to wait for a body's last bytes for the sake of keeping the connection.
const LINGER: Duration = Duration::from_millis(100);

type Head = http::Response<()>;

/// A response whose body is still to be read.
pub(crate) struct Response<'a> {
    head: Head,
    /// `None` if there is no body.
    call: Option<Call<RecvBody>>,
    socket: Socket,
    lease: Lease<'a>,
    reusable: bool,
    ended: bool,
}

/// Reads up to the end of the head. The parser for the body comes with it, if there is a body.
pub(super) async fn read_head(socket: &mut Socket) -> io::Result<(Head, Option<Call<RecvBody>>)> {
    loop {
        if !socket.receive().await? {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection"));
        }
        let mut call = parser().map_err(malformed)?.ok_or_else(|| malformed("no parser"))?;
        loop {
            let (used, head) = call.try_response(&socket.input, false).map_err(malformed)?;
            socket.input.drain(..used);
            match head {
                Some(head) => {
                    let body =
                        if let Some(RecvResponseResult::RecvBody(body)) = call.proceed() { Some(body) } else { None };
                    return Ok((head, body));
                }
                None if used == 0 => break,
                None => {}
            }
        }
        check_framing(socket)?;
    }
}

/// ureq-proto parses a response only after it has written a request, so it is given an empty one.
fn parser() -> Result<Option<Call<RecvResponse>>, ureq_proto::Error> {
    let mut request = http::Request::new(());
    request.headers_mut().insert(http::header::HOST, http::HeaderValue::from_static("-"));
    let mut call = Call::new(request)?.proceed();
    call.write(&mut [0; 64])?;
    Ok(if let Some(SendRequestResult::RecvResponse(call)) = call.proceed()? { Some(call) } else { None })
}

fn check_framing(socket: &Socket) -> io::Result<()> {
    if socket.input.len() > MAX_FRAMING_BYTES { Err(malformed("its headers are too long")) } else { Ok(()) }
}

fn malformed(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the response is not valid HTTP: {why}"))
}

impl<'a> Response<'a> {
    pub(super) fn new(
        head: Head,
        call: Option<Call<RecvBody>>,
        socket: Socket,
        lease: Lease<'a>,
        reusable: bool,
    ) -> Self {
        Self { head, ended: call.is_none(), call, socket, lease, reusable }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.head.status()
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        self.head.headers()
    }

    /// Appends what one network read brings of the body. False at the body's proper end; a cut is an error.
    pub(crate) async fn read(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let start = out.len();
        while let Some(call) = self.call.as_mut().filter(|_| !self.ended) {
            let input = &mut self.socket.input;
            out.resize(start + input.len(), 0);
            let (used, made) = call.read(input, &mut out[start..]).map_err(malformed)?;
            input.drain(..used);
            out.truncate(start + made);
            let until_close = call.body_mode() == BodyMode::CloseDelimited;
            self.ended = call.can_proceed() && !until_close;
            if made > 0 {
                return Ok(true);
            }
            check_framing(&self.socket)?;
            if !self.ended && !self.socket.receive().await? {
                if !until_close {
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was cut"));
                }
                self.ended = true;
            }
        }
        Ok(false)
    }

    /// Puts the connection back in the pool, if the body has ended or is about to.
    pub(crate) async fn release(mut self) {
        if !self.ended && !matches!(timeout(LINGER, self.read(&mut Vec::new())).await, Ok(Ok(false))) {
            return;
        }
        if let Some(RecvBodyResult::Cleanup(call)) = self.call.and_then(Call::<RecvBody>::proceed)
            && self.reusable
            && !call.must_close_connection()
            && self.socket.input.is_empty()
        {
            self.lease.keep(self.socket.stream);
        }
    }
}
