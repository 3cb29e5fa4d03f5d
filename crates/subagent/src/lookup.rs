//! Finds runs and agents, live or recorded, and reads them without taking them over.

use std::{path::Path, sync::Weak};

use depute_turn_runner::{AgentId, DelegateRecord};

use crate::{
    AgentError, Changes, Entry, JournalError, Record, Run, RunId, RunQuery, Storage, StoredRun, SubAgentManager,
    error::only, recovery, state::RunState,
};

impl SubAgentManager {
    /// How a sub-agent stands, in this process or in the journal.
    pub async fn status(&self, id: impl ToString) -> Result<DelegateRecord, AgentError> {
        let id = &id.to_string();
        match self.live_agent(id) {
            Err(AgentError::NotFound(_)) => Ok(self.stored_agent(id).await?.1),
            live => live?.0.status(id),
        }
    }

    /// What a sub-agent has changed in its worktree, whichever process owns its run. Dropping the future changes
    /// nothing.
    pub async fn diff(&self, id: impl ToString) -> Result<Changes, AgentError> {
        let id = &id.to_string();
        match self.live_agent(id) {
            Err(AgentError::NotFound(_)) => {}
            live => return live?.0.diff(id).await,
        }
        let (stored, record) = self.stored_agent(id).await?;
        let worktree = stored.worktrees.get(&record.id).cloned().unwrap_or(Err(AgentError::NoWorktree(record.id)))?;
        Ok(self.defaults.isolation()?.changes(&worktree).await?)
    }

    /// The sub-agents of the runs that are live in this manager.
    pub fn list(&self) -> Vec<DelegateRecord> {
        self.runs().iter().flat_map(Run::list).collect()
    }

    /// The runs that are live in this manager.
    pub fn runs(&self) -> Vec<Run> {
        let trees: Vec<_> = self.shared.live.lock().values().cloned().collect();
        trees
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|tree| self.reaches(&tree.options.workspace))
            .map(|tree| Run::new(tree, None))
            .collect()
    }

    /// The recorded runs that match, latest first.
    pub async fn find_runs(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, AgentError> {
        Ok(self.storage()?.journal.find(query, limit).await?)
    }

    /// The one recorded run whose id starts with `prefix`.
    pub async fn find_run(&self, prefix: &str) -> Result<RunId, AgentError> {
        only(prefix, self.find_runs(RunQuery::Run(prefix), 2).await?)
    }

    /// Whether this manager or a live process has the run.
    pub async fn is_owned(&self, id: RunId) -> Result<bool, AgentError> {
        let is_here = self.shared.live.lock().contains_key(&id);
        match &self.storage()?.owners {
            Some(owners) if !is_here => Ok(owners.is_owned(id).await?),
            _ => Ok(is_here),
        }
    }

    /// Reads a run from the journal, without taking it over. If nobody owns it, the isolation is asked what became of
    /// its worktrees, since their last owner may have died before it could record that.
    pub async fn inspect(&self, id: RunId) -> Result<StoredRun, AgentError> {
        // Ownership is read first: an owner that lets go in between has closed the run by then.
        let is_owned = self.is_owned(id).await?;
        let entries = self.entries(id).await?;
        let mut state = RunState::as_read(id, &entries, is_owned)?;
        if !is_owned && let Some(isolation) = &self.defaults.isolation {
            recovery::catch_up_copy(&mut state, &**isolation).await;
        }
        Ok(StoredRun::of(state, entries, is_owned))
    }

    /// The sub-agents whose changes wait in a worktree, from all the recorded runs of `workspace` but those in
    /// `except`, latest run first. A damaged run is passed over with a warning. Dropping the future changes nothing.
    pub async fn unapplied(&self, workspace: &Path, except: &[RunId]) -> Result<Vec<DelegateRecord>, AgentError> {
        let runs = self.storage()?.journal.find_unapplied(workspace).await?;
        let mut agents = Vec::new();
        for run in runs.into_iter().filter(|run| !except.contains(run)) {
            match self.inspect(run).await {
                Ok(stored) => agents.extend(stored.report.unapplied().cloned()),
                // It is out of reach, or was settled and pruned a moment ago.
                Err(AgentError::NotFound(_)) => {}
                Err(AgentError::Journal(error @ JournalError::Damaged(_))) => {
                    tracing::warn!(%error, "run {run} may hold unapplied work");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(agents)
    }

    /// The recorded run of the one sub-agent whose id starts with `prefix`, and that agent.
    pub async fn stored_agent(&self, prefix: &str) -> Result<(StoredRun, DelegateRecord), AgentError> {
        let stored = self.inspect(only(prefix, self.find_runs(RunQuery::Agent(prefix), 2).await?)?).await?;
        let record = only(prefix, stored.report.delegations.iter().filter(|it| it.id.starts_with(prefix)))?.clone();
        Ok((stored, record))
    }

    pub(crate) fn live_agent(&self, prefix: &str) -> Result<(Run, AgentId), AgentError> {
        let matches = |run: Run| run.tree.matching(prefix).into_iter().map(move |id| (run.clone(), id));
        only(prefix, self.runs().into_iter().flat_map(matches))
    }

    /// A run that is out of reach is not found.
    pub(crate) async fn entries(&self, id: RunId) -> Result<Vec<Entry>, AgentError> {
        let entries = self.storage()?.journal.load(id).await?;
        match entries.first().map(|entry| &entry.record) {
            Some(Record::Opened(header)) if self.reaches(&header.workspace) => Ok(entries),
            Some(Record::Opened(_)) | None => Err(AgentError::NotFound(id.to_string())),
            Some(_) => Err(JournalError::Damaged(format!("run {id} lacks its opening")).into()),
        }
    }

    fn reaches(&self, workspace: &Path) -> bool {
        self.only.as_deref().is_none_or(|only| only == workspace)
    }

    pub(crate) fn storage(&self) -> Result<&Storage, AgentError> {
        self.shared.storage.as_ref().ok_or(AgentError::NoJournal)
    }
}
