//! Finds the file that a model may have meant, when the one that it named is missing.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{cannot, permit, visible};
use crate::access::{FileAccess, Kind};

/// How many of a folder's entries are compared.
const MAX_ENTRIES: usize = 20_000;
/// The share of two names' characters that must agree.
const LEAST_LIKENESS: f64 = 0.7;

/// Words an error for the model, with a hint if there is no such file but one of nearly that name.
pub(super) fn explain(access: &FileAccess, verb: &str, given: &str, error: &io::Error) -> String {
    let message = cannot(verb, given)(error);
    if error.kind() != ErrorKind::NotFound {
        return message;
    }
    match meant(access, given) {
        Some(path) => format!("{message}. Did you mean {}?", visible(&access.folder.name(&path))),
        None => message,
    }
}

/// The path with each missing name replaced by the nearest one there is. It is one that the agent may read.
fn meant(access: &FileAccess, given: &str) -> Option<PathBuf> {
    let wanted = access.folder.resolve(given).ok()?.real;
    let mut path = access.folder.path.clone();
    for name in wanted.strip_prefix(&access.folder.path).ok()? {
        let is_there = access.folder.on_disk(&path.join(name)).exists();
        path = if is_there { path.join(name) } else { nearest_in(access, &path, name.to_str()?)? };
        // A link could lead to a folder that is not the agent's to list.
        if access.folder.on_disk(&path).is_symlink() {
            return None;
        }
    }
    is_open(access, &path).then_some(path)
}

fn nearest_in(access: &FileAccess, folder: &Path, name: &str) -> Option<PathBuf> {
    let entries = fs::read_dir(access.folder.on_disk(folder)).ok()?.flatten().take(MAX_ENTRIES);
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let scored = names.map(|other| (likeness(name, &other), other));
    let mut near: Vec<_> = scored.filter(|(score, _)| *score >= LEAST_LIKENESS).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.into_iter().map(|(_, name)| folder.join(name)).find(|path| is_open(access, path))
}

/// From 0 to 1. A shared ending does not count, or every short name would be like every other.
fn likeness(one: &str, other: &str) -> f64 {
    let stem = |name: &str| Path::new(name).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let of_stems = strsim::normalized_damerau_levenshtein(&stem(one), &stem(other));
    // The ending only breaks ties.
    of_stems + if Path::new(one).extension() == Path::new(other).extension() { 0.01 } else { 0.0 }
}

fn is_open(access: &FileAccess, path: &Path) -> bool {
    if access.folder.on_disk(path).is_dir() {
        permit::may_list_folder(access, path)
    } else {
        permit::may_list(access, path) && access.read(path, Kind::File).is_ok()
    }
}
