//! What was spent, in three figures that are kept apart: what providers reported, an estimate of what they did not,
//! and the bound that budgets hold.

use std::{iter::Sum, ops::AddAssign};

use depute_config::{Price, Usd};
use depute_llm::Usage;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Tokens, and what they cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    /// The tokens.
    pub usage: Usage,
    /// Their cost, with any fees. `None` if some of them had no price.
    pub cost_usd: Option<Usd>,
}

impl Charge {
    /// Nothing.
    pub const ZERO: Self = Self { usage: Usage::new(0, 0), cost_usd: Some(Usd::ZERO) };

    /// What `usage` costs at `price`. No tokens cost nothing, even without a price.
    pub fn priced(usage: Usage, price: Option<&Price>) -> Self {
        if usage.total() == 0 { Self::ZERO } else { Self { usage, cost_usd: price.map(|price| usage.cost(price)) } }
    }

    /// Adds a fee, if the cost is known at all.
    pub(crate) fn plus_fee(self, fee: Usd) -> Self {
        Self { cost_usd: self.cost_usd.map(|cost| cost + fee), ..self }
    }

    fn minus(self, other: Self) -> Self {
        let all = self.usage;
        let part = other.usage;
        let usage = Usage {
            input_tokens: all.input_tokens.saturating_sub(part.input_tokens),
            output_tokens: all.output_tokens.saturating_sub(part.output_tokens),
            cache_read_tokens: all.cache_read_tokens.saturating_sub(part.cache_read_tokens),
            cache_write_tokens: all.cache_write_tokens.saturating_sub(part.cache_write_tokens),
        };
        let costs = self.cost_usd.zip(other.cost_usd);
        Self { usage, cost_usd: costs.map(|(all, part)| Usd::from_nanos(all.nanos().saturating_sub(part.nanos()))) }
    }
}

impl AddAssign for Charge {
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        self.cost_usd = self.cost_usd.zip(other.cost_usd).map(|(a, b)| a + b);
    }
}

impl Sum for Charge {
    fn sum<I: Iterator<Item = Self>>(charges: I) -> Self {
        let mut total = Self::ZERO;
        for charge in charges {
            total += charge;
        }
        total
    }
}

/// The cost of one attempt at a request, or of many.
///
/// Its JSON has the [total](Self::total) as `usage` and `cost_usd`, then `estimated` and `max_cost_usd`. Unless it
/// [is exact](Self::is_exact), `reported`, `estimate` and `bound` follow. If it [is incomplete](Self::is_incomplete),
/// `incomplete` is set, and `max_cost_usd` is `null`. So is `usage` then, unless some tokens are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spending {
    reported: Charge,
    estimate: Charge,
    bound: Charge,
    /// How many turns of external agents spent more than they reported.
    gaps: u32,
}

impl Spending {
    /// Nothing.
    pub const ZERO: Self = Self::exact(Charge::ZERO);

    /// Spending of which all was reported.
    pub const fn exact(reported: Charge) -> Self {
        Self { reported, estimate: Charge::ZERO, bound: reported, gaps: 0 }
    }

    /// Spending from its three figures. The bound is on the whole, so it includes what was reported.
    pub const fn new(reported: Charge, estimate: Charge, bound: Charge) -> Self {
        Self { reported, estimate, bound, gaps: 0 }
    }

    /// Notes that an external agent spent more than this, which it did not report and nobody can estimate.
    #[must_use]
    pub const fn and_unreported(self) -> Self {
        Self { gaps: self.gaps.saturating_add(1), ..self }
    }

    /// Whether an external agent spent more than it reported. All three figures then hold only what is known.
    pub const fn is_incomplete(&self) -> bool {
        self.gaps > 0
    }

    /// The tokens of the [total](Self::total), unless they are [incomplete](Self::is_incomplete) and none is known.
    pub fn known_usage(&self) -> Option<Usage> {
        Some(self.total().usage).filter(|usage| usage.total() > 0 || !self.is_incomplete())
    }

    /// What providers reported.
    pub const fn reported(&self) -> Charge {
        self.reported
    }

    /// What the rest probably cost, going by the bytes that were sent and received.
    pub const fn estimate(&self) -> Charge {
        self.estimate
    }

    /// The most that it can all have cost. This is what counts against a budget.
    pub const fn bound(&self) -> Charge {
        self.bound
    }

    /// The best figure: what was reported and what is estimated, together.
    pub fn total(&self) -> Charge {
        let mut total: Charge = [self.reported, self.estimate].into_iter().sum();
        // That nothing was reported does not mean that it was free.
        total.cost_usd.take_if(|cost| self.is_incomplete() && *cost == Usd::ZERO);
        total
    }

    /// Whether the total holds an estimate.
    pub fn is_estimated(&self) -> bool {
        self.estimate != Charge::ZERO
    }

    /// Whether all was reported, and believably.
    pub fn is_exact(&self) -> bool {
        *self == Self::exact(self.reported)
    }

    /// What was added after this sum stood at `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            reported: self.reported.minus(earlier.reported),
            estimate: self.estimate.minus(earlier.estimate),
            bound: self.bound.minus(earlier.bound),
            gaps: self.gaps.saturating_sub(earlier.gaps),
        }
    }
}

impl AddAssign for Spending {
    fn add_assign(&mut self, other: Self) {
        self.reported += other.reported;
        self.estimate += other.estimate;
        self.bound += other.bound;
        self.gaps = self.gaps.saturating_add(other.gaps);
    }
}

impl Sum for Spending {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::ZERO;
        for part in parts {
            total += part;
        }
        total
    }
}

#[derive(Serialize, Deserialize)]
struct SpendingJson {
    usage: Option<Usage>,
    cost_usd: Option<Usd>,
    estimated: bool,
    max_cost_usd: Option<Usd>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reported: Option<Charge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimate: Option<Charge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bound: Option<Charge>,
}

impl Serialize for Spending {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unless_exact = |figure| (!self.is_exact()).then_some(figure);
        let json = SpendingJson {
            usage: self.known_usage(),
            cost_usd: self.total().cost_usd,
            estimated: self.is_estimated(),
            max_cost_usd: self.bound.cost_usd.filter(|_| !self.is_incomplete()),
            incomplete: self.is_incomplete(),
            reported: unless_exact(self.reported),
            estimate: unless_exact(self.estimate),
            bound: unless_exact(self.bound),
        };
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Spending {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match SpendingJson::deserialize(deserializer)? {
            SpendingJson {
                reported: Some(reported), estimate: Some(estimate), bound: Some(bound), incomplete, ..
            } => Self { reported, estimate, bound, gaps: incomplete.into() },
            SpendingJson { usage, cost_usd, .. } => Self::exact(Charge { usage: usage.unwrap_or_default(), cost_usd }),
        })
    }
}
