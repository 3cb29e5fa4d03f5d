//! Where an external agent stands, by its records.

use std::sync::Arc;

use depute_config::Usd;

/// What a later turn of an external agent needs to know of the earlier ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct External {
    pub(crate) session: Option<Arc<str>>,
    /// What it last said that this session has cost.
    pub(crate) session_cost: Usd,
    /// Whether it has ever reported a cost.
    pub(crate) reports_cost: bool,
    /// Its process has a prompt, and would lose work if it were stopped now.
    pub(crate) is_working: bool,
    pub(crate) last_prompt: LastPrompt,
}

/// What became of the last prompt that it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LastPrompt {
    #[default]
    Answered,
    /// It may have done any part of it, so only its own session can safely go on.
    InDoubt,
    /// It is in doubt, but someone has asked for the agent to go on in any case.
    Retried,
}

impl External {
    pub(super) fn begin(&mut self, session: Option<Arc<str>>, is_new: bool) {
        self.session = session;
        if is_new {
            self.session_cost = Usd::ZERO;
        }
        self.is_working = true;
        self.last_prompt = LastPrompt::InDoubt;
    }

    pub(super) fn note_cost(&mut self, session_cost: Usd) {
        self.session_cost = session_cost;
        self.reports_cost = true;
    }

    pub(super) fn retry(&mut self) {
        if self.last_prompt == LastPrompt::InDoubt {
            self.last_prompt = LastPrompt::Retried;
        }
    }
}
