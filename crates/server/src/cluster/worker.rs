//! What a worker does with the runs and the firings that Temporal gives it.

use std::sync::Arc;

use async_trait::async_trait;
use depute::{RunId, subagent::Owners};
use depute_cluster::{Attempt, Driver, Failure, JobName, Progress, RecurringJob, Ticket};
use depute_postgres::PostgresJournal;

use super::{runner::TemporalRunner, tasks::PostgresTasks};
use crate::{
    account::Account,
    drive::{Driven, drive},
    error::Error,
    runner::Runner,
    service::Service,
    task_api::TaskApi,
};

pub(super) struct Worker {
    api: Arc<TaskApi>,
    journal: PostgresJournal,
    tasks: Arc<PostgresTasks>,
    runner: Arc<TemporalRunner>,
}

impl Worker {
    pub(super) fn new(
        api: Arc<TaskApi>,
        journal: PostgresJournal,
        tasks: Arc<PostgresTasks>,
        runner: Arc<TemporalRunner>,
    ) -> Self {
        Self { api, journal, tasks, runner }
    }

    /// During a change of the settings, another worker may know the tenant.
    fn account(&self, name: &str) -> Result<&Arc<Account>, Error> {
        self.api.service().account(&name.into()).ok_or_else(|| Error::NoTenant(name.into()))
    }

    /// Whether the task is among its tenant's `max_runs`, or needs no turn. Temporal's fairness only orders starts.
    async fn may_begin(&self, account: &Account, run: RunId) -> Result<bool, Error> {
        if account.max_runs().is_none() {
            return Ok(true);
        }
        let task = self.api.service().tasks().get(run).await?;
        if task.is_none_or(|task| !task.needs_driving() || task.details.is_cancel_requested) {
            return Ok(true);
        }
        self.advance_line(account, Some(run)).await?;
        Ok(self.tasks.has_turn(run).await?)
    }

    /// Wakes the tenant's deferred tasks whose turn has come.
    async fn advance_line(&self, account: &Account, newcomer: Option<RunId>) -> Result<(), Error> {
        let Some(most) = account.max_runs() else { return Ok(()) };
        let due = self.tasks.advance_line(account.name(), most, newcomer).await?;
        for task in due.iter().filter(|task| Some(task.run) != newcomer) {
            self.runner.wake(task).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Driver for Worker {
    async fn drive(&self, ticket: &Ticket, attempt: Attempt) -> Result<Progress, Failure> {
        let account = self.account(&ticket.tenant)?;
        let run = ticket.run.parse()?;
        if attempt.follows_a_failure {
            // A worker that is cut off from Temporal alone would go on renewing its lease.
            self.journal.revoke(run).await?;
        }
        if !self.may_begin(account, run).await? {
            return Ok(Progress::Deferred);
        }
        if drive(self.api.service(), run, &attempt.interrupt).await? == Driven::Interrupted {
            return Ok(Progress::Moved);
        }
        self.advance_line(account, None).await?;
        Ok(Progress::Stopped)
    }

    async fn fire(&self, JobName { tenant, job: id }: &JobName, second: u64) -> Result<(), Failure> {
        let account = self.account(tenant).ok();
        let job = account.and_then(|it| it.schedule()?.jobs().iter().find(|job| job.id() == id));
        let Some((account, job)) = account.zip(job) else {
            tracing::warn!(tenant, job = id, "a firing is lost, since this worker's settings do not have the job");
            return Ok(());
        };
        match self.api.fire(account, job, second.cast_signed()).await {
            Ok(()) => {}
            Err(error) if error.may_pass() => return Err(error.into()),
            Err(error) => tracing::warn!(tenant, job = id, "a firing is lost: {error}"),
        }
        Ok(())
    }
}

/// The jobs of every tenant's schedule.
pub(super) fn recurring_jobs(service: &Service) -> Result<Vec<RecurringJob>, Error> {
    let mut found = Vec::new();
    for account in service.accounts() {
        for job in account.schedule().into_iter().flat_map(|schedule| schedule.jobs()) {
            let tenant = account.name();
            let id = job.id();
            let time_zone = job.time_zone().ok_or_else(|| {
                Error::Setup(format!(
                    "tenant `{tenant}`: give the job `{id}` a `timezone`, as this machine's has no name"
                ))
            })?;
            let name = JobName { tenant: tenant.to_string(), job: id.to_owned() };
            found.push(RecurringJob { name, cron: job.cron().to_owned(), time_zone: time_zone.to_owned() });
        }
    }
    Ok(found)
}
