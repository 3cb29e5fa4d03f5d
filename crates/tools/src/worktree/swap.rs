//! Puts merged files into a folder: all of them, or none.
//!
//! 1. The new files are written and synced in a staging folder inside the target, so a full disk is met before
//!    anything changes. The old ones get a second name there.
//! 2. The list of changes is synced in the apply's [`Claim`](crate::claim::Claim).
//! 3. Renames put the files in place. The last one moves the receipt out of the claim, and that is the commit.
//!
//! Whoever finds the list with the receipt still beside it undoes the renames: this process after an error, or the next
//! one after a crash. Undoing needs no free space, and leaves alone any file that the user has changed since.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use depute_os::Step;
use serde::{Deserialize, Serialize};

use super::{merge::Plan, work::Work};
use crate::{
    claim::remove_tree,
    files::write::lock_all,
    folder::Folder,
    paths::{Version, unless_missing},
    store::copy::{Source, sync},
};

/// The kind of error that says that someone has edited a file between the merge and the swap.
pub(super) const EDITED_MEANWHILE: io::ErrorKind = io::ErrorKind::Interrupted;

/// The changes to one folder. It is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Swap {
    files: Vec<FileSwap>,
    /// The folders that are made, the outermost first, with their modes.
    made_folders: Vec<(OsString, u32)>,
    /// The folders whose place a file takes, the innermost first, with their modes.
    removed_folders: Vec<(OsString, u32)>,
}

#[derive(Debug, Serialize, Deserialize)]
struct FileSwap {
    name: OsString,
    /// `None` for a file that is added.
    before: Option<Version>,
    /// `None` for a file that is deleted.
    after: Option<Version>,
}

/// The top of the folder that is changed, and the staging folder in it.
pub(super) struct Target {
    top: PathBuf,
    staging: PathBuf,
}

impl Target {
    /// The folder as its agents see it, which is where it is changed.
    pub(super) fn seen(folder: &Folder, worktree_id: &str) -> Self {
        Self::new(&folder.on_disk(&folder.top), worktree_id)
    }

    /// The folder's real place, which is where it is synced.
    pub(super) fn stored(folder: &Folder, worktree_id: &str) -> Self {
        Self::new(&folder.stored_at(&folder.top), worktree_id)
    }

    fn new(top: &Path, worktree_id: &str) -> Self {
        Self { top: top.into(), staging: top.join(format!(".depute-apply-{worktree_id}")) }
    }

    pub(super) fn remove_staging(&self) -> io::Result<()> {
        remove_tree(&self.staging)
    }

    fn new_file(&self, index: usize) -> PathBuf {
        self.staging.join(format!("new-{index}"))
    }

    fn old_file(&self, index: usize) -> PathBuf {
        self.staging.join(format!("old-{index}"))
    }
}

impl Swap {
    /// Gets the swap ready, and calls `take_steps` while no tool can write. The caller removes the staging folder.
    pub(super) fn carry_out(
        work: &Work,
        plan: &Plan,
        folder: &Folder,
        take_steps: impl FnOnce(&Self, &Target) -> io::Result<()>,
    ) -> io::Result<()> {
        let target = Target::seen(folder, &work.layout.id);
        let mut swap = Self::stage(&target, plan, &work.after())?;
        for name in &plan.deliberate {
            folder.note_deliberate(&folder.top.join(name))?;
        }
        swap.sync_staged(&Target::stored(folder, &work.layout.id))?;

        let _no_file_tool_writes = lock_all();
        let _no_command_changes_names = depute_os::lock_names();
        swap.prepare(&target, &work.layout.top)?;
        take_steps(&swap, &target)
    }

    /// Writes the new files into the staging folder. `theirs` has the agent's own, whose modes new files take.
    fn stage(target: &Target, plan: &Plan, theirs: &Path) -> io::Result<Self> {
        fs::create_dir(&target.staging)?;
        fs::write(target.staging.join(".gitignore"), "*\n")?;
        let mut swap = Self::default();
        let mut merged = Source::new(&plan.merged)?;
        for (index, (name, &before)) in plan.changes.iter().enumerate() {
            let staged = target.new_file(index);
            if merged.copy(name, &staged)?.is_some_and(|copy| copy.is_file()) {
                let model = if before.is_some() { target.top.join(name) } else { theirs.join(name) };
                inherit_mode(&staged, &model, before.is_some())?;
            }
            swap.files.push(FileSwap { name: name.into(), before, after: Version::of(&staged) });
        }
        Ok(swap)
    }

    /// Waits until the disk has the staged files. `stored` must be the target's real place, and no view of it.
    fn sync_staged(&self, stored: &Target) -> io::Result<()> {
        let staged: Vec<_> = (0..self.files.len()).map(|index| stored.new_file(index)).collect();
        sync(&stored.top, &staged.iter().filter_map(|file| file.strip_prefix(&stored.top).ok()).collect::<Vec<_>>())
    }

    /// Checks that the target is still as the merge found it, and keeps the old files. Nothing may write there from
    /// now until the steps have been taken. A new folder gets the mode that it has below `theirs`.
    fn prepare(&mut self, target: &Target, theirs: &Path) -> io::Result<()> {
        let mut present = Source::new(&target.top)?;
        let mut made = BTreeSet::new();
        for (index, file) in self.files.iter().enumerate() {
            let name = Path::new(&file.name);
            if present.version(name)? != file.before {
                let why = format!("{} was changed during the merge; try again", name.display());
                return Err(io::Error::new(EDITED_MEANWHILE, why));
            }
            if file.before.is_none() {
                made.extend(missing_folders(&target.top, name));
                self.removed_folders.extend(folders_at(&target.top, name)?);
            } else if fs::hard_link(target.top.join(name), target.old_file(index)).is_err() {
                // Not every file system has hard links.
                present.copy(name, &target.old_file(index))?;
            }
        }
        let folder = |name: &Path| theirs.join(name).symlink_metadata().ok().filter(|it| it.is_dir());
        // Its owner must be able to fill it.
        let mode_of = |name: &Path| folder(name).map_or(0o777, |it| it.mode() & 0o777 | 0o700);
        self.made_folders = made.into_iter().map(|name| (name.clone().into(), mode_of(&name))).collect();
        File::open(&target.staging)?.sync_all()
    }

    pub(super) fn steps(&self, target: &Target) -> Vec<Step> {
        let path = |name: &OsString| target.top.join(name);
        let deleted = self.files.iter().filter(|file| file.after.is_none());
        let arriving = self.files.iter().enumerate().filter(|(_, file)| file.after.is_some());

        let mut steps: Vec<_> = deleted.map(|file| Step::Remove(path(&file.name))).collect();
        steps.extend(self.removed_folders.iter().map(|(name, _)| Step::RemoveFolder(path(name))));
        steps.extend(self.made_folders.iter().map(|(name, mode)| Step::MakeFolder(path(name), *mode)));
        steps.extend(arriving.map(|(index, file)| Step::Rename(target.new_file(index), path(&file.name))));
        steps.extend(self.folder_syncs(target));
        steps
    }

    /// The steps that wait until the disk has the changed folders.
    pub(super) fn folder_syncs(&self, target: &Target) -> Vec<Step> {
        let names = self.files.iter().map(|file| &file.name).chain(self.made_folders.iter().map(|(name, _)| name));
        let mut changed_folders: BTreeSet<_> = names.filter_map(|name| Path::new(name).parent()).collect();
        for (removed, _) in &self.removed_folders {
            changed_folders.remove(Path::new(removed));
        }
        changed_folders.into_iter().map(|name| Step::SyncFolder(target.top.join(name))).collect()
    }

    /// Takes back as many of the steps as were taken.
    pub(super) fn undo(&self, target: &Target) -> io::Result<()> {
        let is_as_left =
            |file: &FileSwap| Ok::<_, io::Error>(Source::new(&target.top)?.version(file.name.as_ref())? == file.after);
        for file in self.files.iter().filter(|file| file.before.is_none()) {
            if is_as_left(file)? {
                fs::remove_file(target.top.join(&file.name))?;
            }
        }
        for (name, _) in self.made_folders.iter().rev() {
            // It stays if the user has put something in it.
            let _ = fs::remove_dir(target.top.join(name));
        }
        for (name, mode) in self.removed_folders.iter().rev() {
            let folder = target.top.join(name);
            if folder.symlink_metadata().is_err() {
                fs::create_dir(&folder)?;
                fs::set_permissions(folder, Permissions::from_mode(*mode))?;
            }
        }
        for (index, file) in self.files.iter().enumerate().filter(|(_, file)| file.before.is_some()) {
            if is_as_left(file)? && target.old_file(index).symlink_metadata().is_ok() {
                fs::rename(target.old_file(index), target.top.join(&file.name))?;
            }
        }
        Ok(())
    }

    /// Removes the folders that the deletions have emptied, as git would, except those at or above `folder`.
    pub(super) fn remove_emptied_folders(&self, target: &Target, folder: &Folder) {
        let kept = folder.path.strip_prefix(&folder.top).unwrap_or(&folder.path);
        for file in self.files.iter().filter(|file| file.after.is_none()) {
            let mut folders = Path::new(&file.name).ancestors().skip(1).take_while(|folder| !kept.starts_with(folder));
            // It stops at the first that is not empty.
            let _ = folders.try_for_each(|folder| fs::remove_dir(target.top.join(folder)));
        }
    }
}

/// Gives a staged file the mode of `model`, but for whether it can be run, which the merge has decided. If
/// `model` is the file that it replaces, it also gets its owner and attributes.
fn inherit_mode(staged: &Path, model: &Path, is_replaced: bool) -> io::Result<()> {
    let file = File::open(staged)?;
    // A build must see it as changed now.
    file.set_modified(SystemTime::now())?;
    let Some(metadata) = unless_missing(model.symlink_metadata())?.filter(|it| it.is_file()) else { return Ok(()) };
    if is_replaced {
        // Only root may give a file away; anyone else becomes its owner, as with any editor.
        let _ = fchown(&file, Some(metadata.uid()), Some(metadata.gid()));
        copy_attributes(model, &file);
    }
    let can_run = |mode: u32| mode & 0o100 != 0;
    let old_mode = metadata.mode();
    let mode = match (can_run(old_mode), can_run(file.metadata()?.mode())) {
        // Whoever may read it may now run it.
        (false, true) => old_mode | (old_mode & 0o444) >> 2,
        (true, false) => old_mode & !0o111,
        _ => old_mode,
    };
    // The user's file keeps its setuid, setgid and sticky bits. An agent's new file gets none.
    let kept_bits = if is_replaced { 0o7777 } else { 0o777 };
    file.set_permissions(Permissions::from_mode(mode & kept_bits))
}

/// Extended attributes hold a file's access list, among other things. Those that cannot be set are passed over.
fn copy_attributes(from: &Path, to: &File) {
    use xattr::FileExt;
    for name in xattr::list(from).into_iter().flatten() {
        if let Ok(Some(value)) = xattr::get(from, &name) {
            let _ = to.set_xattr(name, &value);
        }
    }
}

/// The folders above `name` from the first that is none, be it missing or a file that is about to go.
fn missing_folders(top: &Path, name: &Path) -> Vec<PathBuf> {
    let above: Vec<_> = name.ancestors().skip(1).collect();
    let is_folder = |name: &&Path| top.join(name).symlink_metadata().is_ok_and(|it| it.is_dir());
    above.into_iter().rev().skip_while(is_folder).map(PathBuf::from).collect()
}

/// The folder called `name` and those in it, the innermost first, with their modes.
fn folders_at(top: &Path, name: &Path) -> io::Result<Vec<(OsString, u32)>> {
    let metadata =
        top.join(name).symlink_metadata().ok().filter(|it| it.is_dir() && missing_folders(top, name).is_empty());
    let Some(metadata) = metadata else { return Ok(Vec::new()) };
    let mut folders = Vec::new();
    for entry in fs::read_dir(top.join(name))? {
        folders.extend(folders_at(top, &name.join(entry?.file_name()))?);
    }
    folders.push((name.into(), metadata.mode()));
    Ok(folders)
}
