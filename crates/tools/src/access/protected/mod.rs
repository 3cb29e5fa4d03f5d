//! The paths that agents may neither change nor create, because a program outside the sandbox acts on them unasked.
//!
//! Most are known by name, at any depth (`names`). Others are found by looking (`survey`): what a protected symlink leads
//! to, and the scripts (`scripts`) of the hooks and the other programs that settings name (`programs`).

mod beside_hooks;
mod names;
mod programs;
mod scripts;
mod survey;

use std::path::{Path, PathBuf};

pub(crate) use self::beside_hooks::is_log;
#[cfg(feature = "shell")]
pub(crate) use self::scripts::of_hook as scripts_of_hook;
use self::survey::Survey;
use super::{Change, Kind};
use crate::{dependencies::is_dependency, setup::Setup};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Protected {
    /// It is among Depute's settings and definitions, or a hook runs it. No rule opens those, since they hold the rules.
    Always,
    /// A rule opens it that names it, or names one of the folders from `from` down.
    UnlessNamed { from: PathBuf },
}

/// The protected paths of the repository at one top, and of the other folders that commands may write.
#[derive(Debug)]
pub(crate) struct Protection {
    top: PathBuf,
    survey: Survey,
}

impl Protection {
    pub(crate) fn new(top: &Path) -> Self {
        Self { top: top.into(), survey: Survey::default() }
    }

    /// How `path` is protected against this change, if it is. What is found on the way is remembered, so make a new
    /// `Protection` for each command or call.
    pub(crate) fn of(&mut self, setup: &Setup, path: &Path, kind: Kind, change: Change) -> Option<Protected> {
        let is_in_repository = path.starts_with(&self.top);
        let base = if is_in_repository { &self.top } else { path.ancestors().last()? };
        let name = path.strip_prefix(base).ok()?;

        let is_exempt = if is_in_repository {
            is_package_managers_work(setup, name, kind, change)
        } else {
            // Package managers keep clones in their caches.
            is_dependency(name) || name.iter().any(|part| part == ".cache")
        };
        let by_name = if is_exempt { None } else { names::protected(base, name, kind) };
        if by_name == Some(Protected::Always) {
            return by_name;
        }
        self.survey.look_above(setup, &self.top, base, path);
        match self.survey.protected(path, kind) {
            Some(Protected::Always) => Some(Protected::Always),
            found => by_name.or(found),
        }
    }
}

/// Packages come with their authors' editor settings. To remove those is harmless, and an install has to write them.
fn is_package_managers_work(setup: &Setup, name: &Path, kind: Kind, change: Change) -> bool {
    // `vendor` is as often the project's own code, and CMake clones into `_deps`.
    let is_in = |folders: &[&str]| {
        name.parent().is_some_and(|above| above.iter().any(|part| folders.iter().any(|it| part == *it)))
    };
    match change {
        Change::Remove => is_in(&["node_modules", "site-packages", "_deps"]),
        Change::Write => {
            setup.settings.sandbox.network
                && is_in(&["node_modules", "site-packages"])
                && !names::is_gits_or_deputes(name, kind)
        }
    }
}
