//! Lines from the terminal, read in its own line mode: Ctrl-C stays a signal, and there is no mode to restore.

use std::{io, time::Duration};

/// Forgets what has been typed and not yet read.
pub(crate) fn discard_typed() {
    #[cfg(unix)]
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
}

/// Whether standard input has something to read, or ends, within `limit`. Outside Unix this is always true.
pub(crate) fn is_readable(limit: Duration) -> io::Result<bool> {
    cfg_select! {
        unix => {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};
            let stdin = io::stdin();
            let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
            let ready = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&limit)))?;
            Ok(ready > 0)
        }
        _ => { Ok(true) }
    }
}

/// The next line, or `None` at the end of input. On Unix, dropping the future reads nothing.
pub(crate) async fn line() -> io::Result<Option<String>> {
    cfg_select! {
        unix => {
            // In line mode a terminal is readable only once it has a whole line, and one read takes no more than that.
            while !is_readable(Duration::ZERO)? {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            let mut line = [0; 4096];
            let length = rustix::io::read(io::stdin(), &mut line)?;
            Ok((length > 0).then(|| String::from_utf8_lossy(&line[..length]).into_owned()))
        }
        _ => { piped_line().await }
    }
}

/// The next line of any standard input. Dropping the future loses that line.
pub(crate) async fn piped_line() -> io::Result<Option<String>> {
    tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await?
}
