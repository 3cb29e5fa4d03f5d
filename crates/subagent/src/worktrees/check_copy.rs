//! The copy in which an agent's checks run, so that their reports and builds neither count as its work nor stay in its folder.

use std::path::Path;

use depute_config::Access;
use depute_control_plane::file_rights::WriteRights;
use depute_turn_runner::AgentId;
use tokio_util::sync::CancellationToken;

use super::{apply::lock_folder_above, folders::worktree_of, rights};
use crate::{
    AgentError,
    isolation::{CheckCopy, Rewritten},
    live::LiveRun,
};

/// A copy of `folder`, in which `id` works. `None` if the checks are to run in the folder itself.
///
/// An agent that works in the user's own folder gets one only if it `is_limited` to some paths. Its check needs caches
/// and build folders outside those, and must not be a way to write there.
pub(crate) async fn make(
    run: &LiveRun,
    id: AgentId,
    folder: &Path,
    is_limited: bool,
    cancel: &CancellationToken,
) -> Result<Option<CheckCopy>, AgentError> {
    let Some(isolation) = &run.options().isolation else { return Ok(None) };
    if let Ok(own) = worktree_of(run, id) {
        let (_source_stays, source) = lock_folder_above(run, id).await;
        return Ok(isolation.copy_for_check(&source, Some(&own), cancel).await?);
    }
    if run.lock().agent(id).rooted_in.is_some() {
        return Ok(isolation.copy_for_check(folder, None, cancel).await?);
    }
    if !is_limited {
        return Ok(None);
    }
    // The folder need not be in a repository. Without a copy, the check is held to the agent's own paths.
    let copy = isolation.copy_for_check(folder, None, cancel).await;
    Ok(copy.inspect_err(|error| tracing::debug!(%error, "a check runs in the workspace")).unwrap_or(None))
}

pub(crate) async fn remove(run: &LiveRun, copy: CheckCopy) {
    if let Some(isolation) = &run.options().isolation {
        isolation.remove_check_copy(copy).await;
    }
}

/// What becomes of the files that a passing check has rewritten in its copy.
#[derive(Default)]
pub(crate) struct Rewrites {
    /// The pass holds only with these, so they become part of the agent's work.
    pub(crate) kept: Vec<String>,
    /// A tracked file that the agent may not write, for want of which the pass does not count.
    pub(crate) forbidden: Option<String>,
}

/// Sorts them by whether each of `rights` allows the file without asking. A right that comes with a list of files has
/// been granted for those already.
pub(crate) async fn rewrites(
    run: &LiveRun,
    copy: &CheckCopy,
    rights: &[(&WriteRights, &[String])],
) -> Result<Rewrites, AgentError> {
    let mut rewrites = Rewrites::default();
    for Rewritten { name, is_tracked } in run.options().isolation()?.rewritten_by_check(copy).await? {
        let allows = |&(rights, granted): &(&WriteRights, &[String])| {
            let verdict = rights::strictest(rights, run.options(), std::slice::from_ref(&name));
            granted.contains(&name) || verdict.is_some_and(|(access, _)| access == Access::Allow)
        };
        if rights.iter().all(allows) {
            rewrites.kept.push(name);
        } else if is_tracked {
            rewrites.forbidden.get_or_insert(name);
        }
    }
    Ok(rewrites)
}
