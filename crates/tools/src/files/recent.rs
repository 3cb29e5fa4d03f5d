//! When the file tools of this process last wrote each file, in bounded memory.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::SystemTime,
};

use parking_lot::Mutex;

const MAX_FILES: usize = 4096;

pub(super) static WRITES: Mutex<Writes> = Mutex::new(Writes::new());

/// The latest writes, by real path.
#[derive(Debug)]
pub(super) struct Writes {
    times: BTreeMap<PathBuf, SystemTime>,
    /// The time of the latest write that was dropped to make room.
    forgotten: SystemTime,
}

impl Writes {
    const fn new() -> Self {
        Self { times: BTreeMap::new(), forgotten: SystemTime::UNIX_EPOCH }
    }

    pub(super) fn record(&mut self, path: PathBuf, time: SystemTime) {
        self.times.insert(path, time);
        if self.times.len() > MAX_FILES {
            let mut times: Vec<_> = self.times.values().copied().collect();
            self.forgotten = *times.select_nth_unstable(MAX_FILES / 2).1;
            self.times.retain(|_, time| *time > self.forgotten);
        }
    }

    /// Whether a tool wrote the file after `start`. Where writes are forgotten, any change to it counts as one.
    pub(super) fn any_since(&self, start: SystemTime, path: &Path, modified: Option<SystemTime>) -> bool {
        let maybe_forgotten = modified.filter(|&time| time <= self.forgotten);
        let written = self.times.get(path).copied().or(maybe_forgotten);
        written.is_some_and(|time| time > start)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn memory_is_bounded_and_a_forgotten_write_still_counts() {
        let at = |second: usize| SystemTime::UNIX_EPOCH + Duration::from_secs(second as u64);
        let mut writes = Writes::new();
        for second in 0..3 * MAX_FILES {
            writes.record(second.to_string().into(), at(second));
        }
        assert!(writes.times.len() <= MAX_FILES);
        assert!(writes.any_since(at(4), Path::new("5"), Some(at(5))));
        assert!(!writes.any_since(at(6), Path::new("5"), Some(at(5))));
        assert!(!writes.any_since(at(4), Path::new("by a command"), Some(at(3 * MAX_FILES))));
    }
}
