//! Opens a FIFO, which waits for its other end.
//!
//! A thread that waits in the kernel could not be called back if its caller died, so it asks again and again instead.

use std::{io, os::fd::OwnedFd, thread, time::Duration};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{OFlags, fcntl_getfl, fcntl_setfl},
    io::Errno,
    pipe::{SpliceFlags, tee},
};

use super::{
    lookup::{Found, is_read_only, reopen},
    reply::Reply,
};
use crate::sys::errno_of;

const ASK_EVERY: Duration = Duration::from_millis(2);

pub(super) fn open(fifo: Found, flags: OFlags) -> Result<Reply, Errno> {
    // A read-only mount does not close a FIFO, and one there has a program of the host's at its other end.
    if is_read_only(&fifo.handle)? {
        return Err(Errno::ACCESS);
    }
    // A pipe without a name, as behind `/dev/stdout`, never waits.
    if flags.intersects(OFlags::NONBLOCK | OFlags::RDWR) || fifo.path()?.is_relative() {
        return Ok(Reply::file(reopen(&fifo.handle, flags)?, flags));
    }
    Ok(Reply::Later(Box::new(move |is_awaited| {
        let open = || reopen(&fifo.handle, flags | OFlags::NONBLOCK);
        let file = if flags.contains(OFlags::WRONLY) {
            // Without a reader this fails.
            wait(is_awaited, || if_ready(open(), Errno::NXIO))?
        } else {
            let reader = open()?;
            wait(is_awaited, || Ok(has_had_a_writer(&reader)?.then_some(())))?;
            reader
        };
        fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
        Ok(Reply::file(file, flags))
    })))
}

fn wait<T>(is_awaited: &dyn Fn() -> bool, attempt: impl Fn() -> Result<Option<T>, Errno>) -> Result<T, Errno> {
    while is_awaited() {
        if let Some(result) = attempt()? {
            return Ok(result);
        }
        thread::sleep(ASK_EVERY);
    }
    Err(Errno::INTR)
}

fn if_ready<T>(result: Result<T, Errno>, not_yet: Errno) -> Result<Option<T>, Errno> {
    match result {
        Err(errno) if errno == not_yet => Ok(None),
        other => other.map(Some),
    }
}

fn has_had_a_writer(reader: &OwnedFd) -> Result<bool, Errno> {
    // `tee` takes nothing out. It gives zero only if there is neither a writer nor anything to read.
    let (_other_end, scratch) = io::pipe().map_err(errno_of)?;
    let has_one_now = if_ready(tee(reader, &scratch, 1, SpliceFlags::NONBLOCK), Errno::AGAIN)? != Some(0);
    // One that has come and gone leaves a hang-up.
    Ok(has_one_now || poll(&mut [PollFd::new(reader, PollFlags::IN)], Some(&Timespec::default()))? > 0)
}
