//! Makes `agent apply` meet a full disk or a kill, and checks that it is all or nothing.
//!
//! Every attempt begins with a new repository and a new worker, so that none depends on what another left.

mod change;
mod flaw;
mod full_disk;
mod kills;
mod tally;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::change::Trees;
use crate::project::Project;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The one kind of fault to try [default: both]
    only: Option<Fault>,
    /// How often to kill it
    #[arg(long, default_value_t = 200)]
    kills: usize,
    /// Chooses the moments, as shares of the time that a whole apply takes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many more pages of the disk are free at each attempt
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    step: u64,
    /// The binary to try [default: a fresh debug build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Says that this process has a mount namespace of its own
    #[arg(long, hide = true)]
    may_mount: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Fault {
    FullDisk,
    Kills,
}

pub(super) fn run(project: &Project, args: Args) -> Result<()> {
    let binary = project.binary(args.binary)?;
    let trees = Trees::work_out(&binary)?;
    if args.may_mount {
        return full_disk::run(&binary, &trees, args.step);
    }
    let mut is_sound = true;
    if args.only != Some(Fault::Kills) {
        is_sound &= full_disk::run_in_namespace(&binary, args.step)?;
    }
    if args.only != Some(Fault::FullDisk) {
        is_sound &= kills::run(&binary, &trees, args.kills, args.seed)?;
    }
    ensure!(is_sound, "an apply was not all or nothing");
    Ok(())
}
