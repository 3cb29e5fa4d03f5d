//! Every check that a change must pass, the quick ones first.

use std::process::Stdio;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{
    project::{Package, Project, Run, cargo, command},
    tidy,
};

pub(crate) fn run(project: &Project) -> Result<()> {
    let facade = project.package("depute")?;
    cargo("fmt --all --check").run()?;
    tidy::run(project)?;
    cargo("deny --locked check licenses bans sources").run()?;
    cargo("clippy --locked --workspace --all-targets --all-features -- --deny warnings").run()?;
    cargo("test --workspace").run()?;
    cargo("test --workspace --tests -- --ignored npm_test git_lfs").run()?;
    run_examples(project, facade)?;
    #[cfg(target_os = "linux")]
    crate::cluster::run(project, &crate::cluster::Args::short())?;
    cargo("test --workspace --features depute-cli/otlp --test it -- traces::").run()?;
    cargo("doc --locked --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "--deny warnings").run()?;

    // Only on their own are the core crates built without the validator and the parsers.
    cargo("clippy --locked --package depute-subagent -- --deny warnings").run()?;
    cargo("test --locked --package depute-turn-runner --no-default-features --lib without_a_validator").run()?;

    let bare = || cargo("check --locked --package depute --no-default-features");
    bare().run()?;
    for feature in facade.features.keys().filter(|feature| *feature != "default") {
        bare().args(["--features", feature]).run()?;
    }
    eprintln!("every check passed");
    Ok(())
}

fn run_examples(project: &Project, facade: &Package) -> Result<()> {
    let examples: Vec<_> = facade.targets.iter().filter(|target| target.kind == ["example"]).collect();
    ensure!(!examples.is_empty(), "crates/depute has no examples");
    // The tests have built just this. `cargo run --example` would choose other features, and build it all again.
    cargo("build --locked --workspace --examples").run()?;
    let home = TempDir::new()?;
    for example in examples {
        let program = project.target.join("debug/examples").join(&example.name);
        command(program).env("DEPUTE_HOME", home.path()).stdin(Stdio::null()).run()?;
    }
    Ok(())
}
