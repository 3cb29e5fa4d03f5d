//! Takes one job from its notices to its exit status, showing progress and heeding Ctrl-C on the way.

use std::{io, pin::pin};

use depute::{DelegateRecord, Host, Job, Launch, Run, RunReport, Status};

use crate::{
    args::Global,
    exit::{self, Exit, Failure},
    output::{self, one_line, tell},
    progress::{self, Mode},
    signals::{Signal, Signals},
    words,
};

/// How many delegations the closing summary names.
const LISTED: usize = 10;

pub(crate) async fn run(host: &Host, global: &Global, job: Job) -> Result<Exit, Failure> {
    let mut signals = Signals::listen()?;
    let launch = tokio::select! {
        launch = host.prepare(job) => launch?,
        () = signals.next() => return Err(Failure::new(Exit::Interrupted, "interrupted before the run began")),
    };
    let (report, was_interrupted) = watch(host, launch, &mut signals).await?;
    print_result(global, &report)?;
    summarize(host, global, &report);
    Ok(if was_interrupted { Exit::Interrupted } else { Exit::of(&report, global.strict) })
}

/// Completes a launch while showing its progress. Also says whether a signal interrupted it.
pub(crate) async fn watch(host: &Host, launch: Launch, signals: &mut Signals) -> Result<(RunReport, bool), Failure> {
    launch.notices().iter().for_each(|notice| tell(format_args!("warning: {notice}")));
    tell(format_args!("run {}", launch.run().id()));
    let ending = follow(host, launch, Mode::Foreground, signals, |run, _| run.interrupt()).await?;
    Ok((ending.report, ending.signal.is_some()))
}

pub(crate) struct Ending {
    pub(crate) report: RunReport,
    /// The signal that stopped the run.
    pub(crate) signal: Option<Signal>,
    /// The lead's last reply, as far as it was printed.
    pub(crate) streamed: String,
}

/// Completes a launch while showing its progress. The first signal goes to `stop`, and the second ends the process.
pub(crate) async fn follow(
    host: &Host,
    launch: Launch,
    mode: Mode,
    signals: &mut Signals,
    stop: impl Fn(&Run, Signal),
) -> Result<Ending, Failure> {
    let run = launch.run().clone();
    let shown = tokio::spawn(progress::show(host, &run, mode));
    let mut completing = pin!(launch.complete());
    let mut signal = None;
    let report = loop {
        tokio::select! {
            report = &mut completing => break report,
            next = signals.which() => {
                if signal.replace(next).is_some() {
                    exit::at_once().await;
                }
                tell("stopping; Ctrl-C again exits at once");
                stop(&run, next);
            }
        }
    };
    let streamed = shown.await.unwrap_or_default();
    Ok(Ending { report: report?, signal, streamed })
}

pub(crate) fn print_result(global: &Global, report: &RunReport) -> io::Result<()> {
    if global.json {
        return output::json(report);
    }
    output::print(&report.output);
    Ok(())
}

/// Says on stderr whatever the answer alone would hide.
pub(crate) fn summarize(host: &Host, global: &Global, report: &RunReport) {
    let unfinished = report.unfinished().map(|it| {
        let error = it.error.as_deref().map(|error| format!(": {}", one_line(error, 300))).unwrap_or_default();
        format!("{} {:.8} {}{error}", it.agent_id, it.id, it.status)
    });
    list("delegations that did not complete", unfinished.collect(), LISTED);
    // The refusal of the command itself is the run's error, which is told below.
    let refusals = report.refusals.iter().map(ToString::to_string).filter(|it| Some(it) != report.error.as_ref());
    list("delegations that were refused", refusals.map(|it| one_line(&it, 400)).collect(), LISTED);
    let unapplied = report.unapplied().map(unapplied_work);
    list("work that is not applied (`depute agent diff|apply|discard ID`)", unapplied.collect(), usize::MAX);

    let error = report.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    tell(format_args!("{}{error} ({})", report.status, words::spending(report.usage, report.cost_usd)));
    if report.status == Status::Interrupted && host.settings().journal.enabled {
        tell(format_args!("continue with `{}`", global.resume_command(report.run)));
    }
}

/// Whose work waits, how much of it there is, and why an apply failed if one did.
fn unapplied_work(agent: &DelegateRecord) -> String {
    let files = match agent.exact_files_changed() {
        Some(files) => words::plural(files.len(), "file"),
        None => "which files changed is not known".into(),
    };
    let failure = agent.apply_error.as_deref().map(|error| format!("; its apply failed: {}", one_line(error, 400)));
    format!("{} {}: {files}{}", agent.agent_id, agent.id, failure.unwrap_or_default())
}

/// Shuts the host down, unless another signal comes first.
pub(crate) async fn shut_down(host: &Host, signals: &mut Signals) {
    tokio::select! {
        () = host.shutdown() => {}
        () = signals.next() => {}
    }
}

fn list(title: &str, lines: Vec<String>, most: usize) {
    if !lines.is_empty() {
        let more = if lines.len() > most { "\n  …" } else { "" };
        tell(format_args!("{title}: {}\n  {}{more}", lines.len(), lines[..lines.len().min(most)].join("\n  ")));
    }
}
