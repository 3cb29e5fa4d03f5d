//! Converts values to the forms that the tables hold, and back.

use std::path::{Path, PathBuf};

use depute_subagent::JournalError;
use serde::{Serialize, de::DeserializeOwned};

/// The most that a column holds, as in `depute.clamped`.
const MAX_COUNT: u64 = 1 << 60;

/// A count of tokens or nanos as a `bigint`, small enough that adding it to a sum cannot overflow.
pub(crate) fn clamped(count: u64) -> i64 {
    count.min(MAX_COUNT).cast_signed()
}

/// Paths that are equal get the same bytes.
pub(crate) fn workspace_key(folder: &Path) -> Vec<u8> {
    folder.components().collect::<PathBuf>().into_os_string().into_encoded_bytes()
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String, JournalError> {
    serde_json::to_string(value).map_err(|error| JournalError::Io(format!("a value cannot be recorded: {error}")))
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, JournalError> {
    serde_json::from_slice(json).map_err(|error| JournalError::Damaged(format!("a row cannot be read: {error}")))
}

pub(crate) fn parse_id<T: std::str::FromStr>(id: &str) -> Result<T, JournalError> {
    id.parse().map_err(|_| JournalError::Damaged(format!("{id:?} is not an id")))
}
