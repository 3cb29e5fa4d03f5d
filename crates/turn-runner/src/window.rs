//! Estimates a request's input without a tokenizer, and keeps it inside the context window.

use depute_llm::{History, Preamble, Route, Usage};

use crate::{Estimate, Status, Stop};

const FRAMING: u64 = Estimate::FRAMING_TOKENS;
/// What ordinary text averages. The budget assumes the worst case, one.
const BYTES_PER_TOKEN: u64 = 4;
/// The output cap of a model that nothing is known about.
const DEFAULT_OUTPUT_CAP: u64 = 8192;

/// What a model last reported, and how large the request was then.
#[derive(Debug, Default)]
pub(crate) struct Gauge {
    at_most: u64,
    likely: u64,
    size: usize,
}

impl Gauge {
    pub(crate) fn reported(usage: Usage, preamble: &Preamble, history: &History) -> Self {
        Self { at_most: usage.total(), likely: usage.input_tokens, size: preamble.size() + history.size() }
    }

    /// An upper bound on the next request's input.
    pub(crate) fn at_most(&self, preamble: &Preamble, history: &History) -> u64 {
        self.at_most.saturating_add(self.added(preamble, history) + FRAMING)
    }

    /// Elides old results if the window is nearly full, and returns the output cap that fits beside the rest.
    pub(crate) fn fit(&mut self, route: &Route, preamble: &Preamble, history: &mut History) -> Result<u64, Stop> {
        let cap = output_cap(route);
        let Some(window) = route.info.context_window.map(u64::from) else { return Ok(cap) };
        // What has not been counted yet may be code or escapes, at half the usual bytes to a token.
        let margin = |gauge: &Self, history: &History| gauge.added(preamble, history) / BYTES_PER_TOKEN + FRAMING;
        let cautious = self.likely(preamble, history).saturating_add(margin(self, history));
        if cautious.saturating_add(cap.min(window / 4)) > window {
            // Each elision spoils the provider's cache, so it frees room for many steps.
            self.elide(history, (cautious - window / 2).saturating_mul(BYTES_PER_TOKEN));
        }
        match window.saturating_sub(self.likely(preamble, history)) {
            0 => Err(exhausted(format_args!("the history does not fit the {window} tokens of {}", route.model))),
            room => Ok(cap.min(room.saturating_sub(margin(self, history)).max(room.div_ceil(4)))),
        }
    }

    /// Frees half the history, after a server said that it was too long. False if there was nothing to free.
    pub(crate) fn shrink(&mut self, history: &mut History) -> bool {
        self.elide(history, history.size() as u64 / 2)
    }

    fn elide(&mut self, history: &mut History, bytes: u64) -> bool {
        let freed = history.elide(bytes.try_into().unwrap_or(usize::MAX));
        self.size = self.size.saturating_sub(freed);
        self.likely = self.likely.saturating_sub(freed as u64 / BYTES_PER_TOKEN);
        freed > 0
    }

    fn likely(&self, preamble: &Preamble, history: &History) -> u64 {
        self.likely.saturating_add(self.added(preamble, history) / BYTES_PER_TOKEN)
    }

    fn added(&self, preamble: &Preamble, history: &History) -> u64 {
        (preamble.size() + history.size()).saturating_sub(self.size) as u64
    }
}

/// The cap that a request carries unless the window or the budget lowers it.
pub(crate) fn output_cap(route: &Route) -> u64 {
    route.info.max_output_tokens.map_or(DEFAULT_OUTPUT_CAP, u64::from)
}

/// In bytes of ordinary text.
pub(crate) fn half_of_window(route: &Route) -> u64 {
    route.info.context_window.map_or(u64::MAX, |window| window.get().saturating_mul(BYTES_PER_TOKEN / 2))
}

pub(crate) fn exhausted(why: impl ToString) -> Stop {
    Stop::new(Status::ContextExhausted, why)
}
