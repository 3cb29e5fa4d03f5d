//! What a model last counted, from which the next request is measured.

use depute_llm::{History, ModelRef, Usage};

use crate::estimate::BYTES_PER_TOKEN;

/// What a model last reported, and what it had been sent then.
#[derive(Clone, Debug)]
pub(crate) struct LastUsage {
    pub(crate) model: ModelRef,
    /// The fingerprint of the instructions and tools.
    pub(crate) briefing: u32,
    pub(crate) messages: usize,
    pub(crate) history_bytes: usize,
    /// Input and output, which the next request holds at most.
    pub(crate) total: u64,
    pub(crate) input: u64,
}

impl LastUsage {
    pub(super) fn new(model: ModelRef, usage: Usage, briefing: u32, sent: &History) -> Self {
        let messages = sent.messages().len();
        let history_bytes = sent.size();
        Self { model, briefing, messages, history_bytes, total: usage.total(), input: usage.input_tokens }
    }

    /// Takes elided text out of the likely size. The upper bound stays, since nobody knows its tokens.
    pub(super) fn forget(&mut self, freed: usize) {
        self.history_bytes = self.history_bytes.saturating_sub(freed);
        self.input = self.input.saturating_sub(freed as u64 / BYTES_PER_TOKEN);
    }
}
