//! Puts a command's calls on files to the agent's [`FileAccess`], and keeps what the model should hear of them.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use depute_config::patterns::FileUse;
use depute_os::{Entry, EntryKind, Guard, Reading};

use super::{ExternalAgent, Finished, Rights, mounts::Mounts, toolchains::is_git_setting};
use crate::access::{self, Change, FileAccess, Grant, Kind, Refusal, is_env_file, redact};

/// How many refused files a result names.
const MAX_NOTES: usize = 5;

/// The sandbox has its own of these, or shows them as they are to everyone.
const SYSTEM_FOLDERS: [&str; 6] = ["/proc", "/dev/pts", "/dev/shm", "/usr/include", "/usr/lib", "/usr/share"];

/// Where the machine keeps its programs and their settings. A command that only reads sees nothing else of it.
const PROGRAM_FOLDERS: [&str; 13] = [
    "/bin",
    "/dev",
    "/etc",
    "/gnu",
    "/home/linuxbrew",
    "/lib",
    "/lib64",
    "/nix",
    "/opt",
    "/sbin",
    "/snap",
    "/sys",
    "/usr",
];

pub(super) struct CommandGuard {
    access: FileAccess,
    mounts: Mounts,
    temp: PathBuf,
    rights: Rights,
    external: Option<ExternalAgent>,
    refused: Vec<(PathBuf, Refusal)>,
    has_changed_files: bool,
}

impl CommandGuard {
    pub(super) fn new(
        access: FileAccess,
        mounts: Mounts,
        temp: PathBuf,
        rights: Rights,
        external: Option<ExternalAgent>,
    ) -> Self {
        Self { access, mounts, temp, rights, external, refused: Vec::new(), has_changed_files: false }
    }

    pub(super) fn finish(self, status: Option<i32>, failure: Option<String>) -> Finished {
        // Even when they only read, git tries to update its index and LFS the configuration. Both do without.
        let matters =
            |path: &Path| failure.is_some() || !(path.ends_with("index.lock") || path.ends_with("config.lock"));
        let refused = self.refused.iter().filter(|(path, _)| matters(path));
        let notes =
            refused.map(|(path, why)| format!("`{}` is closed: {why}.", self.access.folder.name(path))).collect();
        Finished { status, failure, notes, may_have_changed_files: self.has_changed_files }
    }

    /// Whether nothing at this path can be the user's secret, or be run by the user's programs.
    fn is_open(&self, path: &Path) -> bool {
        let is_system = || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let is_in_repository = path.starts_with(&self.access.folder.top);
        let is_own = path.starts_with(&self.temp) || self.mounts.is_lent(path) || self.is_external_agents_state(path);
        is_own || (!is_in_repository && is_system())
    }

    /// Whether it is an external agent's state: in its own folders, or in a dot file that ends with it.
    fn is_external_agents_state(&self, path: &Path) -> bool {
        self.external.as_ref().is_some_and(|external| {
            external.owns(path, &self.access.folder.top) || self.mounts.in_throwaway_home(path).is_some_and(is_state)
        })
    }

    fn is_open_to_readers(&self, path: &Path) -> bool {
        let is_of_programs = PROGRAM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        is_of_programs || self.mounts.is_shown(path) || is_git_setting(&self.access.setup, path)
    }

    fn check_read(&self, entry: Entry<'_>) -> Result<access::Reading, Refusal> {
        if self.is_open(entry.path) {
            return Ok(access::Reading::Whole);
        }
        let reading = self.access.read(entry.path, kind(entry))?;
        if self.rights == Rights::ReadOnly && !self.is_open_to_readers(entry.path) {
            return Err(Refusal::OutsideProject);
        }
        #[cfg(feature = "worktree")]
        if let Some(worktree) = self.access.folder.worktree.as_ref().filter(|_| entry.kind == EntryKind::File)
            && worktree.is_foreign_build(entry.path)
        {
            return Err(Refusal::ForeignBuild);
        }
        // Elsewhere on the machine, a file that is kept from other users is kept from agents too.
        let is_private_file = entry.is_private && entry.kind == EntryKind::File;
        if is_private_file && !self.mounts.is_shown(entry.path) && !self.access.opens_secret(entry.path) {
            return Err(Refusal::Secret { rule: self.access.rule_for(FileUse::Read, entry.path) });
        }
        Ok(reading)
    }

    fn note(&mut self, path: &Path, refusal: Refusal) {
        if self.refused.len() < MAX_NOTES && !self.refused.iter().any(|(_, known)| *known == refusal) {
            self.refused.push((path.into(), refusal));
        }
    }
}

impl Guard for CommandGuard {
    fn read(&mut self, entry: Entry<'_>) -> Reading {
        let refusal = match self.check_read(entry) {
            Ok(access::Reading::Whole) if self.is_open(entry.path) => return Reading::Allowed,
            Ok(access::Reading::Whole) => return without_stash(entry.path).unwrap_or(Reading::Allowed),
            Ok(access::Reading::Redacted) => return Reading::Filtered(redact),
            Err(refusal) => refusal,
        };
        // Test runners and bundlers load such a file if it exists, and give up if it cannot be read.
        let reading = match is_env_file(entry.path) {
            true => Reading::Replaced(format!("# Hidden: {}.\n", refusal.to_string().replace('\n', " ")).into()),
            false => Reading::Refused,
        };
        self.note(entry.path, refusal);
        reading
    }

    fn may_change(&mut self, entry: Entry<'_>, is_removal: bool) -> bool {
        let top = &self.access.folder.top;
        if let Some(external) = self.external.as_ref().filter(|external| external.owns(entry.path, top)) {
            return external.may_change(entry.path, top);
        }
        if self.is_open(entry.path) {
            return true;
        }
        // Anything but state there would be work that vanishes without a word.
        if self.mounts.in_throwaway_home(entry.path).is_some_and(|name| !is_state(name)) {
            return false;
        }
        let change = if is_removal { Change::Remove } else { Change::Write };
        let mut verdict = self.access.change(entry.path, kind(entry), change);
        if verdict.is_err() && self.external.is_some() && entry.kind == EntryKind::Folder && !is_removal {
            // `write(src/**)` does not cover `src` itself, which may have to be made first.
            verdict = self.access.change(&entry.path.join("any"), Kind::File, change).or(verdict);
        }
        match verdict {
            Ok(grant) => {
                self.has_changed_files |= self.mounts.can_write(entry.path);
                // A merge takes a protected file only if it is noted.
                grant == Grant::Usual || self.access.folder.note_deliberate(entry.path).is_ok()
            }
            Err(refusal) => {
                self.note(entry.path, refusal);
                false
            }
        }
    }

    fn made(&mut self, path: &Path) {
        if !self.is_open(path) {
            self.access.made(path);
        }
    }
}

/// Programs keep their state in the dot files of the home folder.
fn is_state(name_in_home: &Path) -> bool {
    name_in_home.as_os_str().as_encoded_bytes().starts_with(b".")
}

/// `git stash -u` commits untracked secrets, and `git log --all -p` would print them. So a command sees no stash.
fn without_stash(path: &Path) -> Option<Reading> {
    let unlisted =
        |refs: &[u8]| bstr::concat(refs.lines_with_terminator().filter(|it| !it.ends_with(b" refs/stash\n")));
    match path.file_name()?.to_str()? {
        "stash" if path.ends_with("logs/refs/stash") => Some(Reading::Replaced(Vec::new())),
        // A ref that cannot be read is an error to git, so it leads to where the agent is anyway.
        "stash" if path.ends_with("refs/stash") => Some(Reading::Replaced(b"ref: HEAD\n".into())),
        "packed-refs" => Some(Reading::Filtered(unlisted)),
        _ => None,
    }
}

fn kind(entry: Entry<'_>) -> Kind {
    match entry.kind {
        EntryKind::File => Kind::File,
        EntryKind::Folder => Kind::Folder,
        EntryKind::Link => Kind::Link,
        EntryKind::Fifo => Kind::Fifo,
    }
}
