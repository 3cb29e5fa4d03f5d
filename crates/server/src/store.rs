//! The table of tasks, which lies beside the journal.

use async_trait::async_trait;
use depute::{RunId, Tenant, subagent::JournalError};

use crate::task::{Order, State, Task};

/// Keeps tasks. It knows nothing of what may follow what. Whatever a method has stored survives the process.
#[async_trait]
pub(crate) trait TaskStore: Send + Sync {
    /// Adds a task. If there is one with its id, it changes nothing and gives false.
    async fn insert(&self, task: &Task, order: &Order) -> Result<bool, JournalError>;

    async fn get(&self, run: RunId) -> Result<Option<Task>, JournalError>;

    async fn order(&self, run: RunId) -> Result<Option<Order>, JournalError>;

    /// Stores a task's `state`, `updated_at`, `version` and `details`, if the stored version is one less than its own.
    /// Else it changes nothing and gives false.
    async fn replace(&self, task: &Task) -> Result<bool, JournalError>;

    /// At most `limit` of the tasks that match, by falling [`Cursor`], from below `after` on.
    async fn list(&self, filter: &Filter, after: Option<Cursor>, limit: usize) -> Result<Vec<Task>, JournalError>;

    async fn count(&self, filter: &Filter) -> Result<u64, JournalError>;

    /// Removes the tasks that ended before this time.
    async fn prune(&self, before: u64) -> Result<(), JournalError>;

    /// Waits until the task's version is no longer `version`, in whichever process it changes. It may return sooner,
    /// since the caller reads the task again.
    async fn changed(&self, run: RunId, version: u64);
}

/// Conditions that a task must all meet.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    pub(crate) tenant: Tenant,
    pub(crate) context: Option<String>,
    /// Any of these.
    pub(crate) states: Vec<State>,
    /// The earliest `updated_at`.
    pub(crate) since: u64,
}

impl Filter {
    pub(crate) fn new(tenant: &Tenant, states: &[State]) -> Self {
        Self { tenant: tenant.clone(), context: None, states: states.to_vec(), since: 0 }
    }

    pub(crate) fn in_context(self, context: &str) -> Self {
        Self { context: Some(context.to_owned()), ..self }
    }
}

/// A task's place in a list: its `updated_at`, and then its id as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) updated_at: u64,
    pub(crate) run: RunId,
}

impl Cursor {
    pub(crate) fn of(task: &Task) -> Self {
        Self { updated_at: task.updated_at, run: task.run }
    }
}

/// Changes a task, and gives it as it then stands. `change` says whether it changed anything. It is called again if
/// someone else was faster, and never for a task that has ended.
pub(crate) async fn update(
    store: &dyn TaskStore,
    run: RunId,
    mut change: impl FnMut(&mut Task) -> bool + Send,
) -> Result<Option<Task>, JournalError> {
    loop {
        let Some(mut task) = store.get(run).await? else { return Ok(None) };
        if task.state.has_ended() || !change(&mut task) {
            return Ok(Some(task));
        }
        task.version += 1;
        task.updated_at = crate::task::now_ms().max(task.updated_at);
        if store.replace(&task).await? {
            return Ok(Some(task));
        }
    }
}
