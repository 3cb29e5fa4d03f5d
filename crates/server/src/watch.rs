//! All that happens to one task until it comes to rest: its run's events, across owners, and its own changes.

use std::{future::pending, sync::Arc, time::Duration};

use depute::{
    Event, Position,
    subagent::{AgentError, Feed},
};
use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, sleep_until};

use crate::{
    account::Account,
    error::Error,
    store::next_version,
    task::{State, Task},
    task_api::TaskApi,
};

/// How soon the journal is read again while a working task's run has no owner.
const REOPEN_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) enum Update {
    Event(Box<Event>),
    /// The task has changed, and goes on.
    Changed(Box<Task>),
    /// It has ended, or needs its caller. This is the last.
    AtRest(Box<Task>),
}

/// Merges two sources: the versions of the task's row, and the feed of its run.
///
/// A feed ends whenever the run has no owner, as between a crash and its resume. So it is opened again, from the last
/// position, for as long as the row says that the task goes on.
struct Watch {
    account: Arc<Account>,
    task: Task,
    versions: BoxStream<'static, Result<Task, Error>>,
    feed: Option<Feed>,
    /// That of the last event given.
    position: Option<Position>,
    reopen_at: Instant,
}

/// The updates from `task` on, with the events after `position`. They end early if the server closes, or with an error.
pub(crate) fn watch(
    api: &Arc<TaskApi>,
    account: Arc<Account>,
    task: Task,
    position: Option<Position>,
) -> impl Stream<Item = Result<Update, Error>> + Send + use<> {
    let versions = stream::try_unfold((api.clone(), task.clone()), async |(api, seen)| {
        let next = next_version(api.service().tasks(), &seen).await?;
        Ok(next.map(|task| (task.clone(), (api, task))))
    });
    let watch = Watch { account, task, versions: versions.boxed(), feed: None, position, reopen_at: Instant::now() };
    let updates = stream::try_unfold(Some(watch), async |watch| {
        let Some(mut watch) = watch else { return Ok(None) };
        let update = watch.next().await?;
        let goes_on = !matches!(update, Update::AtRest(_));
        Ok(Some((update, goes_on.then_some(watch))))
    });
    updates.take_until(api.closing().clone().cancelled_owned())
}

impl Watch {
    async fn next(&mut self) -> Result<Update, Error> {
        while !self.task.is_at_rest() {
            let needs_feed = self.feed.is_none() && self.task.state != State::Submitted;
            tokio::select! {
                event = next_event(&mut self.feed) => match event? {
                    Some(event) => return Ok(self.deliver(event)),
                    None => self.feed = None,
                },
                () = sleep_until(self.reopen_at), if needs_feed => self.open_feed().await?,
                task = self.versions.next() => {
                    self.task = task.ok_or_else(|| Error::NoTask(self.task.run.to_string()))??;
                    if self.task.is_at_rest() {
                        // This feed may have ended between two owners, so a new one reads what the last has recorded.
                        self.feed = None;
                    } else {
                        return Ok(Update::Changed(self.task.clone().into()));
                    }
                }
            }
        }
        self.next_at_rest().await
    }

    /// The events that are left, and then the task.
    async fn next_at_rest(&mut self) -> Result<Update, Error> {
        if self.feed.is_none() {
            self.open_feed().await?;
        }
        let event = if self.feed.is_some() { next_event(&mut self.feed).await? } else { None };
        // Someone else may have answered its question by now, and what follows from that is no part of this stream.
        match event.filter(|event| self.task.state.has_ended() || event.at <= self.task.updated_at) {
            Some(event) => Ok(self.deliver(event)),
            None => Ok(Update::AtRest(self.task.clone().into())),
        }
    }

    async fn open_feed(&mut self) -> Result<(), Error> {
        self.reopen_at = Instant::now() + REOPEN_INTERVAL;
        self.feed = match self.account.host().manager().follow(self.task.run, self.position).await {
            // The run has recorded nothing yet, or never began.
            Err(AgentError::NotFound(_)) => None,
            feed => Some(feed?),
        };
        Ok(())
    }

    fn deliver(&mut self, mut event: Event) -> Update {
        self.account.redactor().redact_event(&mut event.kind);
        self.position = event.position.or(self.position);
        Update::Event(event.into())
    }
}

/// Without a feed it waits for ever.
async fn next_event(feed: &mut Option<Feed>) -> Result<Option<Event>, AgentError> {
    match feed {
        Some(feed) => feed.next().await,
        None => pending().await,
    }
}
