//! Everything below a folder, byte for byte, to compare with what is there later.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use walkdir::WalkDir;

/// How many paths a description names.
const NAMED: usize = 5;

#[derive(PartialEq, Eq)]
pub(super) struct Snapshot(BTreeMap<PathBuf, Node>);

#[derive(PartialEq, Eq)]
enum Node {
    Folder { mode: u32 },
    File { mode: u32, content: Vec<u8> },
    Link { target: PathBuf },
}

impl Snapshot {
    /// It leaves out the `.git` at the top, and follows no link.
    pub(super) fn of(folder: &Path) -> Result<Self> {
        let walk = WalkDir::new(folder).min_depth(1).into_iter();
        let mut nodes = BTreeMap::new();
        for entry in walk.filter_entry(|entry| entry.depth() > 1 || entry.file_name() != ".git") {
            let entry = entry?;
            let mode = entry.metadata()?.permissions().mode();
            let node = match entry.file_type() {
                kind if kind.is_dir() => Node::Folder { mode },
                kind if kind.is_symlink() => Node::Link { target: fs::read_link(entry.path())? },
                _ => Node::File { mode, content: fs::read(entry.path())? },
            };
            nodes.insert(entry.path().strip_prefix(folder)?.to_owned(), node);
        }
        Ok(Self(nodes))
    }

    pub(super) fn differing_paths<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a PathBuf> {
        let paths: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        paths.into_iter().filter(|path| self.0.get(*path) != other.0.get(*path))
    }

    /// The same, in words.
    pub(super) fn difference(&self, other: &Self) -> String {
        described(self.differing_paths(other))
    }
}

/// The paths of everything below `folder`, relative to it. There are none if it does not exist.
pub(super) fn paths_below(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    if !folder.try_exists()? {
        return Ok(BTreeSet::new());
    }
    let entries = WalkDir::new(folder).min_depth(1).into_iter();
    entries.map(|entry| Ok(entry?.path().strip_prefix(folder)?.to_owned())).collect()
}

/// How many paths there are, and the first few.
pub(super) fn described<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let paths: Vec<_> = paths.into_iter().collect();
    format!("{} paths, first {:?}", paths.len(), &paths[..paths.len().min(NAMED)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_a_mode_and_an_empty_folder_each_make_a_difference_and_git_makes_none() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("byte"), "a").unwrap();
        fs::write(path("mode"), "a").unwrap();
        let before = Snapshot::of(folder.path()).unwrap();

        fs::write(path("byte"), "b").unwrap();
        fs::set_permissions(path("mode"), fs::Permissions::from_mode(0o700)).unwrap();
        fs::create_dir(path("empty")).unwrap();
        fs::create_dir(path(".git")).unwrap();

        let after = Snapshot::of(folder.path()).unwrap();
        assert_eq!(before.difference(&after), r#"3 paths, first ["byte", "empty", "mode"]"#);
    }
}
