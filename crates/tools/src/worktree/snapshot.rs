//! Records a folder's present state as a git tree, through a private copy of its index.
//!
//! `git add` would be shorter, but it runs `git status` in nested repositories, under their own configuration, and
//! leaves their files out. Here the files of submodules and nested repositories count like any others.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};

use bstr::{BString, ByteSlice};
use ignore::WalkBuilder;
use tempfile::TempDir;

use super::{git::Git, layout::git_name};

/// A tree, and an index that matches both it and the files.
pub(super) struct Snapshot<'a> {
    pub(super) git: Git<'a>,
    pub(super) tree: String,
    folder: TempDir,
}

/// A path that differs between two trees.
pub(super) struct Difference {
    pub(super) name: BString,
    /// The first tree's entry, as `update-index --index-info` takes it.
    pub(super) undo: BString,
    /// The second tree's entry, likewise.
    pub(super) redo: BString,
}

impl<'a> Snapshot<'a> {
    /// Takes in all that is tracked or not ignored.
    pub(super) fn take(git: &Git<'a>, scratch: &Path) -> io::Result<Self> {
        let folder = TempDir::new_in(scratch)?;
        let index = folder.path().join("index");
        copy_index(&git.path("--git-dir")?.join("index"), &index)?;
        let git = git.with_index(index);

        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for name in [opaque_entries(&git)?, git.filtered()?].concat() {
            added.extend(is_file(&git.file(&name)).then(|| name.clone()));
            removed.push(name);
        }
        for name in git.hashing().records(&["diff-files", "--name-only", "--ignore-submodules=all", "-z"])? {
            if is_file(&git.file(&name)) { &mut added } else { &mut removed }.push(name);
        }
        update(&git, &["--force-remove"], &removed)?;
        for name in git.records(&["ls-files", "--others", "--exclude-standard", "-z"])? {
            match name.strip_suffix(b"/") {
                Some(repository) => added.extend(files_of_repository(&git, repository)?),
                None => added.push(name),
            }
        }
        Ok(Self { tree: add(&git, added)?, git, folder })
    }

    /// Also takes in whatever stands at or in the way of these paths, ignored or not.
    pub(super) fn including<'n>(self, names: impl IntoIterator<Item = &'n BString>) -> io::Result<Self> {
        let files: Vec<_> = names.into_iter().map(|name| in_the_way(&self.git, name)).collect::<io::Result<_>>()?;
        if files.is_empty() { Ok(self) } else { Ok(Self { tree: add(&self.git, files.concat())?, ..self }) }
    }

    /// `tree` with some entries replaced.
    pub(super) fn amended(&self, tree: &str, entries: &[BString]) -> io::Result<String> {
        if entries.is_empty() {
            return Ok(tree.into());
        }
        let git = self.spare_index(tree)?;
        git.run(&["update-index", "-z", "--index-info"], entries)?;
        git.line(&["write-tree"])
    }

    /// `tree` with those of the paths that it lacks and the snapshot has, as far as the folder `top` holds them.
    pub(super) fn completed(&self, tree: &str, top: &Path) -> io::Result<String> {
        let new = self.differences(tree, &self.tree)?.into_iter().filter(|it| it.undo.starts_with(b"000000 "));
        let names: Vec<_> = new.map(|it| it.name).filter(|name| is_file(&top.join(name.to_path_lossy()))).collect();
        if names.is_empty() { Ok(tree.into()) } else { add(&self.spare_index(tree)?.with_top(top), names) }
    }

    fn spare_index(&self, tree: &str) -> io::Result<Git<'a>> {
        let git = self.git.with_index(self.folder.path().join("spare"));
        git.run(&["read-tree", tree], &[]).map(|_| git)
    }

    /// The paths that differ between two trees or commits.
    pub(super) fn differences(&self, from: &str, to: &str) -> io::Result<Vec<Difference>> {
        let records =
            self.git.records(&["diff-tree", "-r", "--no-renames", "--ignore-submodules=none", "-z", from, to])?;
        let difference = |[summary, name]: &[BString; 2]| match summary[1..].fields().collect::<Vec<_>>()[..] {
            [old_mode, new_mode, old_id, new_id, ..] => {
                let entry = |mode, id| [mode, &b" "[..], id, b"\t", name].concat().into();
                Ok(Difference { undo: entry(old_mode, old_id), redo: entry(new_mode, new_id), name: name.clone() })
            }
            _ => Err(io::Error::other(format!("`git diff-tree` printed {summary:?}"))),
        };
        records.as_chunks().0.iter().map(difference).collect()
    }
}

/// Adds files to the index, and returns its tree.
fn add(git: &Git, mut names: Vec<BString>) -> io::Result<String> {
    names.retain(|name| !is_hidden(git, name));
    update(git, &["--add", "--remove", "--replace"], &names)?;
    git.line(&["write-tree"])
}

fn update(git: &Git, options: &[&str], names: &[BString]) -> io::Result<()> {
    if !names.is_empty() {
        git.hashing().run(&[&["update-index"], options, &["-z", "--stdin"]].concat(), names)?;
    }
    Ok(())
}

/// Git distrusts the entries that are as new as the index, so the copy keeps its time.
fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = match File::open(from) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        source => source?,
    };
    let mut copy = File::create(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.set_modified(source.metadata()?.modified()?)
}

/// The entries that hide what is on disk: submodules with content, and files that git was told not to look at.
fn opaque_entries(git: &Git) -> io::Result<Vec<BString>> {
    let opaque = |entry: &BString| {
        let (summary, name) = entry.split_once_str("\t")?;
        let is_opaque = match summary {
            [b'S' | b'a'..=b'z', ..] => true,
            [_, b' ', b'1', b'6', ..] => fs::read_dir(git.file(name)).map_or(true, |mut files| files.next().is_some()),
            _ => is_hidden(git, name),
        };
        is_opaque.then(|| name.into())
    };
    Ok(git.records(&["ls-files", "--stage", "-v", "-z"])?.iter().filter_map(opaque).collect())
}

/// The files that would have to go for `name` to be written.
fn in_the_way(git: &Git, name: &[u8]) -> io::Result<Vec<BString>> {
    let mut prefixes = name.find_iter("/").map(|slash| &name[..slash]).chain([name]);
    match prefixes.find(|prefix| is_file(&git.file(prefix))) {
        Some(file) => Ok(vec![file.into()]),
        None if git.file(name).is_dir() => names_of(git, &walk(git, name, false)),
        None => Ok(Vec::new()),
    }
}

/// The files of a nested repository, and of those inside it, that are tracked or not ignored.
fn files_of_repository(git: &Git, folder: &[u8]) -> io::Result<Vec<BString>> {
    if is_hidden(git, folder) {
        return Ok(Vec::new());
    }
    let walk = walk(git, folder, true);
    let mut names = BTreeSet::from_iter(names_of(git, &walk)?);
    for top in walk.build().flatten().filter(|it| it.path().join(".git").exists()) {
        // A repository whose index cannot be read tracks nothing.
        let tracked = git.tracked_in(top.path()).unwrap_or_default();
        let files = tracked.iter().map(|name| top.path().join(name.to_path_lossy())).filter(|file| is_file(file));
        names.extend(files.map(|file| git_name(&git.top, &file)));
    }
    Ok(names.into_iter().collect())
}

fn walk(git: &Git, folder: &[u8], skip_ignored: bool) -> WalkBuilder {
    let mut walk = WalkBuilder::new(git.file(folder));
    walk.standard_filters(skip_ignored).hidden(false).ignore(false).filter_entry(|entry| entry.file_name() != ".git");
    walk
}

/// The files and symlinks that a walk meets.
pub(super) fn names_of(git: &Git, walk: &WalkBuilder) -> io::Result<Vec<BString>> {
    let mut names = Vec::new();
    for entry in walk.build() {
        let entry = entry.map_err(io::Error::other)?;
        if entry.file_type().is_some_and(|kind| kind.is_file() || kind.is_symlink()) {
            names.push(git_name(&git.top, entry.path()));
        }
    }
    Ok(names)
}

/// Whether there is a file or a symlink at `path`, with no symlink on the way.
pub(super) fn is_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())
        && path.parent().is_some_and(|parent| fs::canonicalize(parent).is_ok_and(|real| real == parent))
}

pub(super) fn is_hidden(git: &Git, name: &[u8]) -> bool {
    let home = &git.sandbox.protection.home;
    home.real().starts_with(&git.top) && home.hides(&git.top, &git.file(name))
}
