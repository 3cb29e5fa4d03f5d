//! What signals do to work that is under way. Ctrl-C stops it now, SIGTERM drains it, and a second signal ends the wait.

use std::{pin::pin, time::Duration};

use depute::Host;
use tokio::time::{sleep, timeout};

use crate::{
    exit, format,
    output::tell,
    signals::{Signal, Signals},
};

/// How long agents get, after a second signal, to end their commands and record that they stopped.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);
/// How long a server goes on after its drain, to pass on how its runs ended.
const LAST_REPLIES: Duration = Duration::from_millis(250);

/// A way to stop a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Its agents are cancelled, and the conversation goes on.
    Cancel,
    /// Everything stops now, and is left to resume.
    Interrupt,
    /// Nothing new starts, what is under way may finish, and the rest is left to resume.
    Drain,
}

impl Stop {
    /// SIGTERM always drains. What Ctrl-C does depends on the command.
    pub(crate) fn for_signal(signal: Signal, on_ctrl_c: Self) -> Self {
        match signal {
            Signal::CtrlC => on_ctrl_c,
            Signal::Terminate => Self::Drain,
        }
    }

    pub(crate) fn announce(self, grace: Duration) {
        match self {
            Self::Cancel | Self::Interrupt => tell("stopping; Ctrl-C again exits at once"),
            Self::Drain => tell(format_args!(
                "draining: what is under way has {} to finish; another signal stops it now",
                format::duration(grace)
            )),
        }
    }
}

/// Gives work that has been interrupted a last moment to end, and otherwise ends the process.
pub(crate) async fn finish_or_exit<T>(work: impl Future<Output = T>, signals: &mut Signals) -> T {
    tokio::select! {
        output = work => return output,
        () = sleep(INTERRUPT_GRACE) => {}
        _ = signals.next() => {}
    }
    exit::at_once().await
}

/// Serves until that ends, or else until a signal, which gives `None`. After SIGTERM it serves on during `drain`.
pub(crate) async fn serve<T>(
    serving: impl Future<Output = T>,
    signals: &mut Signals,
    grace: Duration,
    drain: impl Future<Output = ()>,
) -> Option<T> {
    let mut serving = pin!(serving);
    let signal = tokio::select! {
        output = &mut serving => return Some(output),
        signal = signals.next() => signal,
    };
    if signal == Signal::Terminate {
        Stop::Drain.announce(grace);
        let drained = async {
            let mut drain = pin!(drain);
            tokio::select! {
                biased;
                () = &mut drain => {
                    let _ = timeout(LAST_REPLIES, serving).await;
                }
                _ = &mut serving => drain.await,
            }
        };
        unless_signalled(drained, signals).await;
    }
    None
}

/// Interrupts the host's runs and ends its connectors. A signal cuts the wait for that short.
pub(crate) async fn shut_down(host: &Host, signals: &mut Signals) {
    unless_signalled(host.shutdown(), signals).await;
}

/// Waits for `work`, and drops it at the next signal.
pub(crate) async fn unless_signalled(work: impl Future<Output = ()>, signals: &mut Signals) {
    tokio::select! {
        () = work => {}
        _ = signals.next() => {}
    }
}
