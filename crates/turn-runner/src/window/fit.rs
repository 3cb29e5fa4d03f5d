//! How a history fits a window, and what must go if it does not.
//!
//! The window holds the fixed part (instructions, tools and task), the output, and *room* for the rest of the history.
//! Each shortening spoils the provider's cache, so it frees room for many steps.

use depute_llm::{Message, Route, sizing::count_fitting};

use super::summary::SummaryPlan;
use crate::{
    Cut, Stop, Thread,
    estimate::BYTES_PER_TOKEN,
    measure::{Measure, attachment_tokens, output_cap, overflow},
};

/// For text that no model has counted yet, which may be code or escapes.
const CAUTIOUS_BYTES_PER_TOKEN: u64 = 2;
/// Results this short are not worth the note that a cut adds.
const LEAST_CUT_BYTES: u64 = 1024;
const SHORTEST_SUMMARY_BYTES: u64 = 400;
const LONGEST_SUMMARY_BYTES: u64 = 24 << 10;

/// One thread against one model's window. Sizes are in tokens, unless their names say bytes.
pub(crate) struct Fit<'a> {
    thread: &'a Thread,
    measure: Measure,
    route: &'a Route,
    window: u64,
}

impl<'a> Fit<'a> {
    pub(crate) fn new(thread: &'a Thread, measure: Measure, route: &'a Route, window: u64) -> Self {
        Self { thread, measure, route, window }
    }

    /// Whether the window is nearly full. It fails if no shortening would do, so that a request that cannot be sent
    /// costs the history nothing.
    pub(crate) fn needs_room(&self) -> Result<bool, Stop> {
        let is_nearly_full = self.is_nearly_full();
        if is_nearly_full && self.measure.fixed() >= self.window {
            return Err(overflow(self.window, self.route));
        }
        Ok(is_nearly_full)
    }

    /// The bytes that results which are yet to come may take without being cut.
    pub(crate) fn room_for_results(&self) -> u64 {
        self.tokens_for_results(self.measure.cautious()).saturating_mul(CAUTIOUS_BYTES_PER_TOKEN)
    }

    /// The size to which the newest results must be cut, if they must.
    pub(crate) fn cut(&self) -> Option<Cut> {
        let results = self.thread.history().newest_results();
        let bytes: u64 = results.iter().map(|result| result.content.len() as u64).sum();
        let attachments = results.iter().flat_map(|result| &result.attachments);
        let costs: Vec<_> =
            attachments.map(|attachment| attachment_tokens([attachment].into_iter(), self.route)).collect();
        let tokens = bytes / CAUTIOUS_BYTES_PER_TOKEN + costs.iter().sum::<u64>();
        let allowance = self.tokens_for_results(self.measure.cautious().saturating_sub(tokens));
        // An image cannot be read in pieces, so those that fit at all come first.
        let attachments = count_fitting(costs.iter().copied(), allowance);
        let left = allowance - costs[..attachments].iter().sum::<u64>();
        let allowed = left.saturating_mul(CAUTIOUS_BYTES_PER_TOKEN).max(LEAST_CUT_BYTES);
        let reply_bytes = self.has_outsize_reply().then(|| as_size(self.room() / 8 * BYTES_PER_TOKEN));
        let cuts_something = allowed < bytes || attachments < costs.len() || reply_bytes.is_some();
        cuts_something.then_some(Cut { bytes: as_size(allowed), attachments, reply_bytes })
    }

    /// Whether the reply that the newest results answer takes half of the room, so that they could not stay beside it.
    fn has_outsize_reply(&self) -> bool {
        let history = self.thread.history();
        let reply = history.messages().iter().rfind(|message| matches!(message, Message::Assistant(_)));
        let bytes = reply.filter(|_| !history.newest_results().is_empty()).map_or(0, Message::size) as u64;
        bytes > LEAST_CUT_BYTES && bytes / BYTES_PER_TOKEN > self.room() / 2
    }

    /// How many bytes of old results and arguments to elide, if any.
    pub(crate) fn elision(&self) -> Option<usize> {
        if !self.is_nearly_full() || !self.thread.history().has_elidable() {
            return None;
        }
        let excess = self.measure.cautious().saturating_sub(self.measure.fixed() + self.room() / 2);
        Some(as_size(excess.saturating_mul(BYTES_PER_TOKEN)))
    }

    /// What to summarise, if eliding has left too little room.
    pub(crate) fn summary(&self) -> Option<SummaryPlan> {
        let room = self.room();
        if self.measure.likely() <= self.measure.fixed() + room / 4 * 3 {
            return None;
        }
        let messages = self.thread.history().messages();
        let kept = self.thread.unanswered_prompt().unwrap_or_else(|| self.messages_to_keep());
        let summary_bytes = (room / 8 * BYTES_PER_TOKEN).clamp(SHORTEST_SUMMARY_BYTES, LONGEST_SUMMARY_BYTES);
        let replaced = &messages[..messages.len() - kept];
        let has_work = replaced.iter().any(|message| matches!(message, Message::Assistant(_)));
        // The task is among those messages unless it is kept, and it stays either way.
        let task_bytes: usize = self.thread.task().iter().map(|part| part.len()).sum();
        let staying = if self.thread.unanswered_prompt().is_some() { 0 } else { task_bytes as u64 };
        let freed = (self.tokens_of(replaced) * BYTES_PER_TOKEN).saturating_sub(staying);
        let is_worth_it = has_work && freed > 2 * summary_bytes;
        // Three bytes to a token leaves a margin, and yet holds nearly all of a history that has just outgrown its room.
        let transcript_bytes =
            as_size(self.input_limit().saturating_sub(self.measure.preamble()).max(room).saturating_mul(3));
        is_worth_it.then_some(SummaryPlan { kept, transcript_bytes, summary_bytes: as_size(summary_bytes) })
    }

    /// How many messages at the end a summary leaves as they are. The last step stays if it can at all, since the agent
    /// has not read its results. Else at least what it was told after that does.
    fn messages_to_keep(&self) -> usize {
        let messages = self.thread.history().messages();
        let most = self.window.saturating_sub(self.measure.fixed()) / 4 * 3;
        let after_last_reply = messages.iter().rev().position(|message| matches!(message, Message::Assistant(_)));
        let last_step = after_last_reply.map(|count| count + 1);
        let last_told = messages.iter().rev().position(|message| !matches!(message, Message::User(_)));
        let fits = |&count: &usize| self.tokens_of(&messages[messages.len() - count..]) <= most;
        [last_step, last_told].into_iter().flatten().find(fits).unwrap_or(0)
    }

    fn tokens_of(&self, messages: &[Message]) -> u64 {
        let bytes: usize = messages.iter().map(Message::size).sum();
        bytes as u64 / BYTES_PER_TOKEN + attachment_tokens(messages.iter().flat_map(Message::attachments), self.route)
    }

    fn is_nearly_full(&self) -> bool {
        self.measure.cautious() > self.input_limit()
    }

    /// The window, less what is kept for the output: its cap, but at most a quarter.
    fn input_limit(&self) -> u64 {
        self.window - output_cap(self.route).min(self.window / 4)
    }

    /// What the history may take beside the fixed part. If that leaves little, the history and the output share it equally.
    fn room(&self) -> u64 {
        let fixed = self.measure.fixed();
        self.input_limit().saturating_sub(fixed).max(self.window.saturating_sub(fixed) / 2)
    }

    /// What is free beside `taken` tokens; but at least half of the room, since older things can give way.
    fn tokens_for_results(&self, taken: u64) -> u64 {
        self.input_limit().saturating_sub(taken).max(self.room() / 2)
    }
}

fn as_size(bytes: u64) -> usize {
    bytes.try_into().unwrap_or(usize::MAX)
}
