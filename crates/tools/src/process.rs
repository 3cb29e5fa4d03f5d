//! Child processes that cannot outlive their handle, or this process.

use std::io;

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
};
use tokio_util::task::AbortOnDropHandle;

use crate::blocking::blocking;

/// A program and everything that it starts. All of it is killed when this is dropped, or when this process dies.
///
/// On Unix that is the program's process group, and on Linux also every process that has inherited its environment,
/// as daemons do. Elsewhere it is the program alone. Dropping waits a few milliseconds for the killing; [`end`]
/// does so without blocking.
///
/// [`end`]: Self::end
#[derive(Debug)]
#[must_use = "dropping it kills the program"]
pub struct ProcessTree {
    #[cfg(unix)]
    _watchdog: watchdog::Watchdog,
    child: Child,
}

impl ProcessTree {
    /// Starts `command`. It must be called within a Tokio runtime that has I/O enabled.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        #[cfg(unix)]
        depute_os::with_original_file_limit(command.as_std_mut());
        Ok(Self {
            #[cfg(unix)]
            _watchdog: watchdog::Watchdog::watching(&mut command)?,
            child: command.kill_on_drop(true).spawn()?,
        })
    }

    /// The program itself, for its pipes and its exit status.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Drains the program's standard error, if that is piped, since a full pipe would stall it. The task ends with the
    /// pipe, and gives the last `kept` bytes.
    pub fn stderr_tail(&mut self, kept: usize) -> AbortOnDropHandle<String> {
        tail_of(self.child.stderr.take(), kept)
    }

    /// Kills whatever is left. The killing goes on if the future is dropped.
    pub async fn end(self) {
        blocking(move |_| drop(self)).await;
    }
}

/// Drains `pipe` in a task, which ends with it and gives the last `kept` bytes.
pub(crate) fn tail_of(
    mut pipe: Option<impl AsyncRead + Send + Unpin + 'static>,
    kept: usize,
) -> AbortOnDropHandle<String> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut tail = Vec::with_capacity(kept + (16 << 10));
        while let Some(pipe) = &mut pipe
            && let Ok(1..) = pipe.read_buf(&mut tail).await
        {
            tail.drain(..tail.len().saturating_sub(kept));
        }
        String::from_utf8_lossy(&tail).trim().into()
    }))
}

#[cfg(unix)]
mod watchdog {
    use std::{
        io::{self, Write},
        os::unix::process::CommandExt,
        process::{Child, Command, Stdio},
        thread,
        time::{Duration, Instant},
    };

    use rustix::process::{Pid, Signal, kill_process_group};

    /// Waits for a line or the end of its input, kills what carries the mark `$1`, then kills its own group.
    /// A process shows no environment in the middle of an `exec`, so it takes two quiet sweeps to be sure.
    const SCRIPT: &str = r#"
        trap '' HUP INT QUIT TERM TSTP TTIN TTOU USR1 USR2
        read -r line
        quiet=0 sweeps=0
        while [ $((quiet += 1)) -le 2 ] && [ $((sweeps += 1)) -le 100 ]; do
            for file in $(command -p grep -lsF "$1" /proc/[0-9]*/environ); do
                file=${file#/proc/} quiet=0
                kill -KILL "${file%/environ}"
            done
        done
        kill -KILL 0
    "#;

    /// How long the watchdog has to finish, before its group is killed from here.
    const KILL_TIMEOUT: Duration = Duration::from_secs(2);

    /// A small process that does the killing, since this one can do nothing after a `SIGKILL`. It leads the group
    /// that it kills, so the group's id cannot pass to a stranger.
    #[derive(Debug)]
    pub(super) struct Watchdog(Child);

    impl Watchdog {
        pub(super) fn watching(command: &mut tokio::process::Command) -> io::Result<Self> {
            let mark = format!("DEPUTE_TREE_{:016X}", fastrand::u64(..));
            let mut watchdog = Command::new("/bin/sh");
            watchdog.args(["-c", SCRIPT, "depute-watchdog", &mark]).env_clear().current_dir("/").process_group(0);
            let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            command.env(mark, "1").process_group(watchdog.id().cast_signed());
            Ok(Self(watchdog))
        }
    }

    impl Drop for Watchdog {
        fn drop(&mut self) {
            if let Some(mut input) = self.0.stdin.take() {
                let _ = input.write_all(b"\n");
            }
            let start = Instant::now();
            while matches!(self.0.try_wait(), Ok(None)) {
                if start.elapsed() > KILL_TIMEOUT {
                    let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
                    let _ = self.0.wait();
                }
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
