//! The file tools.

mod pattern;
pub(crate) mod permit;
pub(crate) mod read;
mod recent;
pub(crate) mod search;
mod seen;
mod text;
mod walk;
pub(crate) mod write;

use std::{
    fmt::Display,
    fs::{File, Metadata},
    io,
};

pub(crate) const READ: &str = "read_file";
pub(crate) const WRITE: &str = "write_file";
pub(crate) const EDIT: &str = "edit_file";

/// The largest file that is held in memory whole, to be changed.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Words an error for the model.
fn cannot<E: Display>(verb: &str, path: &str) -> impl Fn(E) -> String {
    move |cause| format!("Cannot {verb} `{path:.200}`: {cause}")
}

/// The metadata of a file, unless it is a folder, FIFO, device or the like.
fn regular(file: &File) -> io::Result<Metadata> {
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(metadata),
        metadata if metadata.is_dir() => Err(io::Error::other("it is a folder; `glob` lists files")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}
