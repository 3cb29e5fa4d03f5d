//! Walks a folder in parallel, and keeps one page of what is found, in the order of the paths.

use std::{collections::BTreeMap, fmt::Write, path::Path};

use ignore::{DirEntry, WalkBuilder, WalkState};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    MAX_OUTPUT_BYTES,
    confine::{Home, Place, relative_name},
};

/// Which lines of a listing a call shows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Page {
    pub(super) offset: usize,
    pub(super) lines: usize,
}

impl Page {
    /// The lines to find: those up to the page's end, and one to tell whether there are more.
    pub(super) fn needed(self) -> usize {
        self.offset.saturating_add(self.lines + 1)
    }
}

/// A walk from `start` that leaves out `.git`, `$DEPUTE_HOME`, what is ignored, and what `wanted` rejects.
pub(super) fn walker(
    home: &Home,
    start: &Place,
    wanted: impl Fn(&Path) -> bool + Send + Sync + 'static,
) -> WalkBuilder {
    let mut walk = WalkBuilder::new(&start.path);
    // Ignore files above the folder count only as far up as its repository.
    let in_repository = start.root.ancestors().any(|folder| folder.join(".git").exists());
    walk.hidden(false).require_git(in_repository).parents(in_repository);
    if !in_repository {
        let above: Vec<_> = start.path.ancestors().skip(1).take_while(|it| it.starts_with(&start.root)).collect();
        for name in [".gitignore", ".ignore"] {
            for folder in above.iter().rev() {
                walk.current_dir(folder).add_ignore(folder.join(name));
            }
        }
    }
    let home = home.real().to_owned();
    walk.current_dir(&start.root)
        .filter_entry(move |entry| entry.file_name() != ".git" && entry.path() != home && wanted(entry.path()));
    walk
}

/// Lists the lines that a visitor gives for each file. Each thread makes its own visitor, which gets the file's name.
pub(super) fn list<V: FnMut(&DirEntry, &str) -> Vec<String> + Send>(
    walk: &WalkBuilder,
    root: &Path,
    page: Page,
    cancel: &CancellationToken,
    visitor: impl Fn() -> V,
) -> String {
    let found = Mutex::new(Found { page, files: BTreeMap::new(), lines: 0 });
    walk.build_parallel().run(|| {
        let (mut visit, found) = (visitor(), &found);
        Box::new(move |entry| {
            if cancel.is_cancelled() {
                return WalkState::Quit;
            }
            let Ok(entry) = entry else { return WalkState::Continue };
            let name = relative_name(root, entry.path());
            if found.lock().is_past_the_page(&name) {
                return WalkState::Skip;
            }
            if entry.file_type().is_some_and(|kind| !kind.is_dir()) {
                let lines = visit(&entry, &name);
                found.lock().add(name, lines);
            }
            WalkState::Continue
        })
    });
    found.into_inner().render()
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
        while let Some(last) = self.files.last_entry().filter(|it| self.lines - it.get().len() >= self.page.needed()) {
            self.lines -= last.remove().len();
        }
    }

    fn render(self) -> String {
        let mut text = String::new();
        for (index, line) in self.files.into_values().flatten().enumerate().skip(self.page.offset) {
            if index - self.page.offset == self.page.lines || text.len() + line.len() > MAX_OUTPUT_BYTES {
                let _ = write!(text, "[There is more. Narrow the search, or repeat it with offset {index}.]");
                break;
            }
            text.extend([&line, "\n"]);
        }
        if text.is_empty() { "No matches.".into() } else { text }
    }
}
