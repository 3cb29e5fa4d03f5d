//! Temporal's dev server on loopback, with its state in a file so that it can be restarted.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::process::Process;
use crate::{loopback::free_port, project::Run};

const HOW_TO_GET: &str = "Temporal's command `temporal`, with server 1.31 or later, is needed on PATH. Install it with \
    `conda install -c conda-forge temporalio-cli`, `brew install temporal` or the like.";

/// The same as docs/server.md asks of an operator.
const DYNAMIC_SETTINGS: [&str; 3] =
    ["matching.enableFairness=true", "matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1"];

pub(super) struct Temporal {
    program: PathBuf,
    process: Option<Process>,
    folder: TempDir,
    pub(super) port: u16,
}

impl Temporal {
    pub(super) fn start() -> Result<Self> {
        let folder = TempDir::with_prefix("depute-temporal-")?;
        let mut server = Self { program: find_program()?, process: None, folder, port: free_port()? };
        server.resume()?;
        Ok(server)
    }

    /// Starts it on the state that it has.
    pub(super) fn resume(&mut self) -> Result<()> {
        let mut server = self.command("server start-dev --headless --ip 127.0.0.1 --db-filename state.db");
        // It still outlasts a kill, and no longer waits for the disk several times in each step.
        server.args(["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]);
        server.args(["--port", &self.port.to_string()]);
        server.args(DYNAMIC_SETTINGS.into_iter().flat_map(|setting| ["--dynamic-config-value", setting]));
        let process = Process::start(&mut server, &self.folder.path().join("log"))?;
        self.process = Some(process.until_ready(|| self.ask("workflow count").is_ok())?);
        Ok(())
    }

    pub(super) fn kill(&mut self) -> Result<()> {
        self.process.take().map_or(Ok(()), |mut process| process.stop(Signal::SIGKILL).map(drop))
    }

    pub(super) fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("Temporal is down")
    }

    /// What its command prints for these words.
    pub(super) fn ask(&self, words: &str) -> Result<String> {
        self.command(words).args(["--address", &format!("127.0.0.1:{}", self.port)]).read()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().env("HOME", self.folder.path()).current_dir(self.folder.path());
        command.args(words.split(' '));
        command
    }
}

pub(super) fn find_program() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).find_map(|folder| folder.join("temporal").canonicalize().ok()).context(HOW_TO_GET)
}
