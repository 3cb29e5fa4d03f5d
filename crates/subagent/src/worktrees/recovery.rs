//! Finds out what became of a run's worktrees after its journal's last word, as when its owner was killed.
//!
//! A new owner records what it finds. Someone who only reads the run applies the same records to a copy of its state,
//! and leaves the receipts for the next owner.

use std::sync::Arc;

use depute_turn_runner::AgentId;

use super::{
    apply::run_to_end,
    folders::{check_vacant, worktree_of},
    receipts::{drop_worktree, missing_record, record_receipt},
};
use crate::{
    AgentError, Entry, Isolation, Record, Worktree,
    live::LiveRun,
    state::{RunState, Stage},
};

/// What differs in a worktree. If that cannot be told, the worktree stays listed, with its changes unknown.
async fn inspection(isolation: &dyn Isolation, worktree: &Worktree) -> Option<Record> {
    let changes = isolation.changes(worktree).await.ok()?;
    Some(Record::WorktreeChanged(changes.files))
}

fn warn_of_unknown_fate(id: AgentId, error: &dyn std::error::Error) {
    tracing::warn!(%error, "what became of the worktree of {id} is not known");
}

/// The worktree of `id`, if nobody has looked at it since someone acted in it.
fn uninspected_worktree(state: &RunState, id: AgentId) -> Option<Worktree> {
    let own = state.agents[&id].files.own_worktree()?;
    (own.stage == Stage::Uninspected).then(|| own.worktree.clone())
}

/// Brings a reader's copy of a run that nobody owns up to date. It writes nothing to the journal.
pub(crate) async fn catch_up_copy(state: &mut RunState, isolation: &dyn Isolation) {
    // None of these records can be illegal, since each is about a known agent.
    let apply = |state: &mut RunState, id, record: Option<Record>| {
        if let Some(record) = record {
            let _ = state.apply(&Entry::now(id, record));
        }
    };
    for id in state.worktree_owners() {
        let Some(own) = state.agents[&id].files.own_worktree() else { continue };
        match missing_record(isolation, own).await {
            Ok(record) => apply(state, id, record),
            Err(error) => warn_of_unknown_fate(id, &error),
        }
    }
    // Only now, since a receipt may finish a child's merge into one of these.
    for id in state.worktree_owners() {
        if let Some(worktree) = uninspected_worktree(state, id) {
            apply(state, id, inspection(isolation, &worktree).await);
        }
    }
}

/// Brings a reopened run up to date. A worktree that cannot be asked about stays listed, and stops nothing else.
pub(crate) async fn catch_up(run: &Arc<LiveRun>) {
    let Some(isolation) = run.options().isolation.clone() else { return };
    let own = run.clone();
    let catching_up = run_to_end(run, async move {
        confirm_ended_worktrees(&own, &*isolation).await;
        let spare = own.lock().state().spare_worktrees.clone();
        for worktree in spare.values().filter(|worktree| worktree.path.exists()) {
            drop_worktree(&own, worktree).await;
        }
        let owners = own.lock().state().worktree_owners();
        for &id in &owners {
            let _no_one_moves_in = own.lock_worktree(id).await;
            match record_receipt(&own, id).await {
                // The journal's failure shows as soon as anything else is recorded.
                Ok(()) | Err(AgentError::Journal(_)) => {}
                Err(error) => warn_of_unknown_fate(id, &error),
            }
        }
        // Only now, since a receipt may finish a child's merge into one of these.
        for id in owners {
            let _no_one_moves_in = own.lock_worktree(id).await;
            let Some(worktree) = uninspected_worktree(own.lock().state(), id) else { continue };
            if check_vacant(&own, id).is_ok()
                && let Some(record) = inspection(&*isolation, &worktree).await
            {
                own.record(id, record);
            }
        }
        Ok(())
    });
    if let Err(error) = catching_up.await {
        tracing::warn!(%error, "the run's worktrees could not be looked at");
    }
}

/// Lets the receipts go whose records the last owner wrote just before it died.
async fn confirm_ended_worktrees(run: &LiveRun, isolation: &dyn Isolation) {
    let ended = run.lock().state().ended_worktrees.clone();
    for (id, worktree) in ended {
        let _no_one_moves_in = run.lock_worktree(id).await;
        // A later worktree of the same agent may have the same path, and a receipt that is still needed.
        if worktree_of(run, id).is_err() {
            isolation.recorded(&worktree).await;
        }
    }
}
