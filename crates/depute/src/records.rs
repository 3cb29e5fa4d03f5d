//! Finds and reads a host's recorded runs. Nothing here takes a run over or changes one.

use std::path::Path;

use depute_subagent::{
    AgentError, JournalError, Question, Run, RunId, RunQuery, RunSummary, StoredRun, SubAgentManager,
    journal::RunFilter,
};
use depute_turn_runner::DelegateRecord;

use crate::Error;

/// How many of a folder's unfinished runs are looked at, for a live owner or for one that can be resumed.
const UNFINISHED_RUNS: usize = 16;

/// The key under which a run's program holds the name of a host's workflow.
pub(crate) const WORKFLOW: &str = "workflow";

/// The name of the host's workflow that a run belongs to, if it does.
pub(crate) fn workflow_of(run: &StoredRun) -> Option<&str> {
    run.header.program.as_ref()?.get(WORKFLOW)?.as_str()
}

/// The runs that a manager reaches, as seen from one workspace.
#[derive(Clone, Copy)]
pub(crate) struct Records<'a> {
    manager: &'a SubAgentManager,
    workspace: &'a Path,
}

impl<'a> Records<'a> {
    pub(crate) fn new(manager: &'a SubAgentManager, workspace: &'a Path) -> Self {
        Self { manager, workspace }
    }

    /// The query for all of the workspace's runs.
    pub(crate) fn all(self) -> RunQuery<'a> {
        RunQuery::Workspace(self.workspace)
    }

    /// The query for the workspace's runs that are live, parked or interrupted.
    pub(crate) fn unfinished(self) -> RunQuery<'a> {
        RunQuery::Unfinished(self.workspace)
    }

    /// The run whose id begins with `prefix`, or without one the workspace's latest.
    pub(crate) async fn named_or_latest(self, prefix: Option<&str>) -> Result<StoredRun, Error> {
        let id = match prefix {
            Some(prefix) => self.manager.find_run(prefix).await?,
            None => *self.manager.find_runs(self.all(), 1).await?.first().ok_or(Error::NoRun)?,
        };
        Ok(self.manager.inspect(id).await?)
    }

    /// As [`named_or_latest`](Self::named_or_latest), but without a prefix it prefers a run that can be resumed.
    pub(crate) async fn to_resume(self, prefix: Option<&str>) -> Result<StoredRun, Error> {
        if prefix.is_none() {
            for run in self.manager.find_runs(self.unfinished(), UNFINISHED_RUNS).await? {
                let stored = self.manager.inspect(run).await?;
                if !stored.is_owned && workflow_of(&stored).is_none() && self.check_own(&stored).is_ok() {
                    return Ok(stored);
                }
            }
        }
        self.named_or_latest(prefix).await
    }

    /// The run of the workflow `name`: the one that has the caller's `id`, or without one the latest that matches.
    pub(crate) async fn workflow_run(
        self,
        name: &str,
        id: Option<RunId>,
        query: RunQuery<'_>,
    ) -> Result<Option<StoredRun>, Error> {
        if let Some(id) = id {
            return match self.read(id).await? {
                Some(stored) if workflow_of(&stored) != Some(name) => Err(Error::IdReused(id)),
                stored => Ok(stored),
            };
        }
        let runs = match self.manager.find_runs(query, usize::MAX).await {
            Err(AgentError::NoJournal) => Vec::new(),
            runs => runs?,
        };
        for run in runs {
            let Some(stored) = self.read(run).await? else { continue };
            if workflow_of(&stored) == Some(name) && self.check_own(&stored).is_ok() {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    pub(crate) async fn summaries(self, limit: usize) -> Result<Vec<RunSummary>, Error> {
        self.read_each(self.all(), limit, |run| run.summary()).await
    }

    /// The unfinished runs of every workspace.
    pub(crate) async fn unfinished_anywhere(self) -> Result<Vec<RunSummary>, Error> {
        self.read_each(RunFilter::unfinished(), usize::MAX, |run| run.summary()).await
    }

    /// The sub-agents of the latest run, of the other live ones, and those of any run whose changes wait in a worktree.
    pub(crate) async fn recent_agents(self) -> Result<Vec<DelegateRecord>, Error> {
        let mut shown = match self.manager.find_runs(self.all(), 1).await {
            Err(AgentError::NoJournal) => return Ok(self.manager.list()),
            latest => latest?,
        };
        for run in self.manager.find_runs(self.unfinished(), UNFINISHED_RUNS).await? {
            if !shown.contains(&run) && self.manager.is_owned(run).await? {
                shown.push(run);
            }
        }
        let mut agents = Vec::new();
        for &run in &shown {
            agents.extend(self.manager.inspect(run).await?.report.delegations);
        }
        agents.extend(self.manager.unapplied(self.workspace, &shown).await?);
        Ok(agents)
    }

    /// The open questions, oldest run first. Without a journal, those of the live runs.
    pub(crate) async fn questions(self) -> Result<Vec<Question>, Error> {
        match self.read_each(self.unfinished(), usize::MAX, |run| run.questions).await {
            Err(Error::Agent(AgentError::NoJournal)) => {
                Ok(self.manager.runs().iter().flat_map(Run::questions).collect())
            }
            found => Ok(found?.into_iter().rev().flatten().collect()),
        }
    }

    /// Fails unless the host may continue the run. Another would give it other providers, hooks and data.
    pub(crate) fn check_own(self, stored: &StoredRun) -> Result<(), Error> {
        if let Some(tenant) = &stored.header.identity.tenant
            && Some(tenant) != self.manager.tenant()
        {
            return Err(Error::OtherTenant { run: stored.report.run, tenant: tenant.clone() });
        }
        if stored.header.workspace != self.workspace {
            return Err(Error::OtherWorkspace { run: stored.report.run, workspace: stored.header.workspace.clone() });
        }
        Ok(())
    }

    /// What `extract` takes from each of the recorded runs that match. Only one run is held at a time.
    pub(crate) async fn read_each<T>(
        self,
        query: impl Into<RunFilter>,
        limit: usize,
        extract: impl Fn(StoredRun) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut found = Vec::new();
        for run in self.manager.find_runs(query, limit).await? {
            found.extend(self.read(run).await?.map(&extract));
        }
        Ok(found)
    }

    /// A run that was just found, unless it has been pruned since, or is damaged.
    async fn read(self, run: RunId) -> Result<Option<StoredRun>, Error> {
        match self.manager.inspect(run).await {
            Err(AgentError::NotFound(_)) => Ok(None),
            Err(AgentError::Journal(error @ JournalError::Damaged(_))) => {
                tracing::warn!(%error, "run {run} is left out");
                Ok(None)
            }
            stored => Ok(Some(stored?)),
        }
    }
}
