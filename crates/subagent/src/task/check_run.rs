//! Runs an agent's checks on one state of its work, and records what they say.

use std::path::Path;

use depute_control_plane::file_rights::WriteRights;
use depute_llm::{ToolOutput, group};
use depute_turn_runner::{Status, Stop};

use crate::{
    AgentError, Record,
    agent::LiveAgent,
    check_function::Submission,
    isolation::CheckCopy,
    record::Checked,
    verifier::{CommandSite, ReadyCheck, Verifier},
    worktrees::{
        check_copy::{self, Rewrites},
        conflicts::listed,
        folders,
    },
};

/// How much of a check's output a record keeps.
const RECORDED_BYTES: usize = 4 << 10;

/// Why an answer is not accepted.
pub(crate) struct Rejection {
    /// How the agent ends, if it has no attempt left.
    pub(crate) stop: Stop,
    /// What it is told, if it has.
    pub(crate) feedback: String,
}

/// Runs all the checks until one fails. Like the making of a worktree, this must be awaited to its end.
pub(crate) async fn run_checks(
    agent: &LiveAgent,
    verifier: &Verifier,
    work: Submission,
    on_merged: bool,
) -> Result<Option<Rejection>, Stop> {
    let mut copy = None;
    // A host's function runs none of the agent's code, so it needs no copy.
    if verifier.has_command() {
        agent.unless_stopped(agent.begin_side_effects(Vec::new())).await??;
        let is_limited = verifier.limited_rights().is_some();
        let made = check_copy::make(agent.run(), agent.id(), &work.folder, is_limited, agent.control().token()).await;
        copy = match made {
            Ok(copy) => copy,
            Err(error) => {
                // A cancellation also ends the making of the copy, and is then the true cause.
                agent.check_not_stopping()?;
                return Err(could_not_run(&error));
            }
        };
    }
    let mut run = CheckRun { agent, verifier, work, copy: copy.as_ref(), on_merged, kept: Vec::new() };
    let verdict = run.run_all().await;
    let CheckRun { work, kept, .. } = run;
    // Only the last check's rewrites are kept. Before the merge queue they could conflict with those of other agents,
    // and the queue's check makes them again.
    let is_last_check = on_merged || !verifier.assurance().applies;
    match copy {
        Some(copy) if is_last_check && !kept.is_empty() && matches!(verdict, Ok(None)) => {
            keep(agent, copy, kept, &work.folder).await?;
        }
        Some(copy) => check_copy::remove(agent.run(), copy).await,
        None => {}
    }
    verdict
}

/// Makes what a passing check did to `files` part of the agent's work.
async fn keep(agent: &LiveAgent, copy: CheckCopy, files: Vec<String>, folder: &Path) -> Result<(), Stop> {
    let isolation = agent.run().options().isolation().map_err(Stop::failed)?;
    let not_kept = |error| Stop::failed(format_args!("what its check has changed could not be kept: {error}"));
    isolation.keep_from_check(copy, &files, folder).await.map_err(not_kept)?;
    agent.record(Record::FilesKnown(files));
    Ok(())
}

/// One pass through an agent's checks.
struct CheckRun<'a> {
    agent: &'a LiveAgent,
    verifier: &'a Verifier,
    work: Submission,
    copy: Option<&'a CheckCopy>,
    on_merged: bool,
    /// The files that the checks so far have rewritten, and that the agent may write.
    kept: Vec<String>,
}

impl CheckRun<'_> {
    async fn run_all(&mut self) -> Result<Option<Rejection>, Stop> {
        for check in self.verifier.checks() {
            let output = self.output_of(check).await?;
            let checked = Checked {
                command: check.name().into(),
                passed: !output.is_error,
                output: tail(&output.content).into(),
                on_merged: self.on_merged,
            };
            self.agent.record(Record::Checked(checked.into()));
            if output.lacks_program {
                // Another attempt would cost requests, and could only end the same way.
                let why = format!("`{:.200}` cannot run: its program is not installed", check.name());
                return Err(Stop::new(Status::CheckFailed, why));
            }
            if output.is_error {
                return Ok(Some(self.failure(check.name(), &output.content)));
            }
        }
        Ok(self.unchecked_work())
    }

    /// Runs one check. A pass becomes a failure if the check has changed a file that the agent may not write.
    async fn output_of(&mut self, check: &ReadyCheck) -> Result<ToolOutput, Stop> {
        let Some(copy) = self.copy else {
            return run_one(self.agent, check, self.work.clone(), CommandSite::Folder).await;
        };
        let work = Submission { folder: copy.worktree.path.as_path().into(), ..self.work.clone() };
        let output = run_one(self.agent, check, work, CommandSite::Copy).await?;
        let can_change_files = self.agent.resolved().is_some_and(|resolved| resolved.authority.can_change_files());
        if output.is_error || !can_change_files {
            return Ok(output);
        }
        let Rewrites { kept, forbidden } = self.rewrites(copy).await.map_err(|error| could_not_run(&error))?;
        self.kept = kept;
        Ok(match forbidden {
            None => output,
            Some(file) => ToolOutput::error(format!(
                "{}\nIt does not count as passed: while it ran, `{file}` was changed, which the agent may not write.",
                output.content.trim_end()
            )),
        })
    }

    /// What a check writes is held to the agent's paths, and in the merge queue to the right under which that applies.
    async fn rewrites(&self, copy: &CheckCopy) -> Result<Rewrites, AgentError> {
        let run = self.agent.run();
        let to_apply = self.verifier.applies_as().filter(|_| self.on_merged).map(WriteRights::of);
        // Each right comes with the files that are exempt from it: the apply of the agent's own work is approved already.
        let mut rights = Vec::new();
        if let Some(own) = self.verifier.limited_rights() {
            rights.push((own, &[][..]));
        }
        let approved;
        if let Some(to_apply) = &to_apply {
            approved = folders::changes(run, self.agent.id()).await?.files;
            rights.push((to_apply, &approved[..]));
        }
        check_copy::rewrites(run, copy, &rights).await
    }

    /// What the agent is told of a failed check, cut to fit its window.
    fn failure(&self, name: &str, output: &str) -> Rejection {
        let when = if self.on_merged { " on the merged result" } else { "" };
        let context = if self.on_merged {
            "Your work has been merged with newer changes, which your folder now has. "
        } else {
            ""
        };
        let room = self.agent.resolved().map_or(usize::MAX, |resolved| resolved.quarter_of_window());
        let mut feedback = format!("{context}The check `{name}` failed{when}:\n\n{}", last_bytes(output, room));
        if let Some(files) = self.left_out() {
            feedback.push_str(&format!("\n\nIt does not see your changes to these installed files: {files}."));
        }
        if self.copy.is_some() && self.has_shell() {
            feedback
                .push_str("\n\nIt ran in a copy, without what your commands have built or installed in ignored paths.");
        }
        Rejection { stop: Stop::new(Status::CheckFailed, format_args!("`{name:.200}` failed{when}")), feedback }
    }

    /// Rejects work that the copy left out, since no check has seen it.
    fn unchecked_work(&self) -> Option<Rejection> {
        let why = format!("changes installed tools or dependencies, which no check sees: {}", self.left_out()?);
        Some(Rejection {
            stop: Stop::failed(format_args!("its work is not accepted: it {why}")),
            feedback: format!("Your work cannot be accepted, since it {why}. Put them back as they were."),
        })
    }

    fn has_shell(&self) -> bool {
        let tools = self.agent.resolved().map(|resolved| resolved.authority.tools());
        tools.is_some_and(|tools| tools.iter().any(|tool| tool.is_in(group::SHELL)))
    }

    /// The installed files that the agent has changed and the copy has as they were, listed for a message.
    fn left_out(&self) -> Option<String> {
        self.copy.filter(|copy| !copy.left_out.is_empty()).map(|copy| listed(&copy.left_out))
    }
}

/// Runs one check or command. It may change files like any call, so it is recorded as a side effect.
pub(crate) async fn run_one(
    agent: &LiveAgent,
    check: &ReadyCheck,
    work: Submission,
    place: CommandSite,
) -> Result<ToolOutput, Stop> {
    let running = async {
        agent.begin_side_effects(vec![Record::Checking(check.name().into())]).await?;
        Ok::<_, Stop>(check.run(agent.run().options(), agent.run().caller(agent.id()), work, place).await)
    };
    let output = agent.unless_stopped(running).await??;
    // Without one of these records, the agent's list of changed files counts as incomplete.
    if place == CommandSite::Copy {
        agent.record(Record::FilesChanged(Vec::new()));
    } else if !output.has_unlisted_changes {
        agent.record(Record::FilesChanged(output.files_changed.clone()));
    }
    Ok(output)
}

fn could_not_run(why: &dyn std::fmt::Display) -> Stop {
    Stop::failed(format_args!("its check could not run: {why}"))
}

/// The part of a check's output that is recorded: the end, where test runners sum up.
pub(crate) fn tail(output: &str) -> &str {
    last_bytes(output, RECORDED_BYTES)
}

fn last_bytes(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
