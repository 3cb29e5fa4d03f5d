//! Limits on tokens, money and time.

use std::{fmt, ops, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::InvalidValue;

/// What a run, or one agent with its descendants, may spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// Input, cached input and output together. Unset, a run gets [`Budget::RUN_TOKENS`] and an agent no limit of
    /// its own.
    pub tokens: Option<TokenLimit>,
    /// Dollars. With this set, a model without a price is an error.
    pub usd: Option<Usd>,
    /// Time on the clock for a run, and working time for an agent.
    #[serde(with = "crate::duration::optional")]
    pub time: Option<Duration>,
}

impl Budget {
    /// The token limit of a run that sets none.
    pub const RUN_TOKENS: u64 = 20_000_000;

    /// A budget of this many tokens.
    pub fn tokens(count: u64) -> Self {
        Self { tokens: Some(TokenLimit(count)), ..Self::default() }
    }

    /// These limits, and those of `other` where these have none.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { tokens: self.tokens.or(other.tokens), usd: self.usd.or(other.usd), time: self.time.or(other.time) }
    }

    /// Each limit at the lower of the two values. One that is set is stricter than one that is not.
    #[must_use]
    pub fn stricter(self, other: Self) -> Self {
        // `None` is less than any `Some`, so each side's gaps are filled from the other first.
        let own = self.or(other);
        let others = other.or(self);
        Self { tokens: own.tokens.min(others.tokens), usd: own.usd.min(others.usd), time: own.time.min(others.time) }
    }
}

/// A number of tokens, or `"unlimited"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "WrittenLimit")]
pub struct TokenLimit(pub u64);

impl TokenLimit {
    /// No limit.
    pub const UNLIMITED: Self = Self(u64::MAX);
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number of tokens, or \"unlimited\"")]
enum WrittenLimit {
    Count(u64),
    Word(String),
}

impl TryFrom<WrittenLimit> for TokenLimit {
    type Error = InvalidValue;

    fn try_from(written: WrittenLimit) -> Result<Self, InvalidValue> {
        match written {
            WrittenLimit::Count(count) => Ok(Self(count)),
            WrittenLimit::Word(word) if word.eq_ignore_ascii_case("unlimited") => Ok(Self::UNLIMITED),
            WrittenLimit::Word(word) => Err(InvalidValue::not_one_of(&word, &["a whole number", "unlimited"])),
        }
    }
}

/// An amount of US dollars, held in billionths so that sums are exact. It is written as a number of dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "f64", try_from = "f64")]
pub struct Usd(u64);

impl Usd {
    /// No money.
    pub const ZERO: Self = Self(0);

    /// From billionths of a dollar.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// In billionths of a dollar.
    pub const fn nanos(self) -> u64 {
        self.0
    }

    /// So many percent of this, rounded up.
    #[must_use]
    pub fn percent(self, percent: u64) -> Self {
        self.scaled(percent, 100)
    }

    /// What `tokens` cost if a million cost `self`, rounded up.
    #[must_use]
    pub fn for_tokens(self, tokens: u64) -> Self {
        self.scaled(tokens, 1_000_000)
    }

    fn scaled(self, numerator: u64, denominator: u128) -> Self {
        let nanos = (u128::from(self.0) * u128::from(numerator)).div_ceil(denominator);
        Self(nanos.try_into().unwrap_or(u64::MAX))
    }
}

impl ops::Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> Self {
        usd.0 as f64 / 1e9
    }
}

impl TryFrom<f64> for Usd {
    type Error = InvalidValue;

    fn try_from(dollars: f64) -> Result<Self, InvalidValue> {
        if dollars.is_finite() && dollars >= 0.0 {
            Ok(Self((dollars * 1e9).round() as u64))
        } else {
            Err(InvalidValue(format!("`{dollars}` is not an amount of dollars")))
        }
    }
}

impl FromStr for Usd {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let dollars = text.trim_start_matches('$').parse::<f64>();
        dollars.map_err(|_| InvalidValue(format!("`{text}` is not an amount of dollars")))?.try_into()
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("${:.4}", f64::from(*self)))
    }
}
