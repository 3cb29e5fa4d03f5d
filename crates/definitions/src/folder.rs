//! Walks one folder and reads its files, within limits.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use crate::{
    Format,
    claude_hooks::read::HookSite,
    diagnostic::Finding,
    load::{Loaded, MAX_FILE_BYTES, Source},
};

const MAX_DEPTH: usize = 16;
const MAX_ENTRIES: usize = 100_000;

/// Files that sit among agents, whatever header they have.
const NOTES: &[&str] = &["readme", "changelog", "contributing", "license"];

pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// Unset, each file's format is told from the file.
    format: Option<Format>,
    /// Whether the user named it, and so wants to hear if it is missing.
    required: bool,
}

impl Folder {
    pub(crate) fn of_product(path: PathBuf, format: Format) -> Self {
        Self { path, format: Some(format), required: false }
    }

    pub(crate) fn named(path: PathBuf, format: Option<Format>) -> Self {
        Self { path, format, required: true }
    }

    pub(crate) fn is_expected(&self) -> bool {
        self.required || fs::symlink_metadata(&self.path).is_ok()
    }

    /// Its files, in the order of their paths.
    pub(crate) fn load(&self, hook_site: Option<HookSite<'_>>) -> Vec<Loaded> {
        let mut linked = HashSet::new();
        // Each linked folder is entered once, or a few links could multiply the walk without end.
        let enter = |entry: &DirEntry| {
            let hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
            let is_link = entry.file_type().is_dir() && entry.path_is_symlink();
            !hidden && (!is_link || fs::canonicalize(entry.path()).is_ok_and(|real| linked.insert(real)))
        };
        let walk = WalkDir::new(&self.path).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name();
        let mut files = Vec::new();
        let mut buffer = Vec::with_capacity(64 << 10);
        for (count, entry) in walk.into_iter().filter_entry(enter).enumerate() {
            if count == MAX_ENTRIES {
                let message = format!("the folder has over {MAX_ENTRIES} entries; the rest were not read");
                files.push(self.refused(&self.path, message, "keep only agents in it"));
                break;
            }
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    if entry.depth() == MAX_DEPTH {
                        let message = format!("folders nest over {MAX_DEPTH} deep");
                        files.push(self.refused(entry.path(), message, "move its agents up"));
                    }
                }
                Ok(entry) if entry.depth() == 0 => {
                    let message = "this is not a folder".into();
                    files.push(self.refused(entry.path(), message, "put a folder of agents here"));
                }
                Ok(entry) => {
                    if let Some(source) = self.source(entry.path()) {
                        files.push(read(source, hook_site, &entry, &mut buffer));
                    }
                }
                Err(error) => {
                    let message = match error.io_error() {
                        Some(cause) => format!("this cannot be read: {cause}"),
                        None => "this link makes a loop: it leads to a folder above it".to_owned(),
                    };
                    let path = error.path().unwrap_or(&self.path);
                    files.push(self.refused(path, message, "mend or remove the link, the folder or its setting"));
                }
            }
        }
        files
    }

    fn refused(&self, path: &Path, message: String, fix: &str) -> Loaded {
        let finding = Finding::new(None, message, fix);
        match self.source(path) {
            Some(source) => source.refuse("", finding),
            None => Loaded::nameless(path, finding),
        }
    }

    /// The file as a source of a definition, if its name makes it one.
    fn source<'a>(&self, path: &'a Path) -> Option<Source<'a>> {
        let file_name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let (stem, extension) = file_name.rsplit_once('.')?;
        let is_notes = stem.split('.').next().is_some_and(|start| NOTES.contains(&start));
        if is_notes && !stem.ends_with(".agent") {
            return None;
        }
        let format = match (extension, self.format) {
            ("toml", None | Some(Format::Codex)) => Some(Format::Codex),
            (_, Some(Format::Codex)) => return None,
            (_, Some(Format::GeminiCli)) if stem.starts_with('_') => return None,
            ("md", None) if stem.ends_with(".agent") => Some(Format::Copilot),
            ("md", format) => format,
            _ => return None,
        };
        Some(Source::new(path, path.strip_prefix(&self.path).ok()?, format))
    }
}

fn read<'a>(mut source: Source<'a>, hook_site: Option<HookSite<'a>>, entry: &DirEntry, buffer: &mut Vec<u8>) -> Loaded {
    // Opening a FIFO would wait for a writer.
    if !entry.file_type().is_file() {
        return source.refuse("", Finding::new(None, "this is not a regular file", "remove it"));
    }
    source.is_link = entry.path_is_symlink();
    source.hook_site = hook_site;
    buffer.clear();
    let limit = MAX_FILE_BYTES as u64 + 1;
    if let Err(cause) = File::open(entry.path()).and_then(|file| file.take(limit).read_to_end(buffer)) {
        return source.refuse("", Finding::new(None, format!("this cannot be read: {cause}"), "make it readable"));
    }
    match str::from_utf8(buffer) {
        Ok(text) => source.load(text),
        // The limit may have cut a character in two, and the size is then the fault to report.
        Err(_) if buffer.len() > MAX_FILE_BYTES => source.load(&String::from_utf8_lossy(buffer)),
        Err(_) => {
            let finding = Finding::new(None, "the file is not UTF-8", "save it as UTF-8");
            source.refuse(&String::from_utf8_lossy(buffer), finding)
        }
    }
}
