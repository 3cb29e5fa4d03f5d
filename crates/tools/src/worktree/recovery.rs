//! Makes each step on a worktree safe against a kill: it finishes or undoes what a dead process had begun.

use std::{collections::BTreeSet, fs, io};

use depute_subagent::Applied;

use super::{apply, lock::retry_while_locked, removal::remove, work::Work};
use crate::{
    claim::{Claim, ListedClaim, Purpose},
    paths::unless_missing,
    setup::Setup,
    store::{copy::with_folders, layout::Layout},
};

/// A file in the claim on a new worktree, which says that the worktree was handed out.
pub(super) const READY: &str = "ready";

pub(super) fn discard(setup: &Setup, layout: &Layout) -> io::Result<()> {
    // On a full disk neither the claim nor the receipt can be made, and that is when a discard is needed most.
    let claim = Claim::on_worktree(setup, Purpose::Discarding, &layout.id);
    let _ = write_empty_receipt(layout);
    let removed = remove(setup, layout);
    match claim {
        Ok(claim) => claim.keep_if_failed(removed),
        Err(_) => removed,
    }
}

/// What became of a worktree, unless the journal has that already.
pub(super) fn receipt(setup: &Setup, layout: &Layout) -> io::Result<Option<Applied>> {
    clear_for(setup, layout)?;
    match unless_missing(fs::read(&layout.receipt))? {
        Some(json) if json.is_empty() => Ok(Some(Applied::default())),
        Some(json) => Ok(Some(serde_json::from_slice(&json)?)),
        None => Ok(None),
    }
}

/// Clears away what dead processes have left, and fails if some of that concerns this worktree and has to stay.
pub(super) fn clear_for(setup: &Setup, layout: &Layout) -> io::Result<()> {
    for listed in Claim::all(setup) {
        let recovered = recover(setup, &listed);
        if listed.id == layout.id {
            recovered?;
        }
    }
    Ok(())
}

/// Deals with a claim if its owner is dead. If that fails, the claim stays for another try.
pub(crate) fn recover(setup: &Setup, listed: &ListedClaim) -> io::Result<()> {
    let Some(claim) = take_over(listed)? else { return Ok(()) };
    let layout = Layout::new(setup, &listed.id);
    let recovered = match listed.purpose {
        Purpose::Applying => apply::conclude(setup, &claim, &layout),
        Purpose::Making if !claim.path().join(READY).exists() => remove(setup, &layout),
        // Only a host that keeps no journal can have let an agent work in it.
        Purpose::Making if has_work(setup, &layout) => Ok(()),
        // The journal may know of it or not, so it gets a receipt.
        Purpose::Making | Purpose::Discarding => write_empty_receipt(&layout).and_then(|()| remove(setup, &layout)),
        Purpose::AgentTemp | Purpose::Scratch | Purpose::Upgrading => Ok(()),
    };
    claim.keep_if_failed(recovered)
}

/// `None` if its owner lives.
fn take_over(listed: &ListedClaim) -> io::Result<Option<Claim>> {
    // The renames of an apply outlive their process by a moment, and hold its claim meanwhile.
    if listed.purpose == Purpose::Applying && apply::is_orphan(&listed.path) {
        return retry_while_locked(&listed.path, || Claim::take_over(&listed.path));
    }
    match Claim::take_over(&listed.path) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        taken => taken,
    }
}

fn has_work(setup: &Setup, layout: &Layout) -> bool {
    let is_unchanged = || Work::gather(setup, layout, &BTreeSet::new()).is_ok_and(|work| work.changed.is_empty());
    layout.origin_file().exists() && !is_unchanged()
}

fn write_empty_receipt(layout: &Layout) -> io::Result<()> {
    with_folders(&layout.receipt, || fs::write(&layout.receipt, ""))
}
