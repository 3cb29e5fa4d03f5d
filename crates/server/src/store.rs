//! The table of tasks, which lies beside the journal.

use async_trait::async_trait;
use depute::{RunId, Tenant, subagent::JournalError};

use crate::task::{Order, State, Task, now_ms};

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
        task.updated_at = now_ms().max(task.updated_at);
        if store.replace(&task).await? {
            return Ok(Some(task));
        }
    }
}

/// Waits until a task is no longer as `seen`. It gives `None` if the task is gone.
pub(crate) async fn next_version(store: &dyn TaskStore, seen: &Task) -> Result<Option<Task>, JournalError> {
    loop {
        store.changed(seen.run, seen.version).await;
        match store.get(seen.run).await? {
            Some(task) if task.version == seen.version => {}
            changed => return Ok(changed),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::task::Details;

    fn task(tenant: &Tenant, context: &str, updated_at: u64) -> Task {
        Task {
            run: RunId::random(),
            tenant: tenant.clone(),
            context: context.into(),
            state: State::Submitted,
            submitted_at: 1,
            updated_at,
            version: 0,
            details: Details { excerpt: "a\0'b".into(), ..Details::default() },
        }
    }

    /// What every store must do. It prunes all that has ended before 1970 was a second old.
    pub(crate) async fn check(store: &dyn TaskStore) {
        let tenant = Tenant::from(RunId::random().to_string());
        let order = Order { content: "a\0b".into(), follows: None };
        let mut tasks: Vec<_> = (0..9).map(|at| task(&tenant, ["even", "odd"][at % 2], at as u64 / 3)).collect();
        for task in &tasks {
            assert!(store.insert(task, &order).await.unwrap());
        }
        let other_order = Order { content: "other".into(), ..order.clone() };
        assert!(!store.insert(&Task { version: 5, ..tasks[0].clone() }, &other_order).await.unwrap());
        assert_eq!(store.get(tasks[0].run).await.unwrap().as_ref(), Some(&tasks[0]));
        assert_eq!(store.order(tasks[0].run).await.unwrap(), Some(order));
        assert_eq!(store.get(RunId::random()).await.unwrap(), None);

        let ended = Task { state: State::Failed, version: 1, ..tasks[0].clone() };
        let (seen, is_replaced) = tokio::join!(next_version(store, &tasks[0]), store.replace(&ended));
        assert!(is_replaced.unwrap() && !store.replace(&ended).await.unwrap());
        assert_eq!(seen.unwrap().as_ref(), Some(&ended));
        tasks[0] = ended.clone();

        let all = Filter::new(&tenant, &State::ALL);
        let mut listed = Vec::new();
        while let page = store.list(&all, listed.last().map(Cursor::of), 2).await.unwrap()
            && !page.is_empty()
        {
            listed.extend(page);
        }
        tasks.sort_by_key(|task| std::cmp::Reverse((task.updated_at, task.run.to_string())));
        assert_eq!(listed, tasks);
        let count = async |filter: Filter| store.count(&filter).await.unwrap();
        assert_eq!(count(all.clone().in_context("odd")).await, 4);
        assert_eq!(count(Filter { since: 2, ..all.clone() }).await, 3);
        assert_eq!(count(Filter::new(&tenant, &State::UNFINISHED)).await, 8);
        assert_eq!(count(Filter::new(&"nobody".into(), &State::ALL)).await, 0);

        store.prune(1000).await.unwrap();
        assert_eq!(count(all).await, 8);
        assert_eq!(store.order(ended.run).await.unwrap(), None);
    }
}
