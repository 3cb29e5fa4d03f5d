//! Limits on what many runs spend together, and the days that they are counted by.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

use crate::{InvalidValue, TokenLimit, Usd, keyword::keywords};

const SECONDS_A_DAY: u64 = 24 * 3600;

/// What runs may spend together in each day or month: the `[allowance]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Allowance {
    /// Input, cached input and output together.
    pub tokens: Option<TokenLimit>,
    /// Dollars. With this set, a model without a price is an error.
    pub usd: Option<Usd>,
    /// How often it starts afresh.
    pub per: Period,
}

impl Allowance {
    /// This many tokens in each period.
    pub fn tokens(count: u64, per: Period) -> Self {
        Self { tokens: Some(TokenLimit(count)), usd: None, per }
    }

    /// This many dollars in each period.
    pub fn usd(amount: Usd, per: Period) -> Self {
        Self { tokens: None, usd: Some(amount), per }
    }
}

keywords! {
    /// A stretch of the calendar, in UTC.
    #[non_exhaustive]
    pub enum Period {
        /// From midnight.
        Day = "day",
        /// From midnight on the first.
        Month = "month",
    }
}

impl Period {
    /// The first day of the period that holds `day`.
    pub fn start(self, day: Day) -> Day {
        match self {
            Self::Day => day,
            // A day that is written as its month alone is read back as the first of that month.
            Self::Month => format!("{day:.7}").parse().unwrap_or(day),
        }
    }
}

/// A day in UTC, from 1970 to 9999. It is written `2027-01-31`, and a precision of 7 shortens that to the month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Day(u32);

impl Day {
    /// The number of 31 December 9999, the last day that can be written.
    const LAST: u32 = 2_932_896;

    /// The day of a time in milliseconds since the Unix epoch.
    pub fn of(milliseconds: u64) -> Self {
        Self::from_number((milliseconds / 1000 / SECONDS_A_DAY).try_into().unwrap_or(u32::MAX))
    }

    /// The present day.
    pub fn today() -> Self {
        Self::of(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() * 1000)
    }

    /// The day that is this many after 1 January 1970.
    pub fn from_number(days: u32) -> Self {
        Self(days.min(Self::LAST))
    }

    /// How many days after 1 January 1970 it is.
    pub fn number(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let midnight = UNIX_EPOCH + Duration::from_secs(u64::from(self.0) * SECONDS_A_DAY);
        let time = humantime::format_rfc3339_seconds(midnight).to_string();
        f.pad(time.split('T').next().unwrap_or_default())
    }
}

/// A month alone, such as `2027-01`, stands for its first day.
impl FromStr for Day {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim();
        let first = if text.matches('-').count() == 1 { "-01" } else { "" };
        let midnight = humantime::parse_rfc3339(&format!("{text}{first}T00:00:00Z")).ok();
        let since_epoch = midnight.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let invalid = || InvalidValue(format!("`{text}` is not a day such as 2027-01-31, or a month such as 2027-01"));
        since_epoch.map(|time| Self::of(time.as_secs() * 1000)).ok_or_else(invalid)
    }
}

impl From<Day> for String {
    fn from(day: Day) -> Self {
        day.to_string()
    }
}

impl TryFrom<String> for Day {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn every_day_reads_back_and_its_month_starts_on_the_first() {
        for day in (0..Day::LAST).step_by(97).chain([Day::LAST]).map(Day::from_number) {
            assert_eq!(day.to_string().parse(), Ok(day));
            assert_eq!(Period::Month.start(day).to_string(), format!("{day:.7}-01"));
        }
        assert_eq!(Day::of(1_709_251_199_999).to_string(), "2024-02-29");
        assert!(
            ["2027-02-30", "2027", "soon", "1969-12-31", "２０２７-01"].iter().all(|text| text.parse::<Day>().is_err())
        );
    }

    #[test]
    fn an_allowance_needs_a_period_and_a_limit() {
        let error = |text: &str| text.parse::<Settings>().unwrap_err().to_string();
        assert!(error("[allowance]\nusd = 5").contains("`per`"));
        assert!(error("[allowance]\nper = 'day'").contains("`tokens`"));
        assert!(error("[allowance]\nusd = 5\nper = 'week'").contains("month"));
        let settings: Settings = "[allowance]\ntokens = 5\nper = 'Month'".parse().unwrap();
        assert_eq!(settings.allowance, Some(Allowance::tokens(5, Period::Month)));
    }
}
