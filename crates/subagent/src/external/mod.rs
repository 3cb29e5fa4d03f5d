//! Drives an external agent's thread. Where the driver would make a request, the agent takes a whole turn of its own.

mod prompt;
mod supervision;

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use depute_config::Access;
use depute_llm::{Message, Reply, ToolCall, group};
use depute_turn_runner::{
    Action, ApprovalRequest, Assignment, Delegator, News, Outcome, Reminder, Status, Stop, next_action,
};
use tokio::time::timeout;

use self::supervision::Supervision;
use crate::{
    Continuation, Record, Worker, WorkerTask,
    agent::LiveAgent,
    approvals::{self, ExternalApprover},
    checking::IN_DOUBT,
    prepared::PreparedAgent,
    state::{External, LastPrompt},
};

/// How long an agent that has reached a limit has to end its turn, and to report what that cost.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// An external agent in its folder.
pub(crate) struct ExternalDriver<'a> {
    pub(crate) agent: &'a Arc<LiveAgent>,
    pub(crate) prepared: &'a Arc<PreparedAgent>,
    pub(crate) worker: &'a dyn Worker,
    pub(crate) folder: &'a Arc<Path>,
}

impl ExternalDriver<'_> {
    /// Gives the agent turns until its thread has an answer. Dropping the future ends its process.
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
                Action::Request { .. } => self.take_turn().await?,
                // It remembers nothing, so to remind it would be to have it do its task again.
                Action::Remind(Reminder::NoAnswer, _) if !self.worker.is_supervised() => {
                    return Err(Stop::failed("the agent gave an empty answer"));
                }
                Action::Remind(reminder, text) => _ = agent.record(Record::Reminded { reminder, text: text.into() }),
                Action::Finish(outcome) => return Ok(outcome),
                _ => return Err(Stop::failed("an external agent's thread has calls of its own")),
            }
            agent.run().check_fault().map_err(Stop::failed)?;
        }
    }

    /// Runs the agent on what it has not answered, and records its answer.
    async fn take_turn(&self) -> Result<(), Stop> {
        let writing = self.ask_about_writing().await?;
        let supervision = Supervision::new(self.agent.clone(), self.prepared.clone(), self.folder.clone(), writing);
        let mut turn = Turn { supervision: supervision.into(), has_answered: false };
        turn.supervision.check_limits().await?;
        let task = self.task(&turn.supervision, writing)?;
        self.agent.begin_side_effects(vec![Record::Acting(None)]).await?;
        if !self.worker.is_supervised() {
            turn.supervision.begin_turn(None, true).await?;
        }

        let mut running = pin!(self.worker.run(task));
        let text = tokio::select! {
            biased;
            answer = &mut running => answer?,
            // An answer that was already on its way is paid for, so it stands.
            stop = turn.supervision.watch_limits() => timeout(WIND_DOWN, running).await.ok().and_then(Result::ok).ok_or(stop)?,
        };
        turn.has_answered = true;
        drop(turn);

        let mut reply = Reply::text(text);
        reply.author = Some(self.prepared.resolved().models.first().model.clone());
        self.agent.record(Record::Message(Message::Assistant(reply.into())));
        Ok(())
    }

    /// Where writing needs approval, it is asked for once. Only the sandbox can hold the agent to a no, and that is set
    /// up before the agent starts.
    async fn ask_about_writing(&self) -> Result<Access, Stop> {
        let resolved = self.prepared.resolved();
        let writers = resolved.authority.tools().iter().filter(|tool| tool.is_in(group::WRITE));
        let mut asking = writers.filter(|tool| tool.policy != tool.policy.answering_asks(Access::Deny));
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
        let (run, resolved) = (self.agent.run(), self.prepared.resolved());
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
