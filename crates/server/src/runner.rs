//! How the API hands a task to whatever runs it.

use async_trait::async_trait;

use crate::{error::Error, task::Task};

/// Decides when and where tasks are [driven](crate::drive::drive).
#[async_trait]
pub(crate) trait Runner: Send + Sync {
    /// Sees to it that the task is driven after this call, also if it is being driven now, and again until that gives
    /// `Done` or `Parked`. It does not wait for that.
    ///
    /// A submission, a decision and a cancellation are each first stored in the task, and then told in this way. So to
    /// call it once too often does no harm. A task that is to be cancelled should not wait for its tenant's turn.
    async fn wake(&self, task: &Task) -> Result<(), Error>;
}
