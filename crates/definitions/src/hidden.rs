//! Keeps a link in a project from bringing in an agent out of a hidden folder, such as another tenant's.

use std::{fs, path::PathBuf};

use depute_config::Paths;

use crate::{AgentDefinition, Definitions, Diagnostic, Severity};

/// Withholds each of the project's agents whose file really lies outside the project, in one of the `hidden` folders
/// (the `sandbox.hidden` setting). It returns an error for each.
pub fn check_hidden_folders(definitions: &mut Definitions, paths: &Paths, hidden: &[PathBuf]) -> Vec<Diagnostic> {
    if hidden.is_empty() {
        return Vec::new();
    }
    let top = paths.settings_folders().into_iter().next().unwrap_or_else(|| paths.workspace.clone());
    let real_top = fs::canonicalize(&top).unwrap_or_else(|_| top.clone());
    let hidden: Vec<_> = hidden.iter().filter_map(|folder| fs::canonicalize(paths.resolve(folder)).ok()).collect();
    let leak = |agent: &AgentDefinition| {
        let path = agent.path.as_ref().filter(|path| path.starts_with(&top))?;
        let real = fs::canonicalize(path).ok().filter(|real| !real.starts_with(&real_top))?;
        hidden.iter().any(|folder| real.starts_with(folder)).then(|| Diagnostic {
            severity: Severity::Error,
            path: path.clone(),
            agent: Some(agent.name.clone()),
            location: None,
            message: "this agent is left out: a link leads to it in a hidden folder".into(),
            fix: "copy its file here, or remove the link".into(),
        })
    };
    let errors: Vec<_> = definitions.iter().filter_map(|agent| leak(agent)).collect();
    errors.iter().flat_map(|error| &error.agent).for_each(|name| definitions.take_out(name));
    errors
}
