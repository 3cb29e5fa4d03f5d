//! Finds the protected paths that no name gives away.
//!
//! Only the folders above the path in question are looked at, and what git tracks, so the cost does not grow with the
//! repository.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use ignore::{DirEntry, WalkBuilder};

use super::{
    Protected,
    beside_hooks::shadows_python_library,
    names::{self, Owner, fold},
    programs,
};
use crate::{
    access::Kind,
    dependencies::is_dependency,
    git::{Config, Repository, Tracked},
    paths::resolve,
    setup::Setup,
};

/// How deep a protected folder is searched for symlinks.
const LINK_DEPTH: usize = 8;

/// What has been found so far.
#[derive(Debug, Default)]
pub(super) struct Survey {
    seen_folders: HashSet<PathBuf>,
    targets: Vec<Target>,
    /// Where a hook's Python looks before it looks in its library.
    searched_by_python: Vec<PathBuf>,
}

/// A path that is protected with all below it. It need not exist.
#[derive(Debug)]
struct Target {
    folded: PathBuf,
    owner: Owner,
}

impl Survey {
    /// Looks at the folders from `base` down to `path`, and the first time at the settings and at `top`.
    pub(super) fn look_above(&mut self, setup: &Setup, top: &Path, base: &Path, path: &Path) {
        if self.seen_folders.is_empty() {
            self.look_at_settings(setup);
            self.look_at(setup, top);
        }
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(base)) {
            if self.seen_folders.contains(folder) {
                break;
            }
            // An install writes thousands of folders, and what a package's own links lead to is nobody's settings.
            let is_in_a_package = folder.strip_prefix(base).is_ok_and(|name| is_dependency(&name.join("file")));
            if !is_in_a_package || folder.join(".git").exists() {
                self.look_at(setup, folder);
            }
        }
    }

    pub(super) fn protected(&self, path: &Path, kind: Kind) -> Option<Protected> {
        let folded = fold(path);
        // A symlink on the way to a protected path would redirect it.
        let covers = |target: &&Target| {
            folded.starts_with(&target.folded) || (kind == Kind::Link && target.folded.starts_with(&folded))
        };
        let Some(strictest) = self.targets.iter().filter(covers).min_by_key(|target| target.owner) else {
            let is_imported = self.searched_by_python.iter().any(|folder| shadows_python_library(folder, path, kind));
            return is_imported.then(|| Owner::Other.protects_from(path.into()));
        };
        // The target is folded, so its real spelling is taken from `path`.
        let from = path.iter().take(strictest.folded.iter().count()).collect();
        Some(strictest.owner.protects_from(from))
    }

    fn look_at_settings(&mut self, setup: &Setup) {
        let Setup { settings, paths, .. } = setup;
        let home = &setup.places().home;
        let named = settings.agents.dirs.iter().chain(&settings.named_file).map(|path| paths.resolve(path));
        for path in named.chain([home.join("agents"), home.join("config.toml")]) {
            self.add_with_links(&path, Owner::Depute);
        }
        self.add_all(&programs::run_by_depute(setup), Owner::Other);

        let of_hooks = setup.hook_scripts.lock().clone();
        self.add_all(&of_hooks.scripts, Owner::Depute);
        self.add_all(&of_hooks.folders, Owner::Other);
        self.searched_by_python.extend(of_hooks.searched_by_python);
    }

    fn look_at(&mut self, setup: &Setup, folder: &Path) {
        self.seen_folders.insert(folder.into());
        if !folder.is_dir() {
            return;
        }
        let present = names::present_in(folder);
        for &(name, owner) in present.iter().filter(|(name, _)| *name != ".git") {
            self.add_with_links(&folder.join(name), owner);
        }
        if !present.is_empty() {
            self.add_all(&programs::run_by_other_hosts(setup, folder), Owner::Other);
        }
        if let Some(repository) = Repository::at(folder) {
            self.look_at_configuration(setup, &repository);
            self.look_at_index(setup, &repository);
        } else if folder.join("HEAD").is_file() && folder.join("objects").is_dir() {
            // A bare repository.
            self.add(folder, Owner::Other);
        }
    }

    fn look_at_configuration(&mut self, setup: &Setup, repository: &Repository) {
        let Repository { top, git_folder, common_folder } = repository;
        for path in [git_folder, common_folder, &common_folder.join("config")] {
            self.add(path, Owner::Other);
        }
        self.add_with_links(&common_folder.join("hooks"), Owner::Other);
        for path in programs::run_by_git(setup, &Config::of(setup, repository), top) {
            self.add_with_links(&path, Owner::Other);
        }
    }

    /// Symlinks and submodules can lie in any folder, and lead to any other.
    fn look_at_index(&mut self, setup: &Setup, repository: &Repository) {
        let tracked = Tracked::of(setup, repository);
        let top = &repository.top;
        for link in &tracked.links {
            match names::protected(top, link, Kind::File) {
                Some(Protected::Always) => self.add(&top.join(link), Owner::Depute),
                Some(Protected::UnlessNamed { .. }) => self.add(&top.join(link), Owner::Other),
                None => {}
            }
        }
        for submodule in tracked.submodules.iter().filter_map(|name| Repository::at(&top.join(name))) {
            self.look_at_configuration(setup, &submodule);
        }
    }

    /// Protects a path under each name that it has on the way to where it leads.
    fn add(&mut self, path: &Path, owner: Owner) {
        if let Ok(resolved) = resolve(path, &|path| path.into()) {
            let names = resolved.aliases.iter().chain([&resolved.real]);
            self.targets.extend(names.map(|name| Target { folded: fold(name), owner }));
        }
    }

    fn add_all<'p>(&mut self, paths: impl IntoIterator<Item = &'p PathBuf>, owner: Owner) {
        for path in paths {
            self.add(path, owner);
        }
    }

    /// Protects a path, and what the symlinks inside it lead to.
    fn add_with_links(&mut self, path: &Path, owner: Owner) {
        self.add(path, owner);
        if !path.is_dir() {
            return;
        }
        // Other agent hosts keep whole checkouts and dependencies in their folders.
        let is_bulk = |name: &OsStr| name == "worktrees" || name == "node_modules";
        let mut walk = WalkBuilder::new(path);
        walk.standard_filters(false).max_depth(Some(LINK_DEPTH)).filter_entry(move |it| !is_bulk(it.file_name()));
        for link in walk.build().flatten().filter(DirEntry::path_is_symlink) {
            self.add(link.path(), owner);
        }
    }
}
