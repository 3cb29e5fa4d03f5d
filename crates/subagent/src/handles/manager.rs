//! The manager: what runs share, and the ways to start, reopen and find them.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use depute_config::SpawnOrigin;
use depute_turn_runner::{AgentId, DelegateRecord, Ruling, Status};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::{
    AgentError, AgentHandle, Changes, Events, Feed, JournalError, Position, Question, Run, RunId, RunOptions, RunQuery,
    SpawnRequest, Storage, StoredRun, Tenant,
    error::single_match,
    handles::{
        archive::{Archive, OWNER_PATIENCE, OWNER_POLL},
        decisions, deletion,
    },
    journal::{RunFilter, writer::retried},
    live::{LiveRun, RunPool, Scope},
    state::RunState,
    usage::{UsageQuery, UsageRow},
};

/// Decides whether sub-agents may start, and runs, records and resumes them. Clones share everything.
///
/// Its methods take an [`AgentId`] or any unique prefix of one, and reach every run. To keep users apart, give each a [`Run`], or a
/// manager from [`for_tenant`](Self::for_tenant).
#[derive(Clone)]
pub struct SubAgentManager {
    archive: Archive,
    defaults: Arc<RunOptions>,
}

impl SubAgentManager {
    /// A manager under the limits in the settings of `defaults.resolver`. Without storage, a run is forgotten as
    /// soon as it is finished, and cannot be resumed.
    pub fn new(defaults: RunOptions, storage: Option<Storage>) -> Self {
        let pool = RunPool::new(defaults.resolver.config().clone(), storage);
        Self { archive: Archive::new(pool, defaults.identity.tenant.clone()), defaults: Arc::new(defaults) }
    }

    /// A manager that reaches only the runs of the tenant in `defaults`, or else of [that of their
    /// workspace](Tenant::of_workspace). It shares this one's slots and storage. Where its own limits are stricter they
    /// hold too, and its `max_concurrent` is for all its runs together.
    #[must_use]
    pub fn for_tenant(&self, defaults: RunOptions) -> Self {
        let tenant = defaults.identity.tenant.clone().unwrap_or_else(|| Tenant::of_workspace(&defaults.workspace));
        let pool = self.pool().narrowed(defaults.resolver.config());
        Self { archive: Archive::new(pool, Some(tenant)), defaults: Arc::new(defaults) }
    }

    /// A manager that reaches the same runs as this one, and shares its slots and storage. The limits in `defaults` hold
    /// as those of a tenant do.
    #[must_use]
    pub fn narrowed(&self, defaults: RunOptions) -> Self {
        let pool = self.pool().narrowed(defaults.resolver.config());
        Self { archive: Archive::new(pool, self.tenant().cloned()), defaults: Arc::new(defaults) }
    }

    /// A copy of this manager that keeps the runs that it opens in `storage`, or nowhere, and looks for them only there.
    #[must_use]
    pub fn with_storage(&self, storage: Option<Storage>) -> Self {
        let archive = Archive::new(self.pool().with_storage(storage), self.tenant().cloned());
        Self { archive, defaults: self.defaults.clone() }
    }

    /// The tenant whose runs alone it reaches.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.archive.tenant()
    }

    /// Where it keeps its runs.
    pub fn storage(&self) -> Option<&Storage> {
        self.pool().storage()
    }

    /// A copy of this manager that gives its runs other default options.
    #[must_use]
    pub fn with_defaults(&self, defaults: RunOptions) -> Self {
        Self { defaults: Arc::new(defaults), ..self.clone() }
    }

    /// The options of the runs that [`spawn`](Self::spawn), [`resume`](Self::resume) and [`send`](Self::send) open.
    pub fn defaults(&self) -> &RunOptions {
        &self.defaults
    }

    /// Opens a run with no agent yet. A tenant's manager opens it for that tenant, whatever `options` say. Dropping
    /// the future opens nothing.
    ///
    /// With a [caller's id](crate::identity::Identity::caller_id) that the journal knows, it fails with
    /// [`JournalError::AlreadyStarted`].
    pub async fn start_run(&self, mut options: RunOptions) -> Result<Run, JournalError> {
        options.identity.tenant = self.tenant().cloned().or(options.identity.tenant);
        let Some(id) = RunId::of(&options.identity) else {
            let id = RunId::random();
            let lease = self.archive.claim(id).await?;
            return LiveRun::open(self.pool(), options, RunState::new(id), Scope::Whole, lease).map(Run::new);
        };
        let storage = self.storage().ok_or(JournalError::Unsupported("without one, a caller's id cannot be kept"))?;
        let opening = async {
            let lease = self.archive.claim(id).await?;
            // An empty append is a conflict if the run has any entry.
            retried(|| storage.journal.append(id, 0, Vec::new())).await?;
            LiveRun::open(self.pool(), options, RunState::new(id), Scope::Whole, lease)
        };
        match opening.await {
            Err(JournalError::Owned(_) | JournalError::Conflict(_)) => Err(JournalError::AlreadyStarted(id)),
            opened => opened.map(Run::new),
        }
    }

    /// Takes over a recorded run that has no live owner. Nothing goes on until the host says so, as with
    /// [`Run::continue_unfinished`]. It works in its recorded workspace, whatever `options` say.
    pub async fn reopen_run(&self, id: RunId, options: RunOptions) -> Result<Run, AgentError> {
        self.reopen(id, Scope::Whole, options).await
    }

    /// Takes a conversation over for its next prompt, which [`Run::lead`] then gives. That prompt runs under `options`
    /// alone, with a budget and a spawn count of its own.
    ///
    /// `last` is the finished run of the prompt before, if this process has it. Unless another owner has had the
    /// conversation since, that saves reading it back; without storage it is the only copy. If a command in this
    /// process has the conversation open, this waits for it to end. Dropping the future opens nothing.
    pub async fn continue_conversation(
        &self,
        id: RunId,
        last: Option<&Run>,
        options: RunOptions,
    ) -> Result<Run, AgentError> {
        let last = last.filter(|last| last.id() == id && self.archive.reaches(last.live()));
        if last.is_none() {
            self.archive.check_reach(id).await?;
        }
        let in_use = self.pool().get(id).map(|live| live.released().clone());
        if let Some(released) = in_use {
            released.cancelled().await;
        }
        let lease = self.archive.claim(id).await?;
        let state = match self.unchanged_state(last).await? {
            Some(state) => state,
            None => RunState::replay(id, &self.archive.entries(id).await?)?,
        };
        self.archive.take_over(state, Scope::NextPrompt, options, lease).await.map(Run::new)
    }

    /// The run of a sub-agent, and whether it was reopened for this, in which case the caller must finish it.
    ///
    /// A run that is reopened here serves one command: it has its own spawn count and time, its budget starts from
    /// what this agent and its descendants have spent, and its report covers only them.
    pub async fn run_of(&self, agent: &str, options: RunOptions) -> Result<(Run, bool), AgentError> {
        match self.live_agent(agent) {
            Err(AgentError::NotFound(_)) => {
                let (stored, record) = self.stored_agent(agent).await?;
                Ok((self.reopen(stored.report.run, Scope::Agent(record.id), options).await?, true))
            }
            live => Ok((live?.0, false)),
        }
    }

    /// Starts a sub-agent in a run of its own, if the gate admits it. The handle resolves once that run is closed.
    pub async fn spawn(&self, request: SpawnRequest) -> Result<AgentHandle, AgentError> {
        let title = request.to_string();
        let run = self.start_run(RunOptions { title, ..RunOptions::clone(&self.defaults) }).await?;
        let started = run.spawn(request);
        finish_in_background(run, started.map_err(AgentError::from)).await
    }

    /// Lets a stopped sub-agent go on, as [`Run::resume`] does, also one from an earlier process.
    pub async fn resume(
        &self,
        id: impl ToString,
        prompt: Option<&str>,
        origin: SpawnOrigin,
    ) -> Result<AgentHandle, AgentError> {
        let id = &id.to_string();
        let (run, is_reopened) = self.run_of(id, RunOptions::clone(&self.defaults)).await?;
        let started = run.resume(id, prompt, origin);
        if is_reopened { finish_in_background(run, started).await } else { started }
    }

    /// Gives a running sub-agent a message. To a stopped one, that is an autonomous admission.
    pub async fn send(&self, id: impl ToString, text: &str) -> Result<AgentHandle, AgentError> {
        let id = &id.to_string();
        let (run, is_reopened) = self.run_of(id, RunOptions::clone(&self.defaults)).await?;
        let started = run.send(id, text, SpawnOrigin::Autonomous).await;
        if is_reopened { finish_in_background(run, started).await } else { started }
    }

    /// Cancels a sub-agent and its descendants, whichever process runs them, and returns once they have stopped. An
    /// interrupted agent is marked as cancelled, so that no resume continues it. Dropping the future does not take
    /// the cancellation back.
    ///
    /// Another process is waited for 30 seconds, after which this fails with [`AgentError::OwnerUnresponsive`].
    pub async fn cancel(&self, id: impl ToString) -> Result<DelegateRecord, AgentError> {
        let id = &id.to_string();
        match self.live_agent(id) {
            Err(AgentError::NotFound(_)) => {}
            live => return Ok(live?.0.cancel(id)?.wait().await),
        }
        let mut is_asked = false;
        let deadline = Instant::now() + OWNER_PATIENCE;
        loop {
            let (stored, record) = self.stored_agent(id).await?;
            let run = stored.report.run;
            if record.status.is_resumable() {
                return self.abandon(run, record.id).await;
            }
            if !record.status.is_live() {
                return Ok(record);
            }
            if !is_asked && let Some(owners) = &self.archive.storage()?.owners {
                owners.request_cancel(run, record.id).await?;
            } else if Instant::now() >= deadline {
                return Err(AgentError::OwnerUnresponsive { id: record.id, waited: OWNER_PATIENCE });
            }
            is_asked = true;
            tokio::time::sleep(OWNER_POLL).await;
        }
    }

    /// Decides an open question, whichever process has its run, and returns once the journal has the decision. A live
    /// run takes it up at once, and a parked one when it is resumed. Dropping the future does not take it back.
    ///
    /// Another process is waited for 30 seconds, after which this fails with [`AgentError::OwnerUnresponsive`].
    pub async fn decide(&self, id: impl ToString, ruling: impl Into<Ruling>) -> Result<Question, AgentError> {
        decisions::decide(&self.archive, &self.defaults, &id.to_string(), ruling.into()).await
    }

    /// How many more sub-agents could work right now.
    pub fn free_slots(&self) -> usize {
        self.pool().slots().free()
    }

    /// The events of every run from now on.
    pub fn subscribe(&self) -> Events {
        self.pool().subscribers().subscribe(self.tenant().cloned())
    }

    /// A recorded run's events after `position`, or from its start, and then those that follow, whichever process has
    /// it. Dropping the future changes nothing.
    pub async fn follow(&self, run: RunId, after: Option<Position>) -> Result<Feed, AgentError> {
        self.archive.storage()?;
        if self.archive.live(run).is_none() {
            self.archive.check_recorded(run).await?;
        }
        Ok(Feed::new(self.archive.clone(), run, after))
    }

    /// What the runs within reach have spent. That includes runs that are live, and those that have been pruned or
    /// deleted. It only reads.
    pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<UsageRow>, AgentError> {
        let accounts = self.archive.storage()?.accounts()?;
        Ok(query.sum(accounts.lines(&query.span(self.tenant())).await?))
    }

    /// Removes a run for good, with any work that waits in its worktrees. What it has spent still counts. It fails
    /// while the run has an owner. If the future is dropped, some worktrees may be gone and the run not.
    pub async fn delete_run(&self, id: RunId) -> Result<(), AgentError> {
        deletion::delete_run(&self.archive, &self.defaults, id).await
    }

    /// Removes all of a tenant's runs as [`delete_run`](Self::delete_run) does, and then its name and labels from the
    /// sums of spending. It gives the number of runs. If any has an owner, it removes the others and fails. Dropping
    /// the future stops it between two runs.
    pub async fn delete_tenant(&self, tenant: &Tenant) -> Result<usize, AgentError> {
        deletion::delete_tenant(&self.archive, &self.defaults, tenant).await
    }

    /// Interrupts the runs within reach, and waits until each is recorded. Unless this is a tenant's manager, later
    /// runs are interrupted as they begin. Dropping the future does not take that back.
    pub async fn shutdown(&self) {
        if self.tenant().is_none() {
            self.pool().shutdown().cancel();
        }
        let runs = self.runs();
        for run in &runs {
            run.interrupt();
        }
        for run in runs {
            run.finish().await;
        }
    }

    /// [Drains](Run::drain) the runs within reach, and waits until each is recorded. Unless this is a tenant's manager,
    /// later runs are drained as they begin. Dropping the future does not take that back.
    pub async fn drain(&self, grace: Duration) {
        if self.tenant().is_none() {
            self.pool().drain_later_runs(grace);
        }
        let runs = self.runs();
        for run in &runs {
            run.drain(grace);
        }
        let finish = async |run: &Run| {
            // A host's own request is no task of the run, so it is the drain that waits for it.
            run.live().token().cancelled().await;
            run.finish().await
        };
        join_all(runs.iter().map(finish)).await;
    }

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
        let worktree = stored.worktree(record.id)?;
        Ok(self.defaults.isolation()?.changes(&worktree).await?)
    }

    /// The sub-agents of the runs that are live in this manager.
    pub fn list(&self) -> Vec<DelegateRecord> {
        self.runs().iter().flat_map(Run::list).collect()
    }

    /// The runs that are live in this manager.
    pub fn runs(&self) -> Vec<Run> {
        self.archive.live_runs().map(Run::new).collect()
    }

    /// The recorded runs that match, latest first.
    pub async fn find_runs(&self, filter: impl Into<RunFilter>, limit: usize) -> Result<Vec<RunId>, AgentError> {
        self.archive.find(filter.into(), limit).await
    }

    /// The one recorded run whose id starts with `prefix`.
    pub async fn find_run(&self, prefix: &str) -> Result<RunId, AgentError> {
        single_match(prefix, self.find_runs(RunQuery::Run(prefix), 2).await?)
    }

    /// Whether this manager or a live process has the run.
    pub async fn is_owned(&self, id: RunId) -> Result<bool, AgentError> {
        match self.archive.check_reach(id).await {
            Err(AgentError::NotFound(_)) => Ok(false),
            reach => reach.and(self.archive.is_owned(id).await),
        }
    }

    /// Reads a run from the journal, without taking it over. If nobody owns it, the isolation is asked what became of
    /// its worktrees, since their last owner may have died before it could record that.
    pub async fn inspect(&self, id: RunId) -> Result<StoredRun, AgentError> {
        self.archive.inspect(id, &self.defaults).await
    }

    /// The sub-agents whose changes wait in a worktree, from all the recorded runs of `workspace` but those in
    /// `except`, latest run first. A damaged run is passed over with a warning. Dropping the future changes nothing.
    pub async fn unapplied(&self, workspace: &Path, except: &[RunId]) -> Result<Vec<DelegateRecord>, AgentError> {
        let runs = self.archive.storage()?.journal.find_unapplied(workspace).await?;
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
        let runs = self.find_runs(RunQuery::Agent(prefix), 2).await?;
        let stored = self.inspect(single_match(prefix, runs)?).await?;
        let matches = stored.report.delegations.iter().filter(|record| record.id.starts_with(prefix));
        let record = single_match(prefix, matches)?.clone();
        Ok((stored, record))
    }

    fn pool(&self) -> &Arc<RunPool> {
        self.archive.pool()
    }

    fn live_agent(&self, prefix: &str) -> Result<(Run, AgentId), AgentError> {
        let matches = |run: Run| {
            let ids = run.live().lock().matching(prefix);
            ids.into_iter().map(move |id| (run.clone(), id))
        };
        single_match(prefix, self.runs().into_iter().flat_map(matches))
    }

    /// Cancels an agent that waits to be resumed, by taking its run over for that one command.
    async fn abandon(&self, run: RunId, top: AgentId) -> Result<DelegateRecord, AgentError> {
        let run = self.reopen(run, Scope::Agent(top), RunOptions::clone(&self.defaults)).await?;
        run.cancel(top)?;
        run.live().flush_all().await?;
        run.finish().await;
        run.status(top)
    }

    /// The state of a finished run, if the journal has exactly the entries that led to it.
    async fn unchanged_state(&self, last: Option<&Run>) -> Result<Option<RunState>, JournalError> {
        let Some(live) = last.map(Run::live) else { return Ok(None) };
        if live.flush_all().await.is_err() {
            return Ok(None);
        }
        let state = live.lock().state().clone();
        let Some(storage) = self.storage() else { return Ok(Some(state)) };
        match storage.journal.append(state.id, state.seq, Vec::new()).await {
            Ok(()) => Ok(Some(state)),
            Err(JournalError::Conflict(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn reopen(&self, id: RunId, scope: Scope, options: RunOptions) -> Result<Run, AgentError> {
        self.archive.reopen(id, scope, options).await.map(Run::new)
    }
}

/// Finishes a run that was opened for one agent, and only then resolves that agent's handle.
async fn finish_in_background(run: Run, started: Result<AgentHandle, AgentError>) -> Result<AgentHandle, AgentError> {
    let Ok(agent) = started else {
        run.finish().await;
        return started;
    };
    let handle = AgentHandle::new(agent.id());
    let done = handle.clone();
    tokio::spawn(async move {
        run.finish().await;
        let mut record = agent.wait().await;
        if let Err(error) = run.live().flush_all().await {
            record.status = Status::Failed;
            record.error = Some(error.to_string());
        }
        done.resolve(record);
    });
    Ok(handle)
}

impl fmt::Debug for SubAgentManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubAgentManager").field("config", self.pool().config()).finish_non_exhaustive()
    }
}
