//! What the first candidate to pass does to the others.

use depute_turn_runner::{AgentId, Status, Stop};

use crate::{
    Record,
    agent::LiveAgent,
    state::races,
    worktrees::{apply, folders},
};

/// Stops the rivals of a winner, if any still run. Their worktrees are discarded only if it ends with the `status`
/// of completed: until then its merge can fail, and their work may be all that passes.
pub(crate) async fn clear_rivals(agent: &LiveAgent, status: Status) {
    let run = agent.run();
    let id = agent.id();
    let Some(rivals) = rivals_of_winner(agent) else { return };
    for rival in rivals {
        let stopping = run.lock().cancel(rival, &lost_to(agent));
        stopping.stopped().await;
        if status != Status::Completed {
            continue;
        }
        // Children come first, since their worktrees lie within their parents'.
        let below: Vec<_> = run.lock().state().subtree(rival).iter().rev().map(|agent| agent.record.id).collect();
        for loser in below.into_iter().filter(|&loser| folders::worktree_of(run, loser).is_ok()) {
            if let Err(error) = apply::discard(run, loser).await {
                tracing::warn!(%error, "the worktree of {loser}, which lost to {id}, is left in place");
            }
        }
    }
}

fn rivals_of_winner(agent: &LiveAgent) -> Option<Vec<AgentId>> {
    let id = agent.id();
    let guard = agent.run().lock();
    if guard.agent(id).record.candidacy?.winner != Some(id) {
        return None;
    }
    Some(races::candidates(guard.state(), id).into_iter().filter(|&other| other != id).collect())
}

fn lost_to(winner: &LiveAgent) -> String {
    format!("another candidate passed first: {}", winner.id())
}

/// Makes a candidate that has passed the winner, and cancels the others at once.
pub(crate) fn claim_win(agent: &LiveAgent) -> Result<(), Stop> {
    let id = agent.id();
    let mut guard = agent.run().lock();
    agent.check_not_stopping()?;
    // A loser that a person has resumed works on as an ordinary agent.
    if guard.agent(id).record.candidacy.is_none_or(|candidacy| candidacy.winner.is_some()) {
        return Ok(());
    }
    guard.commit(id, Record::Won);
    for rival in races::candidates(guard.state(), id).into_iter().filter(|&other| other != id) {
        guard.cancel(rival, &lost_to(agent));
    }
    Ok(())
}
