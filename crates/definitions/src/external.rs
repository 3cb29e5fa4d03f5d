//! Ties definitions to the external agents that a host has.

use depute_config::{Settings, text::nearest};

use crate::{AgentDefinition, Definitions, Diagnostic, Severity};

/// Makes a target of each `[external.NAME]` that has a description, unless a definition has that name, and withholds
/// each file that names an external agent which is not `available`. It returns an error for each such file.
pub fn link_external_agents(definitions: &mut Definitions, settings: &Settings, available: &[&str]) -> Vec<Diagnostic> {
    let missing = |agent: &AgentDefinition| {
        let name = agent.external.as_deref().filter(|name| !available.contains(name))?;
        Some(Diagnostic {
            severity: Severity::Error,
            path: agent.path.clone()?,
            agent: Some(agent.name.clone()),
            location: None,
            message: format!("there is no external agent `{}`", name.escape_debug()),
            fix: match nearest(name, available.iter().copied()) {
                Some(other) => format!("did you mean `{other}`?"),
                None => format!("add `[external.{}]` to the settings", name.escape_debug()),
            },
        })
    };
    let errors: Vec<_> = definitions.iter().filter_map(|agent| missing(agent)).collect();
    for name in errors.iter().flat_map(|error| &error.agent) {
        definitions.take_out(name);
    }

    let mut targets = Definitions::default();
    for (name, table) in settings.external.iter().filter(|(name, _)| available.contains(&name.as_str())) {
        if let Some(description) = table.clone().with_preset(name, settings.sandbox.enabled).description {
            targets.insert(AgentDefinition::new(name, description).with_external(name));
        }
    }
    definitions.insert_unless_shadowed(&targets);
    errors
}
