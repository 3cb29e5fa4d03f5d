//! Gets back the content that a file had when its worktree was made.
//!
//! Keeping a second copy of every file would double a worktree's cost. So most come from git when they are needed, and
//! are saved then, since the user may later rewrite and prune the history that holds them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use rustix::fs::FileType;

use crate::{
    git::{Repository, path_of},
    setup::Setup,
    store::{
        copy::{Source, with_folders},
        layout::Layout,
        start::{Origin, StartFile},
    },
};

/// A larger file is neither saved at the start nor read from git. It is data, which cannot be merged anyway.
pub(super) const MAX_SAVED_BYTES: u64 = 16 << 20;

/// Stands for content that is lost. Git takes it for binary, so if both sides have changed the file, both keep theirs.
const UNKNOWN: &[u8] = b"\0The content at the start is not known.";

/// How many files are read from git at once, which bounds the memory for them.
const BATCH: usize = 64;

/// Puts each of `files` below `to` as it was at the start.
pub(super) fn restore(
    setup: &Setup,
    layout: &Layout,
    origin: &Origin,
    files: &[(&Path, &StartFile)],
    to: &Path,
) -> io::Result<()> {
    fs::create_dir_all(layout.saved())?;
    // A saved file of another length is what a full disk or a power cut has left.
    let is_saved = |name: &Path, file: &StartFile| {
        layout.saved().join(name).symlink_metadata().is_ok_and(|it| it.len() == file.stamp.version.length)
    };
    let unsaved: Vec<_> = files.iter().copied().filter(|(name, file)| !is_saved(name, file)).collect();
    save_from_git(setup, layout, &unsaved)?;

    let mut saved = Source::new(&layout.saved())?;
    let mut source = origin.sources.first().and_then(|source| Source::new(source.as_ref()).ok());
    for &(name, file) in files {
        if is_saved(name, file) {
            saved.copy(name, &to.join(name))?;
        } else if let Some(source) = &mut source
            && source.version(name)? == Some(file.stamp.version)
        {
            source.copy(name, &to.join(name))?;
        } else {
            write(&to.join(name), UNKNOWN, 0o644)?;
        }
    }
    Ok(())
}

fn save_from_git(setup: &Setup, layout: &Layout, files: &[(&Path, &StartFile)]) -> io::Result<()> {
    let mut by_repository: BTreeMap<PathBuf, Vec<_>> = BTreeMap::new();
    for &(name, file) in files.iter().filter(|(_, file)| file.stamp.version.length <= MAX_SAVED_BYTES) {
        let top = name.ancestors().skip(1).map(|it| layout.top.join(it)).find(|it| it.join(".git").is_dir());
        if let (Some(top), Some(blob)) = (top, &file.blob) {
            by_repository.entry(top).or_default().push((name, file, blob.as_str()));
        }
    }
    for (top, files) in by_repository {
        let Some(repository) = Repository::at(&top) else { continue };
        for batch in files.chunks(BATCH) {
            let ids: Vec<_> = batch.iter().map(|&(.., blob)| blob).collect();
            let printed = repository.git(setup).run(&["cat-file", "--batch"], (ids.join("\n") + "\n").as_bytes())?;
            for (&(name, file, _), blob) in batch.iter().zip(blobs(&printed)) {
                if let Some(content) = blob.and_then(|blob| as_on_disk(blob, file.stamp.version.length)) {
                    write(&layout.saved().join(name), &content, file.mode)?;
                }
            }
        }
    }
    Ok(())
}

/// The objects that `git cat-file --batch` has printed, with `None` for each that is missing.
fn blobs(mut printed: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let (header, rest) = printed.split_once_str("\n")?;
        // The header is `ID TYPE SIZE`, or `ID missing`. A newline follows the content.
        let size: Option<usize> = header.rsplit_str(" ").next().and_then(|size| size.to_str().ok()?.parse().ok());
        let Some(size) = size else {
            printed = rest;
            return Some(None);
        };
        printed = rest.get(size + 1..)?;
        Some(Some(&rest[..size]))
    })
}

/// The file as it was on disk, where it had this length. `None` if the blob is neither that nor that with LF for
/// CRLF, as when git has only a pointer to the content.
fn as_on_disk(blob: &[u8], length: u64) -> Option<Vec<u8>> {
    let content = if blob.len() as u64 == length { blob.to_vec() } else { blob.replace("\n", "\r\n") };
    (content.len() as u64 == length).then_some(content)
}

/// Writes a file, or under that mode a symlink, in place of any that is there.
fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let _ = fs::remove_file(path);
    with_folders(path, || match FileType::from_raw_mode(mode as _) {
        FileType::Symlink => symlink(path_of(content), path),
        _ => File::options().write(true).create(true).truncate(true).mode(mode & 0o777).open(path)?.write_all(content),
    })
}
