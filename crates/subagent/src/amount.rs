//! Tokens and money together, as budgets and allowances count them.

use depute_config::{TokenLimit, Usd};
use depute_turn_runner::{Charge, Estimate};

/// A cap lower than this leaves no room for a useful reply.
pub(crate) const LEAST_OUTPUT: u64 = 32;

/// Tokens, and billionths of a dollar. What has no price counts as no money. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// Input, cached input and output together.
    pub tokens: u64,
    /// Billionths of a dollar.
    pub nanos: u64,
}

impl Amount {
    pub(crate) const UNLIMITED: Self = Self { tokens: u64::MAX, nanos: u64::MAX };

    /// The limit that a budget or an allowance sets with these.
    pub(crate) fn limit(tokens: Option<TokenLimit>, usd: Option<Usd>) -> Self {
        Self { tokens: tokens.unwrap_or(TokenLimit::UNLIMITED).0, nanos: usd.map_or(u64::MAX, Usd::nanos) }
    }

    /// The sum of each part.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), nanos: self.nanos.saturating_add(other.nanos) }
    }

    /// The difference of each part, which is never less than nothing.
    #[must_use]
    pub(crate) fn minus(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_sub(other.tokens), nanos: self.nanos.saturating_sub(other.nanos) }
    }

    /// Whether neither part is more than `other`'s.
    pub fn fits(self, other: Self) -> bool {
        self.tokens <= other.tokens && self.nanos <= other.nanos
    }

    /// Whether it has no tokens, or no money.
    pub(crate) fn lacks_a_part(self) -> bool {
        self.tokens == 0 || self.nanos == 0
    }

    /// The lower of each part.
    pub(crate) fn within(self, other: Self) -> Self {
        Self { tokens: self.tokens.min(other.tokens), nanos: self.nanos.min(other.nanos) }
    }

    pub(crate) fn divided_by(self, parts: u64) -> Self {
        Self { tokens: self.tokens / parts, nanos: self.nanos / parts }
    }

    /// How many output tokens this pays for, after the input and the fees.
    pub(crate) fn room(self, estimate: &Estimate<'_>) -> u64 {
        let input = Self::from(estimate.bound(0));
        // Without this test, a model whose output is free would seem to have room.
        if input.nanos > self.nanos {
            return 0;
        }
        let output_price = estimate.price.unwrap_or_default().output;
        self.minus(input).buys(output_price)
    }

    /// How much more input than the estimate's this pays for.
    pub(crate) fn headroom(self, estimate: &Estimate<'_>) -> u64 {
        let planned = estimate.bound(estimate.output_tokens).into();
        self.minus(planned).buys(estimate.dearest_price().unwrap_or_default().input)
    }

    /// Whether half of this has room for the estimate's input and fees, as many times as there are sharers.
    pub(crate) fn has_share_for(self, estimate: &Estimate<'_>, sharers: u64) -> bool {
        self.divided_by(2).divided_by(sharers).room(estimate) > 0
    }

    /// How many tokens this pays for, if a million cost `price`.
    pub(crate) fn buys(self, price: Usd) -> u64 {
        let affordable = (u128::from(self.nanos) * 1_000_000).checked_div(price.nanos().into());
        // Money sets no limit on what is free, or where it pays for more than can be counted.
        let affordable = affordable.and_then(|tokens| u64::try_from(tokens).ok()).unwrap_or(u64::MAX);
        self.tokens.min(affordable)
    }
}

impl From<Charge> for Amount {
    fn from(charge: Charge) -> Self {
        Self { tokens: charge.usage.total(), nanos: charge.cost_usd.unwrap_or_default().nanos() }
    }
}
