//! Tells a pipeline from a pipe that was only inherited.
//!
//! Both are silent pipes on standard input. But in `make test | depute run`, the writing end belongs to a process
//! beside this one, while a program that starts this one and never writes keeps that end itself.

use std::{fs, iter, path::Path, process};

/// Whether a live process beside this one can write to standard input. Without Linux's `/proc`, none is found, and
/// nor is another user's.
pub(crate) fn has_writer() -> bool {
    let Ok(pipe) = fs::read_link("/proc/self/fd/0") else { return false };
    // A socket has no end that only writes.
    if pipe.as_os_str().as_encoded_bytes().starts_with(b"socket:") {
        return false;
    }
    let Ok(entries) = fs::read_dir("/proc") else { return false };
    let ancestors: Vec<u32> = iter::successors(parent_of(process::id()), |&process| parent_of(process)).collect();
    let processes = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    processes.filter(|process| !ancestors.contains(process)).any(|process| can_write(process, &pipe))
}

fn parent_of(process: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

/// Every descriptor counts, since a shell moves its output aside while a command with a redirection runs.
fn can_write(process: u32, pipe: &Path) -> bool {
    let Ok(descriptors) = fs::read_dir(format!("/proc/{process}/fd")) else { return false };
    // Links are read, not followed: another process's file may lie on a file system that hangs.
    let mut ends = descriptors.flatten().filter(|link| fs::read_link(link.path()).is_ok_and(|file| file == pipe));
    // A link's own permissions tell how its file was opened.
    ends.any(|link| link.metadata().is_ok_and(|link| !link.permissions().readonly()))
}
