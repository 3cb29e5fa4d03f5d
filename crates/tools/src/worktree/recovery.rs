//! Makes each step on a worktree safe against a kill: it finishes or undoes what a dead process had begun.

use std::{fs, io, path::Path};

use depute_subagent::Applied;

use super::{apply, lock::patiently, removal::remove, work::Work};
use crate::{claim::Claim, paths::unless_missing, setup::Setup, store::layout::Layout};

/// The start of the name of the claim that is held until the journal knows of a new worktree. Its id follows.
pub(super) const MAKING: &str = "making-";
/// A file in that claim, which says that the worktree was handed out.
pub(super) const READY: &str = "ready";

const DISCARDING: &str = "discarding-";

pub(super) fn discard(setup: &Setup, layout: &Layout) -> io::Result<()> {
    // On a full disk neither the claim nor the receipt can be made, and that is when a discard is needed most.
    let claim = Claim::named(setup, &format!("{DISCARDING}{}", layout.id)).ok();
    let _ = write_empty_receipt(layout);
    remove(setup, layout).inspect_err(|_| claim.into_iter().for_each(Claim::keep))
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
    let failures = recover_all(setup).into_iter().filter(|(claim, _)| claim.ends_with(&layout.id));
    failures.map(|(_, error)| Err(error)).next().unwrap_or(Ok(()))
}

/// Deals with each abandoned claim. Returns the names of those that have to stay, with the reason.
pub(crate) fn recover_all(setup: &Setup) -> Vec<(String, io::Error)> {
    let mut failures = Vec::new();
    for folder in Claim::all(setup) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if let Err(error) =
            take_over(&folder, &name).and_then(|it| it.map_or(Ok(()), |claim| recover(setup, claim, &name)))
        {
            failures.push((name, error));
        }
    }
    failures
}

/// `None` if its owner lives.
fn take_over(folder: &Path, name: &str) -> io::Result<Option<Claim>> {
    match Claim::take_over(folder) {
        // The renames of an apply outlive their process by a moment.
        Err(_) if name.starts_with(apply::CLAIM) && apply::is_orphan(folder) => {
            patiently(folder, || Claim::take_over(folder))
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        taken => taken,
    }
}

/// Any other claim is only a temp folder, and goes when it is dropped.
fn recover(setup: &Setup, claim: Claim, name: &str) -> io::Result<()> {
    let layout_after = |purpose| name.strip_prefix(purpose).map(|id| Layout::new(setup, id));
    if let Some(layout) = layout_after(apply::CLAIM) {
        return apply::conclude(setup, claim, &layout);
    }
    let recovered = match (layout_after(MAKING), layout_after(DISCARDING)) {
        (Some(layout), _) if !claim.path().join(READY).exists() => remove(setup, &layout),
        // The journal may have it or not. Only a host that keeps none can have let an agent work in it.
        (Some(layout), _) if has_work(setup, &layout) => Ok(()),
        (Some(layout), _) | (_, Some(layout)) => write_empty_receipt(&layout).and_then(|()| remove(setup, &layout)),
        (None, None) => Ok(()),
    };
    recovered.inspect_err(|_| claim.keep())
}

fn has_work(setup: &Setup, layout: &Layout) -> bool {
    let is_unchanged = || Work::gather(setup, layout, &Default::default()).is_ok_and(|work| work.changed.is_empty());
    layout.origin_file().exists() && !is_unchanged()
}

fn write_empty_receipt(layout: &Layout) -> io::Result<()> {
    layout.receipt.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&layout.receipt, "")
}
