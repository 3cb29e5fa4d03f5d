//! Tells a pipeline from a pipe that was only inherited.
//!
//! Both are silent pipes on standard input. But in `make test | depute run`, the pipe is another process's standard
//! output, while a program that starts this one keeps its end under some other descriptor.

use std::fs;

/// Whether standard input is the standard output of a live process. Without Linux's `/proc`, none is found.
pub(crate) fn is_alive() -> bool {
    let Ok(pipe) = fs::read_link("/proc/self/fd/0") else { return false };
    // A socket can be one process's input and output at once.
    if pipe.as_os_str().as_encoded_bytes().starts_with(b"socket:") {
        return false;
    }
    let Ok(processes) = fs::read_dir("/proc") else { return false };
    // Links are compared, not followed: another process's output may lie on a file system that hangs.
    let mut outputs = processes.flatten().filter_map(|process| fs::read_link(process.path().join("fd/1")).ok());
    outputs.any(|output| output == pipe)
}
