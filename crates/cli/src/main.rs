//! The `depute` command. It parses, calls `Host`, and prints; no policy lives here.

mod acp;
mod agents;
mod approvals;
mod approver;
mod args;
mod chat;
mod drive;
mod exit;
mod format;
mod input;
mod keyboard;
mod log;
mod login;
mod map;
mod mcp;
mod output;
mod pipeline;
mod plan;
mod progress;
mod question;
mod report;
mod runs;
mod schedule;
mod screen;
mod setup;
mod signals;
mod stdio;
mod stopping;
mod style;
#[cfg(feature = "otlp")]
mod telemetry;
mod transcript;
mod usage;
mod verification;
mod warnings;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use depute::{Decision, Job, Prompt, Ruling, SpawnOrigin, SpawnRequest, llm::Attachment, turn::delegation::Delegation};
use tokio::runtime::Runtime;
use tracing_subscriber::layer::SubscriberExt;

use crate::{
    args::{AgentCommand, Args, Command, Global},
    exit::{Exit, Failure},
    input::Input,
};

/// The system's allocator took an eighth of the CPU when many agents worked at once.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // The allocator has turned huge pages off, which every build and test that an agent starts would inherit. Whether
    // they were off before can no longer be told, so the system's own setting applies.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    depute::providers::raise_file_limit();
    // One thread is the cheapest: agents mostly wait, and what blocks runs on the blocking pool.
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            eprintln!("error: {error}");
            return Exit::Failed.into();
        }
    };
    let exit = run(&runtime);
    let exit = runtime.block_on(exit::after_output(exit));
    // A thread that still waits for the terminal must not hold the exit up.
    runtime.shutdown_background();
    exit.into()
}

fn run(runtime: &Runtime) -> Exit {
    let Args { global, command } = match Args::try_parse() {
        Ok(args) => args,
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            return Failure::usage(error.to_string().trim_start_matches("error: ").trim_end()).report(true);
        }
        Err(error) => error.exit(),
    };
    output::set_events(global.events);
    #[cfg(feature = "otlp")]
    let _export = telemetry::Export::start();
    // An export has installed these already, beside its own.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(warnings::layer()));
    runtime.block_on(dispatch(&global, command)).unwrap_or_else(|failure| failure.report(global.json))
}

async fn dispatch(global: &Global, command: Command) -> Result<Exit, Failure> {
    let job = match command {
        Command::Run { agent, result_schema, attach, prompt } => {
            let result_schema = result_schema.map(verification::schema_in).transpose().map_err(Failure::usage)?;
            let job = |text, attachments| Prompt { text, agent, result_schema, attachments }.into();
            return run_with_input(global, prompt, &attach, job).await;
        }
        Command::Resume { run, retry } => {
            let (host, flags) = setup::host_to_resume(global, run.as_deref(), retry).await?;
            return drive::run(&host, &flags, if retry { Job::Retry(run) } else { Job::Resume(run) }).await;
        }
        Command::Map(arguments) => {
            // Wrong settings are told before any wait for the items.
            let host = setup::host(global)?;
            return drive::run(&host, global, map::job(arguments)?).await;
        }
        Command::Agent(AgentCommand::Spawn { name, attach, task, verification }) => {
            let (verification, result_schema) = verification.resolve();
            let job = |text, attachments: Vec<_>| {
                let request = SpawnRequest::from(Delegation { result_schema, ..Delegation::new(name, text) });
                let request = request.explicit().granted().verified_by(verification);
                attachments.into_iter().fold(request, SpawnRequest::with).into()
            };
            return run_with_input(global, task, &attach, job).await;
        }
        Command::Agent(AgentCommand::Resume { id, prompt }) => {
            let prompt = prompt.map(input::read_prompt).transpose()?;
            Job::ResumeAgent { id, prompt, origin: SpawnOrigin::Explicit }
        }
        Command::Agent(AgentCommand::Inspect(command)) => return agents::run(global, command).await,
        Command::Chat(arguments) => return chat::run(global, arguments).await,
        Command::Runs { limit } => return runs::run(global, limit).await,
        Command::Usage(arguments) => return usage::run(global, arguments).await,
        Command::Approvals => return approvals::list(global).await,
        Command::Approve { id } => return approvals::decide(global, &id, Decision::Once.into()).await,
        Command::Deny { id, reason } => {
            let reason = reason.join(" ");
            let ruling = if reason.trim().is_empty() { Decision::Deny.into() } else { Ruling::deny(reason) };
            return approvals::decide(global, &id, ruling).await;
        }
        Command::Log(arguments) => return log::run(global, &arguments).await,
        Command::Report { run, output } => return report::run(global, run.as_deref(), output).await,
        Command::Completions { shell } => {
            output::write_out(&args::completions(shell));
            return Ok(Exit::Completed);
        }
        Command::Acp => return acp::run(global).await,
        Command::Plan(command) => return plan::run(global, command).await,
        Command::Schedule(command) => return schedule::run(global, command).await,
        Command::Mcp => return Ok(mcp::run(global).await),
        Command::Login { connector, scope } => return login::log_in(global, &connector, &scope).await,
        Command::Logout { connector } => return login::log_out(global, &connector).await,
        Command::Trust => return setup::trust(),
    };
    drive::run(&setup::host(global)?, global, job).await
}

/// Does the job that `job` makes of a prompt, what is piped in, and the attached `files`.
async fn run_with_input(
    global: &Global,
    prompt: String,
    files: &[PathBuf],
    job: impl FnOnce(String, Vec<Attachment>) -> Job,
) -> Result<Exit, Failure> {
    // Wrong settings are told before any wait, and `--config` may name standard input.
    let host = setup::host(global)?;
    let Input { text, attachments, pipe } = Input::read(prompt, files)?;
    drive::run(&host, global, job(text, attachments)).await.map(|exit| pipe.check_unread(exit))
}
