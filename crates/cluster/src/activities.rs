//! The activities, which tell Temporal that their worker lives while the driver works.
#![allow(unreachable_pub, missing_docs, missing_debug_implementations, reason = "Temporal's macros make public items")]

use std::{pin::pin, sync::Arc, time::Duration};

use temporalio_macros::activities;
use temporalio_sdk::{
    ApplicationFailure,
    activities::{ActivityContext, ActivityError},
};
use tokio_util::sync::CancellationToken;

use crate::{Attempt, Driver, Failure, JobName, Progress, Ticket};

/// How long a worker may be silent before its runs go to another.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// Two heartbeats in a row can be lost within the timeout.
pub(crate) const HEARTBEAT_EVERY: Duration = Duration::from_secs(3);
/// A failure mostly means that the database is away, and then every run fails. Quicker retries would swamp Temporal.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct Activities(pub(crate) Arc<dyn Driver>);

#[activities]
impl Activities {
    #[activity(name = "drive")]
    pub async fn drive(self: Arc<Self>, ctx: ActivityContext, ticket: Ticket) -> Result<Progress, ActivityError> {
        let interrupt = CancellationToken::new();
        let attempt = Attempt { follows_a_failure: ctx.info().attempt > 1, interrupt: interrupt.clone() };
        with_heartbeats(&ctx, &interrupt, self.0.drive(&ticket, attempt)).await
    }

    #[activity(name = "fire")]
    pub async fn fire(self: Arc<Self>, ctx: ActivityContext, firing: (JobName, u64)) -> Result<(), ActivityError> {
        let (job, second) = firing;
        with_heartbeats(&ctx, &CancellationToken::new(), self.0.fire(&job, second)).await
    }
}

/// Sends heartbeats until `work` ends. If Temporal gives up on the activity, this fires `interrupt` and goes on
/// waiting, so that the run is stopped in good order.
async fn with_heartbeats<T>(
    ctx: &ActivityContext,
    interrupt: &CancellationToken,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, ActivityError> {
    let mut work = pin!(work);
    let result = loop {
        tokio::select! {
            result = &mut work => break result,
            () = ctx.cancelled(), if !interrupt.is_cancelled() => interrupt.cancel(),
            // The start counts as the first, so a short run costs Temporal none.
            () = tokio::time::sleep(HEARTBEAT_EVERY) => ctx.record_heartbeat(()).await?,
        }
    };
    result.map_err(|failure| {
        tracing::warn!(workflow = ctx.info().workflow_id, "{failure}; it is tried again");
        ApplicationFailure::builder(failure).next_retry_delay(PAUSE_AFTER_FAILURE).build().into()
    })
}
