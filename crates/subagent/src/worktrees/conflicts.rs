//! The conflicts that merging work into an agent's worktree has left there. No task completes while it has any.

use depute_turn_runner::AgentId;

use crate::{AgentError, Record, live::LiveRun};

const NAMED_FILES: usize = 50;

/// The files in the worktree of `id` that are still in conflict.
pub(crate) async fn unresolved(run: &LiveRun, id: AgentId) -> Result<Vec<String>, AgentError> {
    let may_have_any = run.lock().agent(id).progress.may_have_conflicts;
    let worktree = run.lock().agent(id).files.worktree().cloned();
    match worktree {
        Some(worktree) if may_have_any => Ok(run.options().isolation()?.unresolved(&worktree).await?),
        _ => Ok(Vec::new()),
    }
}

/// The files in conflict for a task that can change none. For it, a conflict that left no marker counts too.
pub(crate) async fn as_inherited(run: &LiveRun, id: AgentId) -> Result<Vec<String>, AgentError> {
    let inherited = run.lock().agent(id).progress.inherited.clone();
    match inherited.filter(|inherited| !inherited.conflicts.is_empty()) {
        Some(inherited) => Ok(inherited.conflicts.clone()),
        None => unresolved(run, id).await,
    }
}

/// Leaves the agent a message about the conflicts in these files, if there are any.
pub(super) fn tell(run: &LiveRun, id: AgentId, files: &[String]) {
    if !files.is_empty() {
        run.record(id, Record::Sent { key: None, text: advice(files).into() });
    }
}

/// What an agent is told of conflicts in these files.
pub(crate) fn advice(files: &[String]) -> String {
    format!(
        "Your folder now has changes of others, and they conflict in: {}. Read each again. Where it has markers, keep \
         what both sides meant and remove the markers. Where it has none, it has only one side, so make the other change \
         again. A folder `depute-conflict-…` has the other side of such files, and must be gone when you answer.",
        listed(files)
    )
}

/// The first of the files, on one line.
pub(crate) fn listed(files: &[String]) -> String {
    let named = files[..files.len().min(NAMED_FILES)].join(", ");
    if files.len() > NAMED_FILES { format!("{named}, and more") } else { named }
}
