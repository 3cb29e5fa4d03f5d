//! What a service asks of the journal as a whole: its unfinished runs, its events, its spending, and their deletion.

use depute_subagent::{
    Feed, Position, RunId, RunSummary, Tenant,
    journal::RunFilter,
    usage::{UsageQuery, UsageRow},
};

use crate::{Error, Host};

impl Host {
    /// Every run within reach that is live, parked or interrupted, in any workspace, the one that began last first. A
    /// damaged run is passed over with a warning. It only reads.
    pub async fn unfinished_runs(&self) -> Result<Vec<RunSummary>, Error> {
        self.read_runs(RunFilter::unfinished(), usize::MAX, |run| run.summary()).await
    }

    /// A run's events after a position, as [`SubAgentManager::follow`](depute_subagent::SubAgentManager::follow) gives them.
    pub async fn follow(&self, run: RunId, after: Option<Position>) -> Result<Feed, Error> {
        Ok(self.manager.follow(run, after).await?)
    }

    /// What the runs within reach have spent, live and deleted ones included. It only reads.
    pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<UsageRow>, Error> {
        Ok(self.manager.usage(query).await?)
    }

    /// Removes a run for good, as [`SubAgentManager::delete_run`](depute_subagent::SubAgentManager::delete_run) does.
    pub async fn delete_run(&self, run: RunId) -> Result<(), Error> {
        Ok(self.manager.delete_run(run).await?)
    }

    /// Removes a tenant's runs and spending for good, as
    /// [`SubAgentManager::delete_tenant`](depute_subagent::SubAgentManager::delete_tenant) does.
    pub async fn delete_tenant(&self, tenant: impl Into<Tenant>) -> Result<usize, Error> {
        Ok(self.manager.delete_tenant(&tenant.into()).await?)
    }
}
