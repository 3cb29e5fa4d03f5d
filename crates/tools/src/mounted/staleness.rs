//! Keeps a build that someone else has made from passing for the agent's.
//!
//! A borrowed folder such as `target` is the user's live one. If they build while an agent works, the result is newer
//! than the agent's sources, and cargo or make would call it fresh and run the user's code. So when a borrowed folder
//! has been written, each source that differs from the user's gets the present time.

use std::{
    collections::VecDeque,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::mask::ways_to_borrowed;
use crate::{
    dependencies::is_dependency,
    paths::{CLOCK_TICK, Version, nanoseconds, open_below, open_folder},
    store::{
        copy::Source,
        layout::Layout,
        start::{self, Origin, Stamp, Start},
    },
};

/// A build adds to or removes from a folder near the top of its output, such as `target/TRIPLE/debug/deps`.
const WATCHED_DEPTH: usize = 3;
const MAX_WATCHED_IN_A_FOLDER: usize = 128;

#[derive(Debug)]
pub(super) struct BuildWatch {
    /// `None` until the first command.
    watched: Option<Vec<PathBuf>>,
    /// A build before this time has been dealt with.
    checked_at: i128,
}

impl BuildWatch {
    pub(super) fn new(origin: &Origin) -> Self {
        Self { watched: None, checked_at: origin.made_at }
    }

    /// `reach` is the top of the view.
    pub(super) fn check(&mut self, layout: &Layout, origin: &Origin, reach: &Path) -> io::Result<()> {
        if !origin.is_overlaid {
            return Ok(());
        }
        let watched = self.watched.get_or_insert_with(|| folders_to_watch(origin));
        let now = nanoseconds(SystemTime::now());
        // A time in the future says nothing, and would count at every command.
        let is_new = |version: Version| (self.checked_at..=now).contains(&version.modified);
        if watched.iter().filter_map(|folder| Version::of(folder)).any(is_new) {
            *watched = folders_to_watch(origin);
            touch_what_differs(layout, origin, reach)?;
            self.checked_at = now - CLOCK_TICK;
        }
        Ok(())
    }
}

/// The sources whose files someone else builds. The masks of the worktrees above are layers too, but hold no files.
fn built_sources(origin: &Origin) -> impl Iterator<Item = PathBuf> {
    origin
        .sources()
        .into_iter()
        .filter(|source| source.join(".git").metadata().is_ok_and(|it| it.is_dir() || it.is_file()))
}

fn folders_to_watch(origin: &Origin) -> Vec<PathBuf> {
    let mut watched = Vec::new();
    for source in built_sources(origin) {
        // Some builds put their products right beside the sources.
        watched.extend(ways_to_borrowed(origin).into_iter().map(|name| source.join(name)));
        for name in origin.borrowed().filter(|name| !is_dependency(&name.join("file"))) {
            watched.extend(uppermost_folders(source.join(name)));
        }
    }
    watched
}

fn uppermost_folders(top: PathBuf) -> Vec<PathBuf> {
    let (mut found, mut ahead) = (Vec::new(), VecDeque::from([(top, 0)]));
    while let Some((folder, depth)) = ahead.pop_front().filter(|_| found.len() < MAX_WATCHED_IN_A_FOLDER) {
        if depth < WATCHED_DEPTH {
            let Ok(entries) = fs::read_dir(&folder) else { continue };
            let inside = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            ahead.extend(inside.map(|entry| (entry.path(), depth + 1)));
        }
        found.push(folder);
    }
    found
}

fn touch_what_differs(layout: &Layout, origin: &Origin, reach: &Path) -> io::Result<()> {
    let mut start: Start = start::load(&layout.start_file())?;
    let mut sources = built_sources(origin).map(|source| Source::new(&source)).collect::<io::Result<Vec<_>>>()?;
    let (mut own, view) = (Source::new(&layout.top)?, open_folder(reach)?);
    let mut has_new_stamps = false;
    for (name, file) in &mut start {
        let name = Path::new(name);
        let Some(stamp) = own.stamp(name)? else { continue };
        if sources.iter_mut().all(|source| source.version(name).ok().flatten() == Some(stamp.version)) {
            continue;
        }
        // A symlink is not opened, and a build goes by its target's time.
        let Ok(opened) = open_below(&view, name) else { continue };
        opened.set_modified(SystemTime::now())?;
        // A file that the agent has not changed must not look changed now.
        if stamp == file.stamp {
            file.stamp = Stamp::from(&opened.metadata()?);
            has_new_stamps = true;
        }
    }
    if has_new_stamps { start::save(&layout.start_file(), &start) } else { Ok(()) }
}
