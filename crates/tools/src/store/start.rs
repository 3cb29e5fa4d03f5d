//! What is recorded of a worktree when it is made. These types are a stored format.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::paths::Version;

/// The first byte of each stored file. A change that this code could not read needs another, and an upgrade.
const FORMAT: u8 = 1;

/// Where a worktree comes from, and what it goes on using there.
///
/// Paths are stored as `OsString`s, since serde refuses a `Path` that is not UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The top of the user's repository, which is where the agent sees the worktree.
    pub(crate) shown_at: OsString,
    /// The folders whose files it borrows, the nearest first: any worktrees above it, and then the user's.
    pub(crate) sources: Vec<OsString>,
    /// The files and folders in them that git ignores, from the top.
    pub(crate) borrowed: Vec<OsString>,
    /// Whether it sees those copy-on-write. If not, it has copies.
    pub(crate) is_overlaid: bool,
    /// Whether git wrote its files, as the first release had it do. Their line ends can then differ from the user's.
    pub(crate) has_line_ends_of_a_checkout: bool,
    /// The folders of git objects that it reads.
    pub(crate) object_stores: Vec<OsString>,
    /// When the copying began, in nanoseconds from the Unix epoch.
    pub(crate) made_at: i128,
}

impl Origin {
    pub(crate) fn shown_at(&self) -> &Path {
        self.shown_at.as_ref()
    }

    /// The sources that still exist: a worktree above may have been applied since.
    pub(crate) fn sources(&self) -> Vec<PathBuf> {
        self.sources.iter().map(PathBuf::from).filter(|source| source.is_dir()).collect()
    }

    pub(crate) fn borrowed(&self) -> impl Iterator<Item = &Path> {
        self.borrowed.iter().map(Path::new)
    }
}

/// The files that a worktree began with, by their path from its top.
pub(crate) type Start = BTreeMap<OsString, StartFile>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StartFile {
    /// The stamp of the worktree's copy, not of the user's file.
    pub(crate) stamp: Stamp,
    pub(crate) mode: u32,
    /// The git object with this content, apart from line ends.
    pub(crate) blob: Option<String>,
    /// Whether `worktree.setup` made it, so that the user need not have it.
    pub(crate) is_from_setup: bool,
}

impl StartFile {
    pub(crate) fn new(metadata: &Metadata, blob: Option<String>) -> Self {
        Self { stamp: metadata.into(), mode: metadata.mode(), blob, is_from_setup: false }
    }
}

/// A file with an unchanged stamp is unchanged. Unlike the time of modification, the time of change cannot be set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) version: Version,
    pub(crate) changed: i128,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let changed = i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec());
        Self { version: metadata.into(), changed }
    }
}

pub(crate) fn load<T: DeserializeOwned>(file: &Path) -> io::Result<T> {
    let unreadable = |kind, cause: &dyn std::fmt::Display| io::Error::new(kind, format!("{}: {cause}", file.display()));
    match fs::read(file).map_err(|error| unreadable(error.kind(), &error))?.split_first() {
        Some((&FORMAT, bytes)) => postcard::from_bytes(bytes).map_err(|it| unreadable(io::ErrorKind::InvalidData, &it)),
        _ => Err(unreadable(io::ErrorKind::InvalidData, &"it is damaged, or from a newer Depute")),
    }
}

/// Replaces the file whole, and only once the disk has the new content.
pub(crate) fn save(file: &Path, value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_extend(value, vec![FORMAT]).map_err(io::Error::other)?;
    let draft = file.with_extension("draft");
    let mut output = File::create(&draft)?;
    output.write_all(&bytes)?;
    output.sync_data()?;
    fs::rename(draft, file)
}
