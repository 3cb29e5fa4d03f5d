//! Decides which of the source's files a worktree borrows, and how.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use ignore::gitignore::GitignoreBuilder;

use super::scan;
use crate::{
    folder::Folder,
    git::Repository,
    mounted::Mounted,
    paths::unless_missing,
    setup::Setup,
    store::{
        copy::{Source, files_below},
        layout::Layout,
        start::{Origin, Start},
    },
};

/// Lends a new worktree what git ignores in `source`.
pub(super) struct Lender<'a> {
    pub(super) setup: &'a Setup,
    pub(super) layout: &'a Layout,
    pub(super) source: &'a Folder,
}

impl Lender<'_> {
    /// Lends what lies beside the files of `start`: copy-on-write if that works here, or else as copies.
    pub(super) fn lend(&self, start: &Start, object_stores: Vec<PathBuf>, made_at: i128) -> io::Result<Origin> {
        let mut sources = vec![self.own_top()];
        let mut borrowed = self.ignored_beside(start)?;
        if let Some(above) = &self.source.worktree {
            let still_has_its_folder = |name: &&Path| name.parent().is_some_and(|it| self.layout.top.join(it).is_dir());
            borrowed.extend(above.origin().borrowed().filter(still_has_its_folder).map(PathBuf::from));
            sources.extend(above.lower_layers());
        }
        let is_outermost = |name: &&PathBuf| !name.ancestors().skip(1).any(|folder| borrowed.contains(folder));
        let mut origin = Origin {
            shown_at: self.source.top.clone().into(),
            sources: sources.into_iter().map(OsString::from).collect(),
            borrowed: borrowed.iter().filter(is_outermost).map(OsString::from).collect(),
            is_overlaid: !borrowed.is_empty(),
            has_line_ends_of_a_checkout: false,
            object_stores: object_stores.into_iter().map(OsString::from).collect(),
            made_at,
        };
        if origin.is_overlaid && !self.can_mount(&origin) {
            origin.is_overlaid = false;
            self.copy_borrowed(&origin, |_| true)?;
        }
        Ok(origin)
    }

    /// Makes real copies of the borrowed files that `worktree.copy` names.
    pub(super) fn copy_named_files(&self, origin: &Origin) -> io::Result<()> {
        let globs = &self.setup.settings.worktree.copy;
        if globs.is_empty() {
            return Ok(());
        }
        let mut wanted = GitignoreBuilder::new(&self.source.path);
        for glob in globs {
            let line = glob.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(glob);
            wanted.add_line(None, line).map_err(|error| io::Error::other(format!("`worktree.copy`: {error}")))?;
        }
        let wanted = wanted.build().map_err(io::Error::other)?;
        self.copy_borrowed(origin, |name| {
            let path = self.source.top.join(name);
            path.starts_with(&self.source.path) && wanted.matched_path_or_any_parents(path, false).is_ignore()
        })
    }

    /// Whether the overlay can be mounted. Only trying tells, since it depends on the kernel, both file systems and
    /// where they are mounted.
    fn can_mount(&self, origin: &Origin) -> bool {
        let mounted = Mounted::new(self.setup, self.layout.clone(), origin.clone());
        mounted.inspect_err(|cause| tracing::debug!(%cause, "the ignored files are copied")).is_ok()
    }

    /// What git ignores in the folders that the worktree has. A folder that is not ignored itself, but holds nothing
    /// else, is made in the worktree and searched too, so that a file which is added to it later does not show.
    fn ignored_beside(&self, start: &Start) -> io::Result<BTreeSet<PathBuf>> {
        let top = self.own_top();
        let known = folders_of(start);
        let mut folders: Vec<PathBuf> = known.iter().map(PathBuf::from).collect();
        let mut borrowed = BTreeSet::new();
        while !folders.is_empty() {
            let mut others = self.entries_of(&std::mem::take(&mut folders))?;
            others.retain(|name| !start.contains_key(name.as_os_str()) && !known.contains(&**name));
            others.retain(|name| !self.is_deputes(name));
            let ignored = self.ignored_among(&others)?;
            for name in others.into_iter().filter(|name| !ignored.contains(name)) {
                let is_folder = |top: &Path| top.join(&name).symlink_metadata().map(|it| it.is_dir());
                if is_folder(&top).unwrap_or(false) && is_folder(&self.layout.top).unwrap_or(true) {
                    fs::create_dir_all(self.layout.top.join(&name))?;
                    folders.push(name);
                }
            }
            borrowed.extend(ignored);
        }
        // A folder such as `.pytest_cache` ignores itself, and git has to see that among the worktree's own files.
        let ignore_files = borrowed.iter().filter(|name| name.ends_with(".gitignore")).cloned();
        self.copy_missing(ignore_files)?;
        Ok(borrowed)
    }

    fn entries_of(&self, folders: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let top = self.own_top();
        let mut names = Vec::new();
        for folder in folders {
            let Some(entries) = unless_unreadable(unless_missing(fs::read_dir(top.join(folder))))? else { continue };
            for entry in entries {
                let name = entry?.file_name();
                // Python trusts its compiled files by the second, and makes them again in no time.
                if name != ".git" && name != "__pycache__" {
                    names.push(folder.join(name));
                }
            }
        }
        Ok(names)
    }

    /// Each name is put to the innermost repository that holds it.
    fn ignored_among(&self, names: &[PathBuf]) -> io::Result<HashSet<PathBuf>> {
        let top = self.own_top();
        let mut by_repository: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
        for name in names {
            let inside =
                name.ancestors().skip(1).find(|it| top.join(it).join(".git").exists()).unwrap_or(Path::new(""));
            by_repository.entry(inside).or_default().extend(name.strip_prefix(inside));
        }
        let mut ignored = HashSet::new();
        for (inside, names) in by_repository {
            if let Some(repository) = Repository::at(&top.join(inside)) {
                ignored.extend(scan::ignored(self.setup, &repository, &names)?.iter().map(|name| inside.join(name)));
            }
        }
        Ok(ignored)
    }

    fn copy_borrowed(&self, origin: &Origin, is_wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
        let top = self.source.on_disk(&self.source.top);
        for name in origin.borrowed() {
            let files = files_below(&top, name, |folder| !self.is_deputes(folder))?;
            self.copy_missing(files.into_iter().filter(|name| is_wanted(name)))?;
        }
        Ok(())
    }

    fn copy_missing(&self, names: impl Iterator<Item = PathBuf>) -> io::Result<()> {
        let mut source = Source::new(&self.source.on_disk(&self.source.top))?;
        for name in names {
            let to = self.layout.top.join(&name);
            if to.symlink_metadata().is_err() {
                unless_unreadable(source.copy(&name, &to))?;
            }
        }
        Ok(())
    }

    /// The source's top without what it borrows itself, if it is a worktree.
    fn own_top(&self) -> PathBuf {
        self.source.stored_at(&self.source.top).into()
    }

    fn is_deputes(&self, name: &Path) -> bool {
        self.setup.places().is_deputes(&self.source.top.join(name), &self.source.top)
    }
}

/// The top, and each folder that holds one of the files.
pub(super) fn folders_of(start: &Start) -> HashSet<&Path> {
    let mut folders = HashSet::from([Path::new("")]);
    for name in start.keys() {
        for folder in Path::new(name).ancestors().skip(1) {
            if !folders.insert(folder) {
                break;
            }
        }
    }
    folders
}

/// What the user cannot read is passed over, as git passes it over.
pub(super) fn unless_unreadable<T>(result: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        other => other,
    }
}
