//! Moves the caches that builds must write into the agent's temp folder.
//!
//! `XDG_CACHE_HOME` itself stays: browsers, package managers and models lie there, and cannot be fetched again
//! without a network.

use std::{env, path::PathBuf};

use super::{Sandbox, plan::Plan};
use crate::confine::real_path;

/// Each cache's variable, and its usual folder in the user's cache folder.
const CACHES: [(&str, &str); 5] = [
    ("CCACHE_DIR", "ccache"),
    ("GOCACHE", "go-build"),
    ("GOLANGCI_LINT_CACHE", "golangci-lint"),
    ("STATICCHECK_CACHE", "staticcheck"),
    ("UV_CACHE_DIR", "uv"),
];

/// The variables to set, less those of the caches that the user has passed on or made writable.
pub(super) fn redirected(sandbox: &Sandbox, plan: &Plan) -> Vec<(&'static str, PathBuf)> {
    let usual = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let usual = usual.or_else(|| Some(sandbox.paths.user_home.as_ref()?.join(".cache")));
    let is_writable = |name| usual.iter().flat_map(|it| real_path(&it.join(name))).any(|it| plan.can_write(&it));
    let is_passed = |variable| sandbox.settings.env.iter().any(|it| it == variable);
    let moved = CACHES.into_iter().filter(|&(variable, name)| !is_passed(variable) && !is_writable(name));
    moved.map(|(variable, name)| (variable, plan.temp.join("cache").join(name))).collect()
}
