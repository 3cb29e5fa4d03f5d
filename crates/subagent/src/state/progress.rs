//! How far an agent has got towards having its work accepted.

use std::sync::Arc;

use depute_turn_runner::AgentId;

use crate::record::{Assurance, Inherited, Spawn};

/// All that the records say of one agent's verification, and of the work that it starts from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub(crate) assurance: Option<Arc<Assurance>>,
    /// How many of its answers were sent back.
    pub(crate) rejections: u32,
    /// It has begun to apply its own work, and has not spoken since.
    pub(super) is_delivering: bool,
    /// It is a command, and may have taken effect.
    pub(crate) has_begun_command: bool,
    /// It has completed at least once, whatever became of later turns.
    pub(super) has_completed: bool,
    /// It is being retried, and its worktree does not have what has changed in the folder above since it was made.
    pub(crate) is_behind: bool,
    /// Work has been merged into its worktree, and may have left conflicts there.
    pub(crate) may_have_conflicts: bool,
    pub(crate) starts_from: Vec<AgentId>,
    /// What the worktree that is being made begins with. It counts once the agent has that worktree.
    pub(crate) inheriting: Option<Arc<Inherited>>,
    pub(crate) inherited: Option<Arc<Inherited>>,
    /// What a workflow asked of it, as a hash.
    pub(crate) fingerprint: Option<u64>,
}

impl Progress {
    pub(super) fn begin(&mut self, spawn: &Spawn) {
        self.assurance.clone_from(&spawn.assurance);
        self.starts_from.clone_from(&spawn.starts_from);
        self.fingerprint = spawn.label.as_ref().map(|label| label.fingerprint);
    }

    /// The agent has got a new worktree.
    pub(super) fn enter_worktree(&mut self) {
        self.inherited = self.inheriting.take();
        self.may_have_conflicts = self.inherited.as_ref().is_some_and(|inherited| !inherited.conflicts.is_empty());
        self.is_behind = false;
    }

    /// An agent that had ended gets all its attempts again.
    pub(super) fn start_over(&mut self) {
        self.rejections = 0;
        self.is_delivering = false;
        self.has_begun_command = false;
    }
}
