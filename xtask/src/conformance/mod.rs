//! Runs the official MCP conformance suite against the real binary: its connectors as the client, and `depute mcp` as the
//! server.

mod bridge;
mod client;
mod exemptions;
mod suite;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use self::suite::{Check, Scenario, Side, Suite};
use crate::project::{Project, Run, command};

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    /// Runs only the scenarios whose names hold this text
    #[arg(default_value = "")]
    filter: String,
    /// The `depute` to try; without it, a debug build is made
    #[arg(long)]
    binary: Option<PathBuf>,
    #[command(subcommand)]
    pub(crate) step: Option<Step>,
}

/// The parts of the task that run in processes of their own.
#[derive(Debug, clap::Subcommand)]
pub(crate) enum Step {
    /// Runs the scenarios, once the network is cut off
    #[command(hide = true)]
    Scenarios { folder: PathBuf, binary: PathBuf, filter: String },
    /// Uses the server of one scenario
    #[command(hide = true)]
    Client { binary: PathBuf, url: String },
}

pub(crate) fn run(project: &Project, args: Args) -> Result<()> {
    let binary = project.binary(args.binary)?;
    let folder = project.target.join("conformance");
    Suite::install(&folder)?;
    // The suite's servers listen on every interface, and its scenarios name hosts that are not ours.
    let mut isolated = command("unshare");
    isolated.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    isolated.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$@""#,
        "sh",
    ]);
    isolated.arg(env::current_exe()?).args(["conformance", "scenarios"]).args([folder, binary]).arg(args.filter).run()
}

pub(crate) fn run_step(step: Step) -> Result<()> {
    match step {
        Step::Scenarios { folder, binary, filter } => run_scenarios(&Suite::installed_in(folder), &binary, &filter),
        Step::Client { binary, url } => client::run(&binary, &url),
    }
}

fn run_scenarios(suite: &Suite, binary: &Path, filter: &str) -> Result<()> {
    let _ = fs::remove_dir_all(suite.results());
    let mut scenarios = suite.scenarios()?;
    scenarios.retain(|scenario| scenario.name.contains(filter));
    ensure!(!scenarios.is_empty(), "no scenario has `{filter}` in its name");

    let mut tally = BTreeMap::<_, usize>::new();
    for scenario in &scenarios {
        let outcome = match exemptions::of_scenario(scenario) {
            Some(reason) => {
                println!("{scenario} does not apply: {reason}");
                Outcome::Inapplicable
            }
            None => run_scenario(suite, binary, scenario)?,
        };
        *tally.entry((scenario.side, outcome)).or_default() += 1;
    }
    println!();
    for ((side, outcome), count) in &tally {
        println!("{side} scenarios that {}: {count}", outcome.words());
    }
    let has_failure = tally.keys().any(|(_, outcome)| *outcome == Outcome::Failed);
    ensure!(!has_failure, "the checks and the output of each scenario are in {}", suite.results().display());
    Ok(())
}

/// The worst comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Passed,
    PassedInPart,
    Inapplicable,
    Failed,
}

impl Outcome {
    fn words(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::PassedInPart => "passed but for exempt checks",
            Self::Inapplicable => "do not apply",
            Self::Failed => "FAILED",
        }
    }
}

/// Runs it under each version of MCP that it is for, and prints how that went.
fn run_scenario(suite: &Suite, binary: &Path, scenario: &Scenario) -> Result<Outcome> {
    let mut worst = Outcome::Passed;
    for version in &scenario.versions {
        let checks = match scenario.side {
            Side::Client => suite.test_client(scenario, version, binary)?,
            Side::Server => bridge::with_server(binary, |url| suite.test_server(scenario, version, url))?,
        };
        let successes = checks.iter().filter(|check| check.is_success()).count();
        let mut outcome = if successes > 0 { Outcome::Passed } else { Outcome::Failed };
        let mut notes = String::new();
        for Check { id, error_message, .. } in checks.iter().filter(|check| check.is_objection()) {
            let (verdict, note) = match exemptions::of_check(id) {
                Some(reason) => (Outcome::PassedInPart, format!("is exempt: {reason}")),
                None => (Outcome::Failed, format!("FAILED: {error_message}")),
            };
            outcome = outcome.max(verdict);
            notes.push_str(&format!("\n    {id} {note}"));
        }
        println!("{scenario} under {version} {}, with {successes} good checks{notes}", outcome.words());
        worst = worst.max(outcome);
    }
    Ok(worst)
}
