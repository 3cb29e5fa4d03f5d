//! The paths that agents may neither change nor create, because a program outside the sandbox acts on them unasked.
//!
//! Most are known by name, at any depth. Others are found by looking: what a protected symlink leads to, and what git's
//! configuration names. Only the folders above the path in question are looked at, so the cost does not grow with the
//! repository.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use depute_config::WORKSPACE_SETTINGS;
use ignore::WalkBuilder;

use super::Kind;
use crate::{
    dependencies::is_dependency,
    git::{Config, Repository, Tracked},
    paths::resolve,
    setup::Setup,
};

/// Depute's settings and definitions. No rule opens them, since they hold the rules.
const DEPUTES_OWN: &[&str] = &[
    WORKSPACE_SETTINGS,
    ".claude/agents",
    ".codex/agents",
    ".config/opencode/agent",
    ".config/opencode/agents",
    ".copilot/agents",
    ".depute",
    ".gemini/agents",
    ".github/agents",
    ".opencode/agent",
    ".opencode/agents",
];

const GIT: &[&str] = &[
    ".config/git",
    ".git",
    ".gitconfig",
    ".githooks",
    ".gitmodules",
    ".husky",
    ".lefthook",
    ".lefthook.yml",
    ".lfsconfig",
    ".pre-commit-config.yaml",
    ".pre-commit-config.yml",
    "lefthook-local.yml",
    "lefthook.toml",
    "lefthook.yaml",
    "lefthook.yml",
];

const EDITORS: &[&str] = &[
    ".config/nvim",
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals.el",
    ".emacs.d",
    ".exrc",
    ".helix",
    ".idea",
    ".lazy.lua",
    ".nvim.lua",
    ".nvimrc",
    ".vim",
    ".vimrc",
    ".vscode",
    ".zed",
];

const SHELLS: &[&str] = &[
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".config/autostart",
    ".config/fish",
    ".config/systemd",
    ".direnv",
    ".envrc",
    ".local/bin",
    ".mise.toml",
    ".profile",
    ".ripgreprc",
    ".ssh",
    ".zlogin",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "mise.local.toml",
    "mise.toml",
];

const AGENT_HOSTS: &[&str] = &[
    ".aider.conf.yml",
    ".amazonq",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/opencode",
    ".continue",
    ".copilot",
    ".cursor",
    ".gemini",
    ".geminiignore",
    ".github/copilot",
    ".github/hooks",
    ".github/mcp.json",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".roo",
    ".windsurf",
    "opencode.json",
    "opencode.jsonc",
];

const RUN_UNASKED: [&[&str]; 4] = [GIT, EDITORS, SHELLS, AGENT_HOSTS];

/// The last parts of the git settings whose value is a command.
const COMMAND_KEYS: &[&str] = &[
    "askpass",
    "clean",
    "cmd",
    "command",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "helper",
    "pager",
    "process",
    "program",
    "smudge",
    "sshcommand",
    "textconv",
];

/// How deep a protected folder is searched for symlinks.
const LINK_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Protected {
    Always,
    /// A rule opens it that names it, or names one of the folders from `from` down.
    UnlessNamed {
        from: PathBuf,
    },
}

/// What has been found by looking.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    folders: HashSet<PathBuf>,
    /// Each path that is protected with all below it, and whether it is Depute's own. They need not exist.
    targets: Vec<(PathBuf, bool)>,
}

/// The protected paths of the repository at `top`, and of the other folders that commands may write.
pub(super) struct Protection<'a> {
    setup: &'a Setup,
    top: &'a Path,
}

impl<'a> Protection<'a> {
    pub(super) fn new(setup: &'a Setup, top: &'a Path) -> Self {
        Self { setup, top }
    }

    pub(super) fn of(&self, path: &Path, kind: Kind, survey: &mut Survey) -> Option<Protected> {
        let base = if path.starts_with(self.top) { self.top } else { path.ancestors().last()? };
        let name = path.strip_prefix(base).ok()?;
        // Package managers keep clones in their caches, and packages come with their authors' editor settings.
        let is_fetched = is_dependency(name) || (base != self.top && name.iter().any(|part| part == ".cache"));
        let is_in_repository = base == self.top && fold(name).iter().any(|part| part == ".git");
        let by_name = if is_fetched && !is_in_repository { None } else { protected_name(base, name, kind) };
        if by_name == Some(Protected::Always) {
            return by_name;
        }

        self.look_above(path, base, survey);
        let folded = fold(path);
        // A symlink on the way to a protected path would redirect it.
        let covers = |target: &Path| folded.starts_with(target) || (kind == Kind::Link && target.starts_with(&folded));
        let mut covering = survey.targets.iter().filter(|(target, _)| covers(target));
        if covering.clone().any(|&(_, is_deputes)| is_deputes) {
            return Some(Protected::Always);
        }
        let depth = covering.next().map(|(target, _)| target.iter().count());
        by_name.or(depth.map(|depth| Protected::UnlessNamed { from: path.iter().take(depth).collect() }))
    }

    fn look_above(&self, path: &Path, base: &Path, survey: &mut Survey) {
        if survey.folders.is_empty() {
            self.look_at_settings(survey);
            self.look_at(self.top, survey);
        }
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(base)) {
            if survey.folders.contains(folder) {
                break;
            }
            if !folder.strip_prefix(base).is_ok_and(is_dependency) {
                self.look_at(folder, survey);
            }
        }
    }

    fn look_at_settings(&self, survey: &mut Survey) {
        let Setup { settings, paths, .. } = self.setup;
        let home = &self.setup.places().home;
        let named = settings.agents.dirs.iter().chain(&settings.named_file).map(|path| paths.resolve(path));
        for path in named.chain([home.join("agents"), home.join("config.toml")]) {
            survey.add_with_links(&path, true);
        }
    }

    fn look_at(&self, folder: &Path, survey: &mut Survey) {
        survey.folders.insert(folder.into());
        if !folder.is_dir() {
            return;
        }
        let own = DEPUTES_OWN.iter().map(|name| (name, true));
        for (name, is_deputes) in own.chain(RUN_UNASKED.into_iter().flatten().map(|name| (name, false))) {
            // The first part of a name like `.github/agents` can be the symlink.
            let first = name.split('/').next().unwrap_or(name);
            if *name != ".git" && folder.join(first).symlink_metadata().is_ok() {
                survey.add_with_links(&folder.join(name), is_deputes);
            }
        }
        if let Some(repository) = Repository::at(folder) {
            self.look_at_repository(&repository, survey);
        } else if folder.join("HEAD").is_file() && folder.join("objects").is_dir() {
            // A bare repository.
            survey.add(folder, false);
        }
    }

    fn look_at_repository(&self, repository: &Repository, survey: &mut Survey) {
        let Repository { top, git_folder, common_folder } = repository;
        for path in [git_folder, common_folder, &common_folder.join("config")] {
            survey.add(path, false);
        }
        survey.add_with_links(&common_folder.join("hooks"), false);

        for path in run_by_git(&Config::of(self.setup, repository), top, self.setup) {
            survey.add_with_links(&path, false);
        }
        // These can lie in any folder, and lead to any other.
        for link in &Tracked::of(self.setup, repository).links {
            if let Some(protected) = protected_name(top, link, Kind::File) {
                survey.add(&top.join(link), protected == Protected::Always);
            }
        }
    }
}

impl Survey {
    /// Whether the user's folder at `top` takes a change to `path` from an agent that has no rule for it.
    #[cfg(feature = "worktree")]
    pub(crate) fn protection(&mut self, setup: &Setup, top: &Path, path: &Path, kind: Kind) -> Option<Protected> {
        Protection::new(setup, top).of(path, kind, self)
    }

    /// Protects a path under each name that it has on the way to where it leads.
    fn add(&mut self, path: &Path, is_deputes: bool) {
        if let Ok(resolved) = resolve(path, &|path| path.into()) {
            let names = resolved.aliases.iter().chain([&resolved.real]);
            self.targets.extend(names.map(|name| (fold(name), is_deputes)));
        }
    }

    /// Also protects what the symlinks inside it lead to.
    fn add_with_links(&mut self, path: &Path, is_deputes: bool) {
        self.add(path, is_deputes);
        if !fs::metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
            return;
        }
        let mut walk = WalkBuilder::new(path);
        // Other agent hosts keep whole checkouts and dependencies in their folders.
        let is_bulk = |name: &std::ffi::OsStr| name == "worktrees" || name == "node_modules";
        walk.standard_filters(false).max_depth(Some(LINK_DEPTH)).filter_entry(move |it| !is_bulk(it.file_name()));
        for link in walk.build().flatten().filter(ignore::DirEntry::path_is_symlink) {
            self.add(link.path(), is_deputes);
        }
    }
}

/// What the name alone says of `base/name`.
fn protected_name(base: &Path, name: &Path, kind: Kind) -> Option<Protected> {
    let folded = fold(name);
    // How many parts the shortest start of the path has that ends in one of `names`.
    let depth_of = |names: &[&str]| {
        let matches = folded.ancestors().filter(|start| names.iter().any(|name| start.ends_with(name)));
        matches.last().map(|start| start.iter().count())
    };
    // A symlink called `.github` would decide what `.github/agents` is.
    let redirects = |names: &[&str]| {
        let starts = names.iter().flat_map(|name| Path::new(name).ancestors().skip(1));
        kind == Kind::Link && starts.filter(|start| !start.as_os_str().is_empty()).any(|start| folded.ends_with(start))
    };
    if depth_of(DEPUTES_OWN).is_some() || redirects(DEPUTES_OWN) {
        return Some(Protected::Always);
    }

    // With `objects` and `refs` beside it, a file called `HEAD` makes any folder a repository, configuration and all.
    let is_head = kind != Kind::Folder && name.ends_with("HEAD");
    let is_itself = is_head
        || folded.extension().is_some_and(|it| it == "code-workspace")
        || RUN_UNASKED.into_iter().any(redirects);
    let depth = RUN_UNASKED.into_iter().filter_map(depth_of).min().or(is_itself.then(|| name.iter().count()))?;
    Some(Protected::UnlessNamed { from: base.iter().chain(name.iter().take(depth)).collect() })
}

/// The hooks, the included files and the scripts that a configuration names.
fn run_by_git(config: &Config, top: &Path, setup: &Setup) -> Vec<PathBuf> {
    let mut paths: Vec<_> = config.includes(setup).collect();
    for entry in &config.entries {
        let last_part = entry.key.rsplit('.').next().unwrap_or_default();
        if entry.key == "core.hookspath" {
            paths.extend(hooks_in(&entry.path_from(top, setup), top));
        } else if COMMAND_KEYS.contains(&last_part) || entry.key.starts_with("pager.") {
            let words = entry.value.split(|c: char| c.is_whitespace() || "!\"';&|()".contains(c));
            let files = words.filter(|word| !word.is_empty()).map(|word| (word, top.join(word)));
            paths.extend(
                files.filter(|(word, file)| file.is_file() || (word.contains('/') && !file.is_dir())).map(|it| it.1),
            );
        }
    }
    paths
}

/// The folder of hooks; or, if that is the whole checkout, the files in it that git would take for hooks.
fn hooks_in(folder: &Path, top: &Path) -> Vec<PathBuf> {
    const HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman post-applypatch post-checkout post-commit \
        post-index-change post-merge post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit \
        pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg proc-receive push-to-checkout \
        reference-transaction sendemail-validate update";
    if top.starts_with(folder) { HOOKS.split(' ').map(|hook| folder.join(hook)).collect() } else { vec![folder.into()] }
}

/// The path as the most lenient file system sees it: Windows drops final dots and spaces too.
fn fold(path: &Path) -> PathBuf {
    path.iter().map(|part| part.to_string_lossy().trim_end_matches(['.', ' ']).to_lowercase()).collect()
}
