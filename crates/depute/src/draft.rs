//! A run in which a model writes a plan.

use depute_orchestration::Drafter;
use depute_subagent::{AgentError, Lead, Outcome};

use crate::{DelegateRecord, Run, Status};

/// Lets the drafter answer, and makes the plan file the run's output.
pub(crate) async fn draft(run: &Run, lead: Lead) -> Result<(), AgentError> {
    conclude_draft(run, run.wait_or_park(run.lead(lead)?.wait()).await);
    Ok(())
}

/// The same for a drafter that an earlier owner left.
pub(crate) async fn continue_draft(run: &Run) -> Result<(), AgentError> {
    run.continue_unfinished()?;
    let lead = run.lead_handle().ok_or(AgentError::CannotLead)?;
    conclude_draft(run, run.wait_or_park(lead.wait()).await);
    Ok(())
}

fn conclude_draft(run: &Run, lead: DelegateRecord) {
    run.conclude(match lead.status {
        Status::Completed => Drafter::review(&lead.result),
        status => Outcome { status, output: lead.result, error: lead.error },
    });
}
