//! Git worktrees, in which agents change files without meeting one another.

mod apply;
mod git;
mod ignored;
mod layout;
mod snapshot;
mod store;

use std::{io, path::Path, sync::Arc};

use depute_config::{Paths, Settings};
use depute_llm::async_trait;
use depute_subagent::{AgentId, Applied, CancellationToken, Changes, Ending, Isolation, IsolationError, Worktree};

pub(crate) use self::layout::Layout;
use self::store::Store;
use crate::{
    blocking::blocking,
    shell::{DEFAULT_TIMEOUT, Shell},
};

/// Keeps worktrees under `$DEPUTE_HOME/worktrees`. It needs git 2.38 or later.
///
/// A worktree starts from a snapshot of its source, uncommitted and untracked files included. The source's index,
/// `HEAD`, branches and stash are never touched. A step that has begun runs to its end even if its future is dropped.
#[derive(Debug)]
pub struct Worktrees {
    store: Arc<Store>,
    shell: Shell,
    setup: Option<String>,
}

impl Worktrees {
    /// Prepares to make worktrees, without I/O. Neither git nor `worktree.setup` sees the `secret_variables`.
    pub fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        let shell = Shell::new(settings, paths, secret_variables);
        let store = Arc::new(Store::new(shell.sandbox.clone(), settings.worktree.copy.clone()));
        Self { store, shell, setup: settings.worktree.setup.clone() }
    }

    async fn with_store<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, IsolationError> {
        let store = self.store.clone();
        blocking(move |_| work(&store))
            .await
            .map_err(|cause| IsolationError(format!("cannot {verb} the worktree: {cause}")))
    }

    /// Runs `setup` in the sandbox, because the scripts that it calls may be an agent's work.
    async fn set_up(
        &self,
        worktree: &Worktree,
        setup: &str,
        cancel: &CancellationToken,
    ) -> Result<Worktree, IsolationError> {
        let ran = self.shell.run(setup.into(), worktree.path.as_path().into(), Arc::default(), DEFAULT_TIMEOUT);
        let ran = cancel.run_until_cancelled(ran).await.unwrap_or_else(|| Err("it was cancelled".into()));
        ran.map_err(|output| {
            IsolationError(format!("`worktree.setup`, which runs under `[sandbox]`, failed:\n{output}"))
        })?;
        let worktree = worktree.clone();
        self.with_store("make", move |store| store.restart(worktree)).await
    }
}

#[async_trait]
impl Isolation for Worktrees {
    async fn create(
        &self,
        agent: AgentId,
        source: &Path,
        cancel: &CancellationToken,
    ) -> Result<Worktree, IsolationError> {
        let source = source.to_owned();
        let worktree = self.with_store("make", move |store| store.create(agent, &source)).await?;
        let Some(setup) = &self.setup else { return Ok(worktree) };
        let ready = self.set_up(&worktree, setup, cancel).await;
        if ready.is_err() {
            // The setup's failure is the one worth telling.
            let _ = self.end(&worktree, Ending::Discard).await;
        }
        ready
    }

    async fn changes(&self, worktree: &Worktree) -> Result<Changes, IsolationError> {
        let worktree = worktree.clone();
        self.with_store("inspect", move |store| store.changes(&worktree)).await
    }

    async fn end(&self, worktree: &Worktree, how: Ending<'_>) -> Result<Applied, IsolationError> {
        let (mut applied, mut verb) = (Applied::default(), "remove");
        if let Ending::ApplyTo(folder) = how {
            let (worktree, folder) = (worktree.clone(), folder.to_owned());
            applied = self.with_store("apply", move |store| apply::apply(store, &worktree, &folder)).await?;
            verb = "remove, after applying it,";
        }
        if applied.conflicts.is_empty() {
            let path = worktree.path.clone();
            self.with_store(verb, move |store| store.remove(&store.layout(&path)?)).await?;
        }
        Ok(applied)
    }
}
