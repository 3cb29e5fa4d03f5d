//! Trials of the Postgres journal and of a cluster of servers, on real Postgres and Temporal's dev server.

mod caller;
mod cost;
mod faults;
mod postgres;
mod process;
mod relay;
mod site;
mod temporal;
mod turns;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueEnum;

use self::{caller::token_of, faults::Fault, postgres::Postgres, site::Site, turns::Echo};
use crate::{
    a2a,
    project::{Project, Run, cargo},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The trials to run [default: all]
    trials: Vec<Trial>,
    /// The faults of `faults`, in their order; one may be named again [default: each once]
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Runs only what `cargo xtask ci` does: `journal`, `caps`, and three of the faults
    #[arg(long, conflicts_with_all = ["trials", "faults"])]
    short: bool,
    /// An optimised `depute-server`, which `cost` then holds to its target [default: a fresh debug build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Trial {
    /// The tests that need Postgres
    Journal,
    /// A tenant's `max_runs`, cancelling, and schedules
    Caps,
    /// The official Python client of A2A, as in `cargo xtask a2a`
    A2a,
    /// Runs with side effects, under each fault
    Faults,
    /// One tenant's run behind a thousand of another's
    Fairness,
    /// The CPU of a fan-out, beside pydantic-ai on DBOS, which pip installs into `target`
    Cost,
    /// The CPU of a run of one request, and how many the machine does in a second
    Load,
}

impl Args {
    pub(crate) fn short() -> Self {
        Self { trials: Vec::new(), faults: Vec::new(), short: true, binary: None }
    }
}

pub(crate) fn run(project: &Project, args: &Args) -> Result<()> {
    let (trials, faults): (&[_], &[_]) = match args.short {
        true => (&[Trial::Journal, Trial::Caps, Trial::Faults], &[Fault::Drain, Fault::Kill, Fault::RestartPostgres]),
        false => (or_all(&args.trials), or_all(&args.faults)),
    };
    // What is missing should be heard of before a long build.
    postgres::find_programs()?;
    if trials == [Trial::Journal] {
        return run_tests();
    }
    temporal::find_program()?;
    let binary = a2a::find_or_build_server(project, args.binary.as_deref())?;
    for trial in trials {
        let began = Instant::now();
        match trial {
            Trial::Journal => run_tests(),
            Trial::Caps => turns::caps_and_schedules(&binary),
            Trial::A2a => run_client(project, &binary),
            Trial::Faults => faults::run(&binary, faults, !args.short),
            Trial::Fairness => turns::fairness(&binary),
            Trial::Cost => cost::beside_the_peer(project, &binary, args.binary.is_some()),
            Trial::Load => cost::of_small_runs(&binary),
        }?;
        println!("{trial:?} passed in {:.0?}\n", began.elapsed());
    }
    Ok(())
}

fn or_all<T: ValueEnum>(named: &[T]) -> &[T] {
    if named.is_empty() { T::value_variants() } else { named }
}

fn run_tests() -> Result<()> {
    let postgres = Postgres::start()?;
    for which in ["--test postgres --", "--bin depute-server -- cluster::"] {
        let mut tests = cargo(&format!("test --locked --workspace {which} --ignored"));
        tests
            .env("DEPUTE_TEST_POSTGRES", postgres.url())
            .env("DEPUTE_TEST_POSTGRES_ROOT", postgres.authority())
            .run()?;
    }
    Ok(())
}

fn run_client(project: &Project, binary: &Path) -> Result<()> {
    // The client's settings have a model of their own.
    let mut site = Site::new(binary, Echo::taking(Duration::ZERO), "", &[("acme", "")])?;
    a2a::set_up(project, &site.path(""))?;
    site.settings_file = Some(site.path("depute-server.toml"));
    site.run(|site| {
        a2a::run_client(project, &format!("http://127.0.0.1:{}", site.caller("acme").port), &token_of("acme"))
    })
}
