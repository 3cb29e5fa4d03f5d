//! A task: what a caller has asked for, and where that stands. It exists before its run does, and has its run's id.

use std::{sync::Arc, time::UNIX_EPOCH};

use depute::{Question, QuestionId, RunId, Status, Tenant, llm::Content, turn::Spending};
use serde::{Deserialize, Serialize};

/// Where a task stands. Once it [has ended](Self::has_ended), it never changes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum State {
    /// Nothing has taken it yet.
    Submitted,
    /// Its run is live, or waits to be taken up again.
    Working,
    /// Its run is parked at a question.
    InputRequired,
    Completed,
    Failed,
    Canceled,
    /// The gate refused it.
    Rejected,
}

impl State {
    pub(crate) const ALL: [Self; 7] = [
        Self::Submitted,
        Self::Working,
        Self::InputRequired,
        Self::Completed,
        Self::Failed,
        Self::Canceled,
        Self::Rejected,
    ];
    pub(crate) const UNFINISHED: [Self; 3] = [Self::Submitted, Self::Working, Self::InputRequired];

    /// Its name in a store and in metrics.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Submitted => "submitted",
            Self::Working => "working",
            Self::InputRequired => "input_required",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::Rejected => "rejected",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }

    pub(crate) fn has_ended(self) -> bool {
        !Self::UNFINISHED.contains(&self)
    }
}

/// The part of a task that changes. A store has a column for each field, and keeps `details` as JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Task {
    pub(crate) run: RunId,
    pub(crate) tenant: Tenant,
    /// The conversation that it belongs to.
    pub(crate) context: String,
    pub(crate) state: State,
    /// In milliseconds since the Unix epoch.
    pub(crate) submitted_at: u64,
    /// When it last changed.
    pub(crate) updated_at: u64,
    /// How often it has changed.
    pub(crate) version: u64,
    pub(crate) details: Details,
}

impl Task {
    /// Whether it waits for a worker, and not for its caller.
    pub(crate) fn needs_driving(&self) -> bool {
        match self.state {
            State::Submitted | State::Working => true,
            State::InputRequired => self.details.is_cancel_requested,
            _ => false,
        }
    }

    /// Whether it has ended, or waits for its caller.
    pub(crate) fn is_at_rest(&self) -> bool {
        !self.needs_driving()
    }
}

/// What no store needs to look into.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Details {
    /// The caller's id for its message, from which the run has its id.
    pub(crate) message_id: String,
    /// The sub-agent that is asked. Without one, the lead is.
    pub(crate) agent: Option<String>,
    /// The start of the message's text.
    pub(crate) excerpt: String,
    /// A hash of the message, by which another one under the same id is noticed.
    pub(crate) digest: String,
    pub(crate) is_cancel_requested: bool,
    /// The calls that wait for approval.
    pub(crate) questions: Vec<Question>,
    /// The caller's answers to its questions so far. Whoever drives the run takes them to the journal.
    pub(crate) replies: Vec<Reply>,
    /// How its run last stopped.
    pub(crate) status: Option<Status>,
    pub(crate) error: Option<String>,
    /// The answer, whole or partial.
    pub(crate) output: Arc<str>,
    /// Whether that is JSON which fits the agent's schema.
    pub(crate) is_json: bool,
    pub(crate) spending: Option<Spending>,
    /// Whether a later task can continue its lead's conversation.
    pub(crate) is_continuable: bool,
}

/// A message that decides some of a task's questions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) message_id: String,
    pub(crate) questions: Vec<QuestionId>,
    pub(crate) is_approval: bool,
    /// What the model is told about a denial.
    pub(crate) reason: String,
}

/// What a task's run begins from. It never changes and may be large, so it is read only when the run begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) content: Content,
    /// The earlier task whose conversation the lead continues.
    pub(crate) follows: Option<RunId>,
}

pub(crate) fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
