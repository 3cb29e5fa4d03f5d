//! A workspace and a home outside the checkout, in which a `depute` binary is tried as a user would.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use crate::project::Run;

pub(crate) struct Scratch {
    root: TempDir,
    binary: PathBuf,
}

/// The parts of what `--json` prints that the tasks look at.
#[derive(Debug, Deserialize)]
pub(crate) struct Report {
    pub(crate) status: String,
    pub(crate) output: String,
    pub(crate) delegations: Vec<Delegation>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Delegation {
    pub(crate) tool_calls: usize,
}

impl Scratch {
    pub(crate) fn new(binary: &Path) -> Result<Self> {
        let scratch = Self { root: TempDir::with_prefix("depute-")?, binary: binary.to_owned() };
        fs::create_dir_all(scratch.workspace().join(".depute/agents"))?;
        fs::create_dir(scratch.home())?;
        Ok(scratch)
    }

    pub(crate) fn workspace(&self) -> PathBuf {
        self.root.path().join("workspace")
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// Writes the user's settings.
    pub(crate) fn configure(&self, toml: &str) -> Result<()> {
        Ok(fs::write(self.home().join("config.toml"), toml)?)
    }

    /// Writes a definition with these lines of front matter.
    pub(crate) fn define(&self, name: &str, fields: &str) -> Result<()> {
        let text = format!("---\nname: {name}\ndescription: The {name}.\n{fields}\n---\nYou are the {name}.\n");
        Ok(fs::write(self.workspace().join(format!(".depute/agents/{name}.md")), text)?)
    }

    /// The binary, with none of the developer's settings or keys. It succeeds only if every delegation completes.
    pub(crate) fn depute(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).args(["--json", "--strict"]).current_dir(self.workspace()).stdin(Stdio::null());
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.home()).env("DEPUTE_HOME", self.home());
        command
    }

    /// Gives `prompt` to a lead with no tools, and checks that `fact`, which only notes.md holds, is in its answer.
    pub(crate) fn check_delegated_read(&self, prompt: &str, fact: &str) -> Result<Report> {
        self.define("lead", "tools: []\ncan_grant: [read]\ncan_delegate_to: [reviewer]")?;
        let report: Report = serde_json::from_str(&self.depute(&["run", "--agent", "lead", prompt]).read()?)?;
        ensure!(report.delegations.iter().any(|it| it.tool_calls > 0), "no worker called a tool: {report:?}");
        ensure!(report.output.contains(fact), "`{fact}` did not reach the lead: {report:?}");
        Ok(report)
    }

    /// Leaves the files in place, and says where they are.
    pub(crate) fn keep(self) -> PathBuf {
        self.root.keep()
    }
}

/// A process that does not outlive this value.
pub(crate) struct KillOnDrop(pub(crate) Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
