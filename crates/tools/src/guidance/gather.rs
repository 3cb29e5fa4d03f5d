//! Reads the project's instruction files, with all that they import.

use std::{
    collections::HashSet,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use depute_config::{Access, patterns::FileUse};
use depute_definitions::InstructionText;
use depute_llm::ToolPolicy;
use ignore::WalkBuilder;

use super::access_to;
use crate::{
    access::{FileAccess, Kind},
    attached::text_of,
    files::permit::{self, Opened},
    paths::name_from,
    setup::Setup,
};

/// Claude Code has followed four or five imports in a row, and Gemini CLI follows five.
const MAX_HOPS: usize = 5;
/// Far more than any prompt takes of one file.
const MAX_FILE_BYTES: u64 = 256 << 10;
/// How many paths are tried in all, and also how many entries of one folder of rules are listed.
const MAX_LOOKUPS: usize = 1000;
const MAX_RULE_DEPTH: usize = 8;

/// Which files may be put into one agent's prompt.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ReadRights {
    /// The paths that are denied to it, or that it may read only with an approval.
    denials: ToolPolicy,
    /// What it may read unasked, if it has a tool for that. Only such a file is imported.
    reading: Option<ToolPolicy>,
}

impl ReadRights {
    pub(super) fn new(denials: &ToolPolicy, reading: Option<&ToolPolicy>) -> Self {
        let reading = reading.map(|policy| policy.answering_asks(Access::Deny));
        let denials = match &reading {
            Some(policy) => denials.clone().limited_by(&policy.only_on_paths()),
            None => denials.clone(),
        };
        Self { denials, reading }
    }
}

/// One file's part in a prompt.
#[derive(Debug)]
pub(super) struct Document {
    /// Its path from the workspace.
    pub(super) name: String,
    pub(super) text: String,
}

/// What an agent may have, the outermost folder's first.
#[derive(Debug, Default)]
pub(super) struct Gathered {
    pub(super) documents: Vec<Document>,
    /// What the user should hear of files that are left out.
    pub(super) warnings: Vec<String>,
}

pub(super) fn gather(setup: &Arc<Setup>, rights: &ReadRights) -> Gathered {
    let folders = setup.paths.shown_folders();
    let top = folders.first().unwrap_or(&setup.paths.workspace);
    let mut gathering = Gathering {
        setup,
        denials: &rights.denials,
        reading: rights.reading.as_ref(),
        top,
        access: None,
        seen: HashSet::new(),
        lookups: 0,
        gathered: Gathered::default(),
    };
    for folder in &folders {
        // As in Codex, an override takes the place of the file beside it.
        if !gathering.add_named(folder, "AGENTS.override.md") {
            gathering.add_named(folder, "AGENTS.md");
        }
        gathering.add_named(folder, "CLAUDE.md");
        let claude = folder.join(".claude");
        if claude.is_dir() {
            gathering.add_named(&claude, "CLAUDE.md");
            for rule in rules_in(&claude.join("rules")) {
                gathering.add(&rule, InstructionText::parse_rule, 0);
            }
        }
        gathering.add_named(folder, "GEMINI.md");
        gathering.add_named(folder, "CLAUDE.local.md");
    }
    gathering.gathered
}

struct Gathering<'a> {
    setup: &'a Arc<Setup>,
    denials: &'a ToolPolicy,
    reading: Option<&'a ToolPolicy>,
    /// No link and no import leads out of this folder.
    top: &'a Path,
    /// Made when the first file is found, so that a project without any pays nothing for it.
    access: Option<FileAccess>,
    /// The real paths of the files that were read.
    seen: HashSet<PathBuf>,
    lookups: usize,
    gathered: Gathered,
}

impl Gathering<'_> {
    /// Adds the file of this name, which may also be spelled `agents.md` or `Agents.md`. Returns whether it has text.
    fn add_named(&mut self, folder: &Path, name: &str) -> bool {
        let lower = name.to_lowercase();
        let spellings = [name, &lower, &format!("{}{}", &name[..1], &lower[1..])].map(|name| folder.join(name));
        spellings.iter().find(|path| path.is_file()).is_some_and(|path| self.add(path, InstructionText::parse, 0))
    }

    fn could_read(&self, file: &Path) -> bool {
        let Some(policy) = self.reading else { return false };
        let is_allowed = policy.on_file(FileUse::Read, self.setup.places().for_rules(file, false)) == Access::Allow;
        is_allowed && access_to(self.setup, self.top, policy).is_ok_and(|access| access.read(file, Kind::File).is_ok())
    }

    /// Adds a file and then its imports. Returns whether it has text.
    fn add(&mut self, path: &Path, parse: fn(&str) -> InstructionText, hops: usize) -> bool {
        self.lookups += 1;
        if self.lookups == MAX_LOOKUPS {
            self.gathered.warnings.push(format!("the project's instructions name over {MAX_LOOKUPS} files"));
        }
        if self.lookups >= MAX_LOOKUPS || !path.is_file() {
            return false;
        }
        let (real, source) = match self.read(path) {
            Ok(read) => read,
            Err(why) => {
                let is_refusal = why.kind() == ErrorKind::PermissionDenied;
                let why = if is_refusal { "it is hidden from agents".to_owned() } else { why.to_string() };
                self.gathered.warnings.push(format!("{} is left out of the instructions: {why}", path.display()));
                return false;
            }
        };
        if hops > 0 && !self.could_read(&real) {
            return false;
        }
        let InstructionText { mut text, mut imports, paths, .. } = parse(&source);
        if text.is_empty() {
            return false;
        }
        let is_new = self.seen.insert(real.clone());
        if !is_new {
            return true;
        }
        let name = name_from(&self.setup.places().workspace, &real);
        if !paths.is_empty() {
            let scope = paths.join(", ");
            // An agent's tools do not reach a file above its folder.
            if name.starts_with("../") {
                text = format!("[This holds only for the files that match {scope}.]\n{text}");
            } else {
                text = format!("[Read this file before you work on files that match {scope}.]");
                imports.clear();
            }
        }
        let documents = &mut self.gathered.documents;
        if !paths.is_empty() || documents.iter().all(|document| document.text != text) {
            documents.push(Document { name, text });
        }
        if hops >= MAX_HOPS {
            return true;
        }
        for import in &imports {
            let path = if import.starts_with("~/") {
                self.setup.paths.resolve(import.as_ref())
            } else {
                real.parent().unwrap_or(&real).join(import)
            };
            self.add(&path, InstructionText::parse, hops + 1);
        }
        true
    }

    /// The real path of a file that the agent may have, and its text.
    fn read(&mut self, path: &Path) -> io::Result<(PathBuf, String)> {
        let access = match &mut self.access {
            Some(access) => access,
            none => none.insert(access_to(self.setup, self.top, self.denials)?),
        };
        if !path.canonicalize()?.starts_with(&access.folder.path) {
            return Err(io::Error::other("it lies outside the project"));
        }
        let given = path.strip_prefix(self.top).unwrap_or(path).to_string_lossy();
        let Opened { path: real, content, .. } = permit::open(access, &given)?;
        let mut bytes = Vec::new();
        content.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        let text = text_of(&bytes).ok_or_else(|| io::Error::other("it is not text"))?;
        Ok((real, text.replace("\r\n", "\n").replace('\r', "\n")))
    }
}

/// The Markdown files below `folder`, in the order of their paths.
fn rules_in(folder: &Path) -> Vec<PathBuf> {
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).follow_links(true).max_depth(Some(MAX_RULE_DEPTH)).sort_by_file_name(Ord::cmp);
    let paths = walk.build().take(MAX_LOOKUPS).flatten().map(ignore::DirEntry::into_path);
    paths.filter(|path| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"))).collect()
}
