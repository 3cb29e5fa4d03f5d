//! The right to write particular files, which merging a child's worktree needs.

use depute_config::{
    Access,
    patterns::{FilePath, FileUse},
};
use depute_llm::{ToolPolicy, group};

use crate::{Authority, confinement::denying_other_paths};

/// What an agent, or a child of it, could write with a file tool.
#[derive(Clone, Debug)]
pub struct WriteRights {
    /// The policy of each tool that writes files, under the agent's mode.
    policies: Vec<ToolPolicy>,
}

impl WriteRights {
    /// The rights of whoever has `authority`, from its own tools and from those that it may grant.
    pub fn of(authority: &Authority) -> Self {
        let writers = authority.tools().iter().chain(authority.grant()).filter(|tool| tool.is_in(group::WRITE));
        Self { policies: writers.map(|tool| authority.under_mode(tool)).collect() }
    }

    /// The verdict on writing any file at all, or `None` if it depends on the file.
    pub fn on_every_file(&self) -> Option<Access> {
        if self.policies.iter().any(ToolPolicy::has_path_rules) {
            return None;
        }
        Some(self.policies.iter().map(ToolPolicy::best).max().unwrap_or(Access::Deny))
    }

    /// If only some paths can be written, the policy that keeps a command from writing the rest of the workspace.
    pub fn as_limit_on_commands(&self) -> Option<ToolPolicy> {
        if self.policies.is_empty() {
            return None;
        }
        denying_other_paths(FileUse::Write, &self.policies)
    }

    /// The best verdict that any of the tools gives on writing this file.
    pub fn on_file(&self, file: FilePath<'_>) -> Access {
        self.policies.iter().map(|policy| policy.on_file(FileUse::Write, file)).max().unwrap_or(Access::Deny)
    }
}
