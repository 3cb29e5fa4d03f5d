//! The part of a thread that lasts for one turn.

use std::{collections::BTreeMap, sync::Arc};

use depute_llm::{History, ModelRef};

use super::{Purpose, Reminder, last_usage::LastUsage, repeats::Repeats};
use crate::{ResultSchema, Status};

/// Where a thread stands in its present turn. Each prompt starts it afresh.
#[derive(Clone, Debug, Default)]
pub(super) struct Turn {
    pub(super) purpose: Purpose,
    pub(super) result_schema: Option<ResultSchema>,
    /// How many messages the history had before the prompt.
    pub(super) start: usize,
    /// Its prompt is the next message.
    pub(super) awaits_prompt: bool,
    pub(super) steps: usize,
    /// The history's last reply belongs to an earlier turn, so it is no answer to this one.
    pub(super) needs_reply: bool,
    /// The model that answered last, and is asked first.
    pub(super) route: Option<ModelRef>,
    pub(super) reminders: Vec<Reminder>,
    pub(super) repeats: Repeats,
    /// The status with which the agent ends if its last reply, which its cap cut off, was the answer.
    pub(super) status_if_cut: Option<Status>,
    /// The call of the open step by which the conversation was handed off.
    pub(super) handoff: Option<String>,
    /// Answers that stand, whatever follows, each with the step that gave it.
    pub(super) reports: Vec<(usize, Arc<str>)>,
    /// Until when each tool is approved, on the clock of [`ThreadRecord::Decided`](super::ThreadRecord::Decided).
    pub(super) approved_until: BTreeMap<String, u64>,
    pub(super) summary: Option<Arc<str>>,
    /// The last thing that the model had said when a summary took its replies out of the history.
    pub(super) said_before_summary: String,
    /// How things stood before the history was shortened for a turn that may still be withdrawn.
    pub(super) before_shortening: Option<Box<Unshortened>>,
}

/// What withdrawing a turn puts back, if the history was shortened for that turn.
#[derive(Clone, Debug)]
pub(super) struct Unshortened {
    pub(super) history: History,
    pub(super) last_usage: Option<LastUsage>,
    pub(super) start: usize,
}
