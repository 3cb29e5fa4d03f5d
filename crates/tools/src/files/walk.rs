//! Walks a folder in parallel, and keeps one page of what is found, in the order of the paths.

use std::{collections::BTreeMap, fmt::Write, fs::FileType, path::Path};

use ignore::{WalkBuilder, WalkState};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{MAX_OUTPUT_BYTES, access::FileAccess, folder::Folder};

pub(super) const NO_MATCHES: &str = "No matches.";

/// Which lines of a listing a call shows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Page {
    pub(super) offset: usize,
    pub(super) lines: usize,
    /// The `offset` by which the tool's caller names the first line.
    pub(super) first_offset: usize,
}

impl Page {
    /// The lines to find: those up to the page's end, and one to tell whether there are more.
    pub(super) fn needed(self) -> usize {
        self.offset.saturating_add(self.lines).saturating_add(1)
    }
}

/// A walk from `start` that leaves out `.git`, `$DEPUTE_HOME`, what is ignored, and what `wanted` rejects.
pub(super) fn walker(
    access: &FileAccess,
    start: &Path,
    wanted: impl Fn(&Path) -> bool + Send + Sync + 'static,
) -> WalkBuilder {
    let folder = access.folder.clone();
    let mut walk = WalkBuilder::new(folder.on_disk(start));
    let in_repository = folder.on_disk(&folder.top).join(".git").exists();
    // The walker looks for the ignore files above its start by real path, which in a worktree leads to the user's.
    let finds_those_above = in_repository && folder.on_disk(start) == start;
    walk.hidden(false).require_git(in_repository).parents(finds_those_above);
    if !finds_those_above {
        let above: Vec<_> = start.ancestors().skip(1).take_while(|it| it.starts_with(&folder.top)).collect();
        for name in [".git/info/exclude", ".gitignore", ".ignore"] {
            for on_disk in above.iter().rev().map(|above| folder.on_disk(above)) {
                walk.current_dir(&*on_disk).add_ignore(on_disk.join(name));
            }
        }
    }
    let home = access.setup.places().home.clone();
    walk.current_dir(folder.on_disk(&folder.path)).filter_entry(move |entry| {
        let path = folder.as_known(entry.path());
        entry.file_name() != ".git" && *path != *home && wanted(&path)
    });
    walk
}

/// A file or folder that a walk has met.
pub(super) struct WalkEntry<'a> {
    pub(super) path: &'a Path,
    /// The path as a listing shows it, which for a folder ends in `/`.
    pub(super) name: &'a str,
    pub(super) kind: FileType,
}

/// Lists the lines that a visitor gives for each file and folder. Each thread makes its own visitor.
pub(super) fn list<V: FnMut(WalkEntry<'_>) -> Vec<String> + Send>(
    walk: &WalkBuilder,
    folder: &Folder,
    page: Page,
    cancel: &CancellationToken,
    visitor: impl Fn() -> V,
) -> String {
    find(walk, folder, page, cancel, visitor).render()
}

/// All the lines that a visitor gives, in the same order.
pub(super) fn list_all<V: FnMut(WalkEntry<'_>) -> Vec<String> + Send>(
    walk: &WalkBuilder,
    folder: &Folder,
    visitor: impl Fn() -> V,
) -> Vec<String> {
    let endless = Page { offset: 0, lines: usize::MAX, first_offset: 0 };
    find(walk, folder, endless, &CancellationToken::new(), visitor).files.into_values().flatten().collect()
}

fn find<V: FnMut(WalkEntry<'_>) -> Vec<String> + Send>(
    walk: &WalkBuilder,
    folder: &Folder,
    page: Page,
    cancel: &CancellationToken,
    visitor: impl Fn() -> V,
) -> Found {
    let found = Mutex::new(Found { page, files: BTreeMap::new(), lines: 0 });
    walk.build_parallel().run(|| {
        let mut visit = visitor();
        let found = &found;
        Box::new(move |entry| {
            if cancel.is_cancelled() {
                return WalkState::Quit;
            }
            let Ok(entry) = entry else { return WalkState::Continue };
            let path = folder.as_known(entry.path());
            let mut name = folder.name(&path);
            if found.lock().is_past_the_page(&name) {
                return WalkState::Skip;
            }
            // The folder where the walk starts is not among its findings.
            if let Some(kind) = entry.file_type().filter(|kind| !kind.is_dir() || entry.depth() > 0) {
                if kind.is_dir() {
                    name.push('/');
                }
                let lines = visit(WalkEntry { path: &path, name: &name, kind });
                found.lock().add(name, lines);
            }
            WalkState::Continue
        })
    });
    found.into_inner()
}

/// The first files by name, as many as fill the page. What it holds in the end does not depend on timing.
struct Found {
    page: Page,
    files: BTreeMap<String, Vec<String>>,
    lines: usize,
}

impl Found {
    fn is_past_the_page(&self, name: &str) -> bool {
        self.lines >= self.page.needed() && self.files.last_key_value().is_some_and(|(last, _)| name > last.as_str())
    }

    fn add(&mut self, name: String, lines: Vec<String>) {
        if lines.is_empty() {
            return;
        }
        self.lines += lines.len();
        self.files.entry(name).or_default().extend(lines);
        // The last file is dropped for as long as the others fill the page without it.
        while let Some(last) = self.files.last_entry().filter(|it| self.lines - it.get().len() >= self.page.needed()) {
            self.lines -= last.remove().len();
        }
    }

    fn render(self) -> String {
        let mut text = String::new();
        for (index, line) in self.files.into_values().flatten().enumerate().skip(self.page.offset) {
            if index - self.page.offset == self.page.lines || text.len() + line.len() > MAX_OUTPUT_BYTES {
                let next = index + self.page.first_offset;
                let _ = write!(text, "[There is more. Narrow the search, or repeat it with offset {next}.]");
                break;
            }
            text.extend([&line, "\n"]);
        }
        if text.is_empty() { NO_MATCHES.into() } else { text }
    }
}
