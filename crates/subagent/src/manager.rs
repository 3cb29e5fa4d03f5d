//! The manager: what runs share, and the ways to start, reopen and find them.

use std::{
    collections::HashMap,
    fmt,
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use depute_config::{SpawnOrigin, SubAgentConfig};
use depute_turn_runner::{AgentId, DelegateRecord, Status};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    AgentError, AgentHandle, Events, JournalError, Lease, Run, RunId, RunOptions, SpawnRequest, Storage,
    events::Subscribers, slots::Slots, state::RunState, tree::Tree,
};

/// How often another process's answer to a cancellation is looked for.
const CANCEL_POLL: Duration = Duration::from_millis(100);
/// How long that answer is waited for. A stopping agent's worktree is inspected first, which may take seconds.
const CANCEL_PATIENCE: Duration = Duration::from_secs(30);

/// Decides whether sub-agents may start, and runs, records and resumes them. Clones share everything.
///
/// Its methods take an [`AgentId`] or any unique prefix of one, and reach every run. To keep users apart, give each a [`Run`], or a
/// manager from [`for_tenant`](Self::for_tenant).
#[derive(Clone)]
pub struct SubAgentManager {
    pub(crate) shared: Arc<Shared>,
    pub(crate) defaults: Arc<RunOptions>,
    /// Set if it reaches only the runs in this workspace.
    pub(crate) only: Option<Arc<Path>>,
}

pub(crate) struct Shared {
    pub(crate) config: SubAgentConfig,
    pub(crate) slots: Slots,
    pub(crate) storage: Option<Storage>,
    pub(crate) subscribers: Subscribers,
    pub(crate) shutdown: CancellationToken,
    pub(crate) live: Mutex<HashMap<RunId, Weak<Tree>>>,
}

impl Shared {
    pub(crate) fn forget(&self, tree: &Tree) {
        let mut live = self.live.lock();
        // The run may have been reopened since this tree had it.
        if live.get(&tree.id).is_some_and(|known| std::ptr::eq(known.as_ptr(), tree)) {
            live.remove(&tree.id);
        }
    }
}

impl SubAgentManager {
    /// A manager under the limits in the settings of `defaults.resolver`. Without storage, a run is forgotten as
    /// soon as it is finished, and cannot be resumed.
    pub fn new(defaults: RunOptions, storage: Option<Storage>) -> Self {
        let config = defaults.resolver.config().clone();
        let shared = Shared {
            slots: Slots::new(config.max_concurrent),
            config,
            storage,
            subscribers: Subscribers::default(),
            shutdown: CancellationToken::new(),
            live: Mutex::default(),
        };
        Self { shared: Arc::new(shared), defaults: Arc::new(defaults), only: None }
    }

    /// A manager that shares this one's slots, limits and storage, but has its own defaults, and reaches only the runs
    /// in their workspace.
    #[must_use]
    pub fn for_tenant(&self, defaults: RunOptions) -> Self {
        Self { shared: self.shared.clone(), only: Some(defaults.workspace.clone()), defaults: Arc::new(defaults) }
    }

    /// The options of the runs that [`spawn`](Self::spawn), [`resume`](Self::resume) and [`send`](Self::send) open.
    pub fn defaults(&self) -> &RunOptions {
        &self.defaults
    }

    /// Opens a run with no agent yet. Dropping the future opens nothing.
    pub async fn start_run(&self, options: RunOptions) -> Result<Run, JournalError> {
        let id = RunId::random();
        let lease = self.claim(id).await?;
        self.open(options, RunState::new(id), id.root(), lease)
    }

    /// Takes over a recorded run that has no live owner. Nothing goes on until the host says so, as with
    /// [`Run::continue_unfinished`]. It works in its recorded workspace, whatever `options` say.
    pub async fn reopen_run(&self, id: RunId, options: RunOptions) -> Result<Run, AgentError> {
        self.reopen(id, id.root(), options).await
    }

    /// The run of a sub-agent, and whether it was reopened for this, in which case the caller must finish it.
    ///
    /// A run that is reopened here serves one command: it has its own spawn count and time, its budget starts from
    /// what this agent and its descendants have spent, and its report covers only them.
    pub async fn run_of(&self, agent: &str, options: RunOptions) -> Result<(Run, bool), AgentError> {
        match self.live_agent(agent) {
            Err(AgentError::NotFound(_)) => {
                let (stored, record) = self.stored_agent(agent).await?;
                Ok((self.reopen(stored.report.run, record.id, options).await?, true))
            }
            live => Ok((live?.0, false)),
        }
    }

    /// Starts a sub-agent in a run of its own, if the gate admits it. The handle resolves once that run is closed.
    pub async fn spawn(&self, request: SpawnRequest) -> Result<AgentHandle, AgentError> {
        let title = request.to_string();
        let run = self.start_run(RunOptions { title, ..RunOptions::clone(&self.defaults) }).await?;
        let started = run.spawn(request);
        close_behind(run, started.map_err(AgentError::from)).await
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
        if is_reopened { close_behind(run, started).await } else { started }
    }

    /// Gives a running sub-agent a message. To a stopped one, that is an autonomous admission.
    pub async fn send(&self, id: impl ToString, text: &str) -> Result<AgentHandle, AgentError> {
        let id = &id.to_string();
        let (run, is_reopened) = self.run_of(id, RunOptions::clone(&self.defaults)).await?;
        let started = run.send(id, text, SpawnOrigin::Autonomous).await;
        if is_reopened { close_behind(run, started).await } else { started }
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
        let deadline = Instant::now() + CANCEL_PATIENCE;
        loop {
            let (stored, record) = self.stored_agent(id).await?;
            let run = stored.report.run;
            match &self.storage()?.owners {
                Some(owners) if record.status.is_live() && !is_asked => owners.request_cancel(run, record.id).await?,
                _ if record.status.is_live() && Instant::now() < deadline => {}
                _ if record.status.is_live() => {
                    return Err(AgentError::OwnerUnresponsive { id: record.id, waited: CANCEL_PATIENCE });
                }
                _ if record.status == Status::Interrupted => return self.abandon(run, record.id).await,
                _ => return Ok(record),
            }
            is_asked = true;
            tokio::time::sleep(CANCEL_POLL).await;
        }
    }

    /// How many more sub-agents could work right now.
    pub fn free_slots(&self) -> usize {
        self.shared.slots.free()
    }

    /// The events of every run from now on.
    pub fn subscribe(&self) -> Events {
        self.shared.subscribers.subscribe(self.only.clone())
    }

    /// Interrupts the runs within reach, and waits until each is recorded. Unless this is a tenant's manager, later
    /// runs are interrupted as they begin. Dropping the future does not take that back.
    pub async fn shutdown(&self) {
        if self.only.is_none() {
            self.shared.shutdown.cancel();
        }
        let runs = self.runs();
        runs.iter().for_each(Run::interrupt);
        for run in runs {
            run.finish().await;
        }
    }

    async fn abandon(&self, run: RunId, top: AgentId) -> Result<DelegateRecord, AgentError> {
        let run = self.reopen(run, top, RunOptions::clone(&self.defaults)).await?;
        run.cancel(top)?;
        run.tree.flush(u64::MAX).await?;
        run.finish().await;
        run.status(top)
    }

    async fn reopen(&self, id: RunId, top: AgentId, options: RunOptions) -> Result<Run, AgentError> {
        let lease = self.claim(id).await?;
        let entries = self.entries(id).await?;
        let run = self.open(options, RunState::replay(id, &entries)?, top, lease)?;
        run.tree.catch_up().await;
        Ok(run)
    }

    fn open(
        &self,
        options: RunOptions,
        state: RunState,
        top: AgentId,
        lease: Option<Box<dyn Lease>>,
    ) -> Result<Run, JournalError> {
        let mut live = self.shared.live.lock();
        if live.get(&state.id).is_some_and(|tree| tree.strong_count() > 0) {
            return Err(JournalError::Owned(state.id));
        }
        let tree = Tree::open(self.shared.clone(), options, state, top);
        live.insert(tree.id, Arc::downgrade(&tree));
        Ok(Run::new(tree, lease))
    }

    async fn claim(&self, id: RunId) -> Result<Option<Box<dyn Lease>>, JournalError> {
        match self.shared.storage.as_ref().and_then(|storage| storage.owners.as_ref()) {
            Some(owners) => owners.claim(id).await.map(Some),
            None => Ok(None),
        }
    }
}

/// Finishes a run that was opened for one agent, and only then resolves that agent's handle.
async fn close_behind(run: Run, started: Result<AgentHandle, AgentError>) -> Result<AgentHandle, AgentError> {
    let Ok(agent) = started else {
        run.finish().await;
        return started;
    };
    let handle = AgentHandle::new(agent.id);
    let done = handle.done.clone();
    tokio::spawn(async move {
        run.finish().await;
        let mut record = agent.wait().await;
        if let Err(error) = run.tree.flush(u64::MAX).await {
            (record.status, record.error) = (Status::Failed, Some(error.to_string()));
        }
        let _ = done.set(record.into());
    });
    Ok(handle)
}

impl fmt::Debug for SubAgentManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubAgentManager").field("config", &self.shared.config).finish_non_exhaustive()
    }
}
