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

pub(crate) fn is_dependency(path: &Path) -> bool {
    // What lies right in such a folder is no package's.
    path.parent().is_some_and(|parent| folder_around(parent, DEPENDENCY_FOLDERS).is_some())
}
