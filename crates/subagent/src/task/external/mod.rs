//! Drives an external agent's thread. Where the driver would make a request, the agent takes a whole turn of its own.

mod prompt;
mod supervision;

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use depute_config::Access;
use depute_llm::{Message, Reply, ToolCall, ToolPolicy, group};
use depute_turn_runner::{
    ApprovalRequest, Outcome, Status, Stop,
    delegation::{Delegator, News},
    engine::{Action, Assignment, next_action},
    thread::Reminder,
};
use tokio::time::timeout;

use self::supervision::Supervision;
use crate::{
    Record, Worker, WorkerTask,
    agent::LiveAgent,
    prepared::PreparedAgent,
    state::{External, LastPrompt},
    task::{
        approvals::{self, ExternalApprover},
        checking::IN_DOUBT,
    },
    worker::Continuation,
};

/// How long an agent that must stop has to end its turn, to report what that cost and to save its session.
const WIND_DOWN: Duration = Duration::from_secs(5);

/// An external agent in its folder.
pub(crate) struct ExternalDriver<'a> {
    agent: &'a Arc<LiveAgent>,
    prepared: &'a Arc<PreparedAgent>,
    worker: &'a dyn Worker,
    folder: &'a Arc<Path>,
}

impl<'a> ExternalDriver<'a> {
    /// `None` unless `prepared` is an external agent.
    pub(crate) fn of(
        agent: &'a Arc<LiveAgent>,
        prepared: &'a Arc<PreparedAgent>,
        folder: &'a Arc<Path>,
    ) -> Option<Self> {
        let name = prepared.resolved().definition.external.as_ref()?;
        let worker = agent.run().options().workers.get(name)?;
        Some(Self { agent, prepared, worker: &**worker, folder })
    }

    /// Gives the agent turns until its thread has an answer, or it is stopped.
    ///
    /// Unlike other work, this watches for a cancellation or a timeout itself, and should be awaited to its end. To drop
    /// it would kill the agent before it has said what it spent.
    pub(crate) async fn drive(&self, assignment: &Assignment, mail: &dyn Delegator) -> Result<Outcome, Stop> {
        let agent = self.agent;
        loop {
            let action = next_action(&agent.run().lock().agent(agent.id()).thread, assignment, &|_, _| Access::Deny);
            if let Some(News::Messages(text) | News::Results(text)) = mail.news(false, &|_| usize::MAX).await {
                if matches!(action, Action::Finish(Outcome { status: Status::Completed, .. })) {
                    agent.record(Record::Reported);
                }
                agent.record(Record::Message(Message::user(text)));
                continue;
            }
            match action {
                Action::Request { .. } => {
                    let (turn, task) = agent.unless_stopped(self.prepare_turn()).await??;
                    match self.take_turn(&turn, task).await {
                        Ok(answer) => self.record_answer(turn, answer),
                        Err(stop) => return Ok(Outcome::stopped(stop, turn.supervision.last_words())),
                    }
                }
                // It remembers nothing, so to remind it would be to have it do its task again.
                Action::Remind(Reminder::NoAnswer, _) if !self.worker.is_supervised() => {
                    return Err(Stop::failed("the agent gave an empty answer"));
                }
                Action::Remind(reminder, text) => {
                    agent.record(Record::Reminded { reminder, text: text.into() });
                }
                Action::Finish(outcome) => return Ok(outcome),
                _ => return Err(Stop::failed("an external agent's thread has calls of its own")),
            }
            agent.run().check_fault().map_err(Stop::failed)?;
        }
    }

    /// Does all that must come before the agent's program starts.
    async fn prepare_turn(&self) -> Result<(Turn, WorkerTask), Stop> {
        let asks_to_write = self.ask_about_writing().await?;
        let supervision =
            Supervision::new(self.agent.clone(), self.prepared.clone(), self.folder.clone(), asks_to_write);
        let turn = Turn { supervision: supervision.into(), has_answered: false };
        turn.supervision.check_limits().await?;
        let task = self.task(&turn.supervision, asks_to_write)?;
        self.agent.begin_side_effects(vec![Record::Acting(None)]).await?;
        if !self.worker.is_supervised() {
            turn.supervision.begin_turn(None, true).await?;
        }
        Ok((turn, task))
    }

    /// Runs the agent on what it has not answered, and gives its answer.
    async fn take_turn(&self, turn: &Turn, task: WorkerTask) -> Result<String, Stop> {
        let mut running = pin!(self.worker.run(task));
        let stop = tokio::select! {
            biased;
            ending = self.agent.unless_stopped(turn.supervision.watch_limits()) => match ending {
                Ok(stop) | Err(stop) => stop,
            },
            answer = &mut running => return answer,
        };
        if !self.worker.is_supervised() {
            return Err(stop);
        }
        turn.supervision.tell_to_stop();
        match timeout(WIND_DOWN, running).await {
            // Agents report their cost with their answer. That is paid for, so it stands.
            Ok(Ok(answer)) if stop.status == Status::BudgetExhausted => Ok(answer),
            _ => Err(stop),
        }
    }

    fn record_answer(&self, mut turn: Turn, answer: String) {
        turn.has_answered = true;
        drop(turn);
        let mut reply = Reply::text(answer);
        reply.author = Some(self.prepared.resolved().models.first().model.clone());
        self.agent.record(Record::Message(Message::Assistant(reply.into())));
    }

    /// The answer to those of its rules that ask before a file is written. Rules that allow or deny are not affected.
    ///
    /// It is asked once, since only the sandbox can hold the agent to a no, and that is set up before the agent starts.
    async fn ask_about_writing(&self) -> Result<Access, Stop> {
        let resolved = self.prepared.resolved();
        let writers = resolved.authority.tools().iter().filter(|tool| tool.is_in(group::WRITE));
        let has_an_ask = |policy: &ToolPolicy| *policy != policy.answering_asks(Access::Deny);
        let mut asking = writers.filter(|tool| has_an_ask(&tool.policy));
        let Some(tool) = asking.next().filter(|_| self.worker.is_supervised()) else { return Ok(Access::Deny) };

        let place = match self.agent.run().lock().agent(self.agent.id()).rooted_in {
            Some(_) => "its worktree",
            None => "the workspace",
        };
        let preview = format!(
            "`{}` is an external agent. With a yes it can change files in {place} without asking again. With a no it \
             only reads.\n{}",
            resolved.definition.name, tool.policy
        );
        let request = ApprovalRequest::new(ToolCall::new(group::WRITE, serde_json::json!({})), Some(preview));
        let ruling = approvals::ask(self.agent.run(), Some(self.agent), "write", request).await?;
        Ok(if ruling.is_granted() { Access::Allow } else { Access::Deny })
    }

    fn task(&self, supervision: &Arc<Supervision>, writing: Access) -> Result<WorkerTask, Stop> {
        let run = self.agent.run();
        let resolved = self.prepared.resolved();
        let (thread, external) = {
            let guard = run.lock();
            let own = guard.agent(self.agent.id());
            (own.thread.clone(), own.external.clone().unwrap_or_default())
        };
        let External { session, last_prompt, .. } = *external;
        let messages = thread.history().messages();
        let attachments: Vec<_> = messages.iter().flat_map(Message::attachments).cloned().collect();
        if !self.worker.is_supervised() && !attachments.is_empty() {
            return Err(Stop::failed("this external agent cannot be given attachments"));
        }
        if session.is_none() && last_prompt == LastPrompt::InDoubt {
            return Err(Stop::failed(IN_DOUBT));
        }

        let was_interrupted = last_prompt != LastPrompt::Answered;
        let continuation = session.map(|session| Continuation {
            session,
            prompt: prompt::unanswered(messages, was_interrupted),
            is_required: last_prompt == LastPrompt::InDoubt && resolved.authority.can_change_files(),
        });
        let counter = supervision.clone();
        Ok(WorkerTask {
            prompt: prompt::whole(&resolved.definition.instructions, messages, was_interrupted),
            attachments,
            continuation,
            has_result_schema: thread.result_schema().is_some(),
            folder: self.folder.clone(),
            confinement: run.options().resolver.confinement(resolved, writing),
            approver: Arc::new(ExternalApprover::new(self.agent.clone(), self.worker.is_supervised())),
            on_call: Box::new(move |call| counter.note_call(call)),
            supervisor: supervision.clone(),
        })
    }
}

/// Records the end of a turn on every way out of it.
struct Turn {
    supervision: Arc<Supervision>,
    has_answered: bool,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.supervision.end_turn(self.has_answered);
    }
}
