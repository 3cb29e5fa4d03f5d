//! `depute schedule`.

use std::cell::Cell;

use depute::{
    Host, JobEvent, Paths, RunReport, Timing,
    orchestration::{Schedule, ScheduledJob},
};
use serde::Serialize;

use crate::{
    args::{Global, ScheduleCommand},
    drive,
    exit::{Exit, Failure},
    output::{self, tell},
    setup,
    signals::Signals,
};

/// One line of `--json`.
#[derive(Serialize)]
struct Firing<'a> {
    job: &'a str,
    #[serde(flatten)]
    report: &'a RunReport,
}

pub(crate) async fn run(
    global: &Global,
    ScheduleCommand::Run { file, once }: ScheduleCommand,
) -> Result<Exit, Failure> {
    let (schedule, mut signals) = (Schedule::load(&file)?, Signals::listen()?);
    // No approver: an ask that nobody sees would hold its job up for good.
    let host = setup::builder(global, Paths::from_env()?)?.build()?;
    let worst = Cell::new(Exit::Completed);
    let observe = |job: &ScheduledJob, event: JobEvent<'_>| {
        let exit = show(&host, global, job.id(), event).unwrap_or_else(|failure| failure.report(false));
        worst.set(std::cmp::max_by_key(worst.get(), exit, |&exit| exit as u8));
    };
    let timing = if once { Timing::Once } else { Timing::AsScheduled };
    let exit = tokio::select! {
        kept = host.keep_schedule(&schedule, timing, observe) => kept.map(|()| worst.get()),
        live = async { signals.next().await; host.manager().runs() } => {
            for run in live.iter().filter(|_| host.settings().journal.enabled) {
                tell(format_args!("interrupted; continue with `{}`", global.resume_command(run.id())));
            }
            Ok(Exit::Interrupted)
        }
    };
    drive::shut_down(&host, &mut signals).await;
    Ok(exit?)
}

fn show(host: &Host, global: &Global, job: &str, event: JobEvent<'_>) -> Result<Exit, Failure> {
    match event {
        JobEvent::Waiting(wait) => {
            let skipped = if wait.has_skipped { "skipped the times that passed meanwhile; " } else { "" };
            tell(format_args!("{job}: {skipped}next at {}", wait.until.strftime("%a %F %T %Z")));
        }
        JobEvent::Firing(launch) => {
            launch.notices().iter().for_each(|notice| tell(format_args!("{job}: warning: {notice}")));
            tell(format_args!("{job}: run {}", launch.run().id()));
        }
        JobEvent::Fired(Err(error)) => return Err(Failure::new(Exit::Otherwise, format_args!("{job}: {error}"))),
        JobEvent::Fired(Ok(report)) => {
            tell(format_args!("{job}: run {} has ended", report.run));
            match global.json {
                true => output::json(&Firing { job, report: &report })?,
                false if report.output.is_empty() => {}
                false => output::print(&format!("## {job}\n\n{}", report.output)),
            }
            drive::summarize(host, global, &report);
            return Ok(Exit::of(&report, global.strict));
        }
        _ => {}
    }
    Ok(Exit::Completed)
}
