//! Where a worktree's files lie in `$DEPUTE_HOME`.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice, ByteVec};

use super::ignored::keep_if_cached;
use crate::confine::Home;

/// `worktrees/ID` holds the checkout. What Depute relies on is beside it, out of the agent's reach.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) top: PathBuf,
}

impl Layout {
    pub(crate) fn parent(home: &Home) -> PathBuf {
        home.real().join("worktrees")
    }

    /// The worktree that holds a real path.
    pub(crate) fn around(home: &Home, path: &Path) -> Option<Self> {
        let parent = Self::parent(home);
        path.ancestors().find(|folder| folder.parent() == Some(&parent)).map(|top| Self { top: top.into() })
    }

    pub(crate) fn id(&self) -> String {
        self.top.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// A file that holds the path of the repository's common folder.
    pub(crate) fn repository_file(&self) -> PathBuf {
        self.top.with_extension("repository")
    }

    /// The folder of all else that is kept about the worktree.
    pub(super) fn notes(&self) -> PathBuf {
        self.top.with_extension("notes")
    }

    /// The git objects of inspections and merges. They include ignored files, so the repository does not get them.
    pub(super) fn objects(&self) -> PathBuf {
        self.notes().join("objects")
    }

    /// The ignored files as they were at the start.
    pub(super) fn originals(&self) -> PathBuf {
        self.notes().join("originals")
    }

    /// What an apply that met a conflict has already carried over.
    pub(super) fn delivered_file(&self) -> PathBuf {
        self.notes().join("delivered")
    }

    fn written_file(&self) -> PathBuf {
        self.notes().join("written")
    }

    /// Notes that a file tool is about to write `path`, which makes it the agent's work even in an ignored cache.
    pub(crate) fn note_written(&self, path: &Path) -> io::Result<()> {
        keep_if_cached(self, path)?;
        let name = git_name(&self.top, path);
        File::options().append(true).create(true).open(self.written_file())?.write_all(&[&name[..], b"\0"].concat())
    }

    pub(crate) fn written(&self) -> io::Result<Vec<BString>> {
        read_records(&self.written_file())
    }
}

/// The list in a file, which is empty if there is no file.
pub(super) fn read_records(file: &Path) -> io::Result<Vec<BString>> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        list => Ok(records(&list?)),
    }
}

/// What git calls the file at `path`.
pub(crate) fn git_name(top: &Path, path: &Path) -> BString {
    Vec::from_path_lossy(path.strip_prefix(top).unwrap_or(path)).replace(std::path::MAIN_SEPARATOR_STR, "/").into()
}

/// Splits a list whose items end with a zero byte.
pub(crate) fn records(list: &[u8]) -> Vec<BString> {
    list.split_str("\0").filter(|record| !record.is_empty()).map(BString::from).collect()
}
