//! What can be wrong after an attempt to apply.

use std::fmt::Display;

/// One thing that was wrong after an attempt.
pub(super) struct Flaw {
    pub(super) kind: &'static str,
    pub(super) detail: String,
}

impl Flaw {
    pub(super) fn new(kind: &'static str, detail: impl Display) -> Self {
        Self { kind, detail: detail.to_string() }
    }
}
