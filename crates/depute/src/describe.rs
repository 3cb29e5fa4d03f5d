//! What an agent would get if it were started now, and why.

use depute_control_plane::Note;
use depute_definitions::Severity;
use depute_subagent::{SpawnRequest, front_end::Prospect};

use crate::{
    AgentDescription, Error,
    preparer::{Prepared, Preparer},
};

pub(crate) async fn description(preparer: Preparer<'_>, name: &str) -> Result<AgentDescription, Error> {
    let parts = preparer.parts();
    let definition = parts.find(name)?;
    let Prepared { options, notices } = preparer.with_connectors_of(std::slice::from_ref(definition)).await;
    let resolver = &options.resolver;
    let authority = resolver.authority(definition, None);
    let resolved = resolver.resolve(definition, None);
    let models: Vec<_> = resolved.iter().flat_map(|agent| agent.models.routes()).map(|route| route.model).collect();
    let targets = resolver.targets(&definition.can_delegate_to, resolved.as_ref().ok());

    let mut notes: Vec<_> = resolver.explain(definition, None).iter().map(Note::to_string).collect();
    match &resolved {
        Ok(_) => notes.extend(targets.notes.iter().map(Note::to_string)),
        Err(no_model) => notes.push(no_model.to_string()),
    }
    if !targets.offered.is_empty() && parts.settings.agents.max_spawn_depth < 2 {
        notes.push("it can delegate only as the lead (`--agent`), unless `agents.max_spawn_depth` is raised".into());
    }
    if resolved.is_ok() && definition.verification.needs_sub_agent() {
        let refusal = match Prospect::of(&options, &SpawnRequest::new(name, "")) {
            Ok(prospect) => prospect.refusal,
            Err(refusal) => Some(refusal),
        };
        notes.extend(refusal.map(|refusal| refusal.to_string()));
    }
    notes.extend(notices.iter().map(ToString::to_string));
    notes.extend(parts.diagnostics_about(&definition.name, Severity::Note).map(ToString::to_string));
    Ok(AgentDescription {
        name: definition.name.clone(),
        description: definition.description.clone(),
        path: definition.path.clone(),
        provider: models.first().map(|first| first.provider.to_string()),
        model: models.first().map(|first| first.model.to_string()),
        fallbacks: models.iter().skip(1).map(ToString::to_string).collect(),
        tools: authority.tool_names(),
        native_search_allowed: authority.native_search_allowed(),
        permission_mode: authority.mode(),
        can_delegate_to: targets.offered.iter().map(|agent| agent.definition.name.clone()).collect(),
        verification: definition.verification.clone(),
        result_schema: definition.result_schema.clone(),
        notes,
    })
}

/// What a user should hear when this agent is first used: that its model is not the one it names, and warnings
/// about its file.
pub(crate) fn warnings(preparer: Preparer<'_>, name: &str) -> Vec<String> {
    let parts = preparer.parts();
    let Some(definition) = parts.definitions.get(name) else { return Vec::new() };
    let notes = preparer.plain_options().resolver.explain(definition, None);
    let about_model =
        |note: &&Note| matches!(note, Note::ModelPassedOver(_) | Note::UnknownAlias(_) | Note::ModelInherited);
    let model_notes: Vec<_> = notes.iter().filter(about_model).map(Note::to_string).collect();
    let mut warnings = Vec::new();
    if !model_notes.is_empty() {
        warnings.push(format!("agent `{name}`: {}", model_notes.join("; ")));
    }
    warnings.extend(parts.diagnostics_about(name, Severity::Warning).map(ToString::to_string));
    warnings
}
