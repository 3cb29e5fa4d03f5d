//! Reads lines of bash, for the rules on commands and for finding the scripts that a line runs.

pub(crate) mod parse;
pub(crate) mod wrappers;

/// Linux takes no argument above 128 KiB.
pub(crate) const MAX_COMMAND_BYTES: usize = 120 << 10;
