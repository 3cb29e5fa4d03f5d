//! `depute schedule`.

use std::cell::{Cell, RefCell};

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
    stopping,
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
    let schedule = Schedule::load(&file)?;
    let mut signals = Signals::listen()?;
    // No approver: an ask that nobody sees would hold its job up for good.
    let host = setup::builder(global, Paths::from_env()?)?.build()?;
    // The exit status is the highest of any firing.
    let worst = Cell::new(Exit::Completed);
    let under_way = RefCell::new(Vec::new());
    let observe = |job: &ScheduledJob, event: JobEvent<'_>| {
        match &event {
            JobEvent::Firing(launch) => under_way.borrow_mut().push((job.id().to_owned(), launch.run().id())),
            JobEvent::Fired(_) => under_way.borrow_mut().retain(|(id, _)| id != job.id()),
            _ => {}
        }
        let exit = show(&host, global, job.id(), event).unwrap_or_else(|failure| failure.report(false));
        worst.set(std::cmp::max_by_key(worst.get(), exit, |&exit| exit as u8));
    };
    let timing = if once { Timing::Once } else { Timing::AsScheduled };
    let keeping = host.keep_schedule(&schedule, timing, observe);
    let kept = stopping::serve(keeping, &mut signals, global.grace, host.drain(global.grace)).await;
    if host.settings().journal.enabled {
        for (job, run) in under_way.take() {
            tell(format_args!("{job}: interrupted; continue with `{}`", global.resume_command(run)));
        }
    }
    stopping::shut_down(&host, &mut signals).await;
    match kept {
        Some(Ok(())) => Ok(worst.get()),
        Some(Err(error)) => Err(error.into()),
        None => Ok(Exit::Interrupted),
    }
}

fn show(host: &Host, global: &Global, job: &str, event: JobEvent<'_>) -> Result<Exit, Failure> {
    match event {
        JobEvent::Waiting(wait) => {
            let skipped = if wait.has_skipped { "skipped the times that passed meanwhile; " } else { "" };
            tell(format_args!("{job}: {skipped}next at {}", wait.until.strftime("%a %F %T %Z")));
        }
        JobEvent::Firing(launch) => {
            for notice in launch.notices() {
                tell(format_args!("{job}: warning: {notice}"));
            }
            tell(format_args!("{job}: run {}", launch.run().id()));
        }
        JobEvent::Fired(Err(error)) => return Err(Failure::new(Exit::Failed, format_args!("{job}: {error}"))),
        JobEvent::Fired(Ok(report)) => {
            tell(format_args!("{job}: run {} has ended", report.run));
            if global.json {
                output::json(&Firing { job, report: &report })?;
            } else if !report.output.is_empty() {
                output::print(&format!("## {job}\n\n{}", report.output));
            }
            drive::summarize(host, global, &report);
            return Ok(Exit::of(&report, global.strict));
        }
        _ => {}
    }
    Ok(Exit::Completed)
}
