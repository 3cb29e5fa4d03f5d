//! Stdout and stderr, written by threads of their own, so that a reader who stops holds up no agent and no signal.
//!
//! Where both lead to the same place they share one queue, which keeps their order. Otherwise each has its own, and
//! an unread stderr does not keep the result from stdout.

use std::{
    io::{self, Write},
    sync::{LazyLock, mpsc},
    thread,
    time::Duration,
};

use tokio::{sync::watch, time::timeout};

/// The size of one write. A slow reader is thus told from one who has stopped.
const PIECE_BYTES: usize = 1 << 14;

static STDOUT: LazyLock<Writer> = LazyLock::new(Writer::open);
static STDERR: LazyLock<Writer> = LazyLock::new(Writer::open);
static IS_SHARED: LazyLock<bool> = LazyLock::new(lead_to_one_place);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Out,
    Err,
}

impl Stream {
    /// Queues `text`, and returns at once.
    pub(crate) fn send(self, text: &str) {
        let writer = self.writer();
        writer.state.send_modify(|state| state.backlog += text.len());
        if writer.queue.send((self, text.to_owned())).is_err() {
            // No thread could be started, and to wait is better than to lose the text.
            deliver(self, text, &writer.state);
        }
    }

    /// How many bytes wait for the reader.
    pub(crate) fn backlog(self) -> usize {
        self.writer().state.borrow().backlog
    }

    /// Resolves once nothing waits. Dropping the future takes nothing back.
    pub(crate) async fn flush(self) {
        // The sender is in a static, and so is never dropped.
        let _ = self.writer().state.subscribe().wait_for(|state| state.backlog == 0).await;
    }

    /// Resolves once nothing waits, or once the reader has taken nothing for as long as `limit`.
    pub(crate) async fn flush_unless_stalled(self, limit: Duration) {
        let mut state = self.writer().state.subscribe();
        while state.borrow_and_update().backlog > 0 {
            if timeout(limit, state.changed()).await.is_err() {
                return;
            }
        }
    }

    fn writer(self) -> &'static Writer {
        if self == Self::Out || *IS_SHARED { &STDOUT } else { &STDERR }
    }
}

/// The first error in writing to stdout, if there has been one.
pub(crate) fn stdout_error() -> Option<io::Error> {
    let state = STDOUT.state.borrow();
    state.stdout_error.as_ref().map(|(kind, message)| io::Error::new(*kind, message.clone()))
}

/// A queue, and what its thread reports of the writing.
struct Writer {
    queue: mpsc::Sender<(Stream, String)>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    backlog: usize,
    stdout_error: Option<(io::ErrorKind, String)>,
}

impl Writer {
    fn open() -> Self {
        let (queue, queued) = mpsc::channel::<(Stream, String)>();
        let state = watch::Sender::new(State::default());
        let shared = state.clone();
        let write_all = move || queued.iter().for_each(|(stream, text)| deliver(stream, &text, &shared));
        // On a failure the queue's other end is dropped, which `send` notices.
        let _ = thread::Builder::new().name("output".into()).spawn(write_all);
        Self { queue, state }
    }
}

fn deliver(stream: Stream, text: &str, state: &watch::Sender<State>) {
    let mut rest = text;
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        rest = after;
        let written = match stream {
            Stream::Out => io::stdout().write_all(piece.as_bytes()).and_then(|()| io::stdout().flush()),
            Stream::Err => io::stderr().write_all(piece.as_bytes()),
        };
        state.send_modify(|state| {
            state.backlog -= piece.len();
            if let (Stream::Out, Err(error)) = (stream, written) {
                state.stdout_error.get_or_insert((error.kind(), error.to_string()));
            }
        });
    }
}

/// Whether stdout and stderr are one terminal, file or pipe.
fn lead_to_one_place() -> bool {
    use std::io::IsTerminal;
    if io::stdout().is_terminal() && io::stderr().is_terminal() {
        return true;
    }
    cfg_select! {
        unix => {
            let files = [rustix::fs::fstat(io::stdout()), rustix::fs::fstat(io::stderr())];
            matches!(files, [Ok(out), Ok(err)] if out.st_dev == err.st_dev && out.st_ino == err.st_ino)
        }
        _ => { false }
    }
}
