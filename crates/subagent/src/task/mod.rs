//! An agent's task, from its launch to its last record. Every way out goes through [`AgentTask::end`].

mod approvals;
mod check_run;
mod checking;
pub(crate) mod children;
pub(crate) mod external;
mod hooking;
mod listing;
mod meter;
mod permission;
mod racing;
pub(crate) mod rest;
mod thread_store;

use std::{panic::AssertUnwindSafe, path::Path, pin::pin, sync::Arc, time::SystemTime};

use depute_config::Access;
use depute_llm::ToolContext;
use depute_turn_runner::{
    Outcome, Status, Stop,
    engine::{Action, Assignment, Surroundings, ThreadStore, drive, next_action},
    spans,
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use self::{
    checking::Verdict, children::Children, external::ExternalDriver, meter::Meter, thread_store::JournalledThread,
};
use crate::{
    AgentHandle, EventKind,
    agent::{AgentKind, LiveAgent},
    briefer::Situation,
    gate::{Admission, Gate},
    prepared::PreparedAgent,
    worktrees::{folders, queue},
};

/// Starts the task of an admitted agent.
pub(crate) fn launch(admission: Admission) -> AgentHandle {
    let (agent, keeps_run_open) = admission.into_parts();
    let handle = agent.control().handle().clone();
    let span = agent.span().clone();
    let task = AgentTask {
        agent: Arc::new(agent),
        launched: SystemTime::now(),
        screened_answer: Mutex::default(),
        _keeps_run_open: keeps_run_open,
    };
    tokio::spawn(task.run().instrument(span));
    handle
}

struct AgentTask {
    agent: Arc<LiveAgent>,
    launched: SystemTime,
    /// The last answer that the hooks have let through.
    screened_answer: Mutex<Arc<str>>,
    _keeps_run_open: TaskTrackerToken,
}

enum TurnEnd {
    Stopped(Outcome),
    HandedOff,
    /// The turn alone was cancelled, and the agent lives on.
    Cancelled,
}

impl AgentTask {
    async fn run(self) {
        let ending = match self.agent.unless_stopped(self.agent.take_slot()).await {
            // Boxed, so that a queued agent is small.
            Ok(()) => unless_panicked(Box::pin(self.work())).await.flatten(),
            Err(stop) => Err(stop),
        };
        Box::pin(self.end(ending)).await;
    }

    async fn work(&self) -> Result<Outcome, Stop> {
        let agent = &*self.agent;
        if self.has_hooks() && !agent.is_lead() {
            agent.unless_stopped(Box::pin(hooking::before_spawn(agent))).await??;
        }
        if let Some(verifier) = agent.verifier() {
            Box::pin(checking::approve_commands(agent, verifier)).await?;
        }
        match (agent.kind(), agent.verifier()) {
            (AgentKind::Defined(prepared), _) => self.take_turns(prepared.clone()).await,
            (AgentKind::Command, Some(verifier)) => {
                Box::pin(checking::run_command(agent, verifier, self.folder().await?)).await
            }
            (AgentKind::Check, Some(verifier)) => {
                Box::pin(checking::run_check(agent, verifier, self.folder().await?)).await
            }
            (AgentKind::Command | AgentKind::Check, None) => Err(Stop::failed("it has no command")),
        }
    }

    /// Unlike other work, the making of a worktree is told to stop and then awaited, so that none is left unrecorded.
    async fn folder(&self) -> Result<Arc<Path>, Stop> {
        let agent = &self.agent;
        if agent.run().lock().is_draining() {
            return agent.unless_stopped(std::future::pending()).await;
        }
        let mut making = pin!(queue::current_folder(agent.run(), agent.id(), agent.control().token()));
        let stop = match agent.unless_stopped(&mut making).await {
            Ok(folder) => return folder,
            Err(stop) => stop,
        };
        agent.control().stop(stop.clone());
        let _ = making.await;
        Err(stop)
    }

    /// Drives the thread, and again after each handoff, each answer that is sent back, and each message that came just
    /// too late for the last turn.
    async fn take_turns(&self, mut prepared: Arc<PreparedAgent>) -> Result<Outcome, Stop> {
        // After a handoff the span, the account and the limits are no longer those that the task began with.
        let mut agent = self.agent.clone();
        if let Some(outcome) = delivered_before(&agent, &prepared) {
            return Ok(outcome);
        }
        let mut folder = self.folder().await?;
        Box::pin(checking::refuse_conflicts(&agent)).await?;
        Children::of(&agent, launch).revive();
        loop {
            let driven = if let Some(driver) = ExternalDriver::of(&agent, &prepared, &folder) {
                let mail = Children::of(&agent, launch);
                let turns = driver.drive(assignment(&agent, &prepared), &mail);
                TurnEnd::Stopped(Box::pin(turns.instrument(agent.span().clone())).await?)
            } else {
                let turn = pin!(self.drive(&agent, &prepared, &folder));
                tokio::select! {
                    biased;
                    driven = agent.unless_stopped(turn.instrument(agent.span().clone())) => driven?,
                    () = rest::turn_cancelled(&agent) => TurnEnd::Cancelled,
                }
            };

            let mut outcome = match driven {
                TurnEnd::HandedOff => {
                    (agent, prepared) = agent.unless_stopped(Box::pin(successor(&agent))).await??;
                    continue;
                }
                TurnEnd::Stopped(outcome) => outcome,
                TurnEnd::Cancelled => agent.unless_stopped(Box::pin(rest::close_cancelled_turn(&agent))).await?,
            };
            if outcome.status == Status::ContextExhausted
                && let Some(refitted) = prepared.for_smaller_window()
            {
                prepared = refitted;
                continue;
            }
            if self.has_hooks() && outcome.status == Status::Completed {
                let screening = Box::pin(hooking::before_finish(&agent, &outcome.output));
                // With no answer, a hook has sent the agent back to work.
                let Some(answer) = agent.unless_stopped(screening).await?? else { continue };
                *self.screened_answer.lock() = answer.clone();
                outcome.output = answer;
            } else if rest::is_due(&agent, outcome.status) {
                outcome = self.screened(outcome).await;
            }
            if rest::is_due(&agent, outcome.status) {
                agent.unless_stopped(Box::pin(rest::until_woken(&agent, outcome))).await?;
                continue;
            }
            let verdict = if outcome.status == Status::Completed && checking::is_judged(&agent) {
                Box::pin(checking::judge(&agent, &prepared, outcome.output.clone(), folder)).await
            } else {
                Ok(Verdict::Accepted)
            };
            match verdict {
                Ok(Verdict::Rejected(next)) => prepared = next,
                Ok(Verdict::Accepted) if try_to_end(&agent, outcome.status) => return Ok(outcome),
                // A message has come, and the agent reads it in another turn.
                Ok(Verdict::Accepted) => {}
                Err(stop) => return Ok(Outcome::stopped(stop, outcome.output)),
            }
            // The merge queue may have moved its work, or applied it.
            folder = self.folder().await?;
        }
    }

    /// Takes the thread to the end of its turn.
    async fn drive(&self, agent: &Arc<LiveAgent>, prepared: &Arc<PreparedAgent>, folder: &Arc<Path>) -> TurnEnd {
        let run = agent.run();
        let store = JournalledThread(agent);
        let name = prepared.resolved().definition.name.as_str();
        let caller = run.caller(agent.id());
        let context = ToolContext::new(name, folder.clone()).with_data(caller.clone());
        let context = context.since(self.launched).after(store.thread().history());
        let stream = |text: &str| run.emit(agent.id(), || EventKind::Text { text: text.to_owned() });
        let around = Surroundings {
            store: &store,
            hooks: &Meter::new(agent, &caller),
            delegator: &Children::of(agent, launch),
            tools: &*run.options().tools,
            context: &context,
            on_text: (agent.shows_text() && !run.guards_answers()).then_some(&stream),
        };
        let driven = drive(assignment(agent, prepared), &around).await;
        if driven.handoff.is_some() { TurnEnd::HandedOff } else { TurnEnd::Stopped(driven.outcome) }
    }

    fn partial_answer(&self) -> Arc<str> {
        let guard = self.agent.run().lock();
        let own = guard.agent(self.agent.id());
        if guard.state().guards_answers { own.thread.partial_answer().into() } else { own.record.result.clone() }
    }

    fn has_hooks(&self) -> bool {
        !self.agent.run().options().hooks.is_empty()
    }

    /// Puts the output to the hooks, unless they have seen it. That of a command is a call's result, which they have.
    async fn screened(&self, outcome: Outcome) -> Outcome {
        let is_command = matches!(self.agent.kind(), AgentKind::Command | AgentKind::Check);
        let is_seen = || outcome.output.is_empty() || outcome.output == *self.screened_answer.lock();
        if !self.has_hooks() || is_command || is_seen() {
            return outcome;
        }
        let screening = Box::pin(hooking::screen_last_words(&self.agent, outcome));
        unless_panicked(screening).await.unwrap_or_else(|stop| Outcome::stopped(stop, ""))
    }

    /// Frees the slot, stops the descendants, looks at the worktree, and only then records the end.
    async fn end(&self, ending: Result<Outcome, Stop>) {
        let run = self.agent.run();
        let id = self.agent.id();
        self.agent.free_slot();
        self.agent.control().token().cancel();
        let stopping = run.lock().live_children(id, |control, _| control.is_ending());
        for child in stopping {
            child.stopped().await;
        }
        let outcome = ending.unwrap_or_else(|stop| Outcome::stopped(stop, self.partial_answer()));
        let mut outcome = self.screened(outcome).await;
        let _ = unless_panicked(racing::clear_rivals(&self.agent, outcome.status)).await;
        let _ = unless_panicked(checking::clear_sources(&self.agent)).await;
        let left = unless_panicked(folders::leave_folder(run, id, outcome.status)).await;
        if let Err(Stop { message, .. }) = left.and_then(|left| left.map_err(Stop::failed)) {
            outcome.error.get_or_insert_with(|| format!("its worktree is left in place: {message}"));
        }
        if outcome.status != Status::Completed {
            spans::record_error(self.agent.span(), outcome.status);
        }
        run.lock().finish_agent(id, outcome);
    }
}

/// Whether the agent may end, which it may not with a message unread. Once this is true, it takes no more messages.
fn try_to_end(agent: &LiveAgent, status: Status) -> bool {
    let guard = agent.run().lock();
    let may_end = status != Status::Completed || guard.agent(agent.id()).mailbox.is_empty();
    if may_end {
        // Under the lock, so that a sender sees either an agent that will read, or one that is ending.
        agent.control().token().cancel();
    }
    may_end
}

/// The answer of an agent whose work was applied just before a crash. It needs neither a worktree nor a check.
fn delivered_before(agent: &LiveAgent, prepared: &PreparedAgent) -> Option<Outcome> {
    let thread = {
        let guard = agent.run().lock();
        let own = guard.agent(agent.id());
        own.has_delivered().then(|| own.thread.clone())?
    };
    let Action::Finish(outcome) = next_action(&thread, assignment(agent, prepared), &|_, _| Access::Deny) else {
        return None;
    };
    try_to_end(agent, outcome.status).then_some(outcome)
}

/// What the driver runs `agent` from, with its briefing.
fn assignment<'a>(agent: &LiveAgent, prepared: &'a PreparedAgent) -> &'a Assignment {
    let run = agent.run();
    let is_in_worktree = run.lock().agent(agent.id()).rooted_in.is_some();
    prepared.assignment(&run.options().resolver, run.config(), is_in_worktree, |descriptor| {
        let situation = Situation {
            agent: prepared.resolved(),
            is_lead: agent.is_lead(),
            is_in_worktree,
            max_steps: descriptor.max_steps,
            timeout: agent.timeout(),
            run_budget: run.options().budget,
        };
        // An external agent finds its own way around, and reads the project's instructions itself.
        let briefer = if prepared.resolved().is_external() { None } else { run.briefer() };
        briefer.map(|briefer| briefer.brief(&situation)).unwrap_or_default()
    })
}

/// The lead as it is after a handoff. Its children finish first, so that its accounts can be opened anew.
async fn successor(lead: &LiveAgent) -> Result<(Arc<LiveAgent>, Arc<PreparedAgent>), Stop> {
    Children::of(lead, launch).await_owed().await;
    let run = lead.run();
    let guard = &mut run.lock();
    let profile = guard.state().root().profile().ok_or_else(|| Stop::failed("the run has no lead"))?;
    let prepared = Gate::new(run, None).restore(guard, profile, 0).map_err(Stop::failed)?;
    guard.forget_accounts();
    let agent = LiveAgent::new(run, guard, lead.control().clone(), AgentKind::Defined(prepared.clone()), lead.span());
    Ok((agent.into(), prepared))
}

/// A host's providers, tools and worktrees may panic. That stops one agent, and must not keep it from ending.
async fn unless_panicked<T>(work: impl Future<Output = T>) -> Result<T, Stop> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| Stop::panicked(&*panic))
}
