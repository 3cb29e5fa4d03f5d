//! Stand-ins for systems other than Linux, which have neither views nor a sandbox.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use crate::Layers;

/// One folder at the path of another. None can be made here.
#[derive(Debug)]
pub enum View {}

impl View {
    /// Always fails, with the kind `Unsupported`.
    pub fn new(_: &Layers) -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "it takes Linux's mount namespaces"))
    }

    /// A path by which this process reaches the view's top.
    pub fn top(&self) -> PathBuf {
        match *self {}
    }

    /// Makes the kernel look at the lower folders anew.
    pub fn forget_lower_files(&self) -> io::Result<()> {
        match *self {}
    }

    /// Makes a command start inside the view.
    pub fn start_inside(self: Arc<Self>, _: &mut Command, _: &Path) -> io::Result<()> {
        match *self {}
    }
}

/// Does nothing, since there are no confined programs to hold off.
#[must_use]
pub fn lock_names() -> impl Sized {}
