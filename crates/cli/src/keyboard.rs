//! Lines from the terminal, read in its own line mode: Ctrl-C stays a signal, and there is no mode to restore.

use std::io;

/// Forgets what has been typed and not yet read.
pub(crate) fn discard_typed() {
    #[cfg(unix)]
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
}

/// The next line, or `None` at the end of input. On Unix, dropping the future reads nothing.
pub(crate) async fn line() -> io::Result<Option<String>> {
    cfg_select! {
        unix => {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};
            // In line mode a terminal is readable only once it has a whole line, and one read takes no more than that.
            let (stdin, at_once) = (io::stdin(), Timespec::default());
            let is_readable = || poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&at_once));
            while rustix::io::retry_on_intr(is_readable)? == 0 {
                tokio::time::sleep(std::time::Duration::from_millis(25)).await;
            }
            let mut line = [0; 4096];
            let length = rustix::io::read(&stdin, &mut line)?;
            Ok((length > 0).then(|| String::from_utf8_lossy(&line[..length]).into_owned()))
        }
        _ => { piped_line().await }
    }
}

/// The next line of any standard input. Dropping the future loses that line.
pub(crate) async fn piped_line() -> io::Result<Option<String>> {
    tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await?
}
