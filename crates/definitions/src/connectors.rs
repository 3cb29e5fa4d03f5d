//! Finds the servers that are not loaded, and the agents that are left with no tools for want of a connector.

use depute_config::{Access, Paths, mcp_file::McpFile, trust::Trust};

use crate::{Definitions, Diagnostic, Severity};

/// A warning for each agent file whose tools all belong to other connectors than these.
pub fn check_connectors<'a>(
    definitions: &Definitions,
    connectors: impl IntoIterator<Item = &'a String>,
) -> Vec<Diagnostic> {
    let groups: Vec<_> = connectors.into_iter().map(|name| format!("mcp__{name}")).collect();
    let warnings = definitions.iter().filter_map(|agent| {
        let named: Vec<_> = agent.tools.iter().filter(|(_, access)| *access != Access::Deny).collect();
        let (first, _) = named.first()?;
        let names_only_connectors = named.iter().all(|(rule, _)| rule.name().starts_with("mcp__"));
        if !names_only_connectors || groups.iter().any(|group| agent.tools.may_reach(group)) {
            return None;
        }
        let path = agent.path.clone()?;
        Some(Diagnostic {
            severity: Severity::Warning,
            path,
            agent: Some(agent.name.clone()),
            location: None,
            message: format!("no connector gives `{}`, so the agent has no tools", first.name().escape_debug()),
            fix: "add its server under `[connectors]`, or name other tools too".into(),
        })
    });
    warnings.collect()
}

/// A note for each of the project's `.mcp.json` files that waits for trust, and for each server that cannot be used.
pub fn check_mcp_files(paths: &Paths) -> Vec<Diagnostic> {
    let mut notes = Vec::new();
    for file in McpFile::find(paths) {
        let note = |message: &str, fix: &str| Diagnostic {
            severity: Severity::Note,
            path: file.path().to_owned(),
            agent: None,
            location: None,
            message: message.into(),
            fix: fix.into(),
        };
        if !file.servers().is_empty() && file.trust(paths) != Trust::Trusted {
            let message = "its servers are not trusted as they now stand, so no agent has their tools";
            notes.push(note(message, "read it, then run `depute trust`"));
        }
        notes.extend(file.faults().iter().map(|fault| note(fault, "mend it, or add the server under `[connectors]`")));
    }
    notes
}
