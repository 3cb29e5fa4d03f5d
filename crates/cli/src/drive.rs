//! Takes one job from its notices to its exit status, showing progress and heeding Ctrl-C on the way.

use std::{io, pin::pin};

use depute::{Host, Job, Launch, RunReport, Status};

use crate::{
    args::Global,
    exit::{Exit, Failure},
    output::{self, one_line, tell},
    progress,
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
    if global.json { output::json(&report) } else { output::print(&report.output) }?;
    summarize(host, &report);
    Ok(if was_interrupted { Exit::Interrupted } else { Exit::of(&report, global.strict) })
}

/// Completes a launch while showing its progress. Also says whether a signal interrupted it.
pub(crate) async fn watch(host: &Host, launch: Launch, signals: &mut Signals) -> Result<(RunReport, bool), Failure> {
    launch.notices().iter().for_each(|notice| tell(format_args!("warning: {notice}")));
    let run = launch.run().clone();
    tell(format_args!("run {}", run.id()));
    let shown = tokio::spawn(progress::show(host.clone(), run.subscribe()));
    let mut completing = pin!(launch.complete());
    let mut was_interrupted = false;
    let report = loop {
        tokio::select! {
            report = &mut completing => break report?,
            () = signals.next() => {
                if std::mem::replace(&mut was_interrupted, true) {
                    std::process::exit(Exit::Interrupted as i32);
                }
                tell("stopping; Ctrl-C again exits at once");
                run.interrupt();
            }
        }
    };
    let _ = shown.await;
    Ok((report, was_interrupted))
}

/// Says on stderr whatever the answer alone would hide.
pub(crate) fn summarize(host: &Host, report: &RunReport) {
    let unfinished = report.unfinished().map(|it| {
        let error = it.error.as_deref().map(|error| format!(": {}", one_line(error, 300))).unwrap_or_default();
        format!("{} {:.8} {}{error}", it.agent_id, it.id, it.status)
    });
    list("delegations that did not complete", unfinished.collect(), LISTED);
    list(
        "delegations that were refused",
        report.refusals.iter().map(|it| one_line(&it.to_string(), 400)).collect(),
        LISTED,
    );
    let unapplied = report.unapplied().map(|it| format!("{} {}: {} files", it.agent_id, it.id, it.files_changed.len()));
    list("work that is not applied (`depute agent diff|apply|discard ID`)", unapplied.collect(), usize::MAX);

    let cost = report.cost_usd.map(|cost| format!(", {cost}")).unwrap_or_default();
    let error = report.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    tell(format_args!("{}{error} ({} tokens{cost})", report.status, report.usage.total()));
    if report.status == Status::Interrupted && host.settings().journal.enabled {
        tell(format_args!("continue with `depute resume {}`", report.run));
    }
}

fn list(title: &str, lines: Vec<String>, most: usize) {
    if !lines.is_empty() {
        let more = if lines.len() > most { "\n  …" } else { "" };
        tell(format_args!("{title}: {}\n  {}{more}", lines.len(), lines[..lines.len().min(most)].join("\n  ")));
    }
}

/// The requests to stop: Ctrl-C, and on Unix also SIGTERM. From the moment that this exists, they do not kill.
pub(crate) struct Signals {
    #[cfg(unix)]
    streams: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self {
            #[cfg(unix)]
            streams: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?],
        })
    }

    pub(crate) async fn next(&mut self) {
        cfg_select! {
            unix => {
                let [interrupt, terminate] = &mut self.streams;
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            }
            _ => { let _ = tokio::signal::ctrl_c().await; }
        }
    }
}
