//! The paths that are protected by their names, at any depth and in any letter case.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use depute_config::WORKSPACE_SETTINGS;

use super::Protected;
use crate::access::Kind;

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
    ".lefthook-local.yaml",
    ".lefthook-local.yml",
    ".lefthook.toml",
    ".lefthook.yaml",
    ".lefthook.yml",
    ".lfsconfig",
    ".pre-commit-config.yaml",
    ".pre-commit-config.yml",
    "lefthook-local.yaml",
    "lefthook-local.yml",
    "lefthook.toml",
    "lefthook.yaml",
    "lefthook.yml",
];

const EDITORS: &[&str] = &[
    ".config/nvim",
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals-2.el",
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
    ".config/mise",
    ".config/mise.toml",
    ".config/systemd",
    ".direnv",
    ".envrc",
    ".local/bin",
    ".mise",
    ".mise.local.toml",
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
    "mise/config.toml",
];

const AGENT_HOSTS: &[&str] = &[
    ".aider.conf.yml",
    ".amazonq",
    ".claude",
    ".claude.json",
    ".clinerules/hooks",
    ".codex",
    ".config/opencode",
    ".continue",
    ".copilot",
    ".crush.json",
    ".cursor",
    ".gemini",
    ".geminiignore",
    ".github/copilot",
    ".github/hooks",
    ".github/mcp.json",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".qwen",
    ".roo",
    ".windsurf",
    "crush.json",
    "opencode.json",
    "opencode.jsonc",
];

/// Git and the search tools read these, and would wait for ever on a FIFO.
const READ_UNASKED: [&str; 3] = [".gitattributes", ".gitignore", ".ignore"];

/// All the names by their first part. Every file that a build writes is looked up here.
static BY_FIRST_PART: LazyLock<BTreeMap<&str, Vec<(&str, Owner)>>> = LazyLock::new(|| {
    let own = DEPUTES_OWN.iter().map(|&name| (name, Owner::Depute));
    let others = [GIT, EDITORS, SHELLS, AGENT_HOSTS].into_iter().flatten().map(|&name| (name, Owner::Other));
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, owner) in own.chain(others) {
        all.entry(name.split('/').next().unwrap_or(name)).or_default().push((name, owner));
    }
    all
});

/// Whose path it is, the stricter first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Depute,
    /// Git's, an editor's, a shell's or another agent host's.
    Other,
}

impl Owner {
    pub(super) fn protects_from(self, from: PathBuf) -> Protected {
        match self {
            Self::Depute => Protected::Always,
            Self::Other => Protected::UnlessNamed { from },
        }
    }
}

/// What the name alone says of `base/name`.
pub(super) fn protected(base: &Path, name: &Path, kind: Kind) -> Option<Protected> {
    let folded = fold(name);
    // The owner, and how many parts of `name` make up the protected path. The least pair is the strictest: Depute's
    // own before any other, and then the outermost.
    let mut strictest = is_protected_alone(name, &folded, kind).then(|| (Owner::Other, name.iter().count()));
    for (depth, part) in folded.iter().enumerate() {
        let Some(candidates) = part.to_str().and_then(|part| BY_FIRST_PART.get(part)) else { continue };
        let rest: PathBuf = folded.iter().skip(depth).collect();
        for &(known, owner) in candidates {
            let known = Path::new(known);
            // A symlink called `.github` would decide what `.github/agents` is.
            if rest.starts_with(known) || (kind == Kind::Link && known.starts_with(&rest)) {
                let found = (owner, depth + known.iter().count());
                strictest = Some(strictest.map_or(found, |earlier| earlier.min(found)));
            }
        }
    }
    let (owner, depth) = strictest?;
    Some(owner.protects_from(base.iter().chain(name.iter().take(depth)).collect()))
}

/// The names that count only as a path's last part.
fn is_protected_alone(name: &Path, folded: &Path, kind: Kind) -> bool {
    let could_block = matches!(kind, Kind::Link | Kind::Fifo) && READ_UNASKED.iter().any(|it| folded.ends_with(it));
    is_head(name, kind) || could_block || folded.extension().is_some_and(|ending| ending == "code-workspace")
}

/// With `objects` and `refs` beside it, a file called `HEAD` makes any folder a repository, configuration and all.
fn is_head(name: &Path, kind: Kind) -> bool {
    kind != Kind::Folder && name.ends_with("HEAD")
}

pub(super) fn is_gits_or_deputes(name: &Path, kind: Kind) -> bool {
    let is_gits = is_head(name, kind) || fold(name).iter().any(|part| part == ".git");
    is_gits || protected(Path::new(""), name, kind) == Some(Protected::Always)
}

/// The protected names whose first part exists in `folder`. That is enough, since that part may itself be a symlink.
pub(super) fn present_in(folder: &Path) -> Vec<(&'static str, Owner)> {
    let present = BY_FIRST_PART.iter().filter(|(first, _)| folder.join(first).symlink_metadata().is_ok());
    present.flat_map(|(_, names)| names).copied().collect()
}

/// The path as the most lenient file system sees it: Windows drops final dots and spaces too.
pub(super) fn fold(path: &Path) -> PathBuf {
    path.iter().map(|part| part.to_string_lossy().trim_end_matches(['.', ' ']).to_lowercase()).collect()
}
