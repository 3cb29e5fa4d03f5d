//! The workflows: one for each run that has work to do, and one for each firing of a schedule.
//!
//! Temporal replays them from their histories. A change to the order of their steps needs `ctx.patched`, or the runs that
//! are under way during an upgrade get stuck.
#![allow(unreachable_pub, missing_docs, missing_debug_implementations, reason = "Temporal's macros make public items")]

use std::time::{Duration, UNIX_EPOCH};

use temporalio_common::{Priority, RetryPolicy};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, ContinueAsNewOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult, workflows::select,
};

use crate::{
    JobName, Progress, Ticket,
    activities::{Activities, HEARTBEAT_TIMEOUT},
};

/// Temporal demands a limit. A run's own budget is what ends it, and at this one it only moves.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(365 * 24 * 3600);
/// A deferred run is woken when its turn comes, so this matters only if that wake-up is lost.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5 * 60);
/// Workers cache no workflow, so each step replays the whole history. This keeps it short.
const ROUNDS_IN_A_HISTORY: usize = 8;
/// The longest fairness key that Temporal takes, in bytes.
const FAIRNESS_KEY_BYTES: usize = 64;

#[workflow]
#[derive(Default)]
pub struct RunWorkflow {
    /// Whether there has been news since the last attempt was scheduled.
    is_woken: bool,
}

#[workflow_methods]
impl RunWorkflow {
    /// It ends when the run parks, so that a parked run holds nothing in Temporal either. The next wake-up starts it anew.
    #[run(name = "depute-run")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, ticket: Ticket) -> WorkflowResult<()> {
        for _ in 0..ROUNDS_IN_A_HISTORY {
            ctx.state_mut(|state| state.is_woken = false);
            let progress = ctx.execute_activity(Activities::drive, ticket.clone(), options(&ticket.tenant)).await?;
            // The attempt may have missed what it was woken for, so its outcome is not final.
            if ctx.state(|state| state.is_woken) {
                continue;
            }
            match progress {
                Progress::Stopped => return Ok(()),
                Progress::Moved => {}
                Progress::Deferred => select! {
                    _ = ctx.timer(LOOK_AGAIN_AFTER) => {}
                    _ = ctx.wait_condition(|state: &Self| state.is_woken) => {}
                },
            }
        }
        match ctx.continue_as_new(ticket, ContinueAsNewOptions::default())? {}
    }

    #[signal(name = "wake")]
    pub fn wake(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _nothing: ()) {
        self.is_woken = true;
    }
}

#[workflow]
#[derive(Default)]
pub struct FiringWorkflow;

#[workflow_methods]
impl FiringWorkflow {
    #[run(name = "depute-firing")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, job: JobName) -> WorkflowResult<()> {
        let since_epoch = ctx.workflow_time().and_then(|now| now.duration_since(UNIX_EPOCH).ok());
        let options = options(&job.tenant);
        Ok(ctx.execute_activity(Activities::fire, (job, since_epoch.unwrap_or_default().as_secs()), options).await?)
    }
}

/// The tenant's name as Temporal's fairness key, by which tenants take turns.
pub(crate) fn priority(tenant: &str) -> Priority {
    Priority::builder().fairness_key(&tenant[..tenant.floor_char_boundary(FAIRNESS_KEY_BYTES)]).build()
}

fn options(tenant: &str) -> ActivityOptions {
    let soon = RetryPolicy::builder().initial_interval(Duration::from_millis(100)).backoff_coefficient(1.0);
    ActivityOptions::with_start_to_close_timeout(LONGEST_ATTEMPT)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(soon.build())
        .priority(priority(tenant))
        // An eager activity goes straight to the worker that scheduled it, past every tenant that waits.
        .do_not_eagerly_execute(true)
        .build()
}
