//! The host: settings, definitions, providers and tools around one manager.

use std::{collections::BTreeMap, fmt, sync::Arc};

use depute_config::{Access, Loader, Paths, Settings, ToolRule, ToolRules};
use depute_control_plane::{Resolver, find_definition};
use depute_definitions::{AgentDefinition, Definitions, Diagnostic, Severity};
use depute_llm::ProviderRegistry;
use depute_subagent::{
    AgentError, Applied, Changes, Isolation, Run, RunOptions, RunQuery, RunReport, StoredRun, SubAgentManager, Worker,
};
use depute_turn_runner::Approver;
use futures_util::future::join_all;

use crate::{Error, HostBuilder, Job, Notice, adapters::Connectors, toolbox::Toolbox};

/// The group of the connectors' tools that declare that they only read, which the ceiling holds without being asked to.
/// No tool's name and no typed rule can have its parentheses.
pub(crate) const READING_CONNECTOR_TOOLS: &str = "mcp__(read-only)";

/// Everything that delegation needs, wired from settings. Clones share it all.
#[derive(Clone)]
pub struct Host {
    pub(crate) parts: Arc<Parts>,
    pub(crate) manager: SubAgentManager,
}

pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) paths: Paths,
    pub(crate) definitions: Arc<Definitions>,
    pub(crate) diagnostics: Vec<Diagnostic>,
    pub(crate) providers: ProviderRegistry,
    /// All but the connectors'.
    pub(crate) tools: Toolbox,
    /// What the ceiling holds without being asked to.
    pub(crate) baseline: Vec<ToolRule>,
    pub(crate) connectors: Connectors,
    pub(crate) isolation: Option<Arc<dyn Isolation>>,
    pub(crate) workers: BTreeMap<String, Arc<dyn Worker>>,
}

impl Host {
    /// A host for the current folder, with the settings and agent files that the `depute` command would find there.
    pub fn load() -> Result<Self, Error> {
        let paths = Paths::from_env()?;
        Self::builder(Loader::new(&paths).load()?, paths).build()
    }

    /// Starts a host from these settings, to which the builder adds tools, agents, providers and an approver.
    pub fn builder(settings: Settings, paths: Paths) -> HostBuilder {
        HostBuilder::new(settings, paths)
    }

    /// Does a job to its end: a prompt, a [`SpawnRequest`](crate::SpawnRequest) or any other [`Job`].
    ///
    /// Dropping the future interrupts the run.
    pub async fn run(&self, job: impl Into<Job>) -> Result<RunReport, Error> {
        self.prepare(job).await?.complete().await
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.parts.settings
    }

    /// Its folders.
    pub fn paths(&self) -> &Paths {
        &self.parts.paths
    }

    /// Its agents.
    pub fn definitions(&self) -> &Definitions {
        &self.parts.definitions
    }

    /// All that was found wrong with the agent files.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.parts.diagnostics
    }

    /// Its manager, which gives the status of an agent, cancels it, and streams the runs' events.
    pub fn manager(&self) -> &SubAgentManager {
        &self.manager
    }

    /// The definition with this id or trailing name.
    pub fn find(&self, name: &str) -> Result<&Arc<AgentDefinition>, Error> {
        let broken =
            self.diagnostics().iter().find(|it| it.severity == Severity::Error && it.agent.as_deref() == Some(name));
        find_definition(self.definitions(), name).map_err(|error| Error::UnknownAgent {
            name: name.to_owned(),
            why: broken.map_or_else(|| format!("{error} (`depute agent list` shows them all)"), ToString::to_string),
        })
    }

    /// A recorded run by any unique prefix of its id, or else this workspace's latest. It only reads.
    pub async fn stored_run(&self, id: Option<&str>) -> Result<StoredRun, Error> {
        let id = match id {
            Some(prefix) => self.manager.find_run(prefix).await?,
            None => {
                let latest = self.manager.find_runs(RunQuery::Workspace(&self.paths().workspace), 1).await?;
                *latest.first().ok_or(Error::NoRun)?
            }
        };
        Ok(self.manager.inspect(id).await?)
    }

    /// What a sub-agent has changed in its worktree, whichever process ran it. Dropping the future changes nothing.
    pub async fn diff(&self, agent: &str) -> Result<Changes, Error> {
        Ok(self.manager.diff(agent).await?)
    }

    /// Merges a stopped sub-agent's worktree into its parent's folder. A merge that has begun goes on if the future is
    /// dropped.
    pub async fn apply(&self, agent: &str) -> Result<Applied, Error> {
        self.in_run_of(agent, async |run| run.apply(agent).await).await
    }

    /// Drops a stopped sub-agent's worktree, with its changes. That goes on if the future is dropped.
    pub async fn discard(&self, agent: &str) -> Result<(), Error> {
        self.in_run_of(agent, async |run| run.discard(agent).await).await
    }

    /// Interrupts the runs that its manager reaches, waits until they are recorded, and ends the connectors.
    pub async fn shutdown(&self) {
        self.manager.shutdown().await;
        self.parts.connectors.shutdown().await;
    }

    async fn in_run_of<T>(
        &self,
        agent: &str,
        act: impl AsyncFnOnce(&Run) -> Result<T, AgentError>,
    ) -> Result<T, Error> {
        let (run, is_reopened) = self.manager.run_of(agent, self.plain_options().clone()).await?;
        let result = act(&run).await;
        if is_reopened {
            run.finish().await;
        }
        Ok(result?)
    }

    /// The options of a run that needs no connector.
    pub(crate) fn plain_options(&self) -> &RunOptions {
        self.manager.defaults()
    }

    /// The options of a run in which these agents could take part. It starts the connectors that they could reach;
    /// one that is broken gives a notice and no tools.
    pub(crate) async fn options_for(&self, agents: &[Arc<AgentDefinition>]) -> (RunOptions, Vec<Notice>) {
        let (parts, plain) = (&self.parts, self.plain_options());
        let can_ask = plain.approver.is_some();
        let is_needed = |name: &&String| {
            // Which of its tools only read is not known until it runs.
            let group = connector_group(name);
            let ceiling = parts.settings.permissions.ceiling([group.clone()], can_ask);
            ceiling.may_reach(group.name()) && agents.iter().any(|agent| parts.may_reach(agent, group.name()))
        };
        let mut needed = parts.settings.connectors.keys().filter(is_needed).peekable();
        if needed.peek().is_none() {
            return (plain.clone(), Vec::new());
        }
        let (mut tools, mut notices) = (parts.tools.clone(), Vec::new());
        let mut acting = Vec::new();
        for (name, listing) in join_all(needed.map(async |name| (name, parts.connectors.tools(name).await))).await {
            match listing {
                Ok(listed) => {
                    for mut tool in listed {
                        if tool.spec.is_read_only() {
                            tool.spec = tool.spec.in_group(READING_CONNECTOR_TOOLS);
                        } else {
                            acting.push((name.as_str(), tool.spec.clone()));
                        }
                        tools.add(tool);
                    }
                }
                Err(why) => notices.push(Notice::ConnectorDown { name: name.clone(), why }),
            }
        }
        let options = parts.options(tools, plain.approver.clone());
        notices.extend(self.ungranted_connectors(&acting, &options.resolver, agents));
        (options, notices)
    }
}

impl Parts {
    pub(crate) fn options(&self, tools: Toolbox, approver: Option<Arc<dyn Approver>>) -> RunOptions {
        let (settings, can_ask) = (&self.settings, approver.is_some());
        let resolver = Resolver::new(self.definitions.clone(), self.providers.clone(), settings.agents.clone())
            .with_ceiling(tools.specs.clone(), &self.ceiling(can_ask), settings.permissions.mode, can_ask);
        let mut options = RunOptions::new(resolver, Arc::new(tools), self.paths.workspace.as_path());
        (options.budget, options.approver) = (settings.budget, approver);
        options.user_home = self.paths.user_home.as_deref().map(Arc::from);
        (options.isolation, options.workers) = (self.isolation.clone(), self.workers.clone());
        options
    }

    fn ceiling(&self, can_ask: bool) -> ToolRules {
        let permissions = &self.settings.permissions;
        // They follow the baseline, so that only the tools that act are asked about.
        let asks_by_default = can_ask && permissions.ask.is_none();
        let connectors = self.settings.connectors.keys().filter(|_| asks_by_default).map(|name| connector_group(name));
        permissions.ceiling(self.baseline.iter().cloned(), can_ask).then(Access::Ask, connectors)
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

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("paths", self.paths()).finish_non_exhaustive()
    }
}
