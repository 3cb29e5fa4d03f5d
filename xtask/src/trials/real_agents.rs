//! Installs Claude Code, Codex, opencode and Gemini CLI, and has `xtask/real-agents/trial.py` try them with no network.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};

use crate::project::{Project, Run, command, npm_install};

/// Each product, and the adapter for ACP of those that need one.
const PACKAGES: [&str; 6] = [
    "@anthropic-ai/claude-code@2.1.358",
    "@agentclientprotocol/claude-agent-acp@0.117.1",
    "@openai/codex@0.177.4",
    "@agentclientprotocol/codex-acp@2.14.1",
    "@google/gemini-cli@0.72.0",
    "opencode-ai@1.19.5",
];
const OLDEST_NODE: u32 = 22;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Runs only the cases whose names hold all of these words
    words: Vec<String>,
    /// The `depute` to try; without it, a debug build is made
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub(super) fn run(project: &Project, args: Args) -> Result<()> {
    let node: u32 = command("node").args(["--print", "parseInt(process.versions.node)"]).read()?.trim().parse()?;
    ensure!(node >= OLDEST_NODE, "the agents need Node.js {OLDEST_NODE} or later on PATH, and this is {node}");
    let binary = project.binary(args.binary)?;
    let folder = project.target.join("real-agents");
    npm_install(&folder, &PACKAGES)?;

    let own = [binary.parent().context("the binary is in no folder")?.to_owned(), folder.join("node_modules/.bin")];
    let usual = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(own.into_iter().chain(env::split_paths(&usual)))?;
    let isolated = || {
        let mut unshare = command("unshare");
        unshare.env_clear().env("PATH", &path).args(["--map-root-user", "--net"]);
        unshare
    };
    // These two put their program in place by a script, which is their code too and so gets no network.
    let rebuild = ["npm", "rebuild", "@anthropic-ai/claude-code", "opencode-ai", "--offline", "--prefix"];
    isolated().env("HOME", &folder).args(rebuild).arg(&folder).run()?;
    isolated().args(["python3", "-B", "xtask/real-agents/trial.py"]).args(args.words).run()
}
