//! A pooled HTTP/1.1 client that runs in its caller's task.
//!
//! `ureq-proto` parses responses and does no I/O, so all the chunks of one network read are handled in one go, with
//! no task or channel between the socket and the decoder. Redirects are never followed.

mod origin;
mod pool;
mod response;
mod socket;

use std::{io, time::Duration};

use http::{StatusCode, Uri};

use self::{origin::Origin, pool::Shelf, socket::Socket};
pub(crate) use self::{origin::Proxies, response::Response};

/// Why a request got no response.
#[derive(Debug)]
pub(crate) enum SendError {
    /// The server never saw it.
    Connect(io::Error),
    /// The server may have begun to work on it.
    NoAnswer(io::Error),
}

/// Sends requests to one server.
pub(crate) struct Client {
    origin: Origin,
    shelf: Shelf,
    idle_timeout: Duration,
}

impl Client {
    /// A client for the server of `url`, or what is wrong with `url`.
    pub(crate) fn new(url: &Uri, proxies: &Proxies, idle_timeout: Duration) -> Result<Self, &'static str> {
        Ok(Self { origin: Origin::new(url, proxies)?, shelf: Shelf::new(), idle_timeout })
    }

    /// The server's host and port, as the URL gave them.
    pub(crate) fn authority(&self) -> &str {
        self.origin.authority()
    }

    /// Posts the JSON that `body`'s parts make up, once a connection is free. `target` must be percent-encoded, and
    /// `headers` whole lines. Dropping the future or the response closes the connection.
    pub(crate) async fn post(&self, target: &str, headers: &str, body: [&[u8]; 3]) -> Result<Response<'_>, SendError> {
        const FIXED: &str =
            concat!("user-agent: depute/", env!("CARGO_PKG_VERSION"), "\r\ncontent-type: application/json\r\n");
        let (lease, mut pooled) = self.shelf.lease().await;
        let (host, length) = (self.authority(), body.iter().map(|part| part.len()).sum::<usize>());
        // Written here because ureq-proto copies what it writes, keys included, to the trace log.
        let head =
            format!("POST {target} HTTP/1.1\r\nhost: {host}\r\n{FIXED}{headers}content-length: {length}\r\n\r\n");
        loop {
            let reused = pooled.is_some();
            let stream = match pooled.take() {
                Some(stream) => stream,
                // Boxed, so that a waiting request does not carry the room for a TLS handshake.
                None => Box::pin(self.origin.connect(self.idle_timeout)).await.map_err(SendError::Connect)?,
            };
            let mut socket = Socket::new(stream, self.idle_timeout);
            let reusable = match socket.send([head.as_bytes(), body[0], body[1], body[2]]).await {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(SendError::NoAnswer(error)),
                // A server that hung up on a request may have said why, so its answer is still read.
                sent => sent.is_ok(),
            };
            match response::read_head(&mut socket).await {
                // The server closed the connection while it lay in the pool.
                Ok((head, _)) if reused && head.status() == StatusCode::REQUEST_TIMEOUT => {}
                Err(error) if reused && socket.input.is_empty() && error.kind() != io::ErrorKind::TimedOut => {}
                Ok((head, call)) => return Ok(Response::new(head, call, socket, lease, reusable)),
                Err(error) => return Err(SendError::NoAnswer(error)),
            }
        }
    }
}
