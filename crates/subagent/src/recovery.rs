//! Finds out what became of a run's worktrees after its journal's last word, as when its owner was killed.
//!
//! A new owner records what it finds. Someone who only reads the run applies the same records to a copy of its state,
//! and leaves the receipts for the next owner.

use std::sync::Arc;

use depute_turn_runner::AgentId;

use crate::{
    AgentError, Applied, ApplyOutcome, Ending, Entry, Isolation, IsolationError, Record, Worktree,
    state::{OwnWorktree, RunState, Stage},
    tree::Tree,
};

/// The record that the journal lacks about this worktree, if it lacks one.
async fn missing_record(isolation: &dyn Isolation, own: &OwnWorktree) -> Result<Option<Record>, IsolationError> {
    let was_applying = matches!(own.stage, Stage::Applying { .. });
    Ok(match isolation.receipt(&own.worktree).await? {
        Some(applied) if was_applying || applied != Applied::default() => {
            Some(Record::ApplyEnded(ApplyOutcome::Merged(applied).into()))
        }
        // It was discarded, or cleared away unused.
        Some(_) => Some(Record::WorktreeEnded),
        None if was_applying => Some(Record::ApplyEnded(ApplyOutcome::Interrupted.into())),
        None if own.stage == Stage::Removing => Some(Record::WorktreeEnded),
        None => None,
    })
}

/// What differs in a worktree. If that cannot be told, the worktree stays listed, with its changes unknown.
async fn inspection(isolation: &dyn Isolation, worktree: &Worktree) -> Option<Record> {
    let changes = isolation.changes(worktree).await.ok()?;
    Some(Record::WorktreeChanged(changes.files))
}

fn warn_of_unknown_fate(id: AgentId, error: &dyn std::error::Error) {
    tracing::warn!(%error, "what became of the worktree of {id} is not known");
}

impl RunState {
    /// The worktree of `id`, if nobody has looked at it since someone acted in it.
    fn uninspected_worktree(&self, id: AgentId) -> Option<Worktree> {
        let own = self.agents[&id].files.own_worktree()?;
        (own.stage == Stage::Uninspected).then(|| own.worktree.clone())
    }
}

/// Brings a reader's copy of a run that nobody owns up to date. It writes nothing to the journal.
pub(crate) async fn catch_up_copy(state: &mut RunState, isolation: &dyn Isolation) {
    // None of these records can be illegal, since each is about a known agent.
    let apply = |state: &mut RunState, id, record: Option<Record>| record.map(|it| state.apply(&Entry::now(id, it)));
    for id in state.worktree_owners() {
        let Some(own) = state.agents[&id].files.own_worktree() else { continue };
        match missing_record(isolation, own).await {
            Ok(record) => _ = apply(state, id, record),
            Err(error) => warn_of_unknown_fate(id, &error),
        }
    }
    // Only now, since a receipt may finish a child's merge into one of these.
    for id in state.worktree_owners() {
        if let Some(worktree) = state.uninspected_worktree(id) {
            apply(state, id, inspection(isolation, &worktree).await);
        }
    }
}

impl Tree {
    /// Brings a reopened run up to date. A worktree that cannot be asked about stays listed, and stops nothing else.
    pub(crate) async fn catch_up(self: &Arc<Self>) {
        let Some(isolation) = self.options.isolation.clone() else { return };
        let tree = self.clone();
        let catching_up = self.run_to_end(async move {
            tree.confirm_ended_worktrees(&*isolation).await;
            let owners = tree.core.lock().state.worktree_owners();
            for &id in &owners {
                let _no_one_moves_in = tree.worktrees.lock(id).await;
                match tree.record_receipt(id).await {
                    // The journal's failure shows as soon as anything else is recorded.
                    Ok(()) | Err(AgentError::Journal(_)) => {}
                    Err(error) => warn_of_unknown_fate(id, &error),
                }
            }
            // Only now, since a receipt may finish a child's merge into one of these.
            for id in owners {
                let _no_one_moves_in = tree.worktrees.lock(id).await;
                let Some(worktree) = tree.core.lock().state.uninspected_worktree(id) else { continue };
                if tree.check_vacant(id).is_ok()
                    && let Some(record) = inspection(&*isolation, &worktree).await
                {
                    tree.record(id, record);
                }
            }
            Ok(())
        });
        if let Err(error) = catching_up.await {
            tracing::warn!(%error, "the run's worktrees could not be looked at");
        }
    }

    /// Records what the journal lacks about the worktree of `id`, if it has one. The caller holds its lock.
    pub(crate) async fn record_receipt(&self, id: AgentId) -> Result<(), AgentError> {
        let Some(own) = self.core.lock().state.agents[&id].files.own_worktree().cloned() else { return Ok(()) };
        let isolation = self.options.isolation()?;
        if own.stage == Stage::Removing {
            // The removal may not have begun. If it is over, this fails and does no harm.
            let _ = isolation.end(&own.worktree, Ending::Discard).await;
        }
        if let Some(record) = missing_record(isolation, &own).await? {
            self.record(id, record);
        }
        self.flush(u64::MAX).await?;
        // Also with nothing new to record: the last owner may have died just after it recorded the making.
        isolation.recorded(&own.worktree).await;
        Ok(())
    }

    /// Lets the receipts go whose records the last owner wrote just before it died.
    async fn confirm_ended_worktrees(&self, isolation: &dyn Isolation) {
        let ended = self.core.lock().state.ended_worktrees.clone();
        for (id, worktree) in ended {
            let _no_one_moves_in = self.worktrees.lock(id).await;
            // A later worktree of the same agent may have the same path, and a receipt that is still needed.
            if self.worktree(id).is_err() {
                isolation.recorded(&worktree).await;
            }
        }
    }
}
