//! Fires a schedule's jobs, each as a run of its own.

use std::ops::ControlFlow;

use depute_orchestration::{Schedule, ScheduledJob, Wait};
use futures_util::future::join_all;

use crate::{Error, Host, Launch, RunReport, Status};

/// When a schedule's jobs fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Each at its times.
    AsScheduled,
    /// Each once, now.
    Once,
}

/// What happens to one job of a schedule.
#[derive(Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "one is made for each firing, and observers match on the report")]
pub enum JobEvent<'a> {
    /// It waits for its next time.
    Waiting(Wait),
    /// It fires, as this run. Nothing is spent yet.
    Firing(&'a Launch),
    /// That run has ended, or could not begin.
    Fired(Result<RunReport, Error>),
}

pub(super) async fn keep(
    host: &Host,
    schedule: &Schedule,
    timing: Timing,
    observe: impl Fn(&ScheduledJob, JobEvent<'_>),
) -> Result<(), Error> {
    // What would stop a firing is found now, and not hours from now.
    let agents = schedule.agents(|name| host.find(name).cloned())?;
    host.preparer().workers(agents).await?;

    let observe = &observe;
    let fire = |job| async move {
        let ending = match host.prepare(ScheduledJob::request(job)).await {
            Ok(launch) => {
                observe(job, JobEvent::Firing(&launch));
                launch.complete().await
            }
            Err(error) => Err(error),
        };
        let is_refused = ending.as_ref().is_ok_and(|report| report.status == Status::Refused);
        observe(job, JobEvent::Fired(ending));
        if is_refused { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    // Under a mode that will refuse, the gate is asked now, so that nobody waits for a refusal.
    if timing == Timing::Once || !host.settings().agents.effective_mode().permits_autonomous() {
        join_all(schedule.jobs().iter().map(fire)).await;
    } else {
        schedule.keep(|job, wait| observe(job, JobEvent::Waiting(wait)), fire).await;
    }
    Ok(())
}
