//! What both ends have in common: lines of JSON over a pair of pipes, and the name that Depute gives.

use std::io;

use agent_client_protocol::{Lines, v1::schema::Implementation};
use futures_util::{Sink, SinkExt, Stream, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead, FramedWrite};

/// A longer message ends the connection.
const MAX_MESSAGE_MIB: usize = 64;

pub(crate) fn transport(
    input: impl AsyncRead + Send + 'static,
    output: impl AsyncWrite + Send + 'static,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send> {
    let explain = |error| match error {
        AnyDelimiterCodecError::Io(error) => error,
        AnyDelimiterCodecError::MaxChunkLengthExceeded => {
            io::Error::other(format!("a message is over {MAX_MESSAGE_MIB} MiB"))
        }
    };
    let lines = || AnyDelimiterCodec::new_with_max_length(b"\n".into(), b"\n".into(), MAX_MESSAGE_MIB << 20);
    // A line that is not UTF-8, such as a stray log, is then passed over like any other that is not JSON.
    let incoming = FramedRead::new(input, lines()).map_ok(|line| String::from_utf8_lossy(&line).into_owned());
    let outgoing = FramedWrite::new(output, lines());
    Lines::new(SinkExt::<String>::sink_map_err(outgoing, explain), incoming.map_err(explain))
}

pub(crate) fn identity() -> Implementation {
    Implementation::new("depute", env!("CARGO_PKG_VERSION")).title("Depute")
}
