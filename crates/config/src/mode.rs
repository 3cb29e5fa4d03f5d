//! The modes: whether a spawn happens, what the spawned agent may do, and where it works.

use crate::keyword::keywords;

keywords! {
    /// Who may start a sub-agent.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum DelegationMode {
        /// Nobody.
        Disabled = "disabled",
        /// Only a person, by a direct command.
        ExplicitRequestOnly = "explicit_request_only",
        /// People, and also models, plans, schedules and MCP clients.
        #[default]
        Proactive = "proactive",
    }
}

impl DelegationMode {
    /// Whether a person's direct command is admitted. It lists the modes that allow, so a new variant refuses.
    pub const fn permits_explicit(self) -> bool {
        matches!(self, Self::ExplicitRequestOnly | Self::Proactive)
    }

    /// Whether a spawn that no person asked for directly is admitted.
    pub const fn permits_autonomous(self) -> bool {
        matches!(self, Self::Proactive)
    }

    /// The mode that admits only what both admit.
    #[must_use]
    pub const fn stricter(self, other: Self) -> Self {
        // `other` is at least as strict if this mode admits everything, or if `other` admits nothing.
        if self.permits_autonomous() || !other.permits_explicit() { other } else { self }
    }
}

keywords! {
    /// Who asked for a spawn. It is never inherited: an explicit agent's own delegations are autonomous.
    #[derive(Default)]
    pub enum SpawnOrigin {
        /// A person's direct command.
        Explicit = "explicit",
        /// A model's tool call, a plan step, a schedule or an MCP client.
        #[default]
        Autonomous = "autonomous",
    }
}

keywords! {
    /// How an agent's asks are answered. Ordered strictest first; none exceeds the ceiling.
    #[derive(Default, PartialOrd, Ord)]
    pub enum PermissionMode {
        /// Reads only.
        Plan = "plan",
        /// Asks are refused.
        DontAsk = "dont_ask",
        /// Asks go to the approver.
        #[default]
        Default = "default",
        /// Asks to write files are approved; the rest go to the approver.
        AcceptEdits = "accept_edits",
        /// All asks are approved.
        BypassPermissions = "bypass_permissions",
    }
}

keywords! {
    /// Where a sub-agent works. Ordered by how far it is kept apart.
    #[derive(Default, PartialOrd, Ord)]
    pub enum IsolationMode {
        /// In its parent's folder.
        #[default]
        None = "none",
        /// In a git worktree of its own.
        Worktree = "worktree",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stricter_mode_admits_only_what_both_admit() {
        for &a in DelegationMode::ALL {
            for &b in DelegationMode::ALL {
                let both = a.stricter(b);
                assert_eq!(both.permits_explicit(), a.permits_explicit() && b.permits_explicit());
                assert_eq!(both.permits_autonomous(), a.permits_autonomous() && b.permits_autonomous());
            }
        }
    }

    #[test]
    fn a_keyword_is_read_in_any_case_and_a_misspelling_gets_the_nearest() {
        assert_eq!("Accept-Edits".parse(), Ok(PermissionMode::AcceptEdits));
        let error = "disabeld".parse::<DelegationMode>().unwrap_err();
        assert!(error.to_string().contains("did you mean `disabled`?"), "{error}");
    }
}
