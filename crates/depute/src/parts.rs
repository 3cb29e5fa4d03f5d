//! What a host is made of, and the options of a run that follow from it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use depute_config::{Access, Paths, Settings, ToolRule, ToolRules, mcp_file::McpFile, trust::Trust};
use depute_control_plane::{Resolver, find_definition};
use depute_definitions::{AgentDefinition, Definitions, Diagnostic, Discovery, Restriction, Severity};
use depute_llm::{Data, ProviderRegistry, group};
use depute_subagent::{
    Isolation, RunId, RunOptions, Worker, accounts::Quota, check_function::CheckFunction, hook::Hook, record::Identity,
};
use depute_turn_runner::{Approver, ResultSchema};

use crate::{
    Error, Overrides,
    adapters::{BuiltIn, Connectors},
    briefing,
    command_hooks::CommandHooks,
    toolbox::Toolbox,
};

/// The group of the connectors' tools that declare that they only read, which the ceiling holds without being asked to.
/// No tool's name and no typed rule can have its parentheses.
pub(crate) const READING_CONNECTOR_TOOLS: &str = "mcp__(read-only)";

/// All of a [`Host`](crate::Host) but its manager. A view of a host, as for one tenant or one resume, is a changed
/// clone.
#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) paths: Paths,
    pub(crate) definitions: Arc<Definitions>,
    pub(crate) diagnostics: Vec<Diagnostic>,
    /// The `.mcp.json` files that would add a connector, and that the user has neither trusted nor declined.
    pub(crate) untrusted_mcp_files: Vec<PathBuf>,
    pub(crate) providers: ProviderRegistry,
    /// Every tool except the connectors' and `skill`, which comes and goes with the skills.
    pub(crate) tools: Toolbox,
    pub(crate) built_in: BuiltIn,
    /// What the ceiling holds without being asked to.
    pub(crate) baseline: Vec<ToolRule>,
    pub(crate) connectors: Connectors,
    pub(crate) isolation: Option<Arc<dyn Isolation>>,
    pub(crate) workers: BTreeMap<String, Arc<dyn Worker>>,
    pub(crate) checks: BTreeMap<String, Arc<dyn CheckFunction>>,
    /// The hooks that were written in Rust.
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    pub(crate) command_hooks: CommandHooks,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    /// Whether asks wait in the journal.
    pub(crate) parks: bool,
    pub(crate) identity: Identity,
    pub(crate) quotas: Vec<Quota>,
    pub(crate) data: Data,
    pub(crate) streams_workers: bool,
    /// False in a tenant's view of a host, whose shutdown must not end the connectors that others use.
    pub(crate) owns_connectors: bool,
    /// Already part of `settings`.
    pub(crate) overrides: Overrides,
    /// The agents that were defined in code.
    pub(crate) own_agents: Vec<AgentDefinition>,
    pub(crate) reads_agent_files: bool,
}

impl Parts {
    /// The definition with this id or trailing name. If its file did not load, the error says why.
    pub(crate) fn find(&self, name: &str) -> Result<&Arc<AgentDefinition>, Error> {
        find_definition(&self.definitions, name).map_err(|error| {
            let why = match self.diagnostics_about(name, Severity::Error).next() {
                Some(broken_file) => broken_file.to_string(),
                None => format!("{error} (`depute agent list` shows them all)"),
            };
            Error::UnknownAgent { name: name.to_owned(), why }
        })
    }

    /// The definition of this name, or without one the built-in lead.
    pub(crate) fn find_lead(&self, name: Option<&str>) -> Result<Arc<AgentDefinition>, Error> {
        match name {
            Some(name) => self.find(name).cloned(),
            None => Ok(AgentDefinition::built_in_lead().into()),
        }
    }

    /// The diagnostics about an agent's file that are at least this severe.
    pub(crate) fn diagnostics_about(&self, agent: &str, least: Severity) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics.iter().filter(move |it| it.severity >= least && it.agent.as_deref() == Some(agent))
    }

    /// Fails if no job at all can begin, because nobody knows what one of the repository's settings files denies.
    pub(crate) fn check_ready(&self) -> Result<(), Error> {
        match self.definitions.restrictions().iter().find_map(Restriction::failure) {
            Some(failure) => Err(Error::UnreadableRestrictions(failure.clone().into())),
            None => Ok(()),
        }
    }

    /// The id that a run gets, if there is a caller's id to derive it from.
    pub(crate) fn run_id(&self) -> Option<RunId> {
        RunId::of(&self.identity)
    }

    /// Reads the agent files and the skills as they are now.
    ///
    /// The order counts. Files are vetted before the agents from code join them, those replace a file's namesake, and
    /// the built-in ones take only the names that are left.
    pub(crate) fn discover(&mut self) {
        let Discovery { mut definitions, mut diagnostics } = if self.reads_agent_files {
            CommandHooks::discover(&self.paths, &self.settings.agents.dirs)
        } else {
            depute_definitions::discover_restrictions(&self.paths)
        };
        diagnostics.extend(depute_definitions::check_hidden_folders(
            &mut definitions,
            &self.paths,
            &self.settings.sandbox.hidden,
        ));
        let validate = |schema: &serde_json::Value| ResultSchema::try_from(schema.clone()).map(drop);
        diagnostics.extend(depute_definitions::check_result_schemas(&mut definitions, validate));
        let workers: Vec<_> = self.workers.keys().map(String::as_str).collect();
        diagnostics.extend(depute_definitions::link_external_agents(&mut definitions, &self.settings, &workers));
        for agent in &self.own_agents {
            definitions.insert(agent.clone());
        }
        let config = &self.settings.agents;
        if config.built_in && self.reads_agent_files {
            definitions.insert_unless_shadowed(&depute_definitions::built_in());
        }
        let has_own_skill_tool = self.tools.specs.iter().any(|tool| tool.name() == group::SKILL);
        if config.skills && self.reads_agent_files && !has_own_skill_tool {
            let (skills, findings) = depute_definitions::discover_skills(&self.paths, &definitions);
            self.built_in.set_skills(skills);
            diagnostics.extend(findings);
        }
        if self.reads_agent_files {
            diagnostics.extend(depute_definitions::check_mcp_files(&self.paths));
            self.untrusted_mcp_files = self.find_untrusted_mcp_files();
        }
        self.definitions = definitions.into();
        self.command_hooks.load_from(&self.definitions, &self.paths);
        diagnostics.extend(depute_definitions::check_connectors(&self.definitions, self.settings.connectors.keys()));
        self.diagnostics = diagnostics;
    }

    fn find_untrusted_mcp_files(&self) -> Vec<PathBuf> {
        let adds_one = |file: &McpFile| file.servers().keys().any(|name| !self.settings.connectors.contains_key(name));
        let files = McpFile::find(&self.paths).into_iter().filter(adds_one);
        files.filter(|file| file.trust(&self.paths) == Trust::Unknown).map(|file| file.path().to_owned()).collect()
    }

    /// Applies `overrides` to the settings, and to what was made from those.
    pub(crate) fn lay_over(&mut self, overrides: &Overrides) {
        overrides.apply_to(&mut self.settings);
        if let Some(model) = &overrides.model {
            self.providers = self.providers.clone().with_default_model(model.clone());
            self.overrides.model = Some(model.clone());
        }
    }

    /// The options of a run that has these tools, and `skill` if there are skills.
    pub(crate) fn options(&self, mut tools: Toolbox) -> RunOptions {
        if let Some(skill) = self.built_in.skill_tool() {
            tools.add(skill);
        }
        let settings = &self.settings;
        let can_ask = self.can_ask();
        let resolver = Resolver::new(self.definitions.clone(), self.providers.clone(), settings.agents.clone())
            .with_ceiling(tools.specs.clone(), &self.ceiling(can_ask), settings.permissions.mode, can_ask);
        let command_hooks = self.command_hooks.for_run(&tools.specs);
        let mut options = RunOptions::new(resolver, Arc::new(tools), self.paths.workspace.as_path());
        options.budget = settings.budget;
        options.quotas = self.quotas.clone();
        options.identity = self.identity.clone();
        options.data = self.data.clone();
        options.streams_workers = self.streams_workers;
        options.approver = self.approver.clone();
        options.parks = self.parks;
        options.overrides = self.overrides.to_stored();
        options.user_home = self.paths.user_home.as_deref().map(Arc::from);
        options.isolation = self.isolation.clone();
        options.briefer = Some(briefing::factory(settings, &self.paths, &self.built_in));
        options.workers = self.workers.clone();
        options.checks = self.checks.clone();
        options.hooks = self.hooks.clone();
        options.hooks.extend(command_hooks);
        options
    }

    /// Whether an ask can be answered: by an approver now, or by a person once the run has parked.
    fn can_ask(&self) -> bool {
        self.approver.is_some() || self.parks
    }

    fn ceiling(&self, can_ask: bool) -> ToolRules {
        let permissions = &self.settings.permissions;
        // The connectors' rules follow the baseline, so that only the tools that act are asked about.
        let asks_by_default = can_ask && permissions.ask.is_none();
        let connectors = self.settings.connectors.keys().filter(|_| asks_by_default).map(|name| connector_group(name));
        permissions.ceiling(self.baseline.iter().cloned(), can_ask).then(Access::Ask, connectors)
    }

    /// Whether one of `agents` could use some tool of this connector, which must then be started.
    pub(crate) fn needs_connector(&self, name: &str, agents: &[Arc<AgentDefinition>]) -> bool {
        // Which of its tools only read is not known until it runs, so all of them count as part of the baseline.
        let group = connector_group(name);
        let ceiling = self.settings.permissions.ceiling([group.clone()], self.can_ask());
        ceiling.may_reach(group.name()) && agents.iter().any(|agent| self.may_reach(agent, group.name()))
    }

    /// Whether `agent` could use some tool of a connector's group.
    fn may_reach(&self, agent: &AgentDefinition, group: &str) -> bool {
        let mut limits = self.definitions.restrictions_on(agent).flat_map(|restriction| restriction.limits());
        agent.tools.may_reach(group) && limits.all(|rules| rules.may_reach(group))
    }
}

/// The rule that names all the tools of a connector.
pub(crate) fn connector_group(name: &str) -> ToolRule {
    ToolRule::named(format!("mcp__{name}"))
}
