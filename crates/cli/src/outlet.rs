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

static STDOUT: LazyLock<Outlet> = LazyLock::new(Outlet::open);
static STDERR: LazyLock<Outlet> = LazyLock::new(Outlet::open);
static IS_SHARED: LazyLock<bool> = LazyLock::new(lead_to_one_place);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Out,
    Err,
}

impl Stream {
    /// Queues `text`, and returns at once.
    pub(crate) fn send(self, text: &str) {
        let outlet = self.outlet();
        outlet.state.send_modify(|state| state.backlog += text.len());
        if outlet.queue.send((self, text.to_owned())).is_err() {
            // No thread could be started, and to wait is better than to lose the text.
            deliver(self, text, &outlet.state);
        }
    }

    /// How many bytes wait for the reader.
    pub(crate) fn backlog(self) -> usize {
        self.outlet().state.borrow().backlog
    }

    /// Resolves once nothing waits. Dropping the future takes nothing back.
    pub(crate) async fn flush(self) {
        // The sender is in a static, and so is never dropped.
        let _ = self.outlet().state.subscribe().wait_for(|state| state.backlog == 0).await;
    }

    /// Resolves once nothing waits, or once the reader has taken nothing for as long as `patience`.
    pub(crate) async fn flush_while_read(self, patience: Duration) {
        let mut state = self.outlet().state.subscribe();
        while state.borrow_and_update().backlog > 0 {
            if timeout(patience, state.changed()).await.is_err() {
                return;
            }
        }
    }

    fn outlet(self) -> &'static Outlet {
        if self == Self::Out || *IS_SHARED { &STDOUT } else { &STDERR }
    }
}

/// The first error in writing to stdout, if there has been one.
pub(crate) fn stdout_error() -> Option<io::Error> {
    let state = STDOUT.state.borrow();
    state.stdout_error.as_ref().map(|(kind, message)| io::Error::new(*kind, message.clone()))
}

struct Outlet {
    queue: mpsc::Sender<(Stream, String)>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    backlog: usize,
    stdout_error: Option<(io::ErrorKind, String)>,
}

impl Outlet {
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
