//! Applies a worktree, and finishes or undoes an apply that was cut short.
//!
//! An apply keeps its notes in a claim, and these hold whenever it is interrupted:
//!
//! 1. Without an [`Intent`], nothing has been written to the target, or all has been tidied up.
//! 2. Without a [`Swap`], only the staging folder has been written.
//! 3. With a swap and a receipt, any number of its steps may have been taken. They are undone.
//! 4. With a swap and no receipt, all have been taken, since moving the receipt out is the last. The merge stands.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use depute_os::Step;
use depute_subagent::Applied;
use serde::{Deserialize, Serialize};

use super::{
    delivered::Delivered,
    last_apply,
    legacy::open_folder,
    lock::FolderLock,
    merge::{Merge, Plan, open_target},
    removal,
    swap::{EDITED_MEANWHILE, Swap, Target},
    unresolved,
    work::Work,
};
use crate::{
    claim::{Claim, Purpose, remove_tree},
    folder::Folder,
    paths::unless_missing,
    setup::Setup,
    store::{
        layout::Layout,
        start::{Origin, load, save},
    },
};

/// In the claim: the [`Intent`], written before anything else.
const INTENT: &str = "intent";
/// In the claim: the [`Swap`], written before its first step.
const SWAP: &str = "swap";
/// In the claim until the commit.
const RECEIPT: &str = "receipt";
/// In the claim if there are conflicts: the next state of [`Delivered`].
const DELIVERED: &str = "delivered";

/// What an apply is about to do, for whoever has to finish or undo it. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Intent {
    /// The folder that is merged into, as the host knows it.
    folder: OsString,
    /// The top of its repository, as agents know it.
    top: OsString,
    /// Whether the worktree goes afterwards, which it does unless there are conflicts.
    is_final: bool,
    /// The id of the process that applies.
    process: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Begun,
    Committed,
}

impl Stage {
    fn of(claim: &Claim) -> Self {
        let has = |name| claim.path().join(name).exists();
        if has(SWAP) && !has(RECEIPT) { Self::Committed } else { Self::Begun }
    }
}

pub(super) fn apply(setup: &Setup, layout: &Layout, folder: &Path) -> io::Result<Applied> {
    let target = open_target(setup, layout, folder)?;
    let _alone = FolderLock::exclusive(&target.stored_at(&target.top))?;
    Planned::new(setup, layout, &target)?.commit(setup, folder)
}

/// Applies all of the work, or none. `None` if the folder has moved on, so that the result might not be what the
/// worktree has.
pub(super) fn apply_if_current(setup: &Setup, layout: &Layout, folder: &Path) -> io::Result<Option<Applied>> {
    let target = open_target(setup, layout, folder)?;
    let top = target.stored_at(&target.top);
    let _alone = FolderLock::exclusive(&top)?;
    let origin: Origin = load(&layout.origin_file())?;
    let is_its_source = origin.sources.first().is_some_and(|source| Path::new(source) == top);
    if !is_its_source || !last_apply::is_current(setup, &top, layout)? {
        return Ok(None);
    }
    let planned = Planned::new(setup, layout, &target)?;
    if !planned.delivered.names.is_empty() || !planned.plan.starts_from_the_same_files(&planned.work)? {
        return Ok(None);
    }
    let held = planned.plan.outcome(&target).conflicts;
    if !held.is_empty() {
        let why = "they are protected, have an unresolved conflict, or something is in their way";
        return Err(io::Error::other(format!(
            "these files are held back, as {why}: {}. No file was changed",
            held.join(", ")
        )));
    }
    match planned.commit(setup, folder) {
        Err(error) if error.kind() == EDITED_MEANWHILE => Ok(None),
        applied => applied.map(Some),
    }
}

/// An apply that has written nothing yet. The target must stay locked while it lasts.
struct Planned<'a> {
    target: &'a Folder,
    delivered: Delivered,
    work: Work,
    plan: Plan,
}

impl<'a> Planned<'a> {
    fn new(setup: &Setup, layout: &Layout, target: &'a Folder) -> io::Result<Self> {
        let delivered = Delivered::load(layout, &target.stored_at(&target.top))?;
        let work = Work::gather(setup, layout, &delivered.names)?;
        let plan = Merge::plan(setup, &work, target, &delivered, &unresolved::among(&work)?)?;
        Ok(Self { target, delivered, work, plan })
    }

    /// `folder` is the target as the host knows it.
    fn commit(self, setup: &Setup, folder: &Path) -> io::Result<Applied> {
        let Self { target, delivered, work, plan } = self;
        let layout = &work.layout;
        let applied = plan.outcome(target);
        let claim = Claim::on_worktree(setup, Purpose::Applying, &layout.id)?;
        let process = rustix::process::getpid().as_raw_pid();
        let intent = Intent {
            folder: folder.into(),
            top: target.top.clone().into(),
            is_final: plan.conflicts.is_empty(),
            process,
        };
        save(&claim.path().join(INTENT), &intent)?;
        // From here on a failure leaves something to undo, so it must not return early.
        let attempt = write_receipt(&claim, layout, &applied)
            .and_then(|()| note_deliveries(&claim, &work, &plan, &delivered))
            .and_then(|()| swap_files(setup, &claim, &work, &plan, target));
        // Whether the merge stands is read from the claim, as a later process would, and not from `attempt`.
        let stage = Stage::of(&claim);
        let concluded = conclude(setup, &claim, layout);
        let concluded = claim.keep_if_failed(concluded);
        if stage == Stage::Committed {
            // What could not be tidied up is left to the next process.
            return Ok(applied);
        }
        let cause = attempt.err().unwrap_or_else(|| io::Error::other("it stopped short"));
        Err(match concluded {
            Ok(()) => io::Error::new(cause.kind(), format!("{cause}. No file was changed")),
            Err(error) => io::Error::other(format!(
                "{cause}, and then {error}. The next `depute` command puts back any file that was changed"
            )),
        })
    }
}

fn write_receipt(claim: &Claim, layout: &Layout, applied: &Applied) -> io::Result<()> {
    if let Some(receipts) = layout.receipt.parent() {
        fs::create_dir_all(receipts)?;
    }
    let mut file = File::create(claim.path().join(RECEIPT))?;
    file.write_all(&serde_json::to_vec(applied)?)?;
    file.sync_data()
}

/// After a conflict the worktree stays, so the next apply has to know what this one has already carried over.
fn note_deliveries(claim: &Claim, work: &Work, plan: &Plan, delivered: &Delivered) -> io::Result<()> {
    if plan.conflicts.is_empty() {
        return Ok(());
    }
    // A conflict that leaves the file as it was carries nothing over, and while markers remain nothing is merged at all.
    let is_carried = |name: &&PathBuf| plan.changes.contains_key(*name) || !plan.conflicts.contains(*name);
    let carried: BTreeSet<_> = if plan.changes.is_empty() {
        BTreeSet::new()
    } else {
        work.changed.iter().filter(is_carried).cloned().collect()
    };
    delivered.write_next(&carried, &work.after(), &claim.path().join(DELIVERED))
}

/// Changes the files, and commits the apply by moving the receipt out of the claim.
fn swap_files(setup: &Setup, claim: &Claim, work: &Work, plan: &Plan, folder: &Folder) -> io::Result<()> {
    Swap::carry_out(work, plan, folder, |swap, target| {
        if !plan.changes.is_empty() {
            last_apply::note(setup, &folder.stored_at(&folder.top))?;
        }
        save(&claim.path().join(SWAP), swap)?;
        let receipt = &work.layout.receipt;
        let mut steps = vec![Step::SyncFolder(claim.path().into())];
        steps.extend(swap.steps(target));
        steps.push(Step::Rename(claim.path().join(RECEIPT), receipt.clone()));
        steps.extend(receipt.parent().map(|folder| Step::SyncFolder(folder.into())));
        depute_os::run_to_end(&steps)
    })
}

/// Whether the process that began the apply with this claim has died. Its last steps may still be under way.
pub(super) fn is_orphan(claim_folder: &Path) -> bool {
    let Ok(intent) = load::<Intent>(&claim_folder.join(INTENT)) else { return false };
    let Some(process) = rustix::process::Pid::from_raw(intent.process) else { return false };
    rustix::process::test_kill_process(process) == Err(rustix::io::Errno::SRCH)
}

/// Finishes the apply if it was committed, and else undoes it. It can be repeated.
pub(super) fn conclude(setup: &Setup, claim: &Claim, layout: &Layout) -> io::Result<()> {
    let Some(intent): Option<Intent> = unless_missing(load(&claim.path().join(INTENT)))? else { return Ok(()) };
    let swap: Swap = unless_missing(load(&claim.path().join(SWAP)))?.unwrap_or_default();
    let stage = Stage::of(claim);
    if let Some(folder) = unless_missing(open_folder(setup, &Path::new(&intent.folder).into()))? {
        let folder = folder.with_top(intent.top.as_ref());
        let target = Target::seen(&folder, &layout.id);
        match stage {
            Stage::Begun => swap.undo(&target)?,
            Stage::Committed => swap.remove_emptied_folders(&target, &folder),
        }
        target.remove_staging()?;
    }

    let delivered = claim.path().join(DELIVERED);
    match stage {
        Stage::Committed if intent.is_final => removal::remove(setup, layout)?,
        Stage::Committed if delivered.exists() => {
            remove_tree(&layout.delivered())?;
            fs::rename(delivered, layout.delivered())?;
        }
        Stage::Committed | Stage::Begun => {}
    }
    // First, or a claim that has lost only its receipt would look committed.
    fs::remove_file(claim.path().join(INTENT))
}
