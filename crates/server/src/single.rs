//! The server as one process, on SQLite.

use std::{cell::Cell, ops::ControlFlow, sync::Arc, time::Duration};

use depute::orchestration::{ScheduledJob, Wait};
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    account::Account, config::Config, desk::Desk, error::Error, http, local::LocalRunner, runner::Runner,
    service::Service, sqlite::SqliteTasks,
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
    let desk = Desk::new(service.clone(), Arc::new(runner.clone()));
    let routes = http::api(desk.clone())?;

    let unfinished = service.undriven().await?;
    if !unfinished.is_empty() {
        tracing::info!(tasks = unfinished.len(), "going on with what was left unfinished");
    }
    for task in unfinished {
        runner.wake(&task).await?;
    }
    let chores = async {
        let schedules = join_all(service.accounts().map(|account| keep_schedule(&desk, account)));
        tokio::join!(schedules, service.prune_forever())
    };
    // Callers are served while the runs drain, so that those who wait get what does finish.
    let work = async {
        stop.run_until_cancelled(chores).await;
        service.drain(grace).await;
        runner.until_idle().await;
        desk.closing.cancel();
    };
    tokio::join!(work, http::serve(listener, routes, &desk.closing));
    Ok(())
}

async fn keep_schedule(desk: &Desk, account: &Account) {
    let Some(schedule) = &account.schedule else { return };
    let due_times: Vec<_> = schedule.jobs().iter().map(|job| (job.id(), Cell::new(0))).collect();
    let due_of = |job: &ScheduledJob| due_times.iter().find(|(id, _)| *id == job.id()).map(|(_, due)| due);
    let on_wait = |job, wait: Wait| {
        due_of(job).inspect(|due| due.set(wait.until.timestamp().as_second()));
    };
    let fire = async |job| {
        let (tenant, due) = (&account.name, due_of(job).map_or(0, Cell::get));
        match desk.fire(account, job, due).await {
            Ok(Some(_)) => {}
            Ok(None) => tracing::warn!(%tenant, job = job.id(), "a firing is skipped, since the last is unfinished"),
            Err(error) => tracing::warn!(%tenant, job = job.id(), "a firing is lost: {error}"),
        }
        ControlFlow::Continue(())
    };
    schedule.keep(on_wait, |job| fire(job)).await;
}
