//! Removes runs and tenants for good.

use crate::{
    AgentError, JournalError, Record, Run, RunId, RunOptions, Tenant,
    handles::archive::Archive,
    journal::{Deletion, RunFilter},
    live::Scope,
};

pub(crate) async fn delete_run(archive: &Archive, options: &RunOptions, id: RunId) -> Result<(), AgentError> {
    if archive.live(id).is_some() {
        return Err(JournalError::Owned(id).into());
    }
    archive.check_recorded(id).await?;
    match discard_worktrees(archive, options, id).await {
        // A damaged run can name no worktree, and must not stay for ever because of that.
        Ok(()) | Err(AgentError::Journal(JournalError::Damaged(_))) => {}
        Err(error) => return Err(error),
    }
    let _lease = archive.claim(id).await?;
    Ok(archive.storage()?.journal.delete(&Deletion::Run(id)).await?)
}

pub(crate) async fn delete_tenant(
    archive: &Archive,
    options: &RunOptions,
    tenant: &Tenant,
) -> Result<usize, AgentError> {
    if archive.tenant().is_some_and(|own| own != tenant) {
        return Ok(0);
    }
    let filter = RunFilter { tenant: Some(tenant.clone()), ..RunFilter::default() };
    // A run that has just begun may have no entry in the journal yet.
    let mut still_live = archive.pool().runs().iter().find(|run| run.tenant() == Some(tenant)).map(|run| run.id());
    let mut count = 0;
    for run in archive.find(filter, usize::MAX).await? {
        match delete_run(archive, options, run).await {
            Ok(()) => count += 1,
            Err(AgentError::NotFound(_)) => {}
            Err(AgentError::Journal(JournalError::Owned(run))) => still_live = Some(run),
            Err(error) => return Err(error),
        }
    }
    if let Some(run) = still_live {
        return Err(JournalError::Owned(run).into());
    }
    archive.storage()?.journal.delete(&Deletion::Spending(tenant.clone())).await?;
    Ok(count)
}

/// Discards a run's worktrees. That must come before the deletion, since only its entries say where they are.
async fn discard_worktrees(archive: &Archive, options: &RunOptions, id: RunId) -> Result<(), AgentError> {
    let entries = archive.entries(id).await?;
    if !entries.iter().any(|entry| matches!(entry.record, Record::WorktreeMade(_) | Record::WorktreeFilling(_))) {
        return Ok(());
    }
    drop(entries);
    let run = Run::new(archive.reopen(id, Scope::Whole, options.clone()).await?);
    let owners = run.live().lock().state().worktree_owners();
    let mut discarded = Ok(());
    // Children first, since theirs lie within their parents'.
    for owner in owners.into_iter().rev() {
        discarded = discarded.and(run.discard(owner).await);
    }
    run.finish().await;
    discarded
}
