//! Finds the second names of secrets, as when `app/.env` is a symlink to `config/dev`.
//!
//! A file does not know which links lead to it, so they have to be searched for. To find every one would take a walk of
//! the whole project before the first read. So the search goes breadth first, where such links are usually kept, and
//! stops at a fixed size. Its result serves all calls for a second, though a change of the top folder shows at once.

use std::{
    collections::{HashMap, VecDeque},
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use crate::{
    dependencies::{TOOL_FOLDER_MARKERS, holds_dependencies},
    paths::{CLOCK_TICK, Version, nanoseconds, resolve},
};

/// How many folders are searched, and how many entries of all those below the top.
const MAX_FOLDERS: usize = 500;
const MAX_ENTRIES: usize = 10_000;
/// So that one wide folder does not use up the search before its siblings.
const MAX_ENTRIES_OF_ONE: usize = 1000;

/// How long a link that is made below the top can go unnoticed.
const SEARCH_EVERY: Duration = Duration::from_secs(1);

/// Says whether a file is suspect by its path from the top, and so worth following if it is a link.
pub(crate) type IsSuspect = fn(&Path) -> bool;

/// Where to search.
#[derive(Clone, Copy)]
pub(crate) struct SearchArea<'a> {
    /// The top of the repository.
    pub(crate) top: &'a Path,
    /// It is searched like the top, however deep it lies.
    pub(crate) workspace: &'a Path,
    /// `$DEPUTE_HOME`, which is left out.
    pub(crate) home: &'a Path,
}

/// One host's search, with what it has found so far.
#[derive(Debug, Default)]
pub(crate) struct LinkSearch(Mutex<Found>);

#[derive(Debug, Default)]
struct Found {
    links: Arc<SecretLinks>,
    searched_at: Option<Instant>,
    /// A folder is listed again only once it has changed.
    listings: HashMap<PathBuf, Listing>,
}

#[derive(Debug, Default)]
struct Listing {
    /// The folder as it was before it was listed. `None` if a later change might not show in that.
    version: Option<Version>,
    entry_count: usize,
    subfolders: Vec<PathBuf>,
    suspects: Vec<PathBuf>,
}

/// The suspect files that are links, by what they lead to.
#[derive(Debug, Default)]
pub(crate) struct SecretLinks {
    /// By the real path of a file or a folder. Unlike an inode, that still holds after an editor has saved the file.
    symlinks: HashMap<PathBuf, Vec<PathBuf>>,
    /// By device and inode.
    hard_links: HashMap<(u64, u64), Vec<PathBuf>>,
    /// By each symlink that is followed on the way to the target, the suspect itself included.
    by_step: HashMap<PathBuf, Vec<SuspectLink>>,
}

/// A symlink with a suspect name, and the real path that it leads to.
#[derive(Debug)]
pub(crate) struct SuspectLink {
    pub(crate) name: PathBuf,
    pub(crate) target: PathBuf,
}

/// Which of the known folders a search looks at again.
#[derive(Clone, Copy, PartialEq)]
enum Recheck {
    All,
    /// Only the top and the workspace. Agents write there often, and to look at all each time would cost milliseconds.
    Starts,
}

impl LinkSearch {
    /// The links as they stand. Most calls cost one look at the top folder.
    pub(crate) fn links(&self, area: SearchArea<'_>, is_suspect: IsSuspect) -> Arc<SecretLinks> {
        let mut found = self.0.lock();
        let is_recent = found.searched_at.is_some_and(|time| time.elapsed() < SEARCH_EVERY);
        if !is_recent {
            found.search(area, is_suspect, Recheck::All);
            found.searched_at = Some(Instant::now());
        } else if area.starts().any(|folder| found.has_changed(folder)) {
            found.search(area, is_suspect, Recheck::Starts);
        }
        found.links.clone()
    }
}

impl<'a> SearchArea<'a> {
    fn starts(self) -> impl Iterator<Item = &'a Path> {
        let other = (self.top != self.workspace).then_some(self.top);
        [self.workspace].into_iter().chain(other)
    }

    fn is_start(self, folder: &Path) -> bool {
        folder == self.workspace || folder == self.top
    }
}

impl Found {
    fn has_changed(&self, folder: &Path) -> bool {
        let listed = self.listings.get(folder).and_then(|listing| listing.version);
        listed.is_none() || listed != Version::of(folder)
    }

    fn search(&mut self, area: SearchArea<'_>, is_suspect: IsSuspect, recheck: Recheck) {
        let mut earlier = std::mem::take(&mut self.listings);
        let mut ahead: VecDeque<_> = area.starts().map(Path::to_owned).collect();
        let device = area.workspace.metadata().map(|workspace| workspace.dev()).ok();
        let mut entries_left = MAX_ENTRIES;
        while self.listings.len() < MAX_FOLDERS
            && let Some(folder) = ahead.pop_front()
        {
            let is_start = area.is_start(&folder);
            let most_entries = if is_start { usize::MAX } else { entries_left.min(MAX_ENTRIES_OF_ONE) };
            if most_entries == 0 {
                break;
            }
            let listing = match earlier.remove(&folder) {
                Some(known) if recheck == Recheck::Starts && !is_start => known,
                known => {
                    let Ok(metadata) = folder.symlink_metadata() else { continue };
                    // Another file system may be a slow one on the network.
                    if !is_start && Some(metadata.dev()) != device {
                        continue;
                    }
                    let unchanged = known.filter(|known| known.version == Some(Version::from(&metadata)));
                    unchanged.unwrap_or_else(|| Listing::of(&folder, &metadata, most_entries, area, is_suspect))
                }
            };
            if !is_start {
                entries_left = entries_left.saturating_sub(listing.entry_count);
            }
            ahead.extend(listing.subfolders.iter().cloned());
            self.listings.insert(folder, listing);
        }

        // A known link stays known, or an agent could push it out of the search by making many files.
        let mut suspects: Vec<_> = self.listings.values().flat_map(|listing| &listing.suspects).collect();
        suspects.extend(self.links.all());
        suspects.sort();
        suspects.dedup();
        self.links = Arc::new(SecretLinks::among(&suspects));
    }
}

impl Listing {
    fn of(
        folder: &Path,
        metadata: &Metadata,
        most_entries: usize,
        area: SearchArea<'_>,
        is_suspect: IsSuspect,
    ) -> Self {
        let version = Version::from(metadata);
        // Another change within the same tick would leave the time as it is.
        let is_settled = (nanoseconds(SystemTime::now()) - version.modified).abs() > CLOCK_TICK;
        let mut listing = Self { version: is_settled.then_some(version), ..Self::default() };
        let folder_name = folder.strip_prefix(area.top).unwrap_or(folder);
        let mut is_for_tools = false;
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(most_entries) {
            listing.entry_count += 1;
            let Ok(kind) = entry.file_type() else { continue };
            let last_part = entry.file_name();
            is_for_tools |= TOOL_FOLDER_MARKERS.iter().any(|marker| last_part == *marker);
            let name = folder_name.join(&last_part);
            if last_part == ".git" {
                continue;
            }
            if kind.is_dir() {
                let path = entry.path();
                if !holds_dependencies(&name) && path != area.home && !area.is_start(&path) {
                    listing.subfolders.push(path);
                }
            } else if is_suspect(&name) || (kind.is_symlink() && is_suspect(&name.join("any"))) {
                // The second is a link such as `.aws`, which makes a secret of all that lies in its target.
                listing.suspects.push(entry.path());
            }
        }
        if is_for_tools && !area.is_start(folder) {
            listing.subfolders.clear();
        }
        listing.subfolders.sort();
        listing
    }
}

impl SecretLinks {
    fn among(suspects: &[&PathBuf]) -> Self {
        let mut links = Self::default();
        for &path in suspects {
            let Ok(target) = path.metadata() else { continue };
            if path.is_symlink()
                && let Ok(resolved) = resolve(path, &|path| path.into())
            {
                for step in resolved.links {
                    let suspect = SuspectLink { name: path.clone(), target: resolved.real.clone() };
                    links.by_step.entry(step).or_default().push(suspect);
                }
                links.symlinks.entry(resolved.real).or_default().push(path.clone());
            }
            if target.is_file() && target.nlink() > 1 {
                links.hard_links.entry((target.dev(), target.ino())).or_default().push(path.clone());
            }
        }
        links
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.symlinks.values().chain(self.hard_links.values()).flatten()
    }

    /// The suspects that would no longer reach their targets without the symlink `link`.
    pub(crate) fn passing_through(&self, link: &Path) -> &[SuspectLink] {
        self.by_step.get(link).map_or(&[], Vec::as_slice)
    }

    /// The suspect names under which the file at the real path `path` can be reached too.
    pub(crate) fn other_names_of(&self, path: &Path) -> Vec<PathBuf> {
        let mut names = Vec::new();
        if !self.symlinks.is_empty() {
            for target in path.ancestors() {
                let (Some(links), Ok(below)) = (self.symlinks.get(target), path.strip_prefix(target)) else { continue };
                names.extend(links.iter().map(|link| link.iter().chain(below).collect::<PathBuf>()));
            }
        }
        if !self.hard_links.is_empty()
            && let Ok(file) = path.metadata()
            && let Some(links) = self.hard_links.get(&(file.dev(), file.ino()))
        {
            names.extend(links.iter().filter(|link| *link != path).cloned());
        }
        names
    }
}
