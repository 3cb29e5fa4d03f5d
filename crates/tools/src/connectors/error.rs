//! The error of a connector's start and of its login.

use std::fmt::Display;

const AT_START: &str = "did not start: ";

/// Why a connector's tools cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[error("the connector `{name}` {reason}{}", self.quoted_stderr())]
pub struct ConnectorError {
    /// The connector's name in the settings.
    pub name: String,
    /// What went wrong.
    pub reason: String,
    /// The end of the server's standard error. It may hold secrets, so it is for the user and not for a model.
    pub stderr: Option<String>,
}

impl ConnectorError {
    /// What went wrong, for a sentence that has already named the connector and said that it is not there.
    pub fn cause(&self) -> String {
        let cause = self.reason.strip_prefix(AT_START).map_or_else(|| format!("it {}", self.reason), str::to_owned);
        cause + &self.quoted_stderr()
    }

    fn quoted_stderr(&self) -> String {
        self.stderr.as_ref().map(|text| format!("; it said {text:?}")).unwrap_or_default()
    }

    pub(super) fn at_start(name: &str, cause: impl Display) -> Self {
        Self::new(name, format!("{AT_START}{cause}"))
    }

    pub(super) fn new(name: &str, reason: impl Into<String>) -> Self {
        Self { name: name.into(), reason: reason.into(), stderr: None }
    }

    pub(super) fn unknown(name: &str) -> Self {
        Self::new(name, "is not in the settings")
    }
}
