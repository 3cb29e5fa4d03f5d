//! The suite's own program: its installation, its scenarios and their results.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::Deserialize;
use walkdir::WalkDir;

use crate::project::{Run, npm_install};

const PACKAGE: &str = "@modelcontextprotocol/conformance";
const VERSION: &str = "0.2.0-alpha.12";
/// For one scenario. A debug build on a busy machine needs more than the suite's own 30 seconds.
const TIMEOUT_MILLISECONDS: &str = "120000";

pub(super) struct Suite {
    folder: PathBuf,
}

/// The part that Depute plays.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Client,
    Server,
}

pub(super) struct Scenario {
    pub(super) side: Side,
    pub(super) name: String,
    /// The versions of MCP that it is for. There is none if it tests an extension.
    pub(super) versions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Check {
    pub(super) id: String,
    status: String,
    #[serde(default)]
    pub(super) error_message: String,
}

impl Check {
    pub(super) fn is_success(&self) -> bool {
        self.status == "SUCCESS"
    }

    /// A warning is about a SHOULD of the specification, and counts too.
    pub(super) fn is_objection(&self) -> bool {
        matches!(&*self.status, "FAILURE" | "WARNING")
    }
}

impl Suite {
    pub(super) fn install(folder: &Path) -> Result<()> {
        npm_install(folder, &[&format!("{PACKAGE}@{VERSION}")])
    }

    pub(super) fn installed_in(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(super) fn results(&self) -> PathBuf {
        self.folder.join("results")
    }

    /// All that it has for clients and for servers.
    pub(super) fn scenarios(&self) -> Result<Vec<Scenario>> {
        let mut scenarios = Vec::new();
        for side in [Side::Client, Side::Server] {
            let listing = self.program().args(["list", &format!("--{side}")]).read();
            let listing = listing.context("the suite needs Node.js 22 or later")?;
            // A line is `  - ping [2025-06-18,2025-11-25]`.
            for line in listing.lines().filter_map(|line| line.trim().strip_prefix("- ")) {
                let (name, versions) =
                    line.trim_end_matches(']').split_once(" [").context("a scenario has no versions")?;
                let versions = versions.split(',').filter(|version| *version != "extension").map(str::to_owned);
                scenarios.push(Scenario { side, name: name.to_owned(), versions: versions.collect() });
            }
        }
        Ok(scenarios)
    }

    pub(super) fn test_client(&self, scenario: &Scenario, version: &str, binary: &Path) -> Result<Vec<Check>> {
        let mut program = self.program();
        // The suite gives the command to a shell, with the server's address at its end.
        program.env("XTASK", env::current_exe()?).env("BINARY", binary);
        program.args(["client", "--command", r#""$XTASK" conformance client "$BINARY""#]);
        self.test(program, scenario, version)
    }

    pub(super) fn test_server(&self, scenario: &Scenario, version: &str, url: &str) -> Result<Vec<Check>> {
        let mut program = self.program();
        program.args(["server", "--url", url]);
        self.test(program, scenario, version)
    }

    fn test(&self, mut program: Command, scenario: &Scenario, version: &str) -> Result<Vec<Check>> {
        let results = self.results().join(scenario.side.to_string()).join(&scenario.name).join(version);
        program.args(["--scenario", &scenario.name, "--spec-version", version, "--timeout", TIMEOUT_MILLISECONDS]);
        let output = program.arg("--output-dir").arg(&results).output()?;
        let errors = String::from_utf8_lossy(&output.stderr);

        let file = WalkDir::new(&results).into_iter().flatten().find(|entry| entry.file_name() == "checks.json");
        let file = file.with_context(|| format!("{scenario} gave no result:\n{errors}"))?;
        let mut checks: Vec<Check> = serde_json::from_slice(&fs::read(file.path())?)?;
        // It also fails a client that ends badly, or too late.
        if !output.status.success() && !checks.iter().any(Check::is_objection) {
            let error_message = errors.lines().rev().find(|line| line.contains("CLIENT")).unwrap_or(&errors).to_owned();
            checks.push(Check { id: "exit".into(), status: "FAILURE".into(), error_message });
        }
        Ok(checks)
    }

    fn program(&self) -> Command {
        let mut node = Command::new("node");
        node.current_dir(&self.folder).arg(format!("node_modules/{PACKAGE}/dist/index.js"));
        node
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Client { "client" } else { "server" })
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.side, self.name)
    }
}
