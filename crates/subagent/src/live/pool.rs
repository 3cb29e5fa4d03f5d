//! What the runs of one manager share.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use depute_config::SubAgentConfig;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::LiveRun;
use crate::{JournalError, RunId, Storage, capacity::slots::Slots, subscribers::Subscribers};

/// The limits and the storage of a manager's runs. A tenant's pool has its own, within those that it shares.
#[derive(Clone)]
pub(crate) struct RunPool {
    config: SubAgentConfig,
    slots: Slots,
    storage: Option<Storage>,
    common: Arc<Common>,
}

/// What a manager has in common with all its tenants.
#[derive(Default)]
struct Common {
    subscribers: Subscribers,
    shutdown: CancellationToken,
    /// Set once the manager drains, for the runs that begin later.
    grace: OnceLock<Duration>,
    live: Mutex<HashMap<RunId, Weak<LiveRun>>>,
    /// The runs that were dropped without a closing. Each token fires once that run's entries are written.
    abandoned: Mutex<HashMap<RunId, CancellationToken>>,
}

impl RunPool {
    pub(crate) fn new(config: SubAgentConfig, storage: Option<Storage>) -> Self {
        Self { slots: Slots::new(config.max_concurrent), config, storage, common: Arc::default() }
    }

    /// The pool of a tenant with these settings.
    pub(crate) fn narrowed(&self, config: &SubAgentConfig) -> Self {
        Self { config: self.config.stricter(config), slots: self.slots.at_most(config.max_concurrent), ..self.clone() }
    }

    pub(crate) fn with_storage(&self, storage: Option<Storage>) -> Self {
        Self { storage, ..self.clone() }
    }

    pub(crate) fn config(&self) -> &SubAgentConfig {
        &self.config
    }

    pub(crate) fn slots(&self) -> &Slots {
        &self.slots
    }

    pub(crate) fn storage(&self) -> Option<&Storage> {
        self.storage.as_ref()
    }

    pub(crate) fn subscribers(&self) -> &Subscribers {
        &self.common.subscribers
    }

    /// Fires when the manager shuts down.
    pub(crate) fn shutdown(&self) -> &CancellationToken {
        &self.common.shutdown
    }

    pub(crate) fn drain_later_runs(&self, grace: Duration) {
        self.common.grace.get_or_init(|| grace);
    }

    pub(crate) fn runs(&self) -> Vec<Arc<LiveRun>> {
        // Upgraded outside the lock, which the last handle on a run takes when it is dropped.
        let runs: Vec<_> = self.common.live.lock().values().cloned().collect();
        runs.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn get(&self, id: RunId) -> Option<Arc<LiveRun>> {
        self.common.live.lock().get(&id)?.upgrade()
    }

    /// Adds the run that `open` makes, unless one with this id is live.
    pub(super) fn add(&self, id: RunId, open: impl FnOnce() -> LiveRun) -> Result<Arc<LiveRun>, JournalError> {
        let mut live = self.common.live.lock();
        if live.get(&id).is_some_and(|run| run.strong_count() > 0) {
            return Err(JournalError::Owned(id));
        }
        let run = Arc::new(open());
        live.insert(id, Arc::downgrade(&run));
        drop(live);
        if let Some(&grace) = self.common.grace.get() {
            run.drain(grace);
        }
        Ok(run)
    }

    pub(super) fn note_abandoned(&self, id: RunId, written: CancellationToken) {
        let mut abandoned = self.common.abandoned.lock();
        abandoned.retain(|_, written| !written.is_cancelled());
        abandoned.insert(id, written);
    }

    /// Waits until the journal has all that a dropped owner in this process recorded.
    pub(crate) async fn until_written(&self, id: RunId) {
        let written = self.common.abandoned.lock().get(&id).cloned();
        if let Some(written) = written {
            written.cancelled().await;
        }
    }

    pub(super) fn forget(&self, run: &LiveRun) {
        let mut live = self.common.live.lock();
        // The run may have been reopened since this owner had it.
        if live.get(&run.id()).is_some_and(|known| std::ptr::eq(known.as_ptr(), run)) {
            live.remove(&run.id());
        }
    }
}
