//! What a journal holds of an external agent's turn. Its prompts and its answers are messages like any other's.

use std::sync::Arc;

use depute_config::Usd;
use depute_llm::ToolCall;
use depute_turn_runner::Spending;
use serde::{Deserialize, Serialize};

use crate::format;

/// One thing that an external agent has done. Its serialized form is part of the journal's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExternalStep {
    /// It is about to be given its prompt.
    Began {
        /// The session by which a later process can continue it, if it keeps one.
        session: Option<Arc<str>>,
        /// Whether that session has nothing in it yet.
        is_new: bool,
    },
    /// It has made this call. The arguments are cut short.
    Called(#[serde(with = "format")] ToolCall),
    /// It has reported spending, or has failed to.
    Spent {
        /// What is added to its record.
        #[serde(with = "format")]
        charge: Spending,
        /// What it says that its whole session has cost, if that is what it reported.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        session_cost: Option<Usd>,
    },
    /// Its process is gone, whether or not it has answered.
    Returned,
}
