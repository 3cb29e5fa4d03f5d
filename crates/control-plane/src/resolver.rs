//! Resolution itself: a definition and a parent give an agent.

use std::{collections::HashSet, sync::Arc};

use depute_config::{Access, Effort, ModelSelector, PermissionMode, SubAgentConfig, ToolRules};
use depute_definitions::{AgentDefinition, Definitions, Targets};
use depute_llm::{ProviderRegistry, ToolPolicy, ToolSpec, group};
use depute_turn_runner::{FindError, delegation::find_by_name};

use crate::{
    Authority, ModelChoice, ModelError, NATIVE_SEARCH_GROUNDING, Note, ResolvedAgent,
    descent::Descent,
    file_rights::Confinement,
    model::Expansion,
    saved::{SavedAgent, SavedCeiling},
    scope::keys_of,
};

/// The definitions, providers and ceiling of a run.
///
/// Where a method takes no parent, the parent is the built-in lead: it may grant the whole ceiling, and its model is
/// the registry's default.
#[derive(Clone, Debug)]
pub struct Resolver {
    definitions: Arc<Definitions>,
    providers: ProviderRegistry,
    config: SubAgentConfig,
    catalog: Vec<ToolSpec>,
    ceiling: Authority,
    /// The shell as a command gets it that a person has given: only the rules on paths bind it.
    granted_shell: Option<ToolSpec>,
}

/// The agents that one agent names.
#[derive(Clone, Debug, Default)]
pub struct ResolvedTargets {
    /// The targets that can run.
    pub offered: Vec<ResolvedAgent>,
    /// Why the others cannot: each is a [`Note::TargetUnavailable`].
    pub notes: Vec<Note>,
}

impl Resolver {
    /// A resolver whose ceiling is empty until [`with_ceiling`](Self::with_ceiling) sets it.
    pub fn new(definitions: impl Into<Arc<Definitions>>, providers: ProviderRegistry, config: SubAgentConfig) -> Self {
        let ceiling = Authority::ceiling(&[], &ToolRules::default(), PermissionMode::default(), false);
        Self { definitions: definitions.into(), providers, config, catalog: Vec::new(), ceiling, granted_shell: None }
    }

    /// Sets the host's tools and the rules that no agent exceeds. Unless it `can_ask`, what needs approval is not
    /// offered.
    #[must_use]
    pub fn with_ceiling(self, tools: Vec<ToolSpec>, rules: &ToolRules, mode: PermissionMode, can_ask: bool) -> Self {
        let mut catalog = tools;
        catalog.push(ToolSpec::new(NATIVE_SEARCH_GROUNDING, "", &Default::default()).read_only());
        let mut names = HashSet::new();
        catalog.retain(|tool| names.insert(tool.name().to_owned()));
        let granted_shell = catalog.iter().find(|tool| tool.name() == group::SHELL).cloned().map(|mut shell| {
            shell.policy = ToolPolicy::of(&shell, rules).answering_asks(Access::Deny).only_on_paths();
            shell
        });
        Self { ceiling: Authority::ceiling(&catalog, rules, mode, can_ask), catalog, granted_shell, ..self }
    }

    /// A copy with no more in its ceiling than an `earlier` one had.
    #[must_use]
    pub fn under(&self, earlier: &SavedCeiling) -> Self {
        Self { ceiling: self.ceiling.under(earlier), ..self.clone() }
    }

    /// The settings that it applies.
    pub fn config(&self) -> &SubAgentConfig {
        &self.config
    }

    /// What the built-in lead may use and grant.
    pub fn ceiling(&self) -> &Authority {
        &self.ceiling
    }

    /// The definition with this id, or else the one with the same trailing name.
    pub fn find(&self, name: &str) -> Result<&Arc<AgentDefinition>, FindError> {
        find_definition(&self.definitions, name)
    }

    /// Resolves `definition` as a child of `parent`.
    pub fn resolve(
        &self,
        definition: &Arc<AgentDefinition>,
        parent: Option<&ResolvedAgent>,
    ) -> Result<ResolvedAgent, ModelError> {
        Ok(ResolvedAgent {
            models: self.models(definition, parent).0?,
            max_steps: definition.max_steps.unwrap_or(usize::MAX).min(self.config.max_steps),
            definition: definition.clone(),
            authority: self.authority(definition, parent),
        })
    }

    /// The aliases that lead to a registered model. A parent may choose one of them for a child.
    pub fn usable_aliases(&self) -> Vec<String> {
        let is_usable = |alias: &&str| ModelChoice::of(&ModelSelector::from(*alias), &self.providers).is_ok();
        self.providers.aliases().filter(is_usable).map(str::to_owned).collect()
    }

    /// `agent` on the model of this alias, or with this effort, in place of what its definition says. A name that is no
    /// alias is an error, so that a model cannot choose one that the user has not named.
    pub fn tuned(
        &self,
        agent: &ResolvedAgent,
        alias: Option<&str>,
        effort: Option<Effort>,
    ) -> Result<ResolvedAgent, ModelError> {
        if agent.is_external() && (alias.is_some() || effort.is_some()) {
            return Err(ModelError::External);
        }
        let mut agent = agent.clone();
        if let Some(alias) = alias {
            if self.providers.alias(alias).is_none() {
                return Err(ModelError::NoAlias { name: alias.to_owned(), aliases: self.usable_aliases().join(", ") });
            }
            agent = self.on_model(&agent, &alias.into())?;
        }
        if effort.is_some() {
            Arc::make_mut(&mut agent.definition).effort = effort;
        }
        Ok(agent)
    }

    /// `agent` on other models, which a person has named. An external agent becomes one that Depute runs itself.
    pub fn on_model(&self, agent: &ResolvedAgent, selector: &ModelSelector) -> Result<ResolvedAgent, ModelError> {
        let models = ModelChoice::of(selector, &self.providers)?;
        let mut agent = ResolvedAgent { models, ..agent.clone() };
        if agent.is_external() {
            Arc::make_mut(&mut agent.definition).external = None;
        }
        Ok(agent)
    }

    /// What a sandbox must hold `agent` to. `answer` stands for every ask about writing.
    pub fn confinement(&self, agent: &ResolvedAgent, answer: Access) -> Confinement {
        let openings = self.granted_shell.as_ref().map(|shell| shell.policy.clone()).unwrap_or_default();
        Confinement::new(&agent.authority, &openings, answer)
    }

    /// The forms of the shell under which the runtime may run a check for `agent`: as its `parent` may use it, and as
    /// that may grant it. With no parent, a person gave the command. The paths that are denied to `agent` stay so.
    pub fn command_tools(&self, parent: Option<&Authority>, agent: Option<&ResolvedAgent>) -> Vec<ToolSpec> {
        let mut tools = parent.map_or_else(|| Vec::from_iter(self.granted_shell.clone()), Authority::shells);
        for tool in &mut tools {
            for own in agent.iter().flat_map(|agent| agent.authority.tools()) {
                tool.policy = tool.policy.limited_by(&own.policy.only_on_paths());
            }
        }
        tools
    }

    /// Brings back a saved agent, with its own model, and with no more than it had or than today's ceiling gives.
    pub fn restore(&self, saved: &SavedAgent) -> Result<ResolvedAgent, ModelError> {
        let agent = self.resolve(&Arc::new(saved.definition.clone()), None)?;
        Ok(ResolvedAgent {
            authority: agent.authority.within(&saved.tools, &saved.grant, &saved.path_denials),
            ..agent
        })
    }

    /// `agent`, less the tools that its definition no longer gives. `None` if that has not been edited since.
    pub fn within_edits(&self, agent: &ResolvedAgent) -> Option<ResolvedAgent> {
        let recorded = &agent.definition;
        let today = self.find(&recorded.name).ok()?;
        // `find` also matches by a trailing name, and that would be another agent.
        if today.name != recorded.name || today == recorded {
            return None;
        }
        let allowed = self.authority(today, None);
        let authority = agent.authority.clone().within(
            &keys_of(allowed.tools()),
            &keys_of(allowed.grant()),
            allowed.path_denials(),
        );
        Some(ResolvedAgent { authority, ..agent.clone() })
    }

    /// The tools of `definition` as a child of `parent`. This needs no provider.
    pub fn authority(&self, definition: &AgentDefinition, parent: Option<&ResolvedAgent>) -> Authority {
        let restrictions: Vec<_> = self.definitions.restrictions_on(definition).collect();
        self.authority_of(parent).child(definition, &restrictions)
    }

    /// Resolves each of `targets` as a child of `parent`.
    pub fn targets(&self, targets: &Targets, parent: Option<&ResolvedAgent>) -> ResolvedTargets {
        let mut resolved = ResolvedTargets::default();
        for (name, found) in self.look_up(targets) {
            let found = found.map_err(|error| error.to_string());
            match found.and_then(|definition| self.resolve_target(definition, parent)) {
                Ok(agent) => resolved.offered.push(agent),
                Err(reason) => resolved.notes.push(Note::TargetUnavailable { target: name.to_owned(), reason }),
            }
        }
        resolved
    }

    /// Resolves one target of `parent`, or says why it cannot be offered.
    fn resolve_target(
        &self,
        definition: &Arc<AgentDefinition>,
        parent: Option<&ResolvedAgent>,
    ) -> Result<ResolvedAgent, String> {
        if let Some(parent) = parent {
            let mut restrictions = self.definitions.restrictions_on(&parent.definition);
            if let Some(restriction) = restrictions.find(|restriction| !restriction.allows_target(&definition.name)) {
                return Err(format!("{} withholds it", restriction.path().display()));
            }
        }
        self.resolve(definition, parent).map_err(|error| error.to_string())
    }

    /// Every way in which `definition`, as a child of `parent`, gets other tools or models than it names.
    pub fn explain(&self, definition: &AgentDefinition, parent: Option<&ResolvedAgent>) -> Vec<Note> {
        let own = &self.authority(definition, parent);
        let restrictions = &self.definitions.restrictions_on(definition).collect::<Vec<_>>();
        let descent = Descent {
            catalog: &self.catalog,
            ceiling: &self.ceiling,
            parent: self.authority_of(parent),
            restrictions,
            own,
        };
        let mut notes = self.models(definition, parent).1;
        notes.extend(descent.explain(definition));
        notes
    }

    /// `roots`, then every definition that they could hand off to, or start within `levels` levels.
    pub fn reachable(
        &self,
        roots: impl IntoIterator<Item = Arc<AgentDefinition>>,
        levels: u32,
    ) -> Vec<Arc<AgentDefinition>> {
        let mut reached = Reached::new(roots);
        if levels == 0 {
            return reached.in_order;
        }
        // Whoever is handed the conversation is a lead too, and may hand it on.
        let mut next = 0;
        while let Some(lead) = reached.in_order.get(next) {
            let handoffs = Targets::Named(lead.can_handoff_to.clone());
            reached.extend(self.found(&handoffs));
            next += 1;
        }
        let mut level = 0..reached.in_order.len();
        let mut has_all_listed = false;
        for _ in 0..levels {
            if level.is_empty() {
                break;
            }
            for index in level.clone() {
                let targets = reached.in_order[index].can_delegate_to.clone();
                // To walk all definitions again for each that names them all would take quadratic time.
                if targets == Targets::All {
                    if has_all_listed {
                        continue;
                    }
                    has_all_listed = true;
                }
                reached.extend(self.found(&targets));
            }
            level = level.end..reached.in_order.len();
        }
        reached.in_order
    }

    /// Those of `targets` that exist.
    fn found<'a>(&'a self, targets: &'a Targets) -> impl Iterator<Item = &'a Arc<AgentDefinition>> {
        self.look_up(targets).into_iter().filter_map(|(_, target)| target.ok())
    }

    /// Looks each target up, once.
    fn look_up<'a>(&'a self, targets: &'a Targets) -> Vec<(&'a str, Result<&'a Arc<AgentDefinition>, FindError>)> {
        let Targets::Named(names) = targets else {
            let listed = self.definitions.iter().filter(|definition| definition.listed);
            return listed.map(|definition| (&*definition.name, Ok(definition))).collect();
        };
        let mut seen = HashSet::new();
        let mut looked_up = Vec::new();
        for name in names {
            let found = self.find(name);
            // Two names may lead to one definition.
            let id = found.as_ref().map_or(name, |&definition| &definition.name);
            if seen.insert(id) {
                looked_up.push((name.as_str(), found));
            }
        }
        looked_up
    }

    fn authority_of<'a>(&'a self, parent: Option<&'a ResolvedAgent>) -> &'a Authority {
        parent.map_or(&self.ceiling, |parent| &parent.authority)
    }

    /// The models of `definition`, and notes on those that it names and does not get.
    fn models(
        &self,
        definition: &AgentDefinition,
        parent: Option<&ResolvedAgent>,
    ) -> (Result<ModelChoice, ModelError>, Vec<Note>) {
        if let Some(name) = &definition.external {
            return (Ok(ModelChoice::external(name)), Vec::new());
        }
        let providers = &self.providers;
        let inherited = || match (parent, providers.default_model()) {
            (Some(parent), _) => Ok(parent.models.clone()),
            (None, Some(selector)) => ModelChoice::of(selector, providers),
            (None, None) => Err(ModelError::NotConfigured),
        };
        let Some(selector) = &definition.model else { return (inherited(), Vec::new()) };
        let mut expansion = Expansion::of(selector, providers);
        let mut choice = expansion.choice(selector, providers);
        if choice.is_err() && (expansion.may_inherit || self.config.provider_fallback) {
            choice = inherited();
            if !expansion.notes.is_empty() {
                expansion.notes.push(Note::ModelInherited);
            }
        }
        (choice, expansion.notes)
    }
}

/// Definitions in the order in which a search has come upon them.
struct Reached {
    in_order: Vec<Arc<AgentDefinition>>,
    /// By address, since a definition from a journal may have the name of today's and other targets.
    seen: HashSet<*const AgentDefinition>,
}

impl Reached {
    fn new(roots: impl IntoIterator<Item = Arc<AgentDefinition>>) -> Self {
        let in_order: Vec<_> = roots.into_iter().collect();
        Self { seen: in_order.iter().map(Arc::as_ptr).collect(), in_order }
    }

    /// Adds those that are new.
    fn extend<'a>(&mut self, definitions: impl Iterator<Item = &'a Arc<AgentDefinition>>) {
        for definition in definitions {
            if self.seen.insert(Arc::as_ptr(definition)) {
                self.in_order.push(definition.clone());
            }
        }
    }
}

/// The definition with this id, or else the one with the same trailing name, unless a broken file holds the name.
pub fn find_definition<'a>(all: &'a Definitions, name: &str) -> Result<&'a Arc<AgentDefinition>, FindError> {
    match all.get(name) {
        Some(exact) => Ok(exact),
        None if all.is_withheld(name) => Err(FindError::Unknown { nearest: None }),
        None => find_by_name(all.iter(), name, |definition| &definition.name),
    }
}
