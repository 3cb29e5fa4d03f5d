//! The host: settings, definitions, providers and tools around one manager.
//!
//! Every public method is here, and hands its work on. What opens a run is in this module's children. What only reads
//! or checks, as [`Records`] and [`Preparer`] do, knows nothing of a `Host`.

mod builder;
mod jobs;
mod opening;
mod resuming;
#[cfg(feature = "orchestration")]
mod schedules;
mod standby;
mod tenancy;
mod workflows;

use std::{
    fmt::{self, Display},
    sync::Arc,
    time::Duration,
};

use depute_config::{Loader, Paths, Settings};
use depute_definitions::{AgentDefinition, Definitions, Diagnostic};
#[cfg(feature = "orchestration")]
use depute_orchestration::{Plan, Schedule, ScheduledJob};
use depute_subagent::{
    AgentError, Applied, Changes, Feed, Position, Question, Run, RunId, RunReport, RunSummary, StoredRun,
    SubAgentManager, Tenant, Workflow,
    usage::{UsageQuery, UsageRow},
};
use depute_turn_runner::{DelegateRecord, Ruling};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

#[cfg(feature = "orchestration")]
pub use self::schedules::{JobEvent, Timing};
pub use self::{builder::HostBuilder, standby::Standby};
use crate::{
    AgentDescription, Error, Job, JobOptions, Launch, Typed, describe, parts::Parts, preparer::Preparer,
    records::Records, typed::Parser,
};
#[cfg(feature = "orchestration")]
use crate::{plan_survey::PlanSurvey, preview::PlanPreview};

/// Everything that delegation needs, wired from settings. Clones share it all.
#[derive(Clone)]
pub struct Host {
    parts: Arc<Parts>,
    manager: SubAgentManager,
}

/// # Making a host
impl Host {
    /// A host for the current folder, with the settings, keys and agent files that the `depute` command would find there.
    pub fn load() -> Result<Self, Error> {
        let paths = Paths::from_env()?;
        Self::builder(Loader::new(&paths).load()?, paths).process_environment().build()
    }

    /// Starts a host from these settings, to which the builder adds tools, agents, providers and an approver.
    ///
    /// It has only the providers that the settings and the builder name, and reads no variable for them that the
    /// settings do not name. So no agent can spend a key that merely happens to be in the environment.
    pub fn builder(settings: Settings, paths: Paths) -> HostBuilder {
        HostBuilder::new(settings, paths)
    }

    /// This host, with these options on top of any that it has. All else is shared and nothing is read, so a service
    /// can call it for each request.
    ///
    /// It fails if this host is another tenant's already, or if an allowance has no tenant or no journal to count it.
    pub fn with(&self, options: JobOptions) -> Result<Self, Error> {
        tenancy::view_with(self, options)
    }

    /// This host, as one tenant sees it: [`with`](Self::with) only [`JobOptions::tenant`].
    pub fn for_tenant(&self, tenant: impl Into<Tenant>) -> Result<Self, Error> {
        self.with(JobOptions::new().tenant(tenant))
    }
}

/// # Its settings and agents
impl Host {
    /// The settings that the host was built with, with its [`Overrides`](crate::Overrides) laid over them.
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
        self.parts.find(name)
    }

    /// Resolves one agent. It needs no key and sends no request, but starts the connectors that the agent names.
    /// Dropping the future changes nothing else.
    pub async fn describe(&self, name: &str) -> Result<AgentDescription, Error> {
        describe::description(self.preparer(), name).await
    }

    /// What a user should hear when this agent is first used: that its model is not the one it names, and warnings
    /// about its file.
    pub fn warnings_about(&self, name: &str) -> Vec<String> {
        describe::warnings(self.preparer(), name)
    }
}

/// # Running jobs
impl Host {
    /// Does a job to its end: a prompt, a [`SpawnRequest`](crate::SpawnRequest) or any other [`Job`].
    ///
    /// Dropping the future interrupts the run.
    pub async fn run(&self, job: impl Into<Job>) -> Result<RunReport, Error> {
        opening::prepare_when_free(self, job.into()).await?.complete().await
    }

    /// Does a job as [`run`](Self::run) does, for an answer of type `T`. The schema of `T` is given to the lead of a
    /// prompt, or to the agent of a [`SpawnRequest`](crate::SpawnRequest). An answer that does not fit it goes back to
    /// the model with the reason, and so does one that fits but that `T` will not parse.
    ///
    /// Resume such a run through this method too.
    pub async fn run_as<T>(&self, job: impl Into<Job>) -> Result<Typed<T>, Error>
    where
        T: DeserializeOwned + JsonSchema + 'static,
    {
        let parser = Parser::<T>::new()?;
        let job = parser.with_schema(job.into());
        let report = self.changed(|parts| parts.hooks.push(Arc::new(parser))).run(job).await?;
        Ok(Typed::of(report))
    }

    /// Checks a job, starts the connectors that it could need, and opens its run. No model is asked yet, and
    /// dropping the future opens nothing.
    ///
    /// While a run with the same [caller's id](crate::JobOptions::id) is live, this fails with
    /// [`JournalError::Owned`](depute_subagent::JournalError::Owned), where [`run`](Self::run) waits.
    pub async fn prepare(&self, job: impl Into<Job>) -> Result<Launch, Error> {
        jobs::prepare(self, job.into()).await
    }

    /// Checks every agent and starts the connectors that they could need, for a run with this title.
    pub async fn stand_by(&self, title: impl Into<String>) -> Result<Standby, Error> {
        Standby::new(self, title.into()).await
    }

    /// The id that a run of this host has or will get, if its options give it [a caller's id](crate::JobOptions::id).
    pub fn run_id(&self) -> Option<RunId> {
        self.parts.run_id()
    }

    /// Runs `body` as the workflow `name`. If this workspace has an unfinished run of that name, as after a crash, that
    /// run goes on: `body` runs again from its start, and the steps that had finished are read back. With a
    /// [caller's id](crate::JobOptions::id) it is the run of that id, finished or not.
    ///
    /// `Ok` completes the run, and its value is the output: a string as it is, anything else as JSON. `Err` fails the
    /// run, unless that is being interrupted, drained or parked, in which case it stays unfinished. So pass a
    /// [`WorkflowError`](crate::WorkflowError) on with `?`.
    ///
    /// It fails if another call or process is running that run. Dropping the future interrupts the run.
    pub async fn workflow<T: Serialize, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        name: &str,
        body: impl FnOnce(Workflow) -> F,
    ) -> Result<RunReport, Error> {
        workflows::run(self, name, body).await
    }

    /// Takes up the latest run of the workflow `name` again, finished or not. What had completed is read back, and what
    /// had ended otherwise is [tried again](Workflow::retrying). In all else it is as [`workflow`](Self::workflow).
    pub async fn retry_workflow<T: Serialize, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        name: &str,
        body: impl FnOnce(Workflow) -> F,
    ) -> Result<RunReport, Error> {
        workflows::retry(self, name, body).await
    }

    /// What a plan's tasks are and what they may use. It fails where running the plan would, but for a refusal, which
    /// is part of the preview. It sends no request and records nothing, but starts the connectors that the agents name.
    #[cfg(feature = "orchestration")]
    pub async fn preview_plan(&self, plan: &Plan) -> Result<PlanPreview, Error> {
        PlanSurvey::new(self.preparer(), plan).preview().await
    }

    /// Checks a schedule's agents and their models, and then fires its jobs. Each firing is a run with its own budget.
    ///
    /// A job that the gate refuses fires no more, and this returns when no job is left. Dropping the future interrupts
    /// the firings that are under way.
    #[cfg(feature = "orchestration")]
    pub async fn keep_schedule(
        &self,
        schedule: &Schedule,
        timing: Timing,
        observe: impl Fn(&ScheduledJob, JobEvent<'_>),
    ) -> Result<(), Error> {
        schedules::keep(self, schedule, timing, observe).await
    }
}

/// # Recorded runs
impl Host {
    /// A recorded run by any unique prefix of its id, or else this workspace's latest. It only reads.
    pub async fn stored_run(&self, id: Option<&str>) -> Result<StoredRun, Error> {
        self.records().named_or_latest(id).await
    }

    /// The run that [`Job::Resume`] would take with this id. It only reads.
    pub async fn run_to_resume(&self, id: Option<&str>) -> Result<StoredRun, Error> {
        self.records().to_resume(id).await
    }

    /// This workspace's latest runs, at most `limit`, the one that began last first. A damaged run is passed over with
    /// a warning. It only reads.
    pub async fn runs(&self, limit: usize) -> Result<Vec<RunSummary>, Error> {
        self.records().summaries(limit).await
    }

    /// Every run within reach that is live, parked or interrupted, in any workspace, the one that began last first. A
    /// damaged run is passed over with a warning. It only reads.
    pub async fn unfinished_runs(&self) -> Result<Vec<RunSummary>, Error> {
        self.records().unfinished_anywhere().await
    }

    /// The sub-agents of this folder's latest run and of its other live ones, and then those of any earlier run whose
    /// changes wait in a worktree. Without a journal, only those of the live runs.
    pub async fn recent_agents(&self) -> Result<Vec<DelegateRecord>, Error> {
        self.records().recent_agents().await
    }

    /// A run's events after a position, as [`SubAgentManager::follow`] gives them.
    pub async fn follow(&self, run: RunId, after: Option<Position>) -> Result<Feed, Error> {
        Ok(self.manager.follow(run, after).await?)
    }

    /// What the runs within reach have spent, live and deleted ones included. It only reads.
    pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<UsageRow>, Error> {
        Ok(self.manager.usage(query).await?)
    }

    /// Removes a run for good, as [`SubAgentManager::delete_run`] does.
    pub async fn delete_run(&self, run: RunId) -> Result<(), Error> {
        Ok(self.manager.delete_run(run).await?)
    }

    /// Removes a tenant's runs and spending for good, as
    /// [`SubAgentManager::delete_tenant`] does.
    pub async fn delete_tenant(&self, tenant: impl Into<Tenant>) -> Result<usize, Error> {
        Ok(self.manager.delete_tenant(&tenant.into()).await?)
    }
}

/// # Approvals and worktrees
impl Host {
    /// The calls that wait for approval in this workspace's runs, live or parked, oldest run first. It only reads.
    pub async fn questions(&self) -> Result<Vec<Question>, Error> {
        self.records().questions().await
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

    /// Acts on the run that has `agent`. If that run had to be reopened, it is closed again.
    async fn in_run_of<T>(
        &self,
        agent: &str,
        act: impl AsyncFnOnce(&Run) -> Result<T, AgentError>,
    ) -> Result<T, Error> {
        let (run, is_reopened) = self.manager.run_of(agent, self.manager.defaults().clone()).await?;
        let result = act(&run).await;
        if is_reopened {
            run.finish().await;
        }
        Ok(result?)
    }
}

/// # Stopping
impl Host {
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
}

impl Host {
    /// A host that shares all of this one's runs, providers and tools, with some of its parts changed.
    pub(crate) fn changed(&self, change: impl FnOnce(&mut Parts)) -> Self {
        let mut parts = Parts::clone(&self.parts);
        change(&mut parts);
        Self { manager: self.manager.with_defaults(parts.options(parts.tools.clone())), parts: parts.into() }
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.parts
    }

    pub(crate) fn preparer(&self) -> Preparer<'_> {
        Preparer::new(&self.parts, &self.manager)
    }

    pub(crate) fn records(&self) -> Records<'_> {
        Records::new(&self.manager, &self.parts.paths.workspace)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("paths", self.paths()).finish_non_exhaustive()
    }
}
