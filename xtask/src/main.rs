//! The project's own checks and benchmarks: `cargo xtask --help`.

mod a2a;
mod bench;
mod ci;
#[cfg(target_os = "linux")]
mod cluster;
#[cfg(target_os = "linux")]
mod conformance;
mod crash;
mod install_check;
mod loopback;
mod model_server;
mod prices;
mod project;
mod real_model;
mod repository;
mod scratch;
mod tidy;
#[cfg(target_os = "linux")]
mod trials;

use clap::Parser;

use crate::project::Project;

/// The project's own checks and benchmarks.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs every check that a change must pass
    Ci,
    /// Checks the order of the crates, the shape of Rust files and the links in Markdown
    Tidy,
    /// Kills `depute` at random moments, and checks that each run resumes to the right answer
    Crash(crash::Args),
    /// Delegates through a real llama.cpp server, on each wire format that it speaks
    RealModel(real_model::Args),
    /// Has the official Python client of A2A use `depute-server`, on both bindings
    A2a(a2a::Args),
    /// Refreshes the bundled prices and limits of models
    Prices,
    /// Times `depute` beside its peers; see docs/performance.md
    Bench(bench::Args),
    /// Installs `depute` from git and from its packaged crates, and uses it outside the checkout
    InstallCheck,
    /// Tries the Postgres journal, and a cluster of servers under faults, on real Postgres and Temporal
    #[cfg(target_os = "linux")]
    Cluster(cluster::Args),
    /// Runs the official MCP conformance suite against `depute`, as a client and as a server
    #[cfg(target_os = "linux")]
    Conformance(conformance::Args),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Trial(trials::Trial),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    // These steps have an empty environment, in which cargo cannot be asked about the project.
    #[cfg(target_os = "linux")]
    if let Task::Conformance(conformance::Args { step: Some(step), .. }) = task {
        return conformance::run_step(step);
    }
    let project = Project::load()?;
    match task {
        Task::Ci => ci::run(&project),
        Task::Tidy => tidy::run(&project),
        Task::Crash(args) => crash::run(&project, args),
        Task::RealModel(args) => real_model::run(&project, args),
        Task::A2a(args) => a2a::run(&project, args),
        Task::Prices => prices::run(&project),
        Task::Bench(args) => bench::run(&project, &args),
        Task::InstallCheck => install_check::run(&project),
        #[cfg(target_os = "linux")]
        Task::Cluster(args) => cluster::run(&project, &args),
        #[cfg(target_os = "linux")]
        Task::Conformance(args) => conformance::run(&project, args),
        #[cfg(target_os = "linux")]
        Task::Trial(trial) => trials::run(&project, trial),
    }
}
