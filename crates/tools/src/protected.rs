//! The paths that no agent may change, because they decide what agents and git may do.

use std::path::{Path, PathBuf};

use depute_config::{Paths, Settings, WORKSPACE_SETTINGS, read_text};
use ignore::WalkBuilder;

use crate::confine::{Home, real_path};

/// Protected at any depth and in any letter case, as are the folders of definitions.
const CONTROL_FILES: [&str; 2] = [".git", WORKSPACE_SETTINGS];

const DEFINITION_FOLDERS: [&str; 10] = [
    ".depute",
    ".claude/agents",
    ".codex/agents",
    ".copilot/agents",
    ".gemini/agents",
    ".github/agents",
    ".opencode/agent",
    ".opencode/agents",
    ".config/opencode/agent",
    ".config/opencode/agents",
];

/// What is closed to agents, whichever folder they work in.
#[derive(Debug)]
pub(crate) struct Protection {
    pub(crate) home: Home,
    /// `agents.dirs` and the named settings file: relative where they lie in the workspace, so that they hold in a worktree too.
    more: Vec<PathBuf>,
}

impl Protection {
    pub(crate) fn new(settings: &Settings, paths: &Paths) -> Self {
        let relative = |written: &PathBuf| {
            let path = paths.resolve(written);
            path.strip_prefix(&paths.workspace).unwrap_or(&path).to_owned()
        };
        Self {
            home: Home::new(&paths.home),
            more: settings.agents.dirs.iter().chain(&settings.named_file).map(relative).collect(),
        }
    }

    /// The protected paths at the top of the folder `root`, as they are named, whether or not they exist.
    pub(crate) fn named(&self, root: &Path) -> Vec<PathBuf> {
        CONTROL_FILES.iter().map(|name| root.join(name)).chain(self.definition_folders(root)).collect()
    }

    fn definition_folders(&self, root: &Path) -> impl Iterator<Item = PathBuf> {
        let more = self.more.iter().map(Path::new);
        DEFINITION_FOLDERS.iter().map(Path::new).chain(more).map(move |folder| root.join(folder))
    }

    /// Looks up where the protected paths of the real folder `root` lead at present.
    pub(crate) fn survey<'a>(&'a self, root: &'a Path) -> Protected<'a> {
        let home = self.home.real();
        let mut paths = self.named(root);
        let folders = self.definition_folders(root).chain([home.join("agents")]);
        paths.extend(folders.filter(|folder| folder.is_dir()).flat_map(|folder| links_in(&folder, home)));
        paths.extend(linked_git_folder(root));
        paths.extend([home.join("agents"), home.join("config.toml")]);
        let mut targets: Vec<_> = paths.iter().filter_map(|path| real_path(path).ok()).collect();
        targets.retain(|target| target.starts_with(root));
        Protected { home: &self.home, root, targets }
    }
}

/// The protected paths of one folder.
#[derive(Debug)]
pub(crate) struct Protected<'a> {
    home: &'a Home,
    root: &'a Path,
    /// Real paths inside the folder, which need not exist.
    pub(crate) targets: Vec<PathBuf>,
}

impl Protected<'_> {
    /// Whether `path`, which lies in the folder, is protected or inside something that is.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        let folded = fold(path);
        has_protected_name(path.strip_prefix(self.root).unwrap_or(path))
            || self.home.hides(self.root, path)
            || self.targets.iter().any(|target| folded.starts_with(fold(target)))
    }
}

/// Whether some part of a relative path has a protected name.
pub(crate) fn has_protected_name(path: &Path) -> bool {
    let names = || CONTROL_FILES.iter().chain(&DEFINITION_FOLDERS);
    fold(path).ancestors().any(|part| names().any(|name| part.ends_with(name)))
}

/// The path as the most lenient file system sees it: Windows drops final dots and spaces too.
fn fold(path: &Path) -> PathBuf {
    path.iter().map(|part| part.to_string_lossy().trim_end_matches(['.', ' ']).to_lowercase()).collect()
}

/// The symlinks in a folder of definitions, whose targets are definitions too.
fn links_in(folder: &Path, home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let home = home.to_owned();
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).filter_entry(move |entry| entry.path() != home);
    walk.build().flatten().filter(ignore::DirEntry::path_is_symlink).map(ignore::DirEntry::into_path)
}

/// Where `.git` leads if it is a file, as in a worktree or a submodule.
fn linked_git_folder(root: &Path) -> Option<PathBuf> {
    let link = Some(root.join(".git")).filter(|link| link.is_file())?;
    Some(root.join(read_text(&link).ok()?.strip_prefix("gitdir:")?.trim()))
}
