//! Trials of the real binary's sandbox and worktrees, which need Linux.

mod apply_faults;
mod real_agents;
mod real_repos;
mod snapshot;
mod stub;
mod tool_costs;

use anyhow::Result;

use crate::project::Project;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Trial {
    /// Has scripted fixers mend real Python, Node and Rust projects in worktrees
    RealRepos(real_repos::Args),
    /// Tries Claude Code, Codex, opencode and Gemini CLI as workers and as clients, with a scripted model
    RealAgents(real_agents::Args),
    /// Applies a worktree on a full disk and under kills, and checks that no byte is lost
    ApplyFaults(apply_faults::Args),
    /// Prints the CPU that a command and a worktree cost, beside plain bash and git
    ToolCosts(tool_costs::Args),
}

pub(crate) fn run(project: &Project, trial: Trial) -> Result<()> {
    match trial {
        Trial::RealRepos(args) => real_repos::run(project, args),
        Trial::RealAgents(args) => real_agents::run(project, args),
        Trial::ApplyFaults(args) => apply_faults::run(project, args),
        Trial::ToolCosts(args) => tool_costs::run(project, args),
    }
}
