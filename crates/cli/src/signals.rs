//! The signals that ask the process to stop.

use std::io;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    CtrlC,
    Terminate,
}

/// The requests to stop: Ctrl-C, and on Unix also SIGTERM. From the moment that this exists, they do not kill.
pub(crate) struct Signals {
    #[cfg(unix)]
    streams: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self {
            #[cfg(unix)]
            streams: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?],
        })
    }

    /// Waits for the next signal, and says which it was.
    pub(crate) async fn next(&mut self) -> Signal {
        cfg_select! {
            unix => {
                let [interrupt, terminate] = &mut self.streams;
                tokio::select! { _ = interrupt.recv() => Signal::CtrlC, _ = terminate.recv() => Signal::Terminate }
            }
            _ => { tokio::signal::ctrl_c().await.map_or(Signal::Terminate, |()| Signal::CtrlC) }
        }
    }
}
