//! The trait that gives an agent a folder of its own, and brings its changes back.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use depute_turn_runner::AgentId;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// Makes, inspects and ends worktrees.
///
/// The manager lets each future run to its end, even when the agent is cancelled. It records a worktree in the
/// journal, so another process may inspect or end it later.
#[async_trait]
pub trait Isolation: Send + Sync {
    /// Makes a copy of `source` as it now stands, for `agent`. If that fails, nothing is left behind. Once
    /// `cancel` fires, the agent will not run, so any slow preparation should be given up.
    ///
    /// An agent may get a worktree again after its last one ended, or after a crash in the middle of this call; in
    /// that case whatever is left of the earlier attempt holds no work.
    async fn create(
        &self,
        agent: AgentId,
        source: &Path,
        cancel: &CancellationToken,
    ) -> Result<Worktree, IsolationError>;

    /// Fails if it is plain already that no copy of `source` can be made, so that a run can stop before it spends anything.
    async fn check_source(&self, _source: &Path) -> Result<(), IsolationError> {
        Ok(())
    }

    /// What has changed since the worktree was made. If that cannot be told, it is an error, never "nothing".
    async fn changes(&self, worktree: &Worktree) -> Result<Changes, IsolationError>;

    /// Ends the worktree. It is removed unless this fails or reports conflicts. If it fails, the folder that it was to
    /// be applied to is as it was.
    async fn end(&self, worktree: &Worktree, how: Ending<'_>) -> Result<Applied, IsolationError>;

    /// Merges the changes of `from`, three-way, into `into`, where they count as that worktree's own. `from` stays as
    /// it is. A file of `from` that still has the markers of an earlier conflict is a conflict again.
    ///
    /// `into` is new and not [`recorded`](Self::recorded) yet, so a crash meanwhile loses nothing. When this returns,
    /// the changes are on disk. A merge queue needs it, and so does a task that starts from the work of others.
    async fn copy_work(&self, _from: &Worktree, _into: &Worktree) -> Result<Applied, IsolationError> {
        Err(IsolationError("this host cannot merge one worktree into another".into()))
    }

    /// The files in which [`copy_work`](Self::copy_work) has left a conflict that nobody has resolved since.
    async fn unresolved(&self, _worktree: &Worktree) -> Result<Vec<String>, IsolationError> {
        Ok(Vec::new())
    }

    /// Makes a copy of `source` for a check to run in. With `work`, a worktree that was made from `source`, the copy has
    /// that one's files, but still the ignored files of `source`. `None` has the check run in the agent's own folder.
    ///
    /// The journal never hears of the copy, so the isolation itself clears it away after a crash.
    async fn copy_for_check(
        &self,
        _source: &Path,
        _work: Option<&Worktree>,
        _cancel: &CancellationToken,
    ) -> Result<Option<CheckCopy>, IsolationError> {
        Ok(None)
    }

    /// The files of the copy that the check has changed or removed. New and ignored ones do not count.
    async fn rewritten_by_check(&self, _copy: &CheckCopy) -> Result<Vec<Rewritten>, IsolationError> {
        Ok(Vec::new())
    }

    /// Makes what the check did to these files, which it has [rewritten](Self::rewritten_by_check), in `folder` too, all
    /// or nothing. That is the folder whose files the copy had. The copy is gone afterwards, whatever comes of it.
    async fn keep_from_check(&self, _copy: CheckCopy, _files: &[String], _folder: &Path) -> Result<(), IsolationError> {
        Err(IsolationError("this host cannot keep what a check has changed".into()))
    }

    /// Removes what [`copy_for_check`](Self::copy_for_check) made, with all that the check wrote.
    async fn remove_check_copy(&self, _copy: CheckCopy) {}

    /// Whether any file under version control has been edited, added or removed in the worktree's source since the
    /// worktree was made. A merge queue then checks the work again.
    async fn has_source_changed(&self, _worktree: &Worktree) -> Result<bool, IsolationError> {
        Ok(false)
    }

    /// [Ends](Self::end) the worktree by applying it to `folder`, from which it was made, unless that could give
    /// something other than what was checked in the worktree: other work has been applied to the folder since, or one of
    /// the changed files has been edited there. It then changes nothing, and gives `None`.
    async fn apply_if_current(&self, worktree: &Worktree, folder: &Path) -> Result<Option<Applied>, IsolationError> {
        self.end(worktree, Ending::ApplyTo(folder)).await.map(Some)
    }

    /// What the last [`end`](Self::end) did, unless that has been [`recorded`](Self::recorded). It closes the gap
    /// between a merge and its record: after a crash, the manager asks this of every worktree that the journal lists.
    ///
    /// A receipt without conflicts means that the worktree is gone.
    async fn receipt(&self, _worktree: &Worktree) -> Result<Option<Applied>, IsolationError> {
        Ok(None)
    }

    /// Says that the journal now holds what [`create`](Self::create), [`end`](Self::end) or
    /// [`receipt`](Self::receipt) returned, so that nothing more need be kept against a crash.
    async fn recorded(&self, _worktree: &Worktree) {}
}

/// An agent's own copy of its parent's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    /// The folder that the agent works in.
    pub path: PathBuf,
    /// Whatever else its [`Isolation`] needs to know about it, such as the commit that it started from.
    pub state: serde_json::Value,
}

/// A folder in which a check runs, and which is then thrown away.
#[derive(Debug)]
#[non_exhaustive]
pub struct CheckCopy {
    /// The folder.
    pub worktree: Worktree,
    /// The files of installed tools and dependencies that the agent has changed, and that the copy has as they were.
    pub left_out: Vec<String>,
}

impl CheckCopy {
    /// A copy that has all of the agent's work but `left_out`.
    pub fn new(worktree: Worktree, left_out: Vec<String>) -> Self {
        Self { worktree, left_out }
    }
}

/// A file that a check has changed or removed in its copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewritten {
    /// Its path from the agent's folder.
    pub name: String,
    /// Whether it is under version control. A report that an earlier run of the tests left is not.
    pub is_tracked: bool,
}

/// The difference between a worktree and its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Changes {
    /// The files that differ, relative to the worktree's folder. Empty only if removing it would lose nothing.
    pub files: Vec<String>,
    /// The changes as a unified diff, for people and models to read. It differs whenever any file does, a binary too.
    pub diff: String,
}

/// What becomes of a worktree's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending<'a> {
    /// They are merged, three-way, into this folder: the source, or an ancestor's folder if the source is gone.
    ApplyTo(&'a Path),
    /// They are dropped.
    Discard,
}

/// What a merge did. Both lists are empty after a discard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    /// The files that it changed in the folder that it merged into.
    pub files: Vec<String>,
    /// The files that both sides changed in different ways. Both sides are kept.
    pub conflicts: Vec<String>,
}

/// Why a worktree could not be made, inspected or ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct IsolationError(pub String);
