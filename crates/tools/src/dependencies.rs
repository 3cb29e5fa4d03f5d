//! Tells the files that a package manager has fetched from a project's own.

use std::path::Path;

use crate::paths::folder_around;

const DEPENDENCY_FOLDERS: &[&str] = &[
    ".cache/uv",
    ".cargo/git",
    ".cargo/registry",
    ".fingerprint",
    ".gradle/caches",
    ".m2/repository",
    "Pods",
    "bower_components",
    "dist-packages",
    "node_modules",
    "pkg/mod",
    "site-packages",
    "vendor",
];

/// A folder with one of these files is a virtual environment, or a tagged cache such as cargo's `target`.
#[cfg(unix)]
pub(crate) const TOOL_FOLDER_MARKERS: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

/// Whether the file `name`, in the project at `top`, lies where tools and packages are installed or built: in a hidden
/// folder such as `.tox`, a package manager's, or one that has one of the [`TOOL_FOLDER_MARKERS`].
#[cfg(feature = "worktree")]
pub(crate) fn is_installed(top: &Path, name: &Path) -> bool {
    let is_for_tools = |folder: &Path| {
        let is_hidden = folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        is_hidden || TOOL_FOLDER_MARKERS.iter().any(|marker| top.join(folder).join(marker).exists())
    };
    let mut folders = name.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    folder_around(name, DEPENDENCY_FOLDERS).is_some() || folders.any(is_for_tools)
}

/// Whether `folder` is, or lies in, one that a package manager fills.
#[cfg(unix)]
pub(crate) fn holds_dependencies(folder: &Path) -> bool {
    folder_around(&folder.join("package"), DEPENDENCY_FOLDERS).is_some()
}

/// Whether the file at `path` belongs to a package that was fetched.
pub(crate) fn is_dependency(path: &Path) -> bool {
    // What lies right in such a folder is no package's.
    path.parent().is_some_and(|parent| folder_around(parent, DEPENDENCY_FOLDERS).is_some())
}
