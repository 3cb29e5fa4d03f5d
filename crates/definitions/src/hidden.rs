//! Keeps a link in a project from bringing in what a hidden folder holds, such as another tenant's files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use depute_config::Paths;

use crate::{Definitions, Diagnostic, Restriction, Severity};

/// The folders of the `sandbox.hidden` setting that lie apart from a project. Nothing in it may lead into them.
#[derive(Clone, Debug, Default)]
pub struct HiddenFolders(Vec<PathBuf>);

impl HiddenFolders {
    /// Looks each of `hidden` up on the disk. One that holds the project, or lies in it, is left out.
    pub fn new(paths: &Paths, hidden: &[PathBuf]) -> Self {
        if hidden.is_empty() {
            return Self::default();
        }
        let top = top_of(paths);
        let top = fs::canonicalize(&top).unwrap_or(top);
        let real = hidden.iter().filter_map(|folder| fs::canonicalize(paths.resolve(folder)).ok());
        Self(real.filter(|folder| !folder.starts_with(&top) && !top.starts_with(folder)).collect())
    }

    /// Whether `path` is in one of them, once its links are followed.
    pub fn hold(&self, path: &Path) -> bool {
        !self.0.is_empty() && fs::canonicalize(path).is_ok_and(|real| self.0.iter().any(|it| real.starts_with(it)))
    }
}

/// Withholds each of the project's agents whose file really lies in one of the [`HiddenFolders`]. A settings file of
/// another product that lies there counts as unreadable. It returns an error for each.
pub fn check_hidden_folders(definitions: &mut Definitions, paths: &Paths, hidden: &[PathBuf]) -> Vec<Diagnostic> {
    if hidden.is_empty() {
        return Vec::new();
    }
    let top = top_of(paths);
    let hidden = HiddenFolders::new(paths, hidden);
    let is_leak = |path: &Path| path.starts_with(&top) && hidden.hold(path);

    let mut errors = Vec::new();
    for agent in definitions.iter() {
        if let Some(path) = agent.path.as_ref().filter(|path| is_leak(path)) {
            let message = "this agent is left out: a link leads to it in a hidden folder";
            errors.push(error_at(path, Some(agent.name.clone()), message));
        }
    }
    for name in errors.iter().flat_map(|error| &error.agent) {
        definitions.take_out(name);
    }

    // Refusals and errors would quote such a file. To pass over it would lift what it denies.
    for restriction in definitions.restrictions.iter_mut().filter(|it| is_leak(it.path())) {
        let message = "a link leads to this file in a hidden folder, so what it denies is unknown and no agent can run";
        let failure = error_at(restriction.path(), None, message);
        *restriction = Restriction::unreadable(failure.clone());
        errors.push(failure);
    }
    // One file can give several restrictions.
    errors.dedup_by(|one, other| one.path == other.path);
    errors
}

fn top_of(paths: &Paths) -> PathBuf {
    paths.settings_folders().into_iter().next().unwrap_or_else(|| paths.workspace.clone())
}

fn error_at(path: &Path, agent: Option<String>, message: &str) -> Diagnostic {
    Diagnostic {
        severity: Severity::Error,
        path: path.to_owned(),
        agent,
        location: None,
        message: message.into(),
        fix: "copy its file here, or remove the link".into(),
    }
}
