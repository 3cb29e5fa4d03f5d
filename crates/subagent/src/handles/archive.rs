//! The runs that one manager reaches, live or recorded. A tenant learns nothing of another's, not even that they exist.

use std::{sync::Arc, time::Duration};

use crate::{
    AgentError, Entry, JournalError, Lease, Record, RunId, RunOptions, RunQuery, Storage, StoredRun, Tenant,
    journal::RunFilter,
    live::{LiveRun, RunPool, Scope},
    state::RunState,
    worktrees::recovery,
};

/// How often another process's answer to a request is looked for.
pub(crate) const OWNER_POLL: Duration = Duration::from_millis(100);
/// How long that answer is waited for. A stopping agent's worktree is inspected first, which may take seconds.
pub(crate) const OWNER_PATIENCE: Duration = Duration::from_secs(30);

/// A manager's only way to a run, so that a tenant's reach is checked in one place.
#[derive(Clone)]
pub(crate) struct Archive {
    pool: Arc<RunPool>,
    /// Set if it reaches only this tenant's runs.
    tenant: Option<Tenant>,
}

impl Archive {
    pub(crate) fn new(pool: RunPool, tenant: Option<Tenant>) -> Self {
        Self { pool: pool.into(), tenant }
    }

    pub(crate) fn pool(&self) -> &Arc<RunPool> {
        &self.pool
    }

    pub(crate) fn tenant(&self) -> Option<&Tenant> {
        self.tenant.as_ref()
    }

    pub(crate) fn storage(&self) -> Result<&Storage, AgentError> {
        self.pool.storage().ok_or(AgentError::NoJournal)
    }

    pub(crate) fn reaches(&self, run: &LiveRun) -> bool {
        self.tenant.is_none() || self.tenant() == run.tenant()
    }

    pub(crate) fn live(&self, id: RunId) -> Option<Arc<LiveRun>> {
        self.pool.get(id).filter(|run| self.reaches(run))
    }

    pub(crate) fn live_runs(&self) -> impl Iterator<Item = Arc<LiveRun>> {
        self.pool.runs().into_iter().filter(|run| self.reaches(run))
    }

    pub(crate) async fn find(&self, mut filter: RunFilter, limit: usize) -> Result<Vec<RunId>, AgentError> {
        let journal = &self.storage()?.journal;
        if self.tenant.is_some() {
            if filter.tenant.is_some() && filter.tenant != self.tenant {
                return Ok(Vec::new());
            }
            filter.tenant.clone_from(&self.tenant);
        }
        Ok(journal.search(&filter, limit).await?)
    }

    /// Fails for a run that is out of reach, exactly as for one that does not exist.
    pub(crate) async fn check_reach(&self, id: RunId) -> Result<(), AgentError> {
        if self.tenant.is_none() || self.live(id).is_some() { Ok(()) } else { self.check_recorded(id).await }
    }

    pub(crate) async fn check_recorded(&self, id: RunId) -> Result<(), AgentError> {
        self.pool.until_written(id).await;
        let written = id.to_string();
        let found = self.find(RunQuery::Run(&written).into(), 1).await?;
        if found.is_empty() { Err(AgentError::NotFound(written)) } else { Ok(()) }
    }

    /// Reads a run without taking it over. The isolation in `options` is asked about the worktrees of one that has no owner.
    pub(crate) async fn inspect(&self, id: RunId, options: &RunOptions) -> Result<StoredRun, AgentError> {
        self.check_reach(id).await?;
        // Ownership is read first: an owner that lets go in between has closed the run by then.
        let is_owned = self.is_owned(id).await?;
        let entries = self.entries(id).await?;
        let mut state = RunState::as_read(id, &entries, is_owned)?;
        if !is_owned && let Some(isolation) = &options.isolation {
            recovery::catch_up_copy(&mut state, &**isolation).await;
        }
        Ok(StoredRun::of(state, entries, is_owned))
    }

    /// Takes a recorded run over.
    pub(crate) async fn reopen(
        &self,
        id: RunId,
        scope: Scope,
        options: RunOptions,
    ) -> Result<Arc<LiveRun>, AgentError> {
        self.check_reach(id).await?;
        let lease = self.claim(id).await?;
        let state = RunState::replay(id, &self.entries(id).await?)?;
        self.take_over(state, scope, options, lease).await
    }

    /// Opens `state` under a new owner. Neither this nor any method below checks the reach: the caller must have.
    pub(crate) async fn take_over(
        &self,
        state: RunState,
        scope: Scope,
        options: RunOptions,
        lease: Option<Box<dyn Lease>>,
    ) -> Result<Arc<LiveRun>, AgentError> {
        let live = LiveRun::open(&self.pool, options, state, scope, lease)?;
        recovery::catch_up(&live).await;
        Ok(live)
    }

    pub(crate) async fn is_owned(&self, id: RunId) -> Result<bool, AgentError> {
        self.pool.until_written(id).await;
        let is_here = self.pool.get(id).is_some();
        match &self.storage()?.owners {
            Some(owners) if !is_here => Ok(owners.is_owned(id).await?),
            _ => Ok(is_here),
        }
    }

    pub(crate) async fn claim(&self, id: RunId) -> Result<Option<Box<dyn Lease>>, JournalError> {
        self.pool.until_written(id).await;
        match self.pool.storage().and_then(|storage| storage.owners.as_ref()) {
            Some(owners) => owners.claim(id).await.map(Some),
            None => Ok(None),
        }
    }

    pub(crate) async fn entries(&self, id: RunId) -> Result<Vec<Entry>, AgentError> {
        let entries = self.storage()?.journal.load(id).await?;
        match entries.first().map(|entry| &entry.record) {
            Some(Record::Opened(_)) => Ok(entries),
            None => Err(AgentError::NotFound(id.to_string())),
            Some(_) => Err(JournalError::Damaged(format!("run {id} lacks its opening")).into()),
        }
    }
}
