//! How an agent or a run ends, and the error that ends one early.

use std::sync::Arc;

use crate::{Refusal, Status};

/// How an agent or a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Why it stopped.
    pub status: Status,
    /// Its answer, whole or partial.
    pub output: Arc<str>,
    /// What went wrong.
    pub error: Option<String>,
}

impl Outcome {
    /// The ending of one that gave this whole answer.
    pub fn completed(output: impl Into<Arc<str>>) -> Self {
        Self { status: Status::Completed, output: output.into(), error: None }
    }

    /// The ending of one that `stop` stopped, after it had said `partial`.
    pub fn stopped(stop: Stop, partial: impl Into<Arc<str>>) -> Self {
        Self { status: stop.status, output: partial.into(), error: Some(stop.message) }
    }
}

impl From<&Refusal> for Outcome {
    fn from(refusal: &Refusal) -> Self {
        Self { status: Status::Refused, output: Arc::default(), error: Some(refusal.to_string()) }
    }
}

/// Why a turn must end before it is complete.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{status}: {message}")]
pub struct Stop {
    /// The status that the agent ends with.
    pub status: Status,
    /// The cause, in words.
    pub message: String,
}

impl Stop {
    /// A stop with this status.
    pub fn new(status: Status, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    /// A stop with the status `failed`.
    pub fn failed(message: impl ToString) -> Self {
        Self::new(Status::Failed, message)
    }

    /// The stop of an agent whose provider or tool panicked with `payload`.
    pub fn panicked(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Self::failed(format_args!("panicked: {}", text.unwrap_or("no message")))
    }
}
