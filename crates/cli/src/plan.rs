//! `depute plan`.

use std::path::PathBuf;

use depute::{Job, orchestration::Plan};

use crate::{exit::Failure, setup};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum PlanCommand {
    /// Runs a plan's tasks, each as soon as those that it needs have completed
    #[command(after_help = "\
A plan is TOML, with one such table for each task:
  [[task]]
  id = \"review\"
  agent = \"explore\"
  task = \"Review each parser that was found.\"
  needs = [\"find\"]")]
    Run {
        /// The plan
        file: PathBuf,
    },
    /// Has a model write a plan, and prints it for you to review. No task is run
    #[command(after_help = "Example:\n  depute plan draft 'Audit the error messages of each crate' > plan.toml")]
    Draft {
        /// What the plan is for; `-` reads standard input
        goal: String,
    },
}

pub(crate) fn job(command: PlanCommand) -> Result<Job, Failure> {
    Ok(match command {
        PlanCommand::Run { file } => Plan::load(&file)?.into(),
        PlanCommand::Draft { goal } => Job::DraftPlan(setup::read_prompt(goal)?),
    })
}
