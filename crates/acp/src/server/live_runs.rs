//! Which folder each live run works in. All sessions share one manager, which reaches the agents of every folder.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use depute::{DelegateRecord, Run, RunId};
use parking_lot::Mutex;

/// The runs of all the sessions' turns that are under way. Without a journal, nothing else tells their folders.
#[derive(Default)]
pub(super) struct LiveRuns(Mutex<HashMap<RunId, LiveRun>>);

struct LiveRun {
    run: Run,
    folder: PathBuf,
}

/// Keeps a run among the live ones until it is dropped.
#[must_use]
pub(super) struct Registration<'a> {
    runs: &'a LiveRuns,
    id: RunId,
}

impl LiveRuns {
    pub(super) fn register(&self, run: &Run, folder: &Path) -> Registration<'_> {
        self.0.lock().insert(run.id(), LiveRun { run: run.clone(), folder: folder.to_owned() });
        Registration { runs: self, id: run.id() }
    }

    /// The run of the agent whose id starts with `id`, and its folder. It gives `None` unless exactly one run has one.
    pub(super) fn find_agent(&self, id: &str) -> Option<(RunId, PathBuf)> {
        let runs = self.0.lock();
        let found: Vec<_> = runs.values().filter(|live| live.run.status(id).is_ok()).collect();
        let [only] = found[..] else { return None };
        Some((only.run.id(), only.folder.clone()))
    }

    pub(super) fn agents_in(&self, folder: &Path) -> Vec<DelegateRecord> {
        let runs = self.0.lock();
        runs.values().filter(|live| live.folder == folder).flat_map(|live| live.run.list()).collect()
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.runs.0.lock().remove(&self.id);
    }
}
