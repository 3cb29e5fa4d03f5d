//! Why Temporal could not be used.

use std::{error::Error, iter};

/// Why Temporal could not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// The URL makes no sense.
    #[error("the URL of Temporal cannot be used: {0}")]
    InvalidUrl(String),
    /// Temporal is out of reach, or has refused.
    #[error("Temporal: {0}")]
    Temporal(String),
    /// Temporal has refused a job of a schedule.
    #[error("Temporal cannot keep the job `{job}` of tenant `{tenant}`: {why}")]
    Schedule {
        /// Whose it is.
        tenant: String,
        /// Its id.
        job: String,
        /// What Temporal said.
        why: String,
    },
}

impl ClusterError {
    /// Joins an error with its causes. The outermost of the SDK's messages seldom says why, and some repeat their
    /// causes.
    pub(crate) fn from_sdk(error: impl Error) -> Self {
        let mut message = error.to_string();
        for cause in iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::Temporal(message)
    }
}
