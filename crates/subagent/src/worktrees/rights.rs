//! Judges the files of a child's worktree by its parent's right to write each of them.

use std::path::{Component, Path, PathBuf};

use depute_config::{Access, patterns::FilePath};
use depute_control_plane::file_rights::WriteRights;

use crate::RunOptions;

/// The strictest verdict on any of `files`, and the first file that gets it. `None` if there are no files.
///
/// The files are relative to a worktree, and are judged as the same paths in the workspace.
pub(crate) fn strictest<'a>(
    rights: &WriteRights,
    options: &RunOptions,
    files: &'a [String],
) -> Option<(Access, &'a str)> {
    let workspace = without_links(&options.workspace);
    let user_home = options.user_home.as_deref().map(without_links);
    let verdicts = files.iter().map(|name| {
        let path = resolved(&workspace, name);
        let file = FilePath { path: &path, is_folder: false, workspace: &workspace, user_home: user_home.as_deref() };
        (rights.on_file(file), name.as_str())
    });
    verdicts.min_by_key(|(access, _)| *access)
}

fn without_links(folder: &Path) -> PathBuf {
    folder.canonicalize().unwrap_or_else(|_| folder.to_owned())
}

/// The path of a changed file. Its name begins with `..` if the workspace is a folder within its repository, and the file lies outside it.
fn resolved(workspace: &Path, name: &str) -> PathBuf {
    let mut path = workspace.to_owned();
    for part in Path::new(name).components() {
        match part {
            Component::ParentDir => {
                path.pop();
            }
            Component::CurDir => {}
            other => path.push(other),
        }
    }
    path
}
