//! Durations as users write them (`90s`, `30m`, `1h`), for `#[serde(with = "...")]`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de::Error};

use crate::InvalidValue;

/// Far above real use, and low enough that adding it to an instant cannot overflow.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Parses a duration of at most ten years.
pub fn parse(text: &str) -> Result<Duration, InvalidValue> {
    let parsed = humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|&length| length <= LONGEST);
    parsed.ok_or_else(|| InvalidValue(format!("`{text}` is not a duration such as \"90s\", \"30m\" or \"1h\"")))
}

/// Writes a duration so that [`parse`] reads it back.
pub fn format(duration: Duration) -> impl std::fmt::Display {
    humantime::format_duration(duration)
}

/// Serializes a duration as text.
pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format(*duration))
}

/// Deserializes a duration from text.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let unitless = |_| D::Error::custom("expected a duration in quotes and with its unit, such as \"30m\"");
    parse(&String::deserialize(deserializer).map_err(unitless)?).map_err(D::Error::custom)
}

/// Serializes and deserializes an `Option<Duration>` as text.
pub mod optional {
    use serde::Serialize;

    use super::{Deserialize, Deserializer, Duration, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Text(#[serde(with = "super")] Duration);

    /// Serializes a duration, if there is one, as text.
    pub fn serialize<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        duration.map(Text).serialize(serializer)
    }

    /// Deserializes a duration, if there is one, from text.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Text>::deserialize(deserializer)?.map(|text| text.0))
    }
}
