//! What a file tool may do with a path: what a command may, and no more than the tool's own rules allow.

use std::{
    fs::{File, Metadata},
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

use depute_config::{Access, patterns::FileUse};

use super::{MAX_FILE_BYTES, regular};
use crate::{
    access::{Change, FileAccess, Kind, Reading, redact},
    paths::Resolved,
};

/// A file that is open for an agent to read.
pub(crate) struct Opened {
    pub(crate) path: PathBuf,
    pub(super) metadata: Metadata,
    /// Of what the agent gets, which for a redacted file is not the file's.
    pub(super) length: u64,
    pub(crate) content: Box<dyn Read + Send>,
}

/// Opens a path that a model gave.
pub(crate) fn open(access: &FileAccess, given: &str) -> io::Result<Opened> {
    // Most paths are real as they stand, which opening them proves at no further cost.
    let spelled = access.folder.spelled(given);
    if cfg!(target_os = "linux")
        && let Ok(file) = access.folder.open_file(&spelled)
    {
        let path: PathBuf = spelled.components().collect();
        match may_read(access, &path, Kind::File) {
            // A folder is judged by other rules than a file.
            Err(_) if file.metadata()?.is_dir() => {}
            reading => return opened(file, reading?, path),
        }
    }
    let (path, reading) = resolve_to_read(access, given)?;
    opened(access.folder.open_file(&path)?, reading, path)
}

/// Opens a real path that a walk has met.
pub(super) fn open_real(access: &FileAccess, path: &Path) -> io::Result<Opened> {
    let reading = may_read(access, path, Kind::File)?;
    opened(access.folder.open_file(path)?, reading, path.into())
}

fn opened(file: File, reading: Reading, path: PathBuf) -> io::Result<Opened> {
    let metadata = regular(&file)?;
    if reading == Reading::Whole {
        return Ok(Opened { path, length: metadata.len(), metadata, content: Box::new(file) });
    }
    let mut content = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
    let content = redact(&content);
    Ok(Opened { path, metadata, length: content.len() as u64, content: Box::new(Cursor::new(content)) })
}

/// The real path of a file or folder that the agent may read. A folder needs no rule of its own, since a search in it
/// gives only the files that have one.
pub(crate) fn resolve_to_read(access: &FileAccess, given: &str) -> io::Result<(PathBuf, Reading)> {
    let Resolved { real, aliases, .. } = access.folder.resolve(given)?;
    let kind = if access.folder.on_disk(&real).is_dir() { Kind::Folder } else { Kind::File };
    let mut reading = if kind == Kind::Folder { access.read(&real, kind)? } else { may_read(access, &real, kind)? };
    for alias in &aliases {
        reading = reading.max(access.read(alias, kind)?);
    }
    Ok((real, reading))
}

/// The real path of a file that the agent may write.
pub(super) fn resolve_to_write(access: &FileAccess, given: &str) -> io::Result<PathBuf> {
    let Resolved { real, aliases, .. } = access.folder.resolve(given)?;
    for path in [&real].into_iter().chain(&aliases) {
        access.change(path, Kind::File, Change::Write)?;
    }
    check_own_rules(access, FileUse::Write, &real)?;
    Ok(real)
}

/// Whether a listing shows this file. The name of a secret is no secret, and helps the model to ask for it.
pub(super) fn may_list(access: &FileAccess, path: &Path) -> bool {
    !access.policy.has_path_rules()
        || (access.check_rules(FileUse::Read, path, Kind::File).is_ok()
            && check_own_rules(access, FileUse::Read, path).is_ok())
}

/// Whether a listing shows this folder: not if the rules close it, or close whatever could be in it.
pub(super) fn may_list_folder(access: &FileAccess, path: &Path) -> bool {
    access.check_rules(FileUse::Read, path, Kind::Folder).is_ok() && may_list(access, &path.join("any"))
}

/// Whether a call on this path runs at once or needs approval. A call that will fail runs, so that it can say why.
pub(crate) fn verdict(access: &mut FileAccess, file_use: FileUse, given: &str) -> Access {
    let mut succeeds_with = |min_verdict| {
        access.min_verdict = min_verdict;
        match file_use {
            FileUse::Read => resolve_to_read(access, given).is_ok(),
            FileUse::Write => resolve_to_write(access, given).is_ok(),
        }
    };
    if !succeeds_with(Access::Allow) && succeeds_with(Access::Ask) { Access::Ask } else { Access::Allow }
}

/// Whether an error is a refusal of ours, and not the system's.
pub(super) fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

fn may_read(access: &FileAccess, path: &Path, kind: Kind) -> io::Result<Reading> {
    let reading = access.read(path, kind)?;
    check_own_rules(access, FileUse::Read, path).map(|()| reading)
}

/// A rule such as `write(docs/**)` limits the file tools, and not commands.
fn check_own_rules(access: &FileAccess, file_use: FileUse, path: &Path) -> io::Result<()> {
    if access.policy.on_file(file_use, access.setup.places().for_rules(path, false)) >= access.min_verdict {
        return Ok(());
    }
    let rule = access.rule_for(file_use, path);
    let policy = access.policy.to_string();
    Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("that takes the rule `{rule}`. {policy}").trim_end()))
}
