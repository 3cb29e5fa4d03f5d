//! What callers can do with tasks, whatever protocol they speak. It stores what they say, and wakes the runner.

use std::{sync::Arc, time::Duration};

use depute::{
    QuestionId, RunId, config::text::digest, llm::Content, orchestration::ScheduledJob, subagent::record::Identity,
};
use tokio_util::sync::CancellationToken;

use crate::{
    account::Account,
    error::Error,
    runner::Runner,
    service::Service,
    store::{Cursor, Filter, next_version, update},
    task::{Details, Order, Reply, State, Task, now_ms},
};

/// How much of a message's text its task shows.
const EXCERPT_BYTES: usize = 4096;
/// How long a cancellation waits for the run to stop.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);
/// How many of a conversation's tasks one query reads. The first is nearly always the one that is wanted.
const PAGE: usize = 16;

/// A message that asks for new work.
pub(crate) struct Submission {
    pub(crate) message_id: String,
    /// Without one, it begins a conversation.
    pub(crate) context: Option<String>,
    pub(crate) agent: Option<String>,
    pub(crate) content: Content,
}

impl Submission {
    /// Tells a message that was sent again from another one under the same id.
    fn digest(&self) -> String {
        let attachments: Vec<_> = self.content.attachments().iter().map(|it| it.hash()).collect();
        digest(serde_json::json!([self.agent, digest(self.content.as_bytes()), attachments]).to_string())
    }
}

/// A message that answers a task's questions.
pub(crate) struct Answer {
    pub(crate) message_id: String,
    /// The one that it decides. Without this, it decides all that are open.
    pub(crate) question: Option<String>,
    pub(crate) is_approval: bool,
    pub(crate) reason: String,
}

impl Answer {
    fn is_about(&self, question: &QuestionId) -> bool {
        self.question.as_ref().is_none_or(|named| question.is_named_by(named))
    }

    fn is_recorded_in(&self, reply: &Reply) -> bool {
        let is_same_decision = self.is_approval == reply.is_approval && self.reason == reply.reason;
        is_same_decision && reply.questions.iter().all(|question| self.is_about(question))
    }
}

/// Submits, answers, cancels and waits for tasks. It never touches a run: that is left to whoever drives the task.
pub(crate) struct TaskApi {
    service: Arc<Service>,
    closing: CancellationToken,
    runner: Arc<dyn Runner>,
}

impl TaskApi {
    pub(crate) fn new(service: Arc<Service>, runner: Arc<dyn Runner>) -> Arc<Self> {
        Arc::new(Self { service, closing: CancellationToken::new(), runner })
    }

    pub(crate) fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// Fires when the process stops answering. Every wait then ends, with the task as it stands.
    pub(crate) fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    /// A tenant's task. Another's is not found, exactly like one that does not exist.
    pub(crate) async fn find(&self, account: &Account, id: &str) -> Result<Task, Error> {
        let task = match id.parse() {
            Ok(run) => self.service.tasks().get(run).await?,
            Err(_) => None,
        };
        task.filter(|task| task.tenant == *account.name()).ok_or_else(|| Error::NoTask(id.to_owned()))
    }

    /// Makes a task, or gives the one that this message has made before.
    ///
    /// This, [`answer`](Self::answer) and [`cancel`](Self::cancel) must not be dropped, or the runner may not be woken.
    pub(crate) async fn submit(&self, account: &Account, submission: Submission) -> Result<Task, Error> {
        let run = run_id(account, &submission.message_id)?;
        let digest = submission.digest();
        let context = submission.context.clone();
        let task = match self.service.tasks().get(run).await? {
            Some(task) => task,
            None => self.insert(account, run, submission, digest.clone()).await?,
        };
        let is_same_context = context.is_none_or(|context| context == task.context);
        if task.tenant != *account.name() || task.details.digest != digest || !is_same_context {
            return Err(reused_message_id());
        }
        self.wake(task).await
    }

    async fn insert(
        &self,
        account: &Account,
        run: RunId,
        submission: Submission,
        digest: String,
    ) -> Result<Task, Error> {
        let Submission { message_id, context, agent, content } = submission;
        if let Some(name) = &agent {
            // The host's own error would name the server's files.
            let unknown = |_| Error::Invalid(format!("no agent is called `{name:.64}`: the extended card lists them"));
            account.host().find(name).map_err(unknown)?;
        }
        self.check_unfinished_limit(account).await?;
        // A sub-agent sees nothing of the conversation.
        let follows = match &context {
            Some(context) if agent.is_none() => self.latest_turn(account, context).await?,
            _ => None,
        };
        let excerpt = content[..content.floor_char_boundary(EXCERPT_BYTES)].to_owned();
        let now = now_ms();
        let task = Task {
            run,
            tenant: account.name().clone(),
            context: context.unwrap_or_else(|| run.to_string()),
            state: State::Submitted,
            submitted_at: now,
            updated_at: now,
            version: 0,
            details: Details { message_id, agent, excerpt, digest, ..Details::default() },
        };
        let tasks = self.service.tasks();
        if tasks.insert(&task, &Order { content, follows }).await? {
            return Ok(task);
        }
        // The same message came twice at once.
        tasks.get(run).await?.ok_or_else(|| Error::NoTask(run.to_string()))
    }

    async fn check_unfinished_limit(&self, account: &Account) -> Result<(), Error> {
        let limit = self.service.config().server.max_unfinished_tasks;
        let unfinished = self.service.tasks().count(&Filter::new(account.name(), &State::UNFINISHED)).await?;
        if unfinished < limit.get().into() {
            return Ok(());
        }
        Err(Error::NotNow(format!(
            "this tenant has {limit} unfinished tasks (`server.max_unfinished_tasks`): wait for some, or cancel them"
        )))
    }

    /// Of the tasks of a conversation that the lead can go on from, the one that ended last.
    async fn latest_turn(&self, account: &Account, context: &str) -> Result<Option<RunId>, Error> {
        let filter =
            Filter::new(account.name(), &[State::Completed, State::Failed, State::Canceled]).in_context(context);
        let mut after = None;
        loop {
            let page = self.service.tasks().list(&filter, after, PAGE).await?;
            let found = page.iter().find(|task| task.details.is_continuable);
            if found.is_some() || page.len() < PAGE {
                return Ok(found.map(|task| task.run));
            }
            after = page.last().map(Cursor::of);
        }
    }

    /// Decides a task's questions, and lets it go on. The same message decides nothing a second time.
    pub(crate) async fn answer(&self, task: Task, answer: Answer) -> Result<Task, Error> {
        let mut problem = None;
        let changed = self.change(&task, |task| {
            // The closure runs again if someone else changed the task first, and only its last run counts.
            problem = None;
            match reply_to(task, &answer) {
                Ok(reply) => {
                    task.state = State::Working;
                    task.details.questions.clear();
                    task.details.replies.push(reply);
                }
                Err(error) => problem = Some(error),
            }
            problem.is_none()
        });
        let task = changed.await?;
        match task.details.replies.iter().find(|reply| reply.message_id == answer.message_id) {
            Some(reply) if answer.is_recorded_in(reply) => self.wake(task).await,
            // Its caller would otherwise believe that this decision had been taken.
            Some(_) => Err(reused_message_id()),
            None => Err(problem.unwrap_or_else(|| not_asking(&task))),
        }
    }

    /// Cancels a task, and waits a while for its run to stop. The task may have ended in another way by then.
    pub(crate) async fn cancel(&self, task: Task) -> Result<Task, Error> {
        let mut was_queued = false;
        let changed = self.change(&task, |task| {
            was_queued = task.state == State::Submitted;
            if was_queued {
                task.state = State::Canceled;
            }
            let is_first_request = !task.details.is_cancel_requested;
            task.details.is_cancel_requested = true;
            is_first_request
        });
        let task = changed.await?;
        if was_queued && task.state == State::Canceled {
            self.service.metrics().count_ending(&task);
            // The runner can then take it out of its queue.
            self.runner.wake(&task).await?;
        }
        let task = self.wake(task).await?;
        tokio::time::timeout(CANCEL_TIMEOUT, self.until_at_rest(task.clone())).await.unwrap_or(Ok(task))
    }

    /// Waits until a task has ended or needs its caller. Dropping the future changes nothing.
    pub(crate) async fn until_at_rest(&self, mut task: Task) -> Result<Task, Error> {
        while !task.is_at_rest() {
            let Some(next) = self.closing.run_until_cancelled(next_version(self.service.tasks(), &task)).await else {
                return Ok(self.service.tasks().get(task.run).await?.unwrap_or(task));
            };
            task = next?.ok_or_else(|| Error::NoTask(task.run.to_string()))?;
        }
        Ok(task)
    }

    /// Submits a job of a tenant's schedule, once for each second at which it is due. While the job's last task is
    /// unfinished, it only logs a warning.
    pub(crate) async fn fire(&self, account: &Account, job: &ScheduledJob, due: i64) -> Result<(), Error> {
        let context = format!("schedule:{}", job.id());
        let message_id = format!("{context}:{due}");
        let unfinished = Filter::new(account.name(), &State::UNFINISHED).in_context(&context);
        let last = self.service.tasks().list(&unfinished, None, 1).await?;
        // A firing that is repeated finds its own task, whose runner may not have been woken yet.
        if last.iter().any(|task| task.details.message_id != message_id) {
            let tenant = account.name();
            tracing::warn!(%tenant, job = job.id(), "a firing is skipped, since the last is unfinished");
            return Ok(());
        }
        let request = job.request();
        let submission = Submission {
            message_id,
            context: Some(context),
            agent: Some(request.target().to_owned()),
            content: request.task().into(),
        };
        self.submit(account, submission).await.map(drop)
    }

    async fn change(&self, task: &Task, change: impl FnMut(&mut Task) -> bool + Send) -> Result<Task, Error> {
        update(self.service.tasks(), task.run, change).await?.ok_or_else(|| Error::NoTask(task.run.to_string()))
    }

    async fn wake(&self, task: Task) -> Result<Task, Error> {
        if task.needs_driving() {
            self.runner.wake(&task).await?;
        }
        Ok(task)
    }
}

/// The id that the tenant's host will give the run of this message.
fn run_id(account: &Account, message_id: &str) -> Result<RunId, Error> {
    let mut identity = Identity::default();
    identity.tenant = Some(account.name().clone());
    identity.caller_id = Some(message_id.to_owned());
    RunId::of(&identity).ok_or_else(|| Error::Invalid("this `messageId` cannot be used".into()))
}

fn reused_message_id() -> Error {
    Error::Invalid("another message has had this `messageId`: give each its own".into())
}

/// What `answer` decides, or why the task cannot take it.
fn reply_to(task: &Task, answer: &Answer) -> Result<Reply, Error> {
    let Answer { message_id, question, is_approval, reason } = answer;
    let is_repeated = task.details.replies.iter().any(|reply| reply.message_id == *message_id);
    if task.state != State::InputRequired || task.details.is_cancel_requested || is_repeated {
        return Err(not_asking(task));
    }
    let questions: Vec<_> =
        task.details.questions.iter().map(|open| open.id).filter(|id| answer.is_about(id)).collect();
    if let Some(named) = question
        && questions.len() != 1
    {
        return Err(Error::Invalid(format!("`{named:.64}` is not the id of one of this task's open questions")));
    }
    Ok(Reply { message_id: message_id.clone(), questions, is_approval: *is_approval, reason: reason.clone() })
}

/// The error for an answer to a task that has no open question.
pub(crate) fn not_asking(task: &Task) -> Error {
    Error::NotNow(format!(
        "task {} is {}, and has no open question; to go on with its conversation, send its `contextId` and no `taskId`",
        task.run,
        task.state.name()
    ))
}
