//! Who decides which files a confined program may read and change.

use std::path::Path;

/// Is asked before a program reads or changes a file, on the thread that serves that program.
///
/// What it allows is still subject to the mounts and to the file's own mode. It is not asked about a file's name, size
/// and times, which a program can always learn.
pub trait Guard: Send + 'static {
    /// What the program gets if it reads or runs this file, or lists this folder.
    fn read(&mut self, entry: Entry<'_>) -> Reading;

    /// Whether the program may make, write, move or remove this, or change its mode. To move a folder it needs a yes
    /// for everything in it, at the old path and at the new. So it does to close a folder to its owner, which would keep
    /// the guard from looking into it.
    fn may_change(&mut self, entry: Entry<'_>, is_removal: bool) -> bool;

    /// Tells of a file that the program has made, or moved to this path.
    fn made(&mut self, path: &Path);
}

/// A file, which need not exist yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Its absolute path as the program sees it, with no symlink on the way.
    pub path: &'a Path,
    /// What it is, or is about to be.
    pub kind: EntryKind,
    /// Whether it exists, and its mode keeps other users from reading it.
    pub is_private: bool,
}

/// What a name in a folder stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file or a socket.
    File,
    /// A named pipe.
    Fifo,
    /// A folder.
    Folder,
    /// A symlink.
    Link,
}

/// A [`Guard`]'s answer to a read.
#[derive(Clone, Debug)]
pub enum Reading {
    /// The program gets the file.
    Allowed,
    /// The call fails with "Permission denied".
    Refused,
    /// The program gets this text in the file's place.
    Replaced(Vec<u8>),
    /// The program gets what this function makes of the file's content.
    Filtered(fn(&[u8]) -> Vec<u8>),
}
