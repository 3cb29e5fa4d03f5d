//! `depute approvals`, `approve` and `deny`: open questions, from outside the process that asked them.

use std::io;

use depute::{Host, Question, Ruling, Status};

use crate::{
    args::Global,
    exit::{Exit, Failure},
    format::{self, plural},
    output::{self, tell},
    question::{self, CallRows},
    setup,
    style::{BOLD, Paint},
};

pub(crate) async fn list(global: &Global) -> Result<Exit, Failure> {
    let questions = setup::idle_host(global)?.questions().await?;
    if global.json {
        output::json(&questions)?;
        return Ok(Exit::Completed);
    }
    let paint = Paint::for_stream(&io::stdout());
    for question in &questions {
        output::write_out(&describe(question, paint));
    }
    match questions.len() {
        0 => tell("no question is open in this folder"),
        count => tell(format_args!("{}: {}", plural(count, "open question"), question::HOW_TO_DECIDE)),
    }
    Ok(Exit::Completed)
}

/// The whole call, however long: nobody should approve what they have not been shown.
fn describe(question: &Question, paint: Paint) -> String {
    let request = question::request_of(question);
    let title = paint.with(BOLD, &format!("{}  {}", question.id, question::title(&request)));
    let CallRows { main, extra } = CallRows::of(&request, output::columns(), paint);
    let rows = [main, extra].concat().concat();
    format!("{title}\nrun {}, {} ago\n{rows}\n", question.run, format::age(question.asked_at))
}

pub(crate) async fn decide(global: &Global, id: &str, ruling: Ruling) -> Result<Exit, Failure> {
    let host = setup::idle_host(global)?;
    let exit = record(&host, global, id, ruling).await;
    host.shutdown().await;
    exit
}

async fn record(host: &Host, global: &Global, id: &str, ruling: Ruling) -> Result<Exit, Failure> {
    let verdict = if ruling.is_granted() { "approved" } else { "denied" };
    let question = host.decide(id, ruling).await?;
    if global.json {
        output::json(&question)?;
    } else {
        output::print(&format!("{verdict} {}", question::summary(&question)));
    }
    // The decision stands even if the run cannot be read just now, so that is no failure.
    if let Ok(run) = host.manager().inspect(question.run).await
        && !run.is_owned
        && run.report.status != Status::Completed
    {
        let others = match run.questions.len() {
            0 => String::new(),
            count => format!("the run has {} left; ", plural(count, "open question")),
        };
        tell(format_args!("{others}continue with `{}`", global.resume_command(question.run)));
    }
    Ok(Exit::Completed)
}
