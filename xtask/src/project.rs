//! The workspace as cargo sees it, and the running of commands in it.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The parts of `cargo metadata` that the tasks use.
#[derive(Debug, Deserialize)]
pub(crate) struct Project {
    #[serde(rename = "workspace_root")]
    pub(crate) root: PathBuf,
    #[serde(rename = "target_directory")]
    pub(crate) target: PathBuf,
    pub(crate) packages: Vec<Package>,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) features: BTreeMap<String, Vec<String>>,
    pub(crate) targets: Vec<Target>,
    /// The registries that it may go to; `None` is any.
    pub(crate) publish: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    /// `dev` or `build`; `None` is a normal dependency.
    pub(crate) kind: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Target {
    pub(crate) name: String,
    pub(crate) kind: Vec<String>,
    pub(crate) src_path: PathBuf,
}

impl Project {
    pub(crate) fn load() -> Result<Self> {
        Ok(serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?)
    }

    pub(crate) fn package(&self, name: &str) -> Result<&Package> {
        self.packages.iter().find(|package| package.name == name).with_context(|| format!("there is no crate {name}"))
    }

    /// The binary that the user named, or else a fresh debug build.
    pub(crate) fn binary(&self, named: Option<PathBuf>) -> Result<PathBuf> {
        if let Some(path) = named {
            return Ok(path::absolute(path)?);
        }
        cargo("build --locked --package depute-cli").run()?;
        Ok(self.target.join("debug/depute"))
    }
}

/// Cargo with these words as its first arguments.
pub(crate) fn cargo(words: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(words.split_whitespace());
    cargo
}

/// Installs these exact versions into `folder`, and runs none of their scripts.
#[cfg(target_os = "linux")]
pub(crate) fn npm_install(folder: &Path, packages: &[&str]) -> Result<()> {
    let mut npm = command("npm");
    npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--save-exact", "--prefix"]);
    npm.arg(folder).args(packages).run()
}

/// A program that starts in the workspace's root.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` sets these for us. Some build scripts watch them, and would run again at every switch between a
    // build by hand and one from here.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

/// Ways to run a command, for which any exit status but 0 is an error.
pub(crate) trait Run {
    /// Shows the command and its output.
    fn run(&mut self) -> Result<()>;

    /// Returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        eprintln!("$ {}", spelled(self));
        self.stdout(Stdio::inherit()).stderr(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("`{}` did not start", spelled(self)))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed ({})\n{errors}", spelled(self), output.status);
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn spelled(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    [program].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
