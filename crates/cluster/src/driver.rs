//! What a worker does when Temporal hands it a run or a schedule's firing.

use std::error::Error;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// Names a run. It is all that Temporal learns of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// Whose it is. Tenants take turns.
    pub tenant: String,
    /// Its id, which is also that of its workflow.
    pub run: String,
}

/// Names a job of a tenant's schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobName {
    /// Whose it is.
    pub tenant: String,
    /// Its id within that tenant's schedule.
    pub job: String,
}

/// One worker's turn at a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Whether the attempt before failed or fell silent. Its worker may still be alive, and must be fenced out.
    pub follows_a_failure: bool,
    /// Fires if Temporal has given up on this attempt. Another follows, so the run must be interrupted, not cancelled.
    pub interrupt: CancellationToken,
}

/// How an attempt ended. Its serialized form is in workflows' histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// The run is done or parked. Nothing more happens until it is [woken](crate::Cluster::wake).
    Stopped,
    /// It was interrupted, and goes on at once on any worker.
    Moved,
    /// It may not begin yet. It is tried again when it is woken, or else after some minutes.
    Deferred,
}

/// Why an attempt failed. Another follows after a few seconds, however often that takes. Temporal stores the message.
pub type Failure = Box<dyn Error + Send + Sync>;

/// Does a worker's work. A worker can die at any point, so each method must be safe to call again.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Takes a run as far as it can go.
    async fn drive(&self, ticket: &Ticket, attempt: Attempt) -> Result<Progress, Failure>;

    /// Submits the run of one firing. `second` is its Unix time, and is the same if the call is repeated.
    async fn fire(&self, job: &JobName, second: u64) -> Result<(), Failure>;
}
