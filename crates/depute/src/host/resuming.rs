//! Takes a recorded run over, under the overrides that its own command had.

use depute_config::SpawnOrigin;
use depute_subagent::{AgentError, StoredRun};

use crate::{
    Error, Host, Launch, Overrides,
    launch::{Kickoff, ResumeMode},
    preparer::Prepared,
    records::workflow_of,
};

/// Goes on with a whole run.
pub(super) async fn resume(host: &Host, stored: StoredRun, mode: ResumeMode) -> Result<Launch, Error> {
    if let Some(name) = workflow_of(&stored) {
        return Err(Error::ProgramsRun { run: stored.report.run, name: name.to_owned() });
    }
    let host = host_for(host, &stored)?;
    #[cfg(feature = "orchestration")]
    if let Some((prepared, kickoff)) = crate::plans::prepare_resume(host.preparer(), &stored, mode).await? {
        return reopen(&host, prepared, stored, Some(kickoff)).await;
    }
    let prepared = host.preparer().stored(&stored, []).await?;
    reopen(&host, prepared, stored, Some(Kickoff::Resume(mode))).await
}

/// Goes on with one agent, in a run that may be live in this process.
pub(super) async fn resume_agent(
    host: &Host,
    id: String,
    prompt: Option<String>,
    origin: SpawnOrigin,
) -> Result<Launch, Error> {
    let Prepared { options, notices } = match host.manager.stored_agent(&id).await {
        // Unfinished work goes on under its run's own terms. Anything else is a new command.
        Ok((stored, agent)) if agent.status.is_resumable() => {
            host_for(host, &stored)?.preparer().stored(&stored, []).await?
        }
        Ok((stored, _)) => host.preparer().stored(&stored, []).await?,
        Err(AgentError::NoJournal) => Prepared { options: host.manager.defaults().clone(), notices: Vec::new() },
        Err(error) => return Err(error.into()),
    };
    let (run, is_reopened) = host.manager.run_of(&id, options).await?;
    let mut launch = Launch::new(run, notices, Some(Kickoff::ResumeAgent { id, prompt, origin }));
    launch.owns_run = is_reopened;
    Ok(launch)
}

/// The host that goes on with `run`: `host`, with the overrides of the run's own command.
pub(super) fn host_for(host: &Host, run: &StoredRun) -> Result<Host, Error> {
    let kept = Overrides::of(run)?.kept_under(&host.parts.overrides, host.settings());
    Ok(host.changed(|parts| {
        parts.lay_over(&kept);
        // With nobody to ask, the calls that were waiting would otherwise lose their tools.
        parts.parks |= parts.approver.is_none() && (run.header.terms.parks || run.has_pending_approvals());
    }))
}

/// Becomes the owner of a recorded run.
pub(super) async fn reopen(
    host: &Host,
    prepared: Prepared,
    stored: StoredRun,
    kickoff: Option<Kickoff>,
) -> Result<Launch, Error> {
    let id = stored.report.run;
    // The manager reads the run again, and a large one should not be held twice.
    drop(stored);
    Ok(Launch::new(host.manager.reopen_run(id, prepared.options).await?, prepared.notices, kickoff))
}
