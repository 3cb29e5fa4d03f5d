//! The folders in which an external agent keeps its own login, settings and sessions.
//!
//! It needs them whole, secrets and all. But the user also runs that program unconfined, so it may not change what the
//! program would then run or obey.

use std::path::{Path, PathBuf};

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

/// What an external agent has beyond an agent's command. The paths are real ones.
#[derive(Clone, Debug)]
pub(crate) struct Guest {
    /// Whether it may write its folder.
    pub(crate) may_write: bool,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) readable: Vec<PathBuf>,
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
impl Guest {
    /// Whether `path` is in one of its own folders, for an agent whose repository is at `top`.
    pub(super) fn owns(&self, path: &Path, top: &Path) -> bool {
        self.writable.iter().chain(&self.readable).any(|folder| inside(folder, path, top).is_some())
    }

    /// Whether it may change `path`, which it owns.
    pub(super) fn may_change(&self, path: &Path, top: &Path) -> bool {
        let mut names = self.writable.iter().filter_map(|folder| inside(folder, path, top)).peekable();
        names.peek().is_some() && names.all(|name| !is_obeyed(name))
    }
}

/// The way from `folder` to `path`. A repository that is kept within that folder is no part of it.
fn inside<'a>(folder: &Path, path: &'a Path, top: &Path) -> Option<&'a Path> {
    path.strip_prefix(folder).ok().filter(|_| !(top.starts_with(folder) && path.starts_with(top)))
}

fn is_obeyed(name: &Path) -> bool {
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
        let guest = Guest { may_write: false, writable: vec!["/s".into()], readable: vec!["/r".into()] };
        let may_change = |name| guest.may_change(&Path::new("/s").join(name), "/work".as_ref());
        for name in ["projects/a/hooks.jsonl", ".credentials.json", "auth.json", "opencode.db-wal", "configs"] {
            assert!(may_change(name), "{name}");
        }
        for name in ["settings.local.json", "Config.toml", "hooks/a", "CLAUDE.md", "AGENTS.override.md", "line.sh"] {
            assert!(!may_change(name), "{name}");
        }
        assert!(guest.owns("/r/a".as_ref(), "/work".as_ref()) && !guest.may_change("/r/a".as_ref(), "/work".as_ref()));
        assert!(!guest.owns("/s/work/.env".as_ref(), "/s/work".as_ref()));
    }
}
