//! Counts a confined program's memory and processes.
//!
//! `RLIMIT_AS` and `RLIMIT_DATA` bound address space, of which the JVM, Go, V8 and the sanitizers reserve far more than
//! they use, and an ordinary user often has no cgroup to write. So real use is counted instead, a few times a second.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::Ending;

/// What all of a program's processes may hold together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Memory that no file backs.
    pub memory_bytes: u64,
    /// Processes and threads.
    pub processes: u64,
}

impl Limits {
    /// The memory that this machine has.
    pub fn machine_memory_bytes() -> u64 {
        let machine = rustix::system::sysinfo();
        (machine.totalram as u64).saturating_mul(machine.mem_unit.into())
    }

    /// The limit that the processes in this `/proc` have passed.
    pub(super) fn excess(self, proc_folder: &Path) -> Option<Ending> {
        let is_process = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let entries = fs::read_dir(proc_folder).ok()?.flatten();
        let processes: Vec<_> = entries.filter(is_process).map(|entry| entry.path()).collect();

        let [threads, anonymous_kib, shared_kib] = totals(&processes, "status", ["Threads", "RssAnon", "RssShmem"]);
        if threads > self.processes {
            return Some(Ending::TooManyProcesses);
        }
        let limit_kib = self.memory_bytes >> 10;
        if anonymous_kib + shared_kib <= limit_kib {
            return None;
        }
        // The quick count has a page once for each process that shares it. This one is exact, and slow.
        let [anonymous_kib, shared_kib] = totals(&processes, "smaps_rollup", ["Pss_Anon", "Pss_Shmem"]);
        (anonymous_kib + shared_kib > limit_kib).then_some(Ending::TooMuchMemory)
    }
}

/// Adds up some fields of one file of each process. A process that has just ended counts as nothing.
fn totals<const N: usize>(processes: &[PathBuf], file: &str, fields: [&str; N]) -> [u64; N] {
    let mut totals = [0; N];
    for bytes in processes.iter().filter_map(|process| fs::read(process.join(file)).ok()) {
        let text = String::from_utf8_lossy(&bytes);
        for (total, name) in totals.iter_mut().zip(fields) {
            *total += proc_field(&text, name).next().and_then(|number| number.parse().ok()).unwrap_or(0);
        }
    }
    totals
}

/// The words after `name:` in a file such as `/proc/PID/status`.
pub(super) fn proc_field<'a>(text: &'a str, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.unwrap_or_default().split_whitespace()
}
