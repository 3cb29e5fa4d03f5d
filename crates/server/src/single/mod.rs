//! The server as one process, on SQLite.

mod runner;
mod tasks;

use std::{cell::RefCell, collections::HashMap, ops::ControlFlow, sync::Arc, time::Duration};

use depute::orchestration::{ScheduledJob, Wait};
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::{runner::LocalRunner, tasks::SqliteTasks};
use crate::{
    account::Account, config::Config, error::Error, http, runner::Runner, service::Service, task_api::TaskApi,
};

/// Resumes what was left unfinished, and serves until `stop` fires and the runs have drained.
pub(crate) async fn run(
    config: Config,
    listener: TcpListener,
    grace: Duration,
    stop: CancellationToken,
) -> Result<(), Error> {
    let tasks = SqliteTasks::open(config.paths.create_home()?)?;
    let service = Service::new(config, None, Arc::new(tasks))?;
    let runner = LocalRunner::new(service.clone());
    let api = TaskApi::new(service.clone(), Arc::new(runner.clone()));
    let routes = http::routes(api.clone())?;

    let unfinished = service.tasks_to_drive().await?;
    if !unfinished.is_empty() {
        tracing::info!(tasks = unfinished.len(), "going on with what was left unfinished");
    }
    for task in unfinished {
        runner.wake(&task).await?;
    }
    let chores = async {
        let schedules = join_all(service.accounts().map(|account| keep_schedule(&api, account)));
        tokio::join!(schedules, service.prune_forever())
    };
    // Callers are served while the runs drain, so that those who wait get what does finish.
    let work = async {
        stop.run_until_cancelled(chores).await;
        service.drain(grace).await;
        runner.until_idle().await;
        api.closing().cancel();
    };
    tokio::join!(work, http::serve(listener, routes, api.closing()));
    Ok(())
}

async fn keep_schedule(api: &TaskApi, account: &Account) {
    let Some(schedule) = account.schedule() else { return };
    // A firing's id is made of the time at which it was due, which only the wait before it is told.
    let due_times = RefCell::new(HashMap::new());
    let on_wait = |job: &ScheduledJob, wait: Wait| {
        due_times.borrow_mut().insert(job.id().to_owned(), wait.until.timestamp().as_second());
    };
    let fire = async |job: &ScheduledJob| {
        let due = due_times.borrow().get(job.id()).copied().unwrap_or(0);
        if let Err(error) = api.fire(account, job, due).await {
            tracing::warn!(tenant = %account.name(), job = job.id(), "a firing is lost: {error}");
        }
        ControlFlow::Continue(())
    };
    schedule.keep(on_wait, fire).await;
}
