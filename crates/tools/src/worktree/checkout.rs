//! Makes a worktree: copies of the files that git sees, and a list of those that it ignores, which are borrowed.
//!
//! The files are copied from the disk, not checked out. That is quicker, runs no filter, and keeps their bytes, modes
//! and times, so that a build finds nothing to redo.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::SystemTime,
};

use ignore::gitignore::GitignoreBuilder;

use super::{lend::lend, lock::FolderLock, original::MAX_SAVED_BYTES, scan::Scan};
use crate::{
    folder::Folder,
    git::Repository,
    mounted::Mounted,
    paths::{CLOCK_TICK, nanoseconds, unless_missing},
    setup::Setup,
    store::{
        copy::{Source, files_below},
        layout::Layout,
        start::{self, Origin, Start, StartFile},
    },
};

/// Fills `layout` from the repository around `source`, and returns the folder in it that stands for `source`.
pub(super) fn check_out(setup: &Setup, layout: &Layout, source: &Folder) -> io::Result<PathBuf> {
    let top = source.stored_at(&source.top);
    let inside = source.path.strip_prefix(&source.top).map_err(io::Error::other)?;
    let _no_apply = FolderLock::shared(&top)?;
    let made_at = nanoseconds(SystemTime::now()) - CLOCK_TICK;
    let mut scan = Scan::of(setup, &top)?;
    refuse_if_ignored(setup, &top, inside)?;
    scan.files.retain(|name, _| !setup.places().is_deputes(&source.top.join(name), &source.top));

    let folder: PathBuf = layout.top.iter().chain(inside).collect();
    fs::create_dir_all(&folder)?;
    fs::create_dir_all(layout.notes())?;
    let start = copy_files(layout, &top, &scan, made_at)?;
    let mut object_stores = Vec::new();
    for (inside, repository) in &scan.repositories {
        lend(setup, repository, &layout.top.join(inside).join(".git"), layout, &mut object_stores)?;
    }

    let mut origin = Origin {
        shown_at: source.top.clone().into(),
        sources: vec![top.as_os_str().into()],
        borrowed: Vec::new(),
        is_overlaid: false,
        object_stores: object_stores.into_iter().map(OsString::from).collect(),
        made_at,
    };
    borrow_the_rest(setup, layout, source, &start, &mut origin)?;
    copy_named_files(setup, layout, source, &origin)?;
    start::save(&layout.start_file(), &start)?;
    start::save(&layout.origin_file(), &origin)?;
    Ok(folder)
}

fn refuse_if_ignored(setup: &Setup, top: &Path, inside: &Path) -> io::Result<()> {
    let Some(repository) = Repository::at(top).filter(|_| !inside.as_os_str().is_empty()) else { return Ok(()) };
    let asked =
        repository.git(setup).attempt(&["check-ignore", "--stdin", "-z"], inside.as_os_str().as_encoded_bytes())?;
    match asked.status.success() {
        true => Err(io::Error::other(format!("the repository at {} ignores this folder", top.display()))),
        false => Ok(()),
    }
}

fn copy_files(layout: &Layout, top: &Path, scan: &Scan, made_at: i128) -> io::Result<Start> {
    let (mut source, mut copies, saved) = (Source::new(top)?, Source::new(&layout.top)?, layout.saved());
    let mut start = Vec::with_capacity(scan.files.len());
    for (key, blob) in &scan.files {
        let name = Path::new(key);
        let Some(metadata) = unless_closed(source.copy(name, &layout.top.join(name)))? else { continue };
        let mut file = StartFile::new(&metadata, blob.clone());
        // It was written after git had looked at it.
        if file.stamp.version.modified >= made_at {
            file.blob = None;
        }
        if file.blob.is_none() && metadata.len() <= MAX_SAVED_BYTES {
            copies.copy(name, &saved.join(name))?;
        }
        start.push((key.clone(), file));
    }
    Ok(start.into_iter().collect())
}

/// A file that the user cannot read is passed over, as git passes it over.
fn unless_closed<T>(copied: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match copied {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        other => other,
    }
}

/// Borrows whatever lies beside the files of `start` in the source: copy-on-write if that works here, or else as copies.
pub(super) fn borrow_the_rest(
    setup: &Setup,
    layout: &Layout,
    source: &Folder,
    start: &Start,
    origin: &mut Origin,
) -> io::Result<()> {
    let mut borrowed =
        beside(&source.stored_at(&source.top), layout, start, source.path.strip_prefix(&source.top).ok())?;
    if let Some(above) = &source.worktree {
        let still_has_its_folder = |name: &&Path| name.parent().is_some_and(|folder| layout.top.join(folder).is_dir());
        borrowed.extend(above.origin().borrowed().filter(still_has_its_folder).map(PathBuf::from));
        origin.sources.extend(above.lower_layers().into_iter().map(OsString::from));
    }
    let is_inside_another = |name: &Path| name.ancestors().skip(1).any(|folder| borrowed.contains(folder));
    let is_deputes = |name: &Path| setup.places().is_deputes(&source.top.join(name), &source.top);
    let outermost = borrowed.iter().filter(|name| !is_inside_another(name) && !is_deputes(name));
    origin.borrowed = outermost.map(OsString::from).collect();

    origin.is_overlaid = !origin.borrowed.is_empty();
    if origin.is_overlaid && Mounted::new(setup, layout.clone(), origin.clone()).is_err() {
        origin.is_overlaid = false;
        let top = source.on_disk(&source.top);
        for name in origin.borrowed() {
            copy_missing(&top, files_below(&top, name, |folder| !is_deputes(folder))?, layout)?;
        }
    }
    Ok(())
}

/// What the source has, and the worktree lacks, in the folders that they share.
fn beside(top: &Path, layout: &Layout, start: &Start, inside: Option<&Path>) -> io::Result<BTreeSet<PathBuf>> {
    let mut folders: HashSet<&Path> = inside.unwrap_or(Path::new("")).ancestors().collect();
    for name in start.keys() {
        for folder in Path::new(name).ancestors().skip(1) {
            if !folders.insert(folder) {
                break;
            }
        }
    }
    let mut found = BTreeSet::new();
    for folder in &folders {
        for entry in unless_missing(fs::read_dir(top.join(folder)))?.into_iter().flatten() {
            let name = folder.join(entry?.file_name());
            // Python trusts its compiled files by the second, and makes them again in no time.
            let is_left_out =
                name.ends_with("__pycache__") || (name.ends_with(".git") && layout.top.join(&name).exists());
            if !start.contains_key(name.as_os_str()) && !folders.contains(&*name) && !is_left_out {
                found.insert(name);
            }
        }
    }
    Ok(found)
}

/// Makes real copies of the borrowed files that `worktree.copy` names.
fn copy_named_files(setup: &Setup, layout: &Layout, source: &Folder, origin: &Origin) -> io::Result<()> {
    let globs = &setup.settings.worktree.copy;
    if globs.is_empty() {
        return Ok(());
    }
    let mut wanted = GitignoreBuilder::new(&source.path);
    for glob in globs {
        let line = glob.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(glob);
        wanted.add_line(None, line).map_err(|error| io::Error::other(format!("`worktree.copy`: {error}")))?;
    }
    let wanted = wanted.build().map_err(io::Error::other)?;
    let is_wanted = |name: &PathBuf| {
        let path = source.top.join(name);
        path.starts_with(&source.path) && wanted.matched_path_or_any_parents(path, false).is_ignore()
    };

    let top = source.on_disk(&source.top);
    for name in origin.borrowed() {
        let files =
            files_below(&top, name, |folder| !setup.places().is_deputes(&source.top.join(folder), &source.top))?;
        copy_missing(&top, files.into_iter().filter(is_wanted), layout)?;
    }
    Ok(())
}

fn copy_missing(top: &Path, names: impl IntoIterator<Item = PathBuf>, layout: &Layout) -> io::Result<()> {
    let mut source = Source::new(top)?;
    for name in names {
        let to = layout.top.join(&name);
        if to.symlink_metadata().is_err() {
            unless_closed(source.copy(&name, &to))?;
        }
    }
    Ok(())
}
