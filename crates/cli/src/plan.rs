//! `depute plan`.

use depute::{Host, Job, orchestration::Plan};

use crate::{
    args::{Global, PlanCommand},
    drive,
    exit::{Exit, Failure},
    input,
    output::{self, tell},
    setup,
};

pub(crate) async fn run(global: &Global, command: PlanCommand) -> Result<Exit, Failure> {
    let job = match command {
        PlanCommand::Run { file, vars, dry_run } => {
            let plan = Plan::load(&file)?.with_vars(vars)?;
            if dry_run {
                let host = setup::host(global)?;
                let exit = preview(&host, global, &plan).await;
                host.shutdown().await;
                return exit;
            }
            plan.into()
        }
        PlanCommand::Draft { goal } => Job::DraftPlan(input::read_prompt(goal)?),
    };
    drive::run(&setup::host(global)?, global, job).await
}

async fn preview(host: &Host, global: &Global, plan: &Plan) -> Result<Exit, Failure> {
    let preview = host.preview_plan(plan).await?;
    output::warn_of(&preview.notices);
    if global.json {
        output::json(&preview)?;
    } else {
        output::print(&preview.to_string());
    }
    let Some(refusal) = preview.refusal else { return Ok(Exit::Completed) };
    tell(format_args!("the plan would be refused: {}", refusal.message));
    Ok(Exit::Refused)
}
