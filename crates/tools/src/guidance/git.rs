//! Says where a repository stands, from the files of its git folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use depute_config::Paths;
use depute_definitions::HiddenFolders;

use crate::git::Repository;

/// What git leaves in its folder while an operation waits for the user.
const OPERATIONS: [(&str, &str); 7] = [
    ("rebase-apply/applying", "a `git am`"),
    ("rebase-apply", "a rebase"),
    ("rebase-merge", "a rebase"),
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("BISECT_LOG", "a bisection"),
];
const MAX_HEAD_BYTES: u64 = 256;

/// The workspace's branch and any unfinished operation, in words for a model, or `None` outside a repository.
/// A `.git` that leads into one of the `hidden` folders (the `sandbox.hidden` setting) counts as none.
///
/// It starts no program. It says nothing of commits or changed files, which would differ from one prompt to the next.
pub fn git_state(paths: &Paths, hidden: &[PathBuf]) -> Option<String> {
    let folders = paths.project_folders();
    let repository = Repository::at(folders.first()?)?;
    if HiddenFolders::new(paths, hidden).hold(&repository.git_folder) {
        return None;
    }
    let mut state = match folders.len() - 1 {
        0 => "a repository".to_owned(),
        levels => format!("a repository whose top is `{}`", "../".repeat(levels)),
    };
    state.extend(head(&repository.git_folder.join("HEAD")));
    if let Some((_, operation)) = OPERATIONS.iter().find(|(name, _)| repository.git_folder.join(name).exists()) {
        state += &format!(", in the middle of {operation}");
    }
    Some(state)
}

fn head(file: &Path) -> Option<String> {
    file.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_HEAD_BYTES)?;
    match fs::read_to_string(file).ok()?.lines().next()?.strip_prefix("ref: refs/heads/") {
        // A repository that keeps its refs in a reftable has this in place of its branch.
        Some(".invalid") => None,
        Some(branch) => Some(format!(", on the branch `{branch}`")),
        None => Some(", on no branch".into()),
    }
}
