//! What both ends have in common: lines of JSON over a pair of pipes, and the name that Depute gives.

use std::io;

use agent_client_protocol::{Lines, v1::schema::Implementation};
use futures_util::{Sink, SinkExt, Stream, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

/// A longer message ends the connection.
const MAX_MESSAGE_MIB: usize = 64;

pub(crate) fn transport(
    input: impl AsyncRead + Send + 'static,
    output: impl AsyncWrite + Send + 'static,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send> {
    let explain = |error| match error {
        LinesCodecError::Io(error) => error,
        LinesCodecError::MaxLineLengthExceeded => io::Error::other(format!("a message is over {MAX_MESSAGE_MIB} MiB")),
    };
    let incoming = FramedRead::new(input, LinesCodec::new_with_max_length(MAX_MESSAGE_MIB << 20));
    let outgoing = FramedWrite::new(output, LinesCodec::new());
    Lines::new(SinkExt::<String>::sink_map_err(outgoing, explain), incoming.map_err(explain))
}

pub(crate) fn identity() -> Implementation {
    Implementation::new("depute", env!("CARGO_PKG_VERSION")).title("Depute")
}
