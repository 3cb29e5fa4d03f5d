//! Trials on real Postgres.

mod postgres;
mod process;

use anyhow::Result;

use self::postgres::Postgres;
use crate::project::{Project, Run, cargo};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_project: &Project, _args: &Args) -> Result<()> {
    let postgres = Postgres::start()?;
    let mut tests = cargo("test --workspace --test postgres -- --ignored");
    tests.env("DEPUTE_TEST_POSTGRES", postgres.url()).env("DEPUTE_TEST_POSTGRES_ROOT", postgres.authority()).run()
}
