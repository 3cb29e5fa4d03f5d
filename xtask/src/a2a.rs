//! The official Python client of A2A, against the real `depute-server`.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::{self, Path, PathBuf},
    process::Stdio,
    thread,
};

use anyhow::{Context, Result, bail};

use crate::{
    project::{Project, Run, cargo, command},
    scratch::{KillOnDrop, Scratch},
};

const SDK: &str = "a2a-sdk==1.4.1";
const FILES: &str = "xtask/a2a";
/// The variable in which both the server and the client find the token.
pub(crate) const TOKEN_VARIABLE: &str = "ACME_TOKEN";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The server to start; without it, a debug build is made
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// A running server to use instead, with the settings of xtask/a2a and the token in ACME_TOKEN
    #[arg(long, conflicts_with = "binary")]
    url: Option<String>,
}

pub(crate) fn run(project: &Project, args: Args) -> Result<()> {
    if let Some(url) = args.url {
        return run_client(project, &url, &env::var(TOKEN_VARIABLE).context(TOKEN_VARIABLE)?);
    }
    let binary = find_or_build_server(project, args.binary.as_deref())?;
    let scratch = Scratch::new(&binary)?;
    set_up(project, &scratch.workspace())?;
    let token = format!("{:032x}", fastrand::u128(..));
    let mut start = scratch.command(&binary);
    start.args(["--listen", "127.0.0.1:0"]).env(TOKEN_VARIABLE, &token).stderr(Stdio::piped());
    let mut server = KillOnDrop(start.spawn()?);

    let mut log = BufReader::new(server.0.stderr.take().context("the server has no log")?).lines();
    let url = loop {
        let Some(line) = log.next().transpose()? else { bail!("the server ended before it listened") };
        match line.split_once("listening on ") {
            Some((_, url)) => break url.to_owned(),
            None => eprintln!("{line}"),
        }
    };
    thread::spawn(|| {
        log.map_while(Result::ok).filter(|line| !line.contains(" INFO ")).for_each(|line| eprintln!("{line}"))
    });
    run_client(project, &url, &token)
}

/// The `depute-server` that was named, or else a fresh debug build.
pub(crate) fn find_or_build_server(project: &Project, named: Option<&Path>) -> Result<PathBuf> {
    if let Some(named) = named {
        return Ok(path::absolute(named)?);
    }
    // The example brings in the features of the tests, so that Temporal's crates are compiled only once.
    cargo("build --locked --workspace --bin depute-server --example host").run()?;
    Ok(project.target.join("debug/depute-server"))
}

/// Gives `folder` the `depute-server.toml` that the client expects, and all that it names.
pub(crate) fn set_up(project: &Project, folder: &Path) -> Result<()> {
    let source = project.root.join(FILES);
    for entry in walkdir::WalkDir::new(&source) {
        let entry = entry?;
        let copy = folder.join(entry.path().strip_prefix(&source)?);
        if entry.file_type().is_dir() { fs::create_dir_all(copy)? } else { fs::copy(entry.path(), copy).map(drop)? }
    }
    Ok(fs::create_dir_all(folder.join("workspace"))?)
}

/// Runs every trial on both bindings. The first time, it installs the client into the target folder.
pub(crate) fn run_client(project: &Project, url: &str, token: &str) -> Result<()> {
    let packages = project.target.join(SDK.replace("==", "-"));
    if !packages.join("a2a").exists() {
        command("python3").args(["-m", "pip", "install", "--quiet", SDK, "--target"]).arg(&packages).run()?;
    }
    let script = project.root.join(FILES).join("client.py");
    command("python3").arg(script).arg(url).env("PYTHONPATH", packages).env(TOKEN_VARIABLE, token).run()
}
