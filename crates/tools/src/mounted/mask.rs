//! Keeps all of the user's files but the borrowed ones from showing through a worktree.
//!
//! The user's whole folder lies under the worktree's, so that a borrowed folder can be removed, renamed into and linked
//! from like any other, which a mount of its own could not. Between the two lies the mask. In each folder on the way to
//! something borrowed, it has a whiteout for every other name, and a whiteout hides a folder with all that is in it.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    paths::{CLOCK_TICK, Version, nanoseconds, unless_missing},
    store::start::Origin,
};

#[derive(Debug, Default)]
pub(super) struct Mask {
    top: PathBuf,
    /// What is borrowed, and the folders on the way to it.
    unmasked: HashSet<PathBuf>,
    watched: Vec<Watched>,
}

/// A folder of a source, in which a new name would show through.
#[derive(Debug)]
struct Watched {
    path: PathBuf,
    name: PathBuf,
    /// As it was when its names were last masked.
    version: Option<Version>,
}

impl Mask {
    pub(super) fn new(top: PathBuf, origin: &Origin) -> io::Result<Self> {
        let parents = parents_of_borrowed(origin);
        let mut watched = Vec::new();
        let sources = origin.sources();
        for &name in &parents {
            fs::create_dir_all(top.join(name))?;
            watched.extend(sources.iter().map(|it| Watched { path: it.join(name), name: name.into(), version: None }));
        }
        let unmasked = parents.into_iter().chain(origin.borrowed()).map(PathBuf::from).collect();
        let mut mask = Self { top, unmasked, watched };
        mask.refresh()?;
        Ok(mask)
    }

    /// Masks the names that are new in the watched folders, and says whether any of those had changed.
    pub(super) fn refresh(&mut self) -> io::Result<bool> {
        let mut has_changed = false;
        let settled_before = nanoseconds(SystemTime::now()) - CLOCK_TICK;
        for folder in &mut self.watched {
            let version = Version::of(&folder.path);
            if version.is_none() || version == folder.version {
                continue;
            }
            has_changed = true;
            for entry in unless_missing(fs::read_dir(&folder.path))?.into_iter().flatten() {
                let name = folder.name.join(entry?.file_name());
                if !self.unmasked.contains(&name) {
                    white_out(&self.top.join(name))?;
                }
            }
            // Another change within the same tick would leave the time as it is.
            folder.version = version.filter(|version| version.modified < settled_before);
        }
        Ok(has_changed)
    }
}

/// The folders that hold something borrowed, however deep.
pub(super) fn parents_of_borrowed(origin: &Origin) -> BTreeSet<&Path> {
    origin.borrowed().flat_map(|name| name.ancestors().skip(1)).collect()
}

#[cfg(target_os = "linux")]
fn white_out(path: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, FileType, Mode, mknodat};
    // To an overlay, a character device with the number zero is a whiteout. Anyone may make one.
    match mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0) {
        Err(rustix::io::Errno::EXIST) => Ok(()),
        made => Ok(made?),
    }
}

#[cfg(not(target_os = "linux"))]
fn white_out(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
