//! The folders that make up a view.

use std::path::PathBuf;

/// What a [`View`](crate::View) shows.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    /// Where it is shown.
    pub at: PathBuf,
    /// The folder that is shown. All changes go here.
    pub upper: PathBuf,
    /// Folders that show through where `upper` has nothing, copy-on-write, the uppermost first. There may be none.
    pub lower: Vec<PathBuf>,
    /// An empty folder on the file system of `upper`, which the kernel needs if there are lower folders.
    pub work: PathBuf,
    /// Folders that the view would cover and that are to stay in reach: each with the empty folder that shows it.
    pub kept: Vec<(PathBuf, PathBuf)>,
}
