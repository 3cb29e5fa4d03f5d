//! `depute plan`.

use depute::{Job, orchestration::Plan};

use crate::{args::PlanCommand, exit::Failure, setup};

pub(crate) fn job(command: PlanCommand) -> Result<Job, Failure> {
    Ok(match command {
        PlanCommand::Run { file } => Plan::load(&file)?.into(),
        PlanCommand::Draft { goal } => Job::DraftPlan(setup::read_prompt(goal)?),
    })
}
