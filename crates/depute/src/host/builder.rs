//! Puts a [`Host`] together.

use std::{collections::BTreeMap, fmt, sync::Arc};

use depute_config::{Paths, Settings, ToolRule};
use depute_definitions::AgentDefinition;
use depute_llm::{Data, Endpoint, ToolSpec, group};
use depute_subagent::{Storage, Tenant, Worker, check_function::CheckFunction, hook::Hook, record::Identity};
use depute_turn_runner::{Approver, is_reserved_name};

use super::tenancy::{self, Sharing};
use crate::{
    Error, Host, Overrides, Tool,
    adapters::{self, BuiltIn, Connectors},
    command_hooks::CommandHooks,
    misspellings,
    models::ModelSources,
    parts::{Parts, READING_CONNECTOR_TOOLS},
    toolbox::Toolbox,
};

/// What a host adds to its settings. Made by [`Host::builder`].
#[must_use]
pub struct HostBuilder {
    settings: Settings,
    paths: Paths,
    models: ModelSources,
    agents: Vec<AgentDefinition>,
    tools: Vec<Tool>,
    workers: BTreeMap<String, Arc<dyn Worker>>,
    checks: BTreeMap<String, Arc<dyn CheckFunction>>,
    hooks: Vec<Arc<dyn Hook>>,
    approver: Option<Arc<dyn Approver>>,
    storage: Option<Storage>,
    tenant: Option<Tenant>,
    sharing: Option<Sharing>,
    reads_agent_files: bool,
    overrides: Overrides,
    parks: bool,
}

impl HostBuilder {
    pub(super) fn new(settings: Settings, paths: Paths) -> Self {
        Self {
            settings,
            paths,
            models: ModelSources::default(),
            agents: Vec::new(),
            tools: Vec::new(),
            workers: BTreeMap::new(),
            checks: BTreeMap::new(),
            hooks: Vec::new(),
            approver: None,
            storage: None,
            tenant: None,
            sharing: None,
            reads_agent_files: true,
            overrides: Overrides::default(),
            parks: false,
        }
    }

    /// The settings that the host will have.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The folders that the host will have.
    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    /// The environment variables that hold provider keys, which no other program should be given.
    pub fn secret_variables(&self) -> Vec<String> {
        adapters::secret_variables(&self.settings)
    }

    /// Adds a model provider, in place of any of the same name from the settings. It carries its own retries, and
    /// `[models]` can give its prices.
    pub fn provider(mut self, endpoint: Endpoint) -> Self {
        self.models.endpoints.push(endpoint);
        self
    }

    /// Gives a provider its key: a vendor such as `anthropic`, which then needs no table, or one of the settings.
    pub fn api_key(mut self, provider: &str, key: impl Into<String>) -> Self {
        self.models.keys.insert(provider.to_lowercase(), key.into());
        self
    }

    /// Lets providers take keys, addresses and proxies from the process's environment, as the `depute` command does.
    /// Every agent can then use every vendor whose key is there.
    pub fn process_environment(self) -> Self {
        self.environment(|name| std::env::var(name).ok())
    }

    /// Lets providers take keys, addresses and proxies from the variables that `lookup` gives, such as one tenant's
    /// secrets. They then read none of the process's.
    pub fn environment(mut self, lookup: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        self.models.variables = Some(Arc::new(lookup));
        self
    }

    /// Adds an agent, in place of any of the same name from a file.
    pub fn agent(mut self, definition: AgentDefinition) -> Self {
        self.agents.push(definition);
        self
    }

    /// Reads no agent files and no skills, so that only the agents given to [`agent`](Self::agent) exist. The reads that
    /// the repository's settings for other products deny stay denied.
    pub fn without_agent_files(self) -> Self {
        Self { reads_agent_files: false, ..self }
    }

    /// Adds a tool to the ceiling. Name it in `permissions.ask` to have its calls approved.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Adds an agent that runs its own loop, for [`SpawnRequest::external`](crate::SpawnRequest::external). A
    /// definition [that names it](AgentDefinition::with_external) makes it a target.
    pub fn worker(mut self, name: impl Into<String>, worker: Arc<dyn Worker>) -> Self {
        self.workers.insert(name.into(), worker);
        self
    }

    /// Adds a check that is a Rust function. A definition or a request names it with
    /// [`Check::function`](depute_config::verification::Check::function).
    pub fn check(mut self, name: impl Into<String>, function: impl CheckFunction + 'static) -> Self {
        self.checks.insert(name.into(), Arc::new(function));
        self
    }

    /// Adds a hook, which binds every agent of every run. Hooks run in the order in which they were added, and before
    /// the commands of `[hooks]`.
    pub fn hook(mut self, hook: impl Hook + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Sets who answers asks. With one, `permissions.ask` defaults to `write`, `shell`, and the connectors' tools
    /// that do not declare that they only read.
    pub fn approver(self, approver: Arc<dyn Approver>) -> Self {
        Self { approver: Some(approver), ..self }
    }

    /// Lets asks wait in the journal, in place of going to an approver. A run in which nothing else can go on ends as
    /// `awaiting_approval` and holds nothing; [`Host::decide`] and [`Job::Resume`](crate::Job::Resume) take it further.
    /// `permissions.ask` has the same default as with an approver.
    pub fn park_approvals(self) -> Self {
        Self { parks: true, ..self }
    }

    /// Lays one command's changes over the settings. Each run stores them, so that a resume keeps them. Call it once.
    pub fn overrides(mut self, overrides: Overrides) -> Self {
        overrides.apply_to(&mut self.settings);
        Self { overrides, ..self }
    }

    /// Keeps runs here, in place of the SQLite journal.
    pub fn storage(self, storage: impl Into<Storage>) -> Self {
        Self { storage: Some(storage.into()), ..self }
    }

    /// Says whose all its runs are. It reaches no others, and its `[allowance]` is for this tenant's alone.
    pub fn tenant(self, tenant: impl Into<Tenant>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Makes this host a [`tenant`](Self::tenant) of `other`, with a workspace, agents, tools, providers, ceiling and
    /// budget of its own. If it names no tenant, its workspace does. Tenants that need none of these need no host of
    /// their own either: see [`Host::with`].
    ///
    /// It is bound by that one's `[agents]` limits, allowance and hooks, and by the limits of any provider of the same
    /// name. Its own stricter limits hold as well. It uses that one's journal, unless its own is off or it has a
    /// [`storage`](Self::storage). [`build`](Self::build) fails if a setting of either could not be kept.
    pub fn sharing(self, other: &Host) -> Self {
        Self { sharing: Some(Sharing::TenantOf(other.clone())), ..self }
    }

    /// Shares the slots, `[agents]` limits, journal and providers' limits of `other` as [`sharing`](Self::sharing) does, but
    /// for the same owner, as with one user's projects. It has that one's tenant, if any, so either can take up a run
    /// of its own workspace. Only its own hooks and allowance bind it. To shut one down stops the runs of both.
    pub fn beside(self, other: &Host) -> Self {
        Self { sharing: Some(Sharing::Beside(other.clone())), ..self }
    }

    /// Reads the agent files and wires everything. No provider, connector or journal is opened until it is needed.
    pub fn build(self) -> Result<Host, Error> {
        let Self { settings, paths, approver, .. } = self;
        let providers = self.models.registry(&settings, &paths)?;

        let mut baseline =
            vec![ToolRule::named(group::READ), ToolRule::named(group::SKILL), ToolRule::named(READING_CONNECTOR_TOOLS)];
        baseline.extend(self.tools.iter().map(|tool| ToolRule::named(tool.spec.name())));
        let built_in = BuiltIn::new(&settings, &paths);
        let tools = toolbox_of(built_in.tools().into_iter().chain(self.tools))?;

        misspellings::check_permissions(&settings, &tools.specs)?;
        let fault_of_rule = |rule: &ToolRule| misspellings::fault_of_rule(rule, &settings, &tools.specs);

        let mut identity = Identity::default();
        identity.tenant = self.tenant;
        let mut parts = Parts {
            command_hooks: CommandHooks::new(&settings, &paths, &fault_of_rule, adapters::secret_variables(&settings))?,
            connectors: Connectors::new(&settings, &paths),
            isolation: adapters::isolation(&settings, &paths),
            definitions: Arc::default(),
            diagnostics: Vec::new(),
            untrusted_mcp_files: Vec::new(),
            own_agents: self.agents,
            reads_agent_files: self.reads_agent_files,
            overrides: self.overrides,
            parks: self.parks,
            workers: self.workers,
            checks: self.checks,
            hooks: self.hooks,
            built_in,
            identity,
            quotas: Vec::new(),
            data: Data::default(),
            streams_workers: false,
            owns_connectors: true,
            approver,
            settings,
            paths,
            providers,
            baseline,
            tools,
        };
        parts.discover();
        misspellings::check_own_agents(&parts)?;
        let manager = match &self.sharing {
            Some(Sharing::Beside(other)) => tenancy::manager_beside(&mut parts, self.storage, other)?,
            Some(Sharing::TenantOf(operator)) => tenancy::shared_manager(&mut parts, self.storage, operator)?,
            None => tenancy::own_manager(&mut parts, self.storage)?,
        };
        Ok(Host { parts: parts.into(), manager })
    }
}

/// Fails at the first tool whose name a model could not call, or is taken.
fn toolbox_of(tools: impl Iterator<Item = Tool>) -> Result<Toolbox, Error> {
    let mut toolbox = Toolbox::default();
    for tool in tools {
        let name = tool.spec.name().to_owned();
        if !ToolSpec::is_legal_name(&name) || is_reserved_name(&name) {
            return Err(Error::ToolName(name));
        }
        let is_new = toolbox.add(tool);
        if !is_new {
            return Err(Error::ToolName(name));
        }
    }
    Ok(toolbox)
}

impl fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuilder").field("paths", &self.paths).finish_non_exhaustive()
    }
}
