//! A task's updates, as an A2A stream.

use std::sync::Arc;

use a2a::{
    A2AError, Artifact, Part, Role, StreamResponse, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use chrono::DateTime;
use depute::{Event, EventKind};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::outgoing;
use crate::{
    account::Account,
    task::Task,
    task_api::TaskApi,
    watch::{Update, watch},
};

pub(super) type Responses = BoxStream<'static, Result<StreamResponse, A2AError>>;

/// The task as it stands, and then what happens to it until it comes to rest.
pub(super) fn follow(api: &Arc<TaskApi>, account: &Arc<Account>, task: Task, history_length: usize) -> Responses {
    let first = stream::iter([Ok(StreamResponse::Task(outgoing::task(&task, history_length)))]);
    if task.is_at_rest() {
        return first.boxed();
    }
    let updates = watch(api, account.clone(), task.clone(), None);
    let mut translator = Translator { since: task.updated_at, task, draft: Draft::None };
    let rest = updates.flat_map(move |update| {
        stream::iter(match update {
            Ok(update) => translator.translate(update).into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error.into())],
        })
    });
    first.chain(rest).boxed()
}

/// Turns the updates of one task into A2A's responses.
struct Translator {
    task: Task,
    /// Earlier events led to the task that the stream began with.
    since: u64,
    draft: Draft,
}

/// What the caller has of the lead's text.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Draft {
    None,
    /// A part of the present reply.
    Growing,
    /// An earlier reply, or a failed attempt, which the next text replaces.
    Stale,
}

/// What an update of the artifact does to the text that the caller has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Chunk {
    /// It replaces that text, and more may follow.
    First,
    Appended,
    /// It replaces that text with the whole answer.
    Last,
}

impl Translator {
    fn translate(&mut self, update: Update) -> Vec<StreamResponse> {
        match update {
            Update::Event(event) if event.at < self.since => Vec::new(),
            Update::Event(event) => self.translate_event(*event).into_iter().collect(),
            Update::Changed(task) => vec![status_update(&task, outgoing::status(&task))],
            Update::AtRest(task) => {
                // The whole answer takes the place of whatever was streamed, also if it is empty.
                let has_answer = !task.details.output.is_empty() || self.draft != Draft::None;
                let answer = has_answer.then(|| artifact_update(&task, outgoing::answer(&task), Chunk::Last));
                answer.into_iter().chain([status_update(&task, outgoing::status(&task))]).collect()
            }
        }
    }

    fn translate_event(&mut self, event: Event) -> Option<StreamResponse> {
        let is_lead = event.agent == event.run.root();
        let progress = match event.kind {
            EventKind::Text { text } if is_lead => {
                let chunk = if self.draft == Draft::Growing { Chunk::Appended } else { Chunk::First };
                self.draft = Draft::Growing;
                return Some(artifact_update(&self.task, outgoing::artifact(Part::text(text)), chunk));
            }
            EventKind::Replied { .. } | EventKind::AttemptFailed { .. } if is_lead && self.draft == Draft::Growing => {
                self.draft = Draft::Stale;
                return None;
            }
            EventKind::Started { agent_id, .. } if !is_lead => format!("{agent_id} has started"),
            EventKind::Finished { record } if !is_lead => format!("{} has stopped: {}", record.agent_id, record.status),
            EventKind::Refused(refusal) => refusal.to_string(),
            _ => return None,
        };
        let id = format!("{}-event-{}", event.run, event.position?);
        let status = TaskStatus {
            state: TaskState::Working,
            message: Some(outgoing::message(&self.task, Role::Agent, id, vec![Part::text(progress)])),
            timestamp: DateTime::from_timestamp_millis(event.at as i64),
        };
        Some(status_update(&self.task, status))
    }
}

fn status_update(task: &Task, status: TaskStatus) -> StreamResponse {
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id: task.run.to_string(),
        context_id: task.context.clone(),
        status,
        metadata: outgoing::metadata(task),
    })
}

fn artifact_update(task: &Task, artifact: Artifact, chunk: Chunk) -> StreamResponse {
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id: task.run.to_string(),
        context_id: task.context.clone(),
        artifact,
        append: Some(chunk == Chunk::Appended),
        last_chunk: Some(chunk == Chunk::Last),
        metadata: None,
    })
}
