//! The part of the test that is about owners: their leases, their inboxes, and what an owner that was replaced can do.

use std::time::Duration;

use depute_turn_runner::{AgentId, Ruling};
use tokio::time::{sleep, timeout};

use super::{entry, opened};
use crate::{Journal, JournalError, Lease, Owners, QuestionId, Record, RunId, journal::OwnerRequest};

/// How long one process may take to learn what another has done.
const PATIENCE: Duration = Duration::from_secs(20);

/// Checks [`Owners`] against its contract. `first` and `second` share their storage as two processes would. An error is
/// one that they gave where they should not.
///
/// # Panics
/// If they give a wrong answer.
pub async fn check_owners<J: Journal + Owners>(first: &J, second: &J) -> Result<(), JournalError> {
    a_run_has_one_owner_at_a_time(first, second).await?;
    requests_reach_the_present_owner_once_and_in_order(first, second).await?;
    an_owner_that_was_replaced_cannot_append(first, second).await
}

async fn a_run_has_one_owner_at_a_time(first: &dyn Owners, second: &dyn Owners) -> Result<(), JournalError> {
    let run = RunId::random();
    assert!(!first.is_owned(run).await?, "a new run has no owner");
    let claims = tokio::join!(first.claim(run), second.claim(run));
    let (lease, refusal, holder) = match claims {
        (Ok(lease), other) => (lease, other.err(), first),
        (other, lease) => (lease?, other.err(), second),
    };
    assert_eq!(refusal, Some(JournalError::Owned(run)), "exactly one of two rival claims wins");
    for owners in [first, second] {
        assert!(owners.is_owned(run).await?, "everyone sees that it is owned");
        assert_eq!(owners.claim(run).await.err(), Some(JournalError::Owned(run)), "and cannot claim it");
    }
    drop(lease);
    drop(holder.claim(run).await?);
    until_free(first, run).await?;
    until_free(second, run).await
}

async fn requests_reach_the_present_owner_once_and_in_order(
    first: &dyn Owners,
    second: &dyn Owners,
) -> Result<(), JournalError> {
    let (run, [early, unread, one, other]) = (RunId::random(), [(); 4].map(|()| AgentId::random()));
    second.request_cancel(run, early).await?;
    let mut lease = first.claim(run).await?;
    let decision = OwnerRequest::Decide(QuestionId::new(one, 1), Ruling::deny("a\nb\0\" é"));
    let mut sent = Vec::new();
    for request in [OwnerRequest::Cancel(one), decision, OwnerRequest::Cancel(other)] {
        match second.request(run, request.clone()).await {
            Err(JournalError::Unsupported(_)) => {}
            result => sent.push(result.map(|()| request)?),
        }
    }
    for request in sent {
        assert_eq!(next_request(&mut *lease).await, Some(request), "requests come in their order");
    }
    second.request_cancel(run, run.root()).await?;
    assert_eq!(next_request(&mut *lease).await, Some(OwnerRequest::Cancel(run.root())), "none comes twice");

    second.request_cancel(run, unread).await?;
    drop(lease);
    let mut lease = first.claim(run).await?;
    second.request_cancel(run, one).await?;
    assert_eq!(next_request(&mut *lease).await, Some(OwnerRequest::Cancel(one)), "a later owner gets only its own");
    Ok(())
}

async fn an_owner_that_was_replaced_cannot_append<J: Journal + Owners>(old: &J, new: &J) -> Result<(), JournalError> {
    let run = RunId::random();
    let reopened = || vec![entry(run.root(), Record::Reopened)];
    let old_lease = old.claim(run).await?;
    old.append(run, 0, vec![opened(run, "/epochs")]).await?;
    match new.revoke(run).await {
        Err(JournalError::Unsupported(_)) => return Ok(()),
        revoked => revoked?,
    }
    assert_eq!(old.append(run, 1, reopened()).await, Err(JournalError::Conflict(run)), "it is stopped at once");
    let _new_lease = new.claim(run).await?;
    assert_eq!(old.append(run, 1, reopened()).await, Err(JournalError::Conflict(run)), "also if it is the quicker");
    new.append(run, 1, reopened()).await?;

    drop(old_lease);
    assert!(old.is_owned(run).await?, "the end of the old lease is not that of the new");
    new.append(run, 2, reopened()).await
}

async fn next_request(lease: &mut dyn Lease) -> Option<OwnerRequest> {
    timeout(PATIENCE, lease.next_request()).await.ok()
}

async fn until_free(owners: &dyn Owners, run: RunId) -> Result<(), JournalError> {
    let waiting = async {
        while owners.is_owned(run).await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    timeout(PATIENCE, waiting).await.unwrap_or(Err(JournalError::Owned(run)))
}
