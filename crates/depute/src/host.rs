//! The host: settings, definitions, providers and tools around one manager.

use std::{fmt, sync::Arc, time::Duration};

use depute_config::{Paths, Settings};
use depute_control_plane::find_definition;
use depute_definitions::{AgentDefinition, Definitions, Diagnostic, Severity};
use depute_subagent::{
    AgentError, Applied, Changes, JournalError, Question, Run, RunId, RunOptions, RunQuery, RunSummary, StoredRun,
    SubAgentManager, journal::RunFilter,
};
use depute_turn_runner::Ruling;
use futures_util::future::join_all;

use crate::{
    DelegateRecord, Error, Notice, Overrides,
    briefing::{ServerInstructions, with_instructions},
    parts::{Parts, READING_CONNECTOR_TOOLS, connector_group},
    survey::Survey,
};

/// How many of a folder's unfinished runs are looked at for a live owner.
const LIVE_RUNS: usize = 16;

/// Everything that delegation needs, wired from settings. Clones share it all.
#[derive(Clone)]
pub struct Host {
    pub(crate) parts: Arc<Parts>,
    pub(crate) manager: SubAgentManager,
}

impl Host {
    /// The settings that the host was built with, with its [`Overrides`] laid over them.
    pub fn settings(&self) -> &Settings {
        &self.parts.settings
    }

    /// The workspace in which agents work, and the folder in which Depute keeps its own files.
    pub fn paths(&self) -> &Paths {
        &self.parts.paths
    }

    /// The agents that can be started: those from files, those defined in code, and the built-in ones.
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

    /// This workspace's latest runs, at most `limit`, the one that began last first. A damaged run is passed over with
    /// a warning. It only reads.
    pub async fn runs(&self, limit: usize) -> Result<Vec<RunSummary>, Error> {
        self.read_runs(RunQuery::Workspace(&self.paths().workspace), limit, |run| run.summary()).await
    }

    /// The sub-agents of this folder's latest run and of its other live ones, and then those of any earlier run whose
    /// changes wait in a worktree. Without a journal, only those of the live runs.
    pub async fn recent_agents(&self) -> Result<Vec<DelegateRecord>, Error> {
        let (manager, workspace) = (self.manager(), &self.paths().workspace);
        let latest = match manager.find_runs(RunQuery::Workspace(workspace), 1).await {
            Err(AgentError::NoJournal) => return Ok(manager.list()),
            latest => latest?,
        };
        let others = manager.find_runs(RunQuery::Unfinished(workspace), LIVE_RUNS).await?;
        let mut agents = Vec::new();
        let mut shown = Vec::new();
        for &run in latest.iter().chain(others.iter().filter(|run| !latest.contains(run))) {
            if latest.contains(&run) || manager.is_owned(run).await? {
                agents.extend(manager.inspect(run).await?.report.delegations);
                shown.push(run);
            }
        }
        agents.extend(manager.unapplied(workspace, &shown).await?);
        Ok(agents)
    }

    /// The calls that wait for approval in this workspace's runs, live or parked, oldest run first. It only reads.
    pub async fn questions(&self) -> Result<Vec<Question>, Error> {
        match self.read_runs(RunQuery::Unfinished(&self.paths().workspace), usize::MAX, |run| run.questions).await {
            Err(Error::Agent(AgentError::NoJournal)) => {
                Ok(self.manager.runs().iter().flat_map(Run::questions).collect())
            }
            found => Ok(found?.into_iter().rev().flatten().collect()),
        }
    }

    /// Decides an open question, as [`SubAgentManager::decide`] does. Dropping the future does not take that back.
    pub async fn decide(&self, question: &str, ruling: impl Into<Ruling>) -> Result<Question, Error> {
        Ok(self.manager.decide(question, ruling).await?)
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
        self.end_connectors().await;
    }

    /// Ends its connectors for good, and leaves all runs alone. Dropping the future does not take that back.
    pub async fn end_connectors(&self) {
        if self.parts.owns_connectors {
            self.parts.connectors.shutdown().await;
        }
    }

    /// Shuts down gently: requests and side effects that are under way get `grace` to finish, and no new one starts.
    /// Then it does what [`shutdown`](Self::shutdown) does.
    /// Dropping the future does not take that back.
    pub async fn drain(&self, grace: Duration) {
        self.manager.drain(grace).await;
        self.shutdown().await;
    }

    /// What `read` takes from each of the recorded runs that match. Only one run is held at a time.
    pub(crate) async fn read_runs<T>(
        &self,
        query: impl Into<RunFilter>,
        limit: usize,
        read: impl Fn(StoredRun) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut found = Vec::new();
        for run in self.manager.find_runs(query, limit).await? {
            found.extend(self.read_run(run).await?.map(&read));
        }
        Ok(found)
    }

    /// A run that was just found, unless it has been pruned since, or is damaged.
    pub(crate) async fn read_run(&self, run: RunId) -> Result<Option<StoredRun>, Error> {
        match self.manager.inspect(run).await {
            Err(AgentError::NotFound(_)) => Ok(None),
            Err(AgentError::Journal(error @ JournalError::Damaged(_))) => {
                tracing::warn!(%error, "run {run} is left out");
                Ok(None)
            }
            stored => Ok(Some(stored?)),
        }
    }

    /// A host that shares all of this one's runs, providers and tools, with some of its parts changed.
    pub(crate) fn changed(&self, change: impl FnOnce(&mut Parts)) -> Self {
        let mut parts = Parts::clone(&self.parts);
        change(&mut parts);
        Self { manager: self.manager.with_defaults(parts.options(parts.tools.clone())), parts: parts.into() }
    }

    /// The host that goes on with `run`: this one, with the overrides of the run's own command.
    pub(crate) fn resuming(&self, run: &StoredRun) -> Result<Self, Error> {
        let kept = Overrides::of(run)?.kept_under(&self.parts.overrides, self.settings());
        Ok(self.changed(|parts| {
            parts.lay_over(&kept);
            // With nobody to ask, the calls that were waiting would otherwise lose their tools.
            parts.parks |= parts.approver.is_none() && (run.header.terms.parks || run.has_pending_approvals());
        }))
    }

    /// Acts on the run that has `agent`. If that run had to be reopened, it is closed again.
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

    pub(crate) fn survey(&self) -> Survey<'_> {
        Survey::new(&self.parts)
    }

    /// The options of a run that needs no connector.
    pub(crate) fn plain_options(&self) -> &RunOptions {
        self.manager.defaults()
    }

    /// The options of a run in which these agents could take part. It starts the connectors that they could reach;
    /// one that is broken gives a notice and no tools.
    pub(crate) async fn options_for(&self, agents: &[Arc<AgentDefinition>]) -> (RunOptions, Vec<Notice>) {
        let parts = &self.parts;
        let needed: Vec<_> =
            parts.settings.connectors.keys().filter(|name| parts.needs_connector(name, agents)).collect();
        if needed.is_empty() {
            return (self.plain_options().clone(), Vec::new());
        }
        let listings = join_all(needed.into_iter().map(async |name| (name, parts.connectors.tools(name).await))).await;

        let mut tools = parts.tools.clone();
        let mut notices = Vec::new();
        let mut instructions = Vec::new();
        // The tools that do not declare that they only read, each with its connector.
        let mut acting = Vec::new();
        for (name, listing) in listings {
            let listed = match listing {
                Ok(listed) => listed,
                Err(why) => {
                    notices.push(Notice::ConnectorDown { name: name.clone(), why });
                    continue;
                }
            };
            if let Some(text) = parts.connectors.instructions(name) {
                instructions.push(ServerInstructions { group: connector_group(name).name().to_owned(), text });
            }
            for mut tool in listed {
                if tool.spec.is_read_only() {
                    tool.spec = tool.spec.in_group(READING_CONNECTOR_TOOLS);
                } else {
                    acting.push((name.as_str(), tool.spec.clone()));
                }
                tools.add(tool);
            }
        }
        let mut options = parts.options(tools);
        options.briefer = options.briefer.map(|briefer| with_instructions(briefer, instructions));
        notices.extend(self.survey().ungranted_connectors(&acting, &options.resolver, agents));
        (options, notices)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("paths", self.paths()).finish_non_exhaustive()
    }
}
