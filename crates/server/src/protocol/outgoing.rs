//! A task, as A2A shows it.

use std::{collections::HashMap, fmt::Write};

use a2a::{Artifact, Message, Part, Role, TaskState, TaskStatus};
use chrono::DateTime;
use serde_json::{Value, json};

use super::incoming::HOW_TO_ANSWER;
use crate::task::{Reply, State, Task};

/// The id of a task's one artifact.
const ANSWER: &str = "answer";

pub(super) fn state(state: State) -> TaskState {
    match state {
        State::Submitted => TaskState::Submitted,
        State::Working => TaskState::Working,
        State::InputRequired => TaskState::InputRequired,
        State::Completed => TaskState::Completed,
        State::Failed => TaskState::Failed,
        State::Canceled => TaskState::Canceled,
        State::Rejected => TaskState::Rejected,
    }
}

/// The whole task, with at most the last `history_length` of its caller's messages.
pub(super) fn task(task: &Task, history_length: usize) -> a2a::Task {
    let details = &task.details;
    let first = message(task, Role::User, details.message_id.clone(), vec![Part::text(&details.excerpt)]);
    let mut history: Vec<_> = [first].into_iter().chain(details.replies.iter().map(|it| reply(task, it))).collect();
    history.drain(..history.len().saturating_sub(history_length));
    a2a::Task {
        id: task.run.to_string(),
        context_id: task.context.clone(),
        status: status(task),
        artifacts: (!details.output.is_empty()).then(|| vec![answer(task)]),
        history: (!history.is_empty()).then_some(history),
        metadata: metadata(task),
    }
}

pub(super) fn status(task: &Task) -> TaskStatus {
    let parts = match (task.state, &task.details.error) {
        (State::InputRequired, _) => Some(questions(task)),
        (_, error) => error.as_ref().map(|error| vec![Part::text(error)]),
    };
    let id = format!("{}-status-{}", task.run, task.version);
    TaskStatus {
        state: state(task.state),
        message: parts.map(|parts| message(task, Role::Agent, id, parts)),
        timestamp: DateTime::from_timestamp_millis(task.updated_at as i64),
    }
}

/// How its run stopped and what that has cost, under the names that a run's report has for them.
pub(super) fn metadata(task: &Task) -> Option<HashMap<String, Value>> {
    let spending = task.details.spending.filter(|_| task.is_at_rest())?;
    let mut fields: HashMap<String, Value> = serde_json::from_value(json!(spending)).ok()?;
    fields.insert("status".into(), json!(task.details.status));
    Some(fields)
}

/// JSON stays text, since a data part would turn its integers into floating-point numbers.
pub(super) fn answer(task: &Task) -> Artifact {
    let media_type = if task.details.is_json { "application/json" } else { "text/plain" };
    artifact(Part::text(&*task.details.output).with_media_type(media_type))
}

pub(super) fn artifact(part: Part) -> Artifact {
    Artifact {
        artifact_id: ANSWER.into(),
        name: Some(ANSWER.into()),
        description: None,
        parts: vec![part],
        metadata: None,
        extensions: None,
    }
}

pub(super) fn message(task: &Task, role: Role, message_id: String, parts: Vec<Part>) -> Message {
    Message {
        message_id,
        context_id: Some(task.context.clone()),
        task_id: Some(task.run.to_string()),
        role,
        parts,
        metadata: None,
        extensions: None,
        reference_task_ids: None,
    }
}

/// The open questions, once for a person and once for a program.
fn questions(task: &Task) -> Vec<Part> {
    let mut text = String::new();
    for question in &task.details.questions {
        let agent = question.lineage.join(" > ");
        let call = &question.call;
        let _ = writeln!(text, "{agent} asks to call `{}` with {}", call.name, call.arguments);
    }
    vec![Part::text(text + HOW_TO_ANSWER), Part::data(json!({"questions": task.details.questions}))]
}

fn reply(task: &Task, reply: &Reply) -> Message {
    let text = if reply.is_approval { "approve".to_owned() } else { format!("deny {}", reply.reason) };
    message(task, Role::User, reply.message_id.clone(), vec![Part::text(text.trim_end())])
}
