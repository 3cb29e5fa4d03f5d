//! The folders in which an external agent keeps its own login, settings and sessions.
//!
//! It needs them whole, secrets and all. But the user also runs that program unconfined, so it may not change what the
//! program would then run or obey.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use depute_config::external::AgentQuirks;
use globset::{GlobBuilder, GlobSet};
use walkdir::WalkDir;

use crate::paths::both_spellings;

/// The entries of a state folder that hold settings, instructions or code. Each name counts with any ending.
const OBEYED: [&str; 27] = [
    ".env",
    "agent",
    "agents",
    "bin",
    "claude",
    "command",
    "commands",
    "config",
    "extensions",
    "gemini",
    "hooks",
    "keybindings",
    "local",
    "managed_config",
    "node_modules",
    "opencode",
    "output-styles",
    "packages",
    "plugin",
    "plugins",
    "policies",
    "prompts",
    "rules",
    "scripts",
    "settings",
    "skills",
    "trustedfolders",
];

/// The endings of data, which goes by some of those names too, as `opencode.db` does.
const DATA_ENDINGS: [&str; 5] = ["db", "db-journal", "db-shm", "db-wal", "lock"];

/// The endings of the scripts that settings name, as for a status line.
const SCRIPT_ENDINGS: [&str; 6] = ["cjs", "js", "mjs", "py", "sh", "ts"];

/// The folders of notes that an agent writes for its later sessions, at any depth.
const MEMORY_FOLDERS: [&str; 2] = ["memories", "memory"];

/// The files of settings that can name the user's own hooks.
const SETTINGS_FILES: [&str; 3] = ["config.toml", "hooks.json", "settings.json"];

/// What an external agent has beyond an agent's command. The paths are real ones.
#[derive(Clone, Debug)]
pub(crate) struct ExternalAgent {
    /// Whether it may write its folder.
    pub(crate) may_write: bool,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) readable: Vec<PathBuf>,
    /// The folders within `writable` that it gets empty, and whose content ends with it.
    pub(crate) scratch: Vec<PathBuf>,
    allow_list: Option<AllowList>,
}

/// All that a known program may change in its main state folder.
#[derive(Clone, Debug)]
struct AllowList {
    /// The folder under each of its spellings.
    folders: Vec<PathBuf>,
    globs: GlobSet,
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
impl ExternalAgent {
    /// `writable` has each folder under all its spellings, and `quirks` are about the first.
    pub(crate) fn new(
        may_write: bool,
        writable: Vec<Vec<PathBuf>>,
        readable: Vec<PathBuf>,
        quirks: AgentQuirks,
    ) -> io::Result<Self> {
        let main = writable.first().cloned().unwrap_or_default();
        let scratch: Vec<_> =
            main.iter().flat_map(|folder| quirks.scratch.iter().map(|name| folder.join(name))).collect();
        // An empty folder can only be laid over one that exists.
        scratch.iter().try_for_each(fs::create_dir_all)?;

        let glob = |text: &&str| GlobBuilder::new(text).literal_separator(true).empty_alternates(true).build();
        let globs = quirks.keeps.iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        let globs = globs.map_err(io::Error::other)?;
        let allow_list = (!quirks.keeps.is_empty()).then_some(AllowList { folders: main, globs });
        Ok(Self { may_write, writable: writable.concat(), readable, scratch, allow_list })
    }

    /// Whether `path` is in one of its own folders, for an agent whose repository is at `top`.
    pub(super) fn owns(&self, path: &Path, top: &Path) -> bool {
        self.writable.iter().chain(&self.readable).any(|folder| inside(folder, path, top).is_some())
    }

    /// Whether it may change `path`, which it owns.
    pub(super) fn may_change(&self, path: &Path, top: &Path) -> bool {
        if self.scratch.iter().any(|folder| path.starts_with(folder) && path != folder) {
            return true;
        }
        // Its folders may lie in one another, and each that holds the path has a say.
        let mut is_writable = false;
        for folder in &self.writable {
            let Some(name) = inside(folder, path, top) else { continue };
            if !self.is_listed(folder, name) || is_obeyed(name) {
                return false;
            }
            is_writable = true;
        }
        is_writable
    }

    /// Whether the allow-list has `name`, or does not apply to `folder`.
    fn is_listed(&self, folder: &PathBuf, name: &Path) -> bool {
        match &self.allow_list {
            Some(list) if list.folders.contains(folder) => name.as_os_str().is_empty() || list.globs.is_match(name),
            _ => true,
        }
    }

    /// What its settings lead to elsewhere: the targets of symlinks, as dotfile managers make, and the scripts of hooks
    /// in the `home` folder. Only entries that it cannot change count, so it can bring nothing into view itself.
    pub(crate) fn referred_to(&self, home: Option<&Path>, top: &Path) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for folder in &self.writable {
            let entries = WalkDir::new(folder).min_depth(1).max_depth(2).into_iter();
            let is_fixed = |path: &Path| inside(folder, path, top).is_some() && !self.may_change(path, top);
            let fixed = entries.filter_entry(|entry| is_fixed(entry.path()));
            for entry in fixed.flatten() {
                if entry.path_is_symlink() {
                    found.extend(entry.path().canonicalize());
                }
                if let Some(home) = home.filter(|_| SETTINGS_FILES.iter().any(|name| entry.file_name() == *name)) {
                    found.extend(files_named_in(&fs::read_to_string(entry.path()).unwrap_or_default(), home));
                }
            }
        }
        found.retain(|path| home.is_none_or(|home| !home.starts_with(path)));
        found
    }
}

/// The files in `home` that a word of `text` names.
fn files_named_in(text: &str, home: &Path) -> Vec<PathBuf> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'\\;,[]".contains(c));
    let as_path = |word: &str| match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start)) {
        Some(name) => home.join(name),
        None => PathBuf::from(word),
    };
    words
        .map(as_path)
        .filter(|path| path.starts_with(home) && path.is_file())
        .flat_map(|path| both_spellings(&path))
        .collect()
}

/// The way from `folder` to `path`. A repository that is kept within that folder is no part of it.
fn inside<'a>(folder: &Path, path: &'a Path, top: &Path) -> Option<&'a Path> {
    path.strip_prefix(folder).ok().filter(|_| !(top.starts_with(folder) && path.starts_with(top)))
}

/// Whether the program would run, or take instructions from, the entry `name` of a state folder.
fn is_obeyed(name: &Path) -> bool {
    if name.iter().any(|part| MEMORY_FOLDERS.iter().any(|memory| part.eq_ignore_ascii_case(memory))) {
        return true;
    }
    let Some(entry) = name.iter().next().map(|entry| entry.to_string_lossy().to_lowercase()) else { return false };
    let ending = entry.rsplit_once('.').map_or("", |(_, ending)| ending);
    let has_name =
        |known: &&str| entry.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    SCRIPT_ENDINGS.contains(&ending) || (OBEYED.iter().any(has_name) && !DATA_ENDINGS.contains(&ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_may_change_its_sessions_and_its_login_but_not_what_it_would_later_obey() {
        let external =
            ExternalAgent::new(false, vec![vec!["/s".into()]], vec!["/r".into()], AgentQuirks::default()).unwrap();
        let may_change = |name| external.may_change(&Path::new("/s").join(name), "/work".as_ref());
        for name in ["projects/a/hooks.jsonl", ".credentials.json", "auth.json", "opencode.db-wal", "configs"] {
            assert!(may_change(name), "{name}");
        }
        for name in ["settings.local.json", "Config.toml", "hooks/a", "CLAUDE.md", "AGENTS.override.md", "line.sh"] {
            assert!(!may_change(name), "{name}");
        }
        assert!(
            external.owns("/r/a".as_ref(), "/work".as_ref()) && !external.may_change("/r/a".as_ref(), "/work".as_ref())
        );
        assert!(!external.owns("/s/work/.env".as_ref(), "/s/work".as_ref()));
    }

    #[test]
    fn a_preset_keeps_only_its_login_and_its_sessions() {
        let state = tempfile::tempdir().unwrap();
        for (preset, kept, closed) in [
            ("claude", ".credentials.json projects/p/a.jsonl", ".config.json statusline projects/p/memory/MEMORY.md"),
            ("codex", "auth.json state_5.sqlite-wal sessions/2027/a", "work.config.toml memories/a shell_snapshots"),
            ("gemini", "oauth_creds.json tmp/p tmp/p/chats/a.jsonl", "tmp/bin/rg history/p/.git/config RTK.md"),
            ("opencode", "auth.json opencode.db-wal", "mcp-auth.json snapshot"),
        ] {
            let quirks = depute_config::ExternalSettings::default().with_preset(preset, true).quirks;
            let external = ExternalAgent::new(false, vec![vec![state.path().into()]], Vec::new(), quirks).unwrap();
            let may_change = |name: &str| external.may_change(&state.path().join(name), "/work".as_ref());
            assert!(kept.split(' ').all(may_change) && !closed.split(' ').any(may_change), "{preset}");
        }
    }
}
