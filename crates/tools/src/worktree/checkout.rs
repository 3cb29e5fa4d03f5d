//! Makes a worktree: copies of the files that git sees, and a list of those that it ignores, which are borrowed.
//!
//! The files are copied from the disk, not checked out. That is quicker, runs no filter, and keeps their bytes, modes
//! and times, so that a build finds nothing to redo.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    borrow::{Lender, unless_unreadable},
    git_folder::make_git_folder,
    last_apply,
    lock::FolderLock,
    original::MAX_SAVED_BYTES,
    scan::{self, Scan},
};
use crate::{
    folder::Folder,
    paths::{CLOCK_TICK, nanoseconds},
    setup::Setup,
    store::{
        copy::Source,
        layout::Layout,
        start::{self, Start, StartFile},
    },
};

/// Fills `layout` from the repository around `source`, and returns the folder in it that stands for `source`.
pub(super) fn check_out(setup: &Setup, layout: &Layout, source: &Folder) -> io::Result<PathBuf> {
    let top = source.stored_at(&source.top);
    let inside = source.path.strip_prefix(&source.top).map_err(io::Error::other)?;
    let _no_apply = FolderLock::shared(&top)?;
    // A file's time can lag behind this clock, and one that is written from now on must not look older.
    let made_at = nanoseconds(SystemTime::now()) - CLOCK_TICK;
    let mut scan = Scan::of(setup, &top)?;
    if source.path != source.top
        && let Some((_, repository)) = scan.repositories.first()
        && !scan::ignored(setup, repository, &[inside])?.is_empty()
    {
        return Err(io::Error::other(format!("the repository at {} ignores this folder", source.top.display())));
    }
    if setup.places().home.starts_with(&source.top) {
        scan.files.retain(|name, _| !setup.places().is_deputes(&source.top.join(name), &source.top));
    }

    let folder: PathBuf = layout.top.iter().chain(inside).collect();
    fs::create_dir_all(&folder)?;
    fs::create_dir_all(layout.notes())?;
    last_apply::remember(setup, &top, layout)?;
    let start = copy_files(layout, &top, &scan, made_at)?;
    let mut object_stores = Vec::new();
    for (inside, repository) in &scan.repositories {
        make_git_folder(setup, repository, &layout.top.join(inside).join(".git"), layout, &mut object_stores)?;
    }

    let lender = Lender { setup, layout, source };
    let origin = lender.lend(&start, object_stores, made_at)?;
    lender.copy_named_files(&origin)?;
    start::save(&layout.start_file(), &start)?;
    start::save(&layout.origin_file(), &origin)?;
    Ok(folder)
}

/// Copies the scanned files into the worktree. Those that git could not give back later are saved a second time.
fn copy_files(layout: &Layout, top: &Path, scan: &Scan, made_at: i128) -> io::Result<Start> {
    let mut source = Source::new(top)?;
    let mut copies = Source::new(&layout.top)?;
    let saved = layout.saved();
    let mut start = Vec::with_capacity(scan.files.len());
    for (key, blob) in &scan.files {
        let name = Path::new(key);
        let Some(metadata) = unless_unreadable(source.copy(name, &layout.top.join(name)))? else { continue };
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
