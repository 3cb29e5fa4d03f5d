//! The identity of one started agent.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One started agent, as opposed to the definition that it follows. It is written as 16 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AgentId(u64);

impl AgentId {
    /// A fresh id. It is unique by chance, and no secret.
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }

    /// Whether the written id begins with `prefix`, in either letter case. An empty prefix matches nothing.
    pub fn starts_with(self, prefix: &str) -> bool {
        let is_hex = (1..=16).contains(&prefix.len()) && prefix.bytes().all(|byte| byte.is_ascii_hexdigit());
        // Each digit is four bits, so the shift leaves as many digits as the prefix has.
        is_hex && u64::from_str_radix(prefix, 16) == Ok(self.0 >> (64 - 4 * prefix.len()))
    }
}

/// Text that is no whole id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an id has 16 hexadecimal digits")]
pub struct InvalidId;

impl FromStr for AgentId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        if text.len() != 16 {
            return Err(InvalidId);
        }
        u64::from_str_radix(text, 16).map(Self).map_err(|_| InvalidId)
    }
}

impl fmt::Display for AgentId {
    /// A precision shortens the id to a prefix: `{id:.8}`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(16).clamp(1, 16);
        write!(f, "{:0digits$x}", self.0 >> (64 - 4 * digits))
    }
}

impl fmt::Debug for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for AgentId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AgentId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_by_any_prefix_of_its_written_form() {
        let id: AgentId = "00a1b2c3d4e5f607".parse().unwrap();
        assert_eq!(format!("{id} {id:.4}"), "00a1b2c3d4e5f607 00a1");
        assert!(["0", "00A1", "00a1b2c3d4e5f607"].iter().all(|prefix| id.starts_with(prefix)));
        assert!(!["", "a1", "+0", "00a1b2c3d4e5f6070"].iter().any(|prefix| id.starts_with(prefix)));
    }
}
