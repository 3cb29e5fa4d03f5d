//! Which files an agent may read and change. File tools and sandboxed commands both ask here, so they cannot disagree.
//!
//! Three things close a file: a rule that denies its path, its being a secret (`secrets`), and, for changes, its being
//! something that other programs run unasked (`protected`). A rule that names the file lifts the last two.

mod own_files;
mod protected;
mod redact;
mod refusal;
mod secrets;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use depute_config::{
    Access,
    patterns::{FileUse, PathPattern},
};
use depute_llm::{ToolContext, ToolPolicy};
use parking_lot::Mutex;

use self::{own_files::OwnFiles, protected::is_log, secrets::Secrecy};
#[cfg(feature = "shell")]
pub(crate) use self::{protected::scripts_of_hook, secrets::is_env_file};
pub(crate) use self::{
    protected::{Protected, Protection},
    redact::redact,
    refusal::Refusal,
};
#[cfg(unix)]
use crate::linked_secrets::{SearchArea, SecretLinks, SuspectLink};
use crate::{
    folder::Folder,
    git::{Repository, Tracked},
    paths::real_path,
    setup::Setup,
};

/// What a path is, or is about to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    Link,
    #[cfg_attr(not(feature = "shell"), expect(dead_code))]
    Fifo,
}

/// What is to happen at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Something is made, written or moved there, or gets another mode.
    Write,
    /// What is there is removed or moved away.
    #[cfg_attr(not(feature = "shell"), expect(dead_code))]
    Remove,
}

/// How much of a file an agent gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reading {
    Whole,
    /// What [`redact`] leaves of it.
    Redacted,
}

/// Why an agent may change a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    /// Nothing closes it.
    Usual,
    /// It is protected, and a rule names it.
    ByName,
}

/// One agent's access to files for the length of one call. It remembers what it has looked up meanwhile.
#[derive(Debug)]
pub(crate) struct FileAccess {
    pub(crate) setup: Arc<Setup>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) policy: ToolPolicy,
    /// The weakest verdict that counts as a yes: `Ask` for a call that has been approved.
    pub(crate) min_verdict: Access,
    /// True for a hook, which may keep logs in protected folders.
    pub(crate) may_write_logs: bool,
    own_files: OwnFiles,
    /// For each symlink that a denial names: the real path that it leads to, and the link's own path.
    denied_links: Vec<(PathBuf, PathBuf)>,
    protection: Mutex<Protection>,
    #[cfg(unix)]
    secret_links: std::sync::OnceLock<Arc<SecretLinks>>,
}

impl FileAccess {
    pub(crate) fn new(setup: Arc<Setup>, folder: Arc<Folder>, context: &ToolContext, tool: &str) -> Self {
        let policy = context.policy(tool);
        let denied = policy.denied_paths().into_iter().filter_map(|rule| rule.paths());
        let denied_links = denied.filter_map(|(_, pattern)| link_named_by(pattern, &setup)).collect();
        let own_files = OwnFiles::new(context, folder.clone());
        let protection = Mutex::new(Protection::new(&folder.top));
        Self {
            setup,
            folder,
            policy,
            min_verdict: Access::Allow,
            may_write_logs: false,
            own_files,
            denied_links,
            protection,
            #[cfg(unix)]
            secret_links: Default::default(),
        }
    }

    /// Whether the agent may read the file, or list the folder, at this absolute path.
    pub(crate) fn read(&self, path: &Path, kind: Kind) -> Result<Reading, Refusal> {
        self.check_rules(FileUse::Read, path, kind)?;
        match self.secrecy(path, kind) {
            None => Ok(Reading::Whole),
            Some(_) if self.opens_secret(path) => Ok(Reading::Whole),
            Some(Secrecy::Partial) => Ok(Reading::Redacted),
            Some(Secrecy::Whole) => Err(Refusal::Secret { rule: self.rule_for(FileUse::Read, path) }),
        }
    }

    /// Whether the agent may make, write, move or remove this. A file that it cannot read whole it cannot change
    /// either, since it could move it into view, or destroy what it has not seen.
    pub(crate) fn change(&self, path: &Path, kind: Kind, change: Change) -> Result<Grant, Refusal> {
        self.check_rules(FileUse::Write, path, kind)?;
        let protected = self.protection.lock().of(&self.setup, path, kind, change);
        let grant = match protected {
            None => Grant::Usual,
            Some(Protected::Always) => return Err(Refusal::DeputesOwn),
            Some(_) if self.is_in_lent_git_folder(path) => return Err(Refusal::LentGitFolder),
            Some(Protected::UnlessNamed { from }) if self.is_named(FileUse::Write, path, kind, &from) => Grant::ByName,
            Some(Protected::UnlessNamed { from }) if from.ends_with(".git") => {
                return Err(Refusal::GitFolder { rule: self.rule_for(FileUse::Write, &from) });
            }
            Some(_) if self.may_write_logs && is_log(path, kind) => Grant::Usual,
            Some(_) => return Err(Refusal::RunsUnasked { rule: self.rule_for(FileUse::Write, path) }),
        };
        let is_link_to_secret = cfg_select! {
            unix => { kind == Kind::Link && self.is_link_to_secret(path) }
            _ => { false }
        };
        if (is_link_to_secret || self.secrecy(path, kind).is_some()) && !self.opens_secret(path) {
            return Err(Refusal::Secret { rule: self.rule_for(FileUse::Read, path) });
        }
        self.own_files.note_change(path);
        Ok(grant)
    }

    fn is_in_lent_git_folder(&self, path: &Path) -> bool {
        self.folder.stored_at(path) != path && self.below_top(path).iter().any(|part| part == ".git")
    }

    /// Notes that the agent has just made the file at `path`.
    pub(crate) fn made(&self, path: &Path) {
        if secrets::is_candidate(self.below_top(path)) {
            self.own_files.note_made(path);
        }
    }

    /// Notes that a file tool has put a new file in the place of the one at `path`.
    pub(crate) fn replaced(&self, path: &Path) {
        self.own_files.note_replaced(path);
    }

    /// Whether a rule of the ceiling opens this file for reading by its name.
    pub(crate) fn opens_secret(&self, path: &Path) -> bool {
        let from = secrets::secret_folder_around(path).unwrap_or(path);
        self.is_named(FileUse::Read, path, Kind::File, from) || self.is_copied_by_name(path)
    }

    /// The rule that names exactly this file, for a refusal to suggest.
    pub(crate) fn rule_for(&self, file_use: FileUse, path: &Path) -> String {
        let (start, rest) = match path.strip_prefix(&self.setup.places().workspace) {
            Ok(inside) => ("", inside),
            Err(_) => ("/", path),
        };
        let names = rest.iter().map(|name| PathPattern::escape(name.to_string_lossy().trim_matches('/')));
        format!("{}({start}{})", file_use.group(), names.collect::<Vec<_>>().join("/"))
    }

    /// Fails if the path is in Depute's own folder, or a rule denies it, also by the name of a link that leads to it.
    pub(crate) fn check_rules(&self, file_use: FileUse, path: &Path, kind: Kind) -> Result<(), Refusal> {
        let places = self.setup.places();
        let reads_skill = || file_use == FileUse::Read && path.starts_with(places.home.join("skills"));
        if places.is_deputes(path, &self.folder.top) && !reads_skill() {
            return Err(Refusal::DeputesFolder);
        }
        let mut through_links = self.denied_links.iter().filter_map(|(real, link)| {
            let rest = path.strip_prefix(real).ok()?;
            Some(link.iter().chain(rest).collect::<PathBuf>())
        });
        let denial = |path: &Path| self.policy.denial(file_use, places.for_rules(path, kind == Kind::Folder));
        match denial(path).or_else(|| through_links.find_map(|alias| denial(&alias))) {
            Some(rule) => Err(Refusal::Denied { rule }),
            None => Ok(()),
        }
    }

    /// Whether a rule names the file, or one of the folders from `from` down that hold it.
    fn is_named(&self, file_use: FileUse, path: &Path, kind: Kind, from: &Path) -> bool {
        let places = self.setup.places();
        let opens =
            |path, is_folder| self.policy.opens(file_use, places.for_rules(path, is_folder)) >= self.min_verdict;
        let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(from));
        opens(path, kind == Kind::Folder) || folders.any(|folder| opens(folder, true))
    }

    /// To name a file in `worktree.copy` is to give it to the agents in worktrees.
    fn is_copied_by_name(&self, path: &Path) -> bool {
        #[cfg(feature = "worktree")]
        if let Some(worktree) = &self.folder.worktree {
            return worktree.copies_by_name(&self.setup, path);
        }
        let _ = path;
        false
    }

    /// How much of the file is kept from this agent. `None` if it is no secret, or one that the agent has anyway.
    fn secrecy(&self, path: &Path, kind: Kind) -> Option<Secrecy> {
        if kind == Kind::Folder {
            return None;
        }
        let under_other_names = cfg_select! {
            unix => { self.secrecy_under_other_names(path) }
            _ => { None }
        };
        self.secrecy_under_own_name(path).max(under_other_names)
    }

    /// How much of the file is kept from this agent because a link with a secret's name leads to it.
    #[cfg(unix)]
    fn secrecy_under_other_names(&self, path: &Path) -> Option<Secrecy> {
        let under_name = |name: &PathBuf| {
            let secrecy = secrets::secrecy(self.below_top(name), path)?;
            // Git has only where a symlink leads, but the content of a hard link.
            let is_in_git = !name.is_symlink() && self.is_tracked(name);
            let is_open = is_in_git || self.opens_secret(name) || self.own_files.contains(name);
            (!is_open).then_some(secrecy)
        };
        let secrecy = self.secret_links().other_names_of(path).iter().filter_map(under_name).max()?;
        let is_open = self.own_files.contains(path) || self.is_tracked(path);
        (!is_open).then_some(secrecy)
    }

    /// Whether the symlink at `path` helps to make a secret of some target. To remove it would bring that into view.
    #[cfg(unix)]
    fn is_link_to_secret(&self, path: &Path) -> bool {
        let holds_secrets =
            |folder: &Path| secrets::secret_folder_around(&self.below_top(folder).join("any")).is_some();
        self.secret_links().passing_through(path).iter().any(|SuspectLink { name, target }| {
            // A target that is as secret under its own name stays hidden without the link.
            if target.is_dir() {
                holds_secrets(name) && !holds_secrets(target)
            } else {
                self.secrecy_under_other_names(target) > self.secrecy_under_own_name(target)
            }
        })
    }

    #[cfg(unix)]
    fn secret_links(&self) -> &SecretLinks {
        self.secret_links.get_or_init(|| {
            let places = self.setup.places();
            let area = SearchArea { top: &places.top, workspace: &places.workspace, home: &places.home };
            self.setup.link_search.links(area, secrets::is_suspect)
        })
    }

    fn secrecy_under_own_name(&self, path: &Path) -> Option<Secrecy> {
        let name = self.below_top(path);
        if !secrets::is_candidate(name) {
            return None;
        }
        let original = self.original(path)?;
        let secrecy = secrets::secrecy(name, &original)?;
        let is_open = self.own_files.contains(path) || self.is_only_an_alias(path) || self.is_tracked(path);
        (!is_open).then_some(secrecy)
    }

    /// Whether the path leads through a linked folder. The file is then judged under its real path alone.
    fn is_only_an_alias(&self, path: &Path) -> bool {
        let is_link = |folder: &Path| self.folder.on_disk(folder).is_symlink();
        secrets::secret_folder_around(path).is_none() && path.ancestors().skip(1).any(is_link)
    }

    /// The user's file that `path` stands for. In a worktree that is the one in the workspace, since what only the
    /// worktree has was made by an agent or by `setup`.
    fn original(&self, path: &Path) -> Option<PathBuf> {
        #[cfg(feature = "worktree")]
        if let (Some(worktree), Ok(inside)) = (&self.folder.worktree, path.strip_prefix(&self.folder.top))
            && crate::paths::unless_missing(path.symlink_metadata()).is_ok_and(|found| found.is_none())
        {
            // The kernel can go on showing a borrowed file that the user has removed.
            return (!worktree.has_own(inside)).then(|| self.folder.on_disk(path).into());
        }
        Some(path.into())
    }

    /// Whether the nearest repository tracks it, so that everyone with a clone has it anyway.
    fn is_tracked(&self, path: &Path) -> bool {
        let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.folder.top));
        let Some(repository) = folders.find_map(Repository::at) else { return false };
        let tracked = Tracked::of(&self.setup, &repository);
        path.strip_prefix(&repository.top).is_ok_and(|name| tracked.contains(name))
    }

    /// The path from the repository's top: what the folders above that are called says nothing about its files.
    fn below_top<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.folder.top).unwrap_or(path)
    }
}

/// If the part of a pattern before its first wildcard leads through a symlink: where it leads, and that part.
fn link_named_by(pattern: &PathPattern, setup: &Setup) -> Option<(PathBuf, PathBuf)> {
    let places = setup.places();
    let named = pattern.literal_start(&places.workspace, places.user_home.as_deref())?;
    real_path(&named).ok().filter(|real| *real != named).map(|real| (real, named))
}
