//! Builds a release `depute` and its peers, and hands them to the scripts in `xtask/bench`.

use anyhow::Result;

use crate::project::{Project, Run, cargo, command};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Times the binaries as they were last built
    #[arg(long)]
    no_build: bool,
    /// Times Depute alone, on other jobs, each at two sizes. The options are then the names of the jobs
    #[arg(long)]
    wide: bool,
    /// For compare.py: `-w fan-out`, `-n 5`, `--peers floor polyc`, `--check`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<String>,
}

pub(crate) fn run(project: &Project, args: &Args) -> Result<()> {
    const COMPARE: &str = "xtask/bench/compare.py";
    if !args.no_build {
        cargo("build --locked --release --package depute-cli").run()?;
        let peers = if args.wide { &["--peers".to_owned(), "floor".to_owned()] } else { &args.options[..] };
        command("python3").args([COMPARE, "--build"]).args(peers).run()?;
    }
    let script = if args.wide { "xtask/bench/wide.py" } else { COMPARE };
    command("python3").arg(script).arg(project.target.join("release/depute")).args(&args.options).run()?;
    if args.wide && args.options.is_empty() {
        cargo("bench --locked --package depute --no-default-features --bench spawn").run()?;
    }
    Ok(())
}
