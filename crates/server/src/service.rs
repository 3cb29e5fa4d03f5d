//! What every part of one server process shares.

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc, time::Duration};

use depute::{Host, Tenant, definitions::Severity, subagent::Storage};
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::{
    account::Account,
    config::Config,
    error::Error,
    metrics::Metrics,
    store::{Cursor, Filter, TaskStore},
    task::{State, Task, now_ms},
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// How many tasks one query reads.
const PAGE: usize = 500;

pub(crate) struct Service {
    config: Config,
    tasks: Arc<dyn TaskStore>,
    metrics: Metrics,
    draining: CancellationToken,
    /// The host whose manager, journal and hooks every tenant's host shares. It runs nothing itself.
    operator: Host,
    accounts: BTreeMap<Tenant, Arc<Account>>,
}

impl Service {
    /// Builds a host for each tenant. Without `storage`, they keep their runs in the SQLite journal.
    pub(crate) fn new(config: Config, storage: Option<Storage>, tasks: Arc<dyn TaskStore>) -> Result<Arc<Self>, Error> {
        let mut settings = config.settings.clone();
        // Each tenant then has slots of its own, so that nobody's sub-agents wait behind another's.
        let tenants = NonZeroUsize::new(config.tenants.len()).unwrap_or(NonZeroUsize::MIN);
        settings.agents.max_concurrent = settings.agents.max_concurrent.saturating_mul(tenants);
        let mut builder = Host::builder(settings, config.paths.clone()).process_environment().without_agent_files();
        if let Some(storage) = storage {
            builder = builder.storage(storage);
        }
        let operator = builder.build()?;

        let mut accounts = BTreeMap::new();
        for (name, own) in &config.tenants {
            let account = Account::new(name, own, &config, &operator)
                .map_err(|error| Error::Setup(format!("tenant `{name}`: {error}")))?;
            for broken in account.host().diagnostics().iter().filter(|it| it.severity == Severity::Error) {
                tracing::warn!(tenant = name, "{broken}");
            }
            accounts.insert(account.name().clone(), Arc::new(account));
        }
        if !config.settings.external.is_empty() {
            tracing::warn!("the server starts no external agent, so `[external]` has no effect");
        }
        Ok(Arc::new(Self {
            config,
            tasks,
            metrics: Metrics::new(),
            draining: CancellationToken::new(),
            operator,
            accounts,
        }))
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn tasks(&self) -> &dyn TaskStore {
        &*self.tasks
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Fires when the process begins to stop. No run starts after that.
    pub(crate) fn draining(&self) -> &CancellationToken {
        &self.draining
    }

    pub(crate) fn account(&self, name: &Tenant) -> Option<&Arc<Account>> {
        self.accounts.get(name)
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.accounts.values()
    }

    /// The tasks that wait for a worker: first those that have begun, and then the oldest.
    pub(crate) async fn tasks_to_drive(&self) -> Result<Vec<Task>, Error> {
        let mut found = Vec::new();
        for name in self.accounts.keys() {
            let filter = Filter::new(name, &State::UNFINISHED);
            let mut page = self.tasks.list(&filter, None, PAGE).await?;
            while let Some(last) = page.last().map(Cursor::of) {
                found.extend(page.into_iter().filter(Task::needs_driving));
                page = self.tasks.list(&filter, Some(last), PAGE).await?;
            }
        }
        found.sort_by_key(|task| (task.state == State::Submitted, task.submitted_at));
        Ok(found)
    }

    /// Removes the tasks that ended longer ago than `journal.keep`, now and each hour. It never returns.
    pub(crate) async fn prune_forever(&self) {
        let keep = self.config.settings.journal.keep.as_millis() as u64;
        loop {
            if let Err(error) = self.tasks.prune(now_ms().saturating_sub(keep)).await {
                tracing::warn!("old tasks could not be removed: {error}");
            }
            tokio::time::sleep(PRUNE_INTERVAL).await;
        }
    }

    /// Gives the requests and side effects that are under way `grace` to finish, interrupts the runs, and ends the
    /// connectors. Dropping the future does not take that back.
    pub(crate) async fn drain(&self, grace: Duration) {
        self.draining.cancel();
        self.operator.drain(grace).await;
        join_all(self.accounts().map(|account| account.host().shutdown())).await;
    }
}
