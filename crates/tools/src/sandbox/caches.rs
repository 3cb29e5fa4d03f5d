//! Moves the caches that builds must write into the agent's temp folder.
//!
//! `XDG_CACHE_HOME` itself stays: browsers, package managers and models lie there, and cannot be fetched again
//! without a network.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::mounts::Mounts;
use crate::setup::Setup;

/// Each cache's variable, and its usual folder in the user's cache folder.
const CACHES: [(&str, &str); 5] = [
    ("CCACHE_DIR", "ccache"),
    ("GOCACHE", "go-build"),
    ("GOLANGCI_LINT_CACHE", "golangci-lint"),
    ("STATICCHECK_CACHE", "staticcheck"),
    ("UV_CACHE_DIR", "uv"),
];

/// The variables to set, less those of the caches that the user has passed on or made writable.
pub(super) fn redirected(setup: &Setup, mounts: &Mounts, temp: &Path) -> impl Iterator<Item = (&'static str, PathBuf)> {
    let usual = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let usual = usual.or_else(|| Some(setup.places().user_home.as_ref()?.join(".cache")));
    let is_writable = move |name| usual.as_ref().is_some_and(|usual| mounts.can_write(&usual.join(name)));
    let is_passed = |variable| setup.settings.sandbox.env.iter().any(|it| it == variable);
    let moved = CACHES.into_iter().filter(move |&(variable, name)| !is_passed(variable) && !is_writable(name));
    moved.map(|(variable, name)| (variable, temp.join("cache").join(name)))
}
