//! Takes one job from its notices to its exit status, showing progress and heeding signals on the way.

use std::{io, pin::pin};

use depute::{DelegateRecord, Host, Job, Launch, Run, RunReport, Status};

use crate::{
    approver::{self, OpenQuestions},
    args::Global,
    exit::{Exit, Failure},
    format, map,
    output::{self, one_line, tell},
    progress::{self, Mode},
    question,
    signals::Signals,
    stopping::{self, Stop},
};

/// How many delegations the closing summary names.
const MAX_LISTED: usize = 10;

/// Does the job, and shuts the host down.
pub(crate) async fn run(host: &Host, global: &Global, job: Job) -> Result<Exit, Failure> {
    let mut signals = Signals::listen()?;
    let _questions = OpenQuestions::of(host);
    let exit = complete(host, global, job, &mut signals).await;
    stopping::shut_down(host, &mut signals).await;
    exit
}

async fn complete(host: &Host, global: &Global, job: Job, signals: &mut Signals) -> Result<Exit, Failure> {
    let is_about_one_agent = matches!(job, Job::ResumeAgent { .. });
    let mut launch = tokio::select! {
        launch = host.prepare(job) => launch?,
        _ = signals.next() => return Err(Failure::new(Exit::Interrupted, "interrupted before the run began")),
    };
    output::warn_of(launch.notices());
    tell(format_args!("run {}", launch.run().id()));
    let run = launch.run().clone();
    let items = launch.take_items().map(|items| tokio::spawn(map::show(run.clone(), items)));
    let mode = if items.is_some() { Mode::Map } else { Mode::Foreground };
    let Ending { report, stop, .. } = follow(host, global, launch, mode, signals, Stop::Interrupt).await?;
    match items {
        Some(shown) => tell(shown.await.map_err(io::Error::other)?),
        None => print_result(global, &report)?,
    }
    summarize(host, global, &report);
    let has_failures =
        format::went_wrong(report.status) && !report.status.is_resumable() && report.unfinished().count() > 0;
    // A lead deals with its own failures, so only a run without one has anything to retry.
    let can_retry = !is_about_one_agent && run.lead_handle().is_none() && host.settings().journal.enabled;
    if has_failures && can_retry {
        tell(format_args!("try what failed again with `{} --retry`", global.resume_command(report.run)));
    }
    // A run that reached its own end during the drain has nothing left to resume.
    let was_stopped = stop == Some(Stop::Interrupt) || (stop.is_some() && report.status == Status::Interrupted);
    Ok(if was_stopped { Exit::Interrupted } else { Exit::of(&report, global.strict) })
}

pub(crate) struct Ending {
    pub(crate) report: RunReport,
    /// What signals did to the run.
    pub(crate) stop: Option<Stop>,
    /// The lead's last reply, as far as it was printed.
    pub(crate) streamed: String,
}

/// Completes a launch while showing its progress. After a second signal it may end the process.
pub(crate) async fn follow(
    host: &Host,
    global: &Global,
    launch: Launch,
    mode: Mode,
    signals: &mut Signals,
    on_ctrl_c: Stop,
) -> Result<Ending, Failure> {
    let run = launch.run().clone();
    let mut completing = pin!(progress::complete(host, launch, mode));
    let mut stop = None;
    let (report, streamed) = loop {
        let signal = tokio::select! {
            report = &mut completing => break report,
            signal = signals.next() => signal,
        };
        // A second signal ends the wait for the first one's effect.
        if stop.is_some() {
            stop = Some(Stop::Interrupt);
            host.manager().runs().iter().for_each(Run::interrupt);
            break stopping::finish_or_exit(completing, signals).await;
        }
        let asked = Stop::for_signal(signal, on_ctrl_c);
        stop = Some(asked);
        asked.announce(global.grace);
        match asked {
            Stop::Cancel => {
                run.cancel_turn();
                cancel_asker(host);
            }
            Stop::Interrupt => run.interrupt(),
            // A chat's background agents are runs of their own.
            Stop::Drain => host.manager().runs().iter().for_each(|run| run.drain(global.grace)),
        }
    };
    Ok(Ending { report: report?, stop, streamed })
}

/// Cancels the agent whose question is on the screen, if there is one.
pub(crate) fn cancel_asker(host: &Host) {
    if let Some(asker) = approver::asker() {
        // Only the run that has this agent finds it.
        for run in host.manager().runs() {
            let _ = run.cancel(asker);
        }
    }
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
    let unfinished = report.unfinished().filter(|it| it.status != Status::AwaitingApproval).map(|it| {
        let error = it.error.as_deref().map(|error| format!(": {}", one_line(error, 300))).unwrap_or_default();
        format!("{} {:.8} {}{error}", it.agent_id, it.id, it.status)
    });
    tell_list("delegations that did not complete", unfinished.collect(), MAX_LISTED);
    // The refusal of the command itself is the run's error, which is told below.
    let refusals = report.refusals.iter().map(ToString::to_string).filter(|it| Some(it) != report.error.as_ref());
    tell_list("delegations that were refused", refusals.map(|it| one_line(&it, 400)).collect(), MAX_LISTED);
    let unapplied = report.unapplied().map(unapplied_work);
    tell_list("work that is not applied (`depute agent diff|apply|discard ID`)", unapplied.collect(), usize::MAX);
    let questions = report.questions.iter().map(question::summary).collect();
    tell_list(&format!("open questions ({})", question::HOW_TO_DECIDE), questions, MAX_LISTED);

    let error = report.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    tell(format_args!("{}{error} ({})", report.status, depute::text::spending(&report.spending)));
    if report.status.is_resumable() && host.settings().journal.enabled {
        tell(format_args!("continue with `{}`", global.resume_command(report.run)));
    }
}

/// Whose work waits, how much of it there is, and why an apply failed if one did.
fn unapplied_work(agent: &DelegateRecord) -> String {
    let files = match agent.exact_files_changed() {
        Some(files) => format::plural(files.len(), "file"),
        None => "which files changed is not known".into(),
    };
    let failure = agent.apply_error.as_deref().map(|error| format!("; its apply failed: {}", one_line(error, 400)));
    format!("{} {}: {files}{}", agent.agent_id, agent.id, failure.unwrap_or_default())
}

/// Tells the title with the number of lines, and then at most `most` of them. It says nothing if there are none.
fn tell_list(title: &str, lines: Vec<String>, most: usize) {
    if !lines.is_empty() {
        let more = if lines.len() > most { "\n  …" } else { "" };
        let shown = lines[..lines.len().min(most)].join("\n  ");
        tell(format_args!("{title}: {}\n  {shown}{more}", lines.len()));
    }
}
