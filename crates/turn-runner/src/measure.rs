//! Estimates a request's input without a tokenizer.

use depute_llm::{Attachment, Message, Route};

use crate::{Estimate, Status, Stop, Thread, estimate::BYTES_PER_TOKEN};

const FRAMING: u64 = Estimate::FRAMING_TOKENS;
/// The output cap of a model that nothing is known about.
const DEFAULT_OUTPUT_CAP: u64 = 8192;

/// The size of the next request to one model: what that model has counted, and what it has not.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Measure {
    /// The input and output of the model's last request, all of which the next may hold.
    counted_at_most: u64,
    /// The input of that request alone.
    counted_likely: u64,
    /// The text that has been added since.
    new_bytes: u64,
    /// The tokens of the attachments that it has not counted.
    new_attachments_at_most: u64,
    new_attachments_likely: u64,
    /// The likely tokens of what no shortening removes: the instructions, the tools and the task.
    fixed: u64,
    /// The part of `fixed` that is not the task.
    preamble: u64,
}

impl Measure {
    /// For a request whose preamble has this size and this fingerprint.
    pub(crate) fn of(thread: &Thread, route: &Route, preamble_bytes: usize, briefing: u32) -> Self {
        let history = thread.history();
        let task = thread.task();
        let task_bytes: usize = task.iter().map(|part| part.len()).sum();
        let task_attachments = attachment_tokens(task.iter().flat_map(|part| part.attachments()), route);
        let fixed = (preamble_bytes + task_bytes) as u64 / BYTES_PER_TOKEN + task_attachments;

        // Another model counts tokens in its own way.
        let last = thread.last_usage().filter(|last| last.model == route.model);
        let counted_bytes = last.map_or(0, |last| last.history_bytes);
        let new_preamble = if last.is_some_and(|last| last.briefing == briefing) { 0 } else { preamble_bytes };
        let new_messages = history.messages().get(last.map_or(0, |last| last.messages)..).unwrap_or_default();
        // Most histories have no attachment, and need not be searched for any.
        let new_messages = if history.has_attachments() { new_messages } else { &[] };
        let new_attachments = || new_messages.iter().flat_map(Message::attachments);
        let at_most = |attachment| route.endpoint.provider().attachment_tokens(&route.model, attachment);
        Self {
            counted_at_most: last.map_or(0, |last| last.total),
            counted_likely: last.map_or(0, |last| last.input),
            new_bytes: (new_preamble + history.size().saturating_sub(counted_bytes)) as u64,
            new_attachments_at_most: new_attachments().map(at_most).sum(),
            new_attachments_likely: attachment_tokens(new_attachments(), route),
            fixed,
            preamble: preamble_bytes as u64 / BYTES_PER_TOKEN,
        }
    }

    /// For this many bytes of text that no model has seen.
    pub(crate) fn of_text(bytes: usize) -> Self {
        Self { new_bytes: bytes as u64, ..Self::default() }
    }

    /// An upper bound on the input.
    pub(crate) fn at_most(&self) -> u64 {
        self.counted_at_most.saturating_add(self.new_bytes + self.new_attachments_at_most + FRAMING)
    }

    /// What the input probably is.
    pub(crate) fn likely(&self) -> u64 {
        self.counted_likely.saturating_add(self.new_bytes / BYTES_PER_TOKEN + self.new_attachments_likely)
    }

    /// What the input is if the text that has not been counted is code or escapes, at half the usual bytes to a token.
    pub(crate) fn cautious(&self) -> u64 {
        self.likely().saturating_add(self.new_bytes / BYTES_PER_TOKEN + FRAMING)
    }

    pub(crate) fn fixed(&self) -> u64 {
        self.fixed
    }

    pub(crate) fn preamble(&self) -> u64 {
        self.preamble
    }

    /// A window to try after a server has turned this input away: one with a quarter less of what can be shortened.
    pub(crate) fn smaller_window(&self) -> u64 {
        self.fixed + self.likely().saturating_sub(self.fixed) / 4 * 3 + 1
    }

    /// The output cap that fits the window beside the input.
    pub(crate) fn output_cap(&self, route: &Route) -> Result<u64, Stop> {
        let cap = output_cap(route);
        let Some(window) = route.context_window() else { return Ok(cap) };
        let likely_room = window.saturating_sub(self.likely());
        if likely_room == 0 {
            return Err(overflow(window, route));
        }
        // The cautious figure may leave nothing, and yet the request probably fits.
        let cautious_room = window.saturating_sub(self.cautious());
        Ok(cap.min(cautious_room.max(likely_room.div_ceil(4))))
    }
}

/// The tokens that these probably take of the model's window. Only a budget goes by the most that they could take.
pub(crate) fn attachment_tokens<'a>(attachments: impl Iterator<Item = &'a Attachment>, route: &Route) -> u64 {
    attachments.map(|attachment| route.endpoint.provider().likely_attachment_tokens(&route.model, attachment)).sum()
}

/// The cap that a request carries unless the window or the budget lowers it.
pub(crate) fn output_cap(route: &Route) -> u64 {
    route.info.max_output_tokens.map_or(DEFAULT_OUTPUT_CAP, u64::from)
}

pub(crate) fn exhausted(why: impl ToString) -> Stop {
    Stop::new(Status::ContextExhausted, why)
}

pub(crate) fn overflow(window: u64, route: &Route) -> Stop {
    exhausted(format_args!("the instructions and the task do not fit the {window} tokens of {}", route.model))
}
