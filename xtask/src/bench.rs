//! Builds a release `depute` and its peers, and hands them to `xtask/bench/compare.py`.

use anyhow::Result;

use crate::project::{Project, Run, cargo, command};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Times the binaries as they were last built
    #[arg(long)]
    no_build: bool,
    /// For compare.py: `-w fan-out`, `-n 5`, `--peers floor polyc`, `--check`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<String>,
}

pub(crate) fn run(project: &Project, args: &Args) -> Result<()> {
    const COMPARE: &str = "xtask/bench/compare.py";
    if !args.no_build {
        cargo("build --locked --release --package depute-cli").run()?;
        command("python3").args([COMPARE, "--build"]).args(&args.options).run()?;
    }
    command("python3").arg(COMPARE).arg(project.target.join("release/depute")).args(&args.options).run()
}
