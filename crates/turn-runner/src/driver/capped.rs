//! What follows from a reply that its output cap cut off.

use depute_llm::{Finish, LlmError, LlmErrorKind, Reply, Route};

use super::Surroundings;
use crate::{Status, Stop, TurnEvent, measure::output_cap};

/// A share below this would cut nearly every reply.
pub(super) const LEAST_SHARE: u64 = 256;
/// How much larger a cap is asked for after a cut. The cut replies then cost at most a third of the last cap.
const CAP_GROWTH: u64 = 4;

/// A reply, with the cap that it was given and the one that its request would have liked.
pub(super) struct Capped {
    pub(super) reply: Reply,
    pub(super) cap: u64,
    pub(super) wanted_cap: u64,
}

impl Capped {
    pub(super) fn was_cut_by_budget(&self) -> bool {
        self.reply.finish == Finish::Cut && self.cap < self.wanted_cap
    }

    /// A cap that is only a little larger would most likely pay for a second cut.
    pub(super) fn is_worth_repeating_with(&self, cap: u64) -> bool {
        cap >= (self.cap + self.cap / 2).min(self.wanted_cap)
    }

    /// The cap to insist on next. It grows after a cut, and falls again as replies get shorter.
    pub(super) fn next_needed_cap(&self, need: u64) -> u64 {
        if self.was_cut_by_budget() {
            return self.cap.saturating_mul(CAP_GROWTH);
        }
        let used = self.reply.usage.map_or(need, |usage| usage.output_tokens.saturating_mul(2));
        used.clamp(LEAST_SHARE, need.max(LEAST_SHARE))
    }

    /// Says that this reply, and any of it that was streamed, is void.
    pub(super) async fn announce_void(&self, around: &Surroundings<'_>, route: &Route) -> Result<(), Stop> {
        let message = format!("its share of the budget cut the reply at {} tokens; asking again with more", self.cap);
        let error = LlmError::new(LlmErrorKind::Transient, message);
        around.hooks.record(TurnEvent::AttemptFailed(&route.model, &error)).await
    }

    /// The status of an agent whose answer this is. It depends on what set the cap.
    pub(super) fn status_if_cut(&self, route: &Route) -> Status {
        if self.cap < self.wanted_cap {
            Status::BudgetExhausted
        } else if self.cap < output_cap(route) {
            Status::ContextExhausted
        } else {
            Status::Failed
        }
    }
}
