//! Estimates a request's input without a tokenizer, and keeps it inside the context window.

use depute_llm::{History, ModelRef, Route, Usage};

use crate::{Estimate, Status, Stop};

const FRAMING: u64 = Estimate::FRAMING_TOKENS;
/// What ordinary text averages. The budget assumes the worst case, one.
const BYTES_PER_TOKEN: u64 = 4;
/// The output cap of a model that nothing is known about.
const DEFAULT_OUTPUT_CAP: u64 = 8192;

/// What a model last reported, and what it had been sent then.
#[derive(Clone, Debug)]
pub(crate) struct LastUsage {
    model: ModelRef,
    /// The fingerprint of the instructions and tools.
    briefing: u32,
    history_bytes: usize,
    /// Input and output, which the next request holds at most.
    total: u64,
    input: u64,
}

impl LastUsage {
    pub(crate) fn new(model: ModelRef, usage: Usage, briefing: u32, history_bytes: usize) -> Self {
        Self { model, briefing, history_bytes, total: usage.total(), input: usage.input_tokens }
    }

    /// Takes elided results out of the likely size. The upper bound stays, since nobody knows their tokens.
    pub(crate) fn forget(&mut self, freed: usize) {
        self.history_bytes = self.history_bytes.saturating_sub(freed);
        self.input = self.input.saturating_sub(freed as u64 / BYTES_PER_TOKEN);
    }
}

/// The size of the next request to one model: what that model has counted, and the bytes that it has not.
pub(crate) struct Measure<'a> {
    history: &'a History,
    counted_at_most: u64,
    counted_likely: u64,
    new_bytes: u64,
}

impl<'a> Measure<'a> {
    pub(crate) fn new(
        last: Option<&LastUsage>,
        model: &ModelRef,
        briefing: u32,
        preamble_bytes: usize,
        history: &'a History,
    ) -> Self {
        // Another model counts tokens in its own way.
        let Some(last) = last.filter(|last| last.model == *model) else {
            let new_bytes = (preamble_bytes + history.size()) as u64;
            return Self { history, counted_at_most: 0, counted_likely: 0, new_bytes };
        };
        let new_preamble = if last.briefing == briefing { 0 } else { preamble_bytes };
        let new_bytes = (new_preamble + history.size().saturating_sub(last.history_bytes)) as u64;
        Self { history, counted_at_most: last.total, counted_likely: last.input, new_bytes }
    }

    /// An upper bound on the input.
    pub(crate) fn at_most(&self) -> u64 {
        self.counted_at_most.saturating_add(self.new_bytes + FRAMING)
    }

    /// How many bytes of old results to elide, if the window is nearly full. It fails if eliding them all would not
    /// do, so that a request that cannot be sent costs the history nothing.
    pub(crate) fn excess(&self, route: &Route) -> Result<Option<usize>, Stop> {
        let Some(window) = route.info.context_window.map(u64::from) else { return Ok(None) };
        let cautious = self.likely().saturating_add(self.margin());
        if cautious.saturating_add(output_cap(route).min(window / 4)) <= window {
            return Ok(None);
        }
        let elidable = self.history.elidable() as u64;
        if self.likely().saturating_sub(elidable / BYTES_PER_TOKEN) >= window {
            return Err(overflow(window, route));
        }
        // Each elision spoils the provider's cache, so it frees room for many steps.
        let wanted = (cautious - window / 2).saturating_mul(BYTES_PER_TOKEN);
        Ok((elidable > 0).then(|| wanted.try_into().unwrap_or(usize::MAX)))
    }

    /// The output cap that fits the window beside the input.
    pub(crate) fn output_cap(&self, route: &Route) -> Result<u64, Stop> {
        let cap = output_cap(route);
        let Some(window) = route.info.context_window.map(u64::from) else { return Ok(cap) };
        match window.saturating_sub(self.likely()) {
            0 => Err(overflow(window, route)),
            room => Ok(cap.min(room.saturating_sub(self.margin()).max(room.div_ceil(4)))),
        }
    }

    fn likely(&self) -> u64 {
        self.counted_likely.saturating_add(self.new_bytes / BYTES_PER_TOKEN)
    }

    /// What has not been counted yet may be code or escapes, at half the usual bytes to a token.
    fn margin(&self) -> u64 {
        self.new_bytes / BYTES_PER_TOKEN + FRAMING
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

fn overflow(window: u64, route: &Route) -> Stop {
    exhausted(format_args!("the history does not fit the {window} tokens of {}", route.model))
}
