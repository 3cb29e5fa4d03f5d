//! What an agent would get if it were started now, and why.

use depute_control_plane::Note;
use depute_definitions::Severity;
use depute_subagent::{SpawnRequest, front_end::Prospect};

use crate::{AgentDescription, Error, Host};

impl Host {
    /// Resolves one agent. It needs no key and sends no request, but starts the connectors that the agent names.
    /// Dropping the future changes nothing else.
    pub async fn describe(&self, name: &str) -> Result<AgentDescription, Error> {
        let definition = self.find(name)?;
        let (options, notices) = self.options_for(std::slice::from_ref(definition)).await;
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
        if !targets.offered.is_empty() && self.settings().agents.max_spawn_depth < 2 {
            notes
                .push("it can delegate only as the lead (`--agent`), unless `agents.max_spawn_depth` is raised".into());
        }
        if resolved.is_ok() && definition.verification.needs_sub_agent() {
            let refusal = match Prospect::of(&options, &SpawnRequest::new(name, "")) {
                Ok(prospect) => prospect.refusal,
                Err(refusal) => Some(refusal),
            };
            notes.extend(refusal.map(|refusal| refusal.to_string()));
        }
        notes.extend(notices.iter().map(ToString::to_string));
        notes.extend(self.findings(&definition.name, Severity::Note));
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
    pub fn warnings_about(&self, name: &str) -> Vec<String> {
        let Some(definition) = self.definitions().get(name) else { return Vec::new() };
        let notes = self.plain_options().resolver.explain(definition, None);
        let about_model =
            |note: &&Note| matches!(note, Note::ModelPassedOver(_) | Note::UnknownAlias(_) | Note::ModelInherited);
        let model_notes: Vec<_> = notes.iter().filter(about_model).map(Note::to_string).collect();
        let mut warnings = Vec::new();
        if !model_notes.is_empty() {
            warnings.push(format!("agent `{name}`: {}", model_notes.join("; ")));
        }
        warnings.extend(self.findings(name, Severity::Warning));
        warnings
    }

    /// The diagnostics about the agent's file that are at least this severe, as text.
    fn findings(&self, name: &str, least: Severity) -> impl Iterator<Item = String> {
        let about =
            self.diagnostics().iter().filter(move |it| it.severity >= least && it.agent.as_deref() == Some(name));
        about.map(ToString::to_string)
    }
}
