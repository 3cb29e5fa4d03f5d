//! Decides whether an agent's answer is accepted: its checks, its race, and the merge queue.
//!
//! 1. Work is applied only from a worktree whose files have just passed its checks, and only if the target has had no
//!    other work since that worktree was made.
//! 2. Checks and rebases can be repeated, so a resumed agent starts here from the top, unless its work is applied.
//! 3. The queue's lock is held only by an agent that has its slot and waits for no person, so the queue always moves.

use std::{path::Path, sync::Arc};

use depute_config::Verification;
use depute_turn_runner::{ApprovalRequest, Outcome, Status, Stop};

use crate::{
    Activity, Record,
    agent::LiveAgent,
    check_function::Submission,
    prepared::PreparedAgent,
    record::ApplyOutcome,
    task::{
        approvals,
        check_run::{Rejection, run_checks, run_one, tail},
        permission::refusal_to_apply,
        racing::claim_win,
    },
    verifier::{CommandSite, Verifier},
    worktrees::{apply, conflicts, folders, inheritance, queue},
};

/// How often work is rebased and checked again, while other processes keep changing its target.
const MERGE_ROUNDS: usize = 8;
/// In how many of those rounds an edit to a file that the work does not touch has it checked again. Later edits count as
/// made after the apply, or a user who keeps typing would hold the work up until it failed.
const ROUNDS_FOR_OTHER_EDITS: usize = 2;
pub(crate) const IN_DOUBT: &str =
    "it was interrupted, and may or may not have taken effect; `depute resume --retry` runs it again";

/// What became of an answer.
pub(crate) enum Verdict {
    Accepted,
    /// The answer was sent back. The agent makes its next attempt with this profile, perhaps in another worktree.
    Rejected(Arc<PreparedAgent>),
}

/// Gets the approvals that an agent's commands need, before it spends anything.
pub(crate) async fn approve_commands(agent: &LiveAgent, verifier: &Verifier) -> Result<(), Stop> {
    for (index, check) in verifier.checks().iter().enumerate() {
        let Some(call) = check.call_to_approve() else { continue };
        let commands = agent.run().options().tools.commands(&call);
        let request = ApprovalRequest::new(call, None).with_commands(commands);
        let key = format!("check {index}");
        let ruling = agent.unless_stopped(approvals::ask(agent.run(), Some(agent), &key, request)).await??;
        if !ruling.is_granted() {
            return Err(Stop::new(Status::Refused, format_args!("`{:.200}` was not approved", check.name())));
        }
    }
    Ok(())
}

/// Runs a plan's command, whose standard output is its result.
pub(crate) async fn run_command(agent: &LiveAgent, verifier: &Verifier, folder: Arc<Path>) -> Result<Outcome, Stop> {
    if agent.run().lock().agent(agent.id()).progress.has_begun_command {
        return Err(Stop::failed(IN_DOUBT));
    }
    refuse_conflicts(agent).await?;
    let command = verifier.checks().first().ok_or_else(|| Stop::failed("it has no command"))?;
    let output = run_one(agent, command, submission(agent, "".into(), folder), CommandSite::Task).await?;
    if output.is_error { Err(Stop::failed(tail(&output.content))) } else { Ok(Outcome::completed(output.content)) }
}

/// Runs a check that judges no agent.
pub(crate) async fn run_check(agent: &LiveAgent, verifier: &Verifier, folder: Arc<Path>) -> Result<Outcome, Stop> {
    refuse_conflicts(agent).await?;
    match run_checks(agent, verifier, submission(agent, "".into(), folder), false).await? {
        Some(rejection) => Err(rejection.stop),
        None => Ok(Outcome::completed("")),
    }
}

/// Stops an agent that starts from conflicts and could not resolve them, before it spends anything.
pub(crate) async fn refuse_conflicts(agent: &LiveAgent) -> Result<(), Stop> {
    let may_have_conflicts = agent.run().lock().agent(agent.id()).progress.may_have_conflicts;
    let can_resolve = || agent.resolved().is_some_and(|resolved| resolved.authority.can_change_files());
    if !may_have_conflicts || can_resolve() {
        return Ok(());
    }
    let files = conflicts::as_inherited(agent.run(), agent.id()).await.map_err(Stop::failed)?;
    if files.is_empty() {
        return Ok(());
    }
    let files = conflicts::listed(&files);
    Err(Stop::failed(format_args!("the changes that it starts from conflict, and it cannot resolve that: {files}")))
}

/// Whether anything but the agent's own word decides that it has completed.
pub(crate) fn is_judged(agent: &LiveAgent) -> bool {
    let guard = agent.run().lock();
    let own = guard.agent(agent.id());
    agent.verifier().is_some() || own.record.candidacy.is_some() || own.progress.may_have_conflicts
}

/// Judges an answer. An error ends the agent, as when this was its last attempt.
pub(crate) async fn judge(
    agent: &LiveAgent,
    prepared: &Arc<PreparedAgent>,
    answer: Arc<str>,
    folder: Arc<Path>,
) -> Result<Verdict, Stop> {
    let attempt = agent.run().lock().agent(agent.id()).progress.rejections + 1;
    let attempts =
        agent.verifier().map_or(Verification::default().attempts(), |verifier| verifier.assurance().attempts);
    let attempts_left = attempts.saturating_sub(attempt);
    let rejection = check_and_merge(agent, submission(agent, answer, folder), attempts_left > 0).await?;
    match rejection {
        None => Ok(Verdict::Accepted),
        Some(rejection) if attempts_left == 0 => Err(rejection.stop),
        Some(rejection) => send_back(agent, prepared, &rejection.feedback, attempts_left).map(Verdict::Rejected),
    }
}

/// Takes the work through its checks, its race and the merge queue. `None` means that it is accepted.
async fn check_and_merge(
    agent: &LiveAgent,
    work: Submission,
    has_attempts_left: bool,
) -> Result<Option<Rejection>, Stop> {
    let unresolved = conflicts::unresolved(agent.run(), agent.id()).await.map_err(Stop::failed)?;
    if !unresolved.is_empty() {
        return Ok(Some(conflict(agent, &unresolved, has_attempts_left)));
    }
    let Some(verifier) = agent.verifier() else {
        claim_win(agent)?;
        return Ok(None);
    };
    if let Some(rejection) = run_checks(agent, verifier, work.clone(), false).await? {
        return Ok(Some(rejection));
    }
    claim_win(agent)?;
    if verifier.assurance().applies {
        merge_and_apply(agent, verifier, work, has_attempts_left).await
    } else {
        Ok(None)
    }
}

/// Takes the agent's turn in the queue of the folder above it. Each round rebases the work, checks it, and applies it
/// unless the folder has changed meanwhile.
async fn merge_and_apply(
    agent: &LiveAgent,
    verifier: &Verifier,
    work: Submission,
    has_attempts_left: bool,
) -> Result<Option<Rejection>, Stop> {
    let run = agent.run();
    let id = agent.id();
    let has_work = !folders::changes(run, id).await.map_err(Stop::failed)?.files.is_empty();
    // With nothing to apply, its checks must still pass on the folder as that stands now.
    if !has_work && verifier.checks().is_empty() {
        return Ok(None);
    }
    if let Some(authority) = verifier.applies_as().filter(|_| has_work) {
        let asking = refusal_to_apply(run, Some(agent), Some("apply"), authority, id);
        let refusal = agent.unless_stopped(asking).await?.map_err(Stop::failed)?;
        if let Some(why) = refusal {
            return Err(Stop::failed(why));
        }
    }
    let queueing = run.lock_merge_queue(folders::owner_above(run, id));
    let _turn = agent.unless_stopped(agent.throttled(queueing)).await?;
    agent.record(Record::Activity(Activity::Working));
    for round in 0..MERGE_ROUNDS {
        agent.unless_stopped(agent.begin_side_effects(Vec::new())).await??;
        let rebased = queue::rebase(run, id, has_attempts_left, agent.control().token()).await;
        agent.check_not_stopping()?;
        let conflicts = rebased.map_err(|error| not_applied(&error))?;
        if !conflicts.is_empty() {
            return Ok(Some(conflict(agent, &conflicts, has_attempts_left)));
        }
        let folder = folders::worktree_of(run, id).map_err(Stop::failed)?.path.into();
        if let Some(rejection) = run_checks(agent, verifier, Submission { folder, ..work.clone() }, true).await? {
            return Ok(Some(rejection));
        }
        let heeds_other_edits = round < ROUNDS_FOR_OTHER_EDITS && !verifier.checks().is_empty();
        if heeds_other_edits && queue::has_target_changed(run, id).await.map_err(|error| not_applied(&error))? {
            continue;
        }
        // The check may have rewritten files itself.
        if !has_work && folders::changes(run, id).await.map_err(Stop::failed)?.files.is_empty() {
            return Ok(None);
        }
        agent.unless_stopped(agent.begin_side_effects(Vec::new())).await??;
        match queue::deliver(run, id).await.map_err(|error| not_applied(&error))? {
            // The folder has changed since the rebase, so the check no longer speaks for the result.
            None => {}
            Some(applied) if applied.conflicts.is_empty() => {
                // Still in its turn, or the next task could start from work that the folder now has.
                clear_sources(agent).await;
                return Ok(None);
            }
            Some(applied) => return Err(conflict(agent, &applied.conflicts, false).stop),
        }
    }
    Err(not_applied(&"the folder kept changing while it was checked"))
}

/// Drops the worktrees whose work has reached the folder as part of this agent's.
pub(crate) async fn clear_sources(agent: &LiveAgent) {
    let run = agent.run();
    let sources = {
        let guard = run.lock();
        if !guard.agent(agent.id()).has_delivered() {
            return;
        }
        inheritance::contained_in(guard.state(), &[agent.id()])
    };
    for source in sources.into_iter().filter(|&source| folders::worktree_of(run, source).is_ok()) {
        if let Err(error) = apply::discard(run, source).await {
            tracing::warn!(%error, "the worktree of {source}, whose work is applied, is left in place");
        }
    }
}

/// Rejects work that has conflicts in `files`. If that ends an apply, the record says so.
fn conflict(agent: &LiveAgent, files: &[String], has_attempts_left: bool) -> Rejection {
    let feedback = conflicts::advice(files);
    let files = conflicts::listed(files);
    if !agent.verifier().is_some_and(|verifier| verifier.assurance().applies) {
        return Rejection { stop: Stop::failed(format_args!("it has left conflicts in: {files}")), feedback };
    }
    let why = format!("it conflicts with newer changes in: {files}");
    if !has_attempts_left {
        agent.record(Record::ApplyEnded(ApplyOutcome::Failed(why.clone()).into()));
    }
    Rejection { stop: not_applied(&why), feedback }
}

fn not_applied(why: &dyn std::fmt::Display) -> Stop {
    Stop::failed(format_args!("its work is not applied: {why}"))
}

/// Begins the next attempt, on the stronger model if it is the last.
fn send_back(
    agent: &LiveAgent,
    prepared: &Arc<PreparedAgent>,
    feedback: &str,
    attempts_left: u32,
) -> Result<Arc<PreparedAgent>, Stop> {
    let mut escalated = None;
    if attempts_left == 1
        && let Some(verifier) = agent.verifier()
        && let Some(stronger) = &verifier.assurance().escalate_to
    {
        let resolver = &agent.run().options().resolver;
        escalated = Some(resolver.on_model(prepared.resolved(), stronger).map_err(Stop::failed)?);
    }
    let mut guard = agent.run().lock();
    let next = escalated.map(|resolved| prepared.changed_to(guard.record_profile(&resolved), resolved));
    let left = if attempts_left == 1 {
        "This is your last attempt.".into()
    } else {
        format!("You have {attempts_left} attempts left.")
    };
    let feedback = format!("{}\n\nMend that, and then answer again in full. {left}", feedback.trim_end()).into();
    guard.commit(agent.id(), Record::Rejected { feedback, profile: next.as_ref().map(|next| next.profile()) });
    Ok(next.unwrap_or_else(|| prepared.clone()))
}

fn submission(agent: &LiveAgent, answer: Arc<str>, folder: Arc<Path>) -> Submission {
    let item = agent.run().lock().agent(agent.id()).record.item.clone();
    Submission { agent: agent.id(), answer, folder, item }
}
