//! The things that a host can be asked to do, each as one run.

use std::sync::Arc;

use depute_config::SpawnOrigin;
use depute_control_plane::{ModelError, ResolvedAgent};
use depute_definitions::{AgentDefinition, Restriction};
use depute_llm::{Attachment, Content};
use depute_subagent::{
    AgentError, JournalError, Lead, Record, RunOptions, RunQuery, RunReport, SpawnRequest, StoredRun,
};
use depute_turn_runner::ResultSchema;

use crate::{Error, Host, Launch, Notice, launch::Kickoff};

/// What one run is for. Text converts to a [`Prompt`], and that or a [`SpawnRequest`] to a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "there is one for each run")]
pub enum Job {
    /// A lead answers a prompt.
    Prompt(Prompt),
    /// A new run that starts from a copy of a conversation: see [`Run::conversation`](crate::Run::conversation) and
    /// [`Lead::continued`]. To go on in the same run, use a [`Session`](crate::Session).
    Turn(Box<Lead>),
    /// One sub-agent does a task.
    Spawn(SpawnRequest),
    /// A graph of tasks is worked through, or a map.
    #[cfg(feature = "orchestration")]
    Plan(Box<depute_orchestration::Plan>),
    /// A model writes a plan for this goal. The output is the text of a plan file, and no task is run.
    #[cfg(feature = "orchestration")]
    DraftPlan(String),
    /// A run goes on after an interruption. Without an id it is this workspace's latest unfinished run, or else its
    /// latest, whose report is then read back.
    Resume(Option<String>),
    /// As `Resume`, and the tasks of a plan or a map, or the agent of a [`Spawn`](Self::Spawn), are tried again if they
    /// had ended without completing. Without an id it is this workspace's latest run.
    Retry(Option<String>),
    /// A stopped sub-agent goes on.
    ResumeAgent {
        /// The agent, by any unique prefix of its id.
        id: String,
        /// What to tell it.
        prompt: Option<String>,
        /// Who asks.
        origin: SpawnOrigin,
    },
    /// Nothing starts by itself: the host drives the run, which has this title, through [`Launch::run`].
    Open(String),
}

/// A prompt for a lead.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// What the user asks.
    pub text: String,
    /// The definition that leads. Unset, the built-in lead does.
    pub agent: Option<String>,
    /// What the answer must fit, in place of any schema that the definition has.
    pub result_schema: Option<ResultSchema>,
    /// The images and documents beside the text.
    pub attachments: Vec<Attachment>,
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<&String> for Prompt {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl<P: Into<Prompt>> From<P> for Job {
    fn from(prompt: P) -> Self {
        Self::Prompt(prompt.into())
    }
}

impl From<SpawnRequest> for Job {
    fn from(request: SpawnRequest) -> Self {
        Self::Spawn(request)
    }
}

/// How many of a folder's unfinished runs are looked at for one that can be resumed.
const RESUME_CANDIDATES: usize = 16;

/// The key under which a run's program holds the name of a host's workflow.
pub(crate) const WORKFLOW: &str = "workflow";

/// The name of the host's workflow that a run belongs to, if it does.
pub(crate) fn workflow_of(run: &StoredRun) -> Option<&str> {
    run.header.program.as_ref()?.get(WORKFLOW)?.as_str()
}

/// What a run needs, once its agents have been looked over.
pub(crate) struct Prepared {
    pub(crate) options: RunOptions,
    pub(crate) notices: Vec<Notice>,
}

impl Host {
    /// Does a job to its end: a prompt, a [`SpawnRequest`] or any other [`Job`].
    ///
    /// Dropping the future interrupts the run.
    pub async fn run(&self, job: impl Into<Job>) -> Result<RunReport, Error> {
        self.prepare_when_free(job.into()).await?.complete().await
    }

    /// Checks a job, starts the connectors that it could need, and opens its run. No model is asked yet, and
    /// dropping the future opens nothing.
    ///
    /// While a run with the same [caller's id](crate::JobOptions::id) is live, this fails with
    /// [`JournalError::Owned`], where [`run`](Self::run) waits.
    pub async fn prepare(&self, job: impl Into<Job>) -> Result<Launch, Error> {
        self.check_ready()?;
        match job.into() {
            Job::Prompt(prompt) => self.prepare_prompt(prompt).await,
            Job::Turn(lead) => {
                let definition = Arc::new(lead.agent().definition.clone());
                let (prepared, _) = self.prepare_lead(&definition).await?;
                let title = lead.prompt().to_owned();
                self.open(prepared, &title, Some(Kickoff::Lead(lead))).await
            }
            Job::Spawn(request) => {
                let mut prepared = self.prepare_spawn(&request).await?;
                // Only a run with a caller's id is ever compared with a second job.
                prepared.options.job_details = self.run_id().map(|_| request.details()).unwrap_or_default();
                self.open(prepared, &request.to_string(), Some(Kickoff::Spawn(request.into()))).await
            }
            #[cfg(feature = "orchestration")]
            Job::Plan(plan) => self.prepare_plan(*plan).await,
            #[cfg(feature = "orchestration")]
            Job::DraftPlan(goal) => self.prepare_draft(&goal).await,
            Job::Open(title) => {
                let prepared = self.prepare_workers(self.definitions().iter().cloned()).await?;
                self.open_for_host(prepared, &title).await
            }
            Job::Resume(id) => self.resume(self.run_to_resume(id.as_deref()).await?, false).await,
            Job::Retry(id) => self.resume(self.stored_run(id.as_deref()).await?, true).await,
            Job::ResumeAgent { id, prompt, origin } => self.prepare_agent_resume(id, prompt, origin).await,
        }
    }

    async fn prepare_prompt(&self, prompt: Prompt) -> Result<Launch, Error> {
        let Prompt { text, agent, result_schema, attachments } = prompt;
        let definition = match agent {
            Some(name) => self.find(&name)?.clone(),
            None => AgentDefinition::built_in_lead().into(),
        };
        let (mut prepared, agent) = self.prepare_lead(&definition).await?;
        let hashes: Vec<_> = attachments.iter().map(|attachment| attachment.hash()).collect();
        prepared.options.job_details = serde_json::json!([definition.name, hashes]);
        let result_schema = result_schema.or(agent.result_schema().transpose()?);
        let content = attachments.into_iter().fold(Content::from(&text), Content::with);
        let lead = Lead::new(&agent, content, result_schema);
        self.open(prepared, &text, Some(Kickoff::Lead(lead.into()))).await
    }

    async fn prepare_agent_resume(
        &self,
        id: String,
        prompt: Option<String>,
        origin: SpawnOrigin,
    ) -> Result<Launch, Error> {
        let Prepared { options, notices } = match self.manager.stored_agent(&id).await {
            // Unfinished work goes on under its run's own terms. Anything else is a new command.
            Ok((stored, agent)) if agent.status.is_resumable() => {
                self.resuming(&stored)?.prepare_stored(&stored, []).await?
            }
            Ok((stored, _)) => self.prepare_stored(&stored, []).await?,
            Err(AgentError::NoJournal) => Prepared { options: self.plain_options().clone(), notices: Vec::new() },
            Err(error) => return Err(error.into()),
        };
        let (run, owns_run) = self.manager.run_of(&id, options).await?;
        let mut launch = Launch::new(run, notices, Some(Kickoff::ResumeAgent { id, prompt, origin }));
        launch.owns_run = owns_run;
        Ok(launch)
    }

    /// Takes a recorded run over. With `retries`, what had ended without completing is tried again.
    pub(crate) async fn resume(&self, stored: StoredRun, retries: bool) -> Result<Launch, Error> {
        if let Some(name) = workflow_of(&stored) {
            return Err(Error::ProgramsRun { run: stored.report.run, name: name.to_owned() });
        }
        let host = self.resuming(&stored)?;
        #[cfg(feature = "orchestration")]
        if let Some((prepared, start)) = host.resume_plan(&stored, retries).await? {
            return host.reopen(prepared, stored, Some(start)).await;
        }
        let prepared = host.prepare_stored(&stored, []).await?;
        host.reopen(prepared, stored, Some(if retries { Kickoff::Retry } else { Kickoff::Continue })).await
    }

    /// Fails if this host can begin no job at all.
    pub(crate) fn check_ready(&self) -> Result<(), Error> {
        if let Some(failure) = self.definitions().restrictions().iter().find_map(Restriction::failure) {
            return Err(Error::UnreadableRestrictions(failure.clone().into()));
        }
        Ok(())
    }

    /// Fails unless this host may continue the run. Another would give it other providers, hooks and data.
    pub(crate) fn check_own(&self, stored: &StoredRun) -> Result<(), Error> {
        if let Some(tenant) = &stored.header.identity.tenant
            && Some(tenant) != self.manager.tenant()
        {
            return Err(Error::OtherTenant { run: stored.report.run, tenant: tenant.clone() });
        }
        if stored.header.workspace != self.paths().workspace {
            return Err(Error::OtherWorkspace { run: stored.report.run, workspace: stored.header.workspace.clone() });
        }
        Ok(())
    }

    /// Starts a new run, or takes up the one that already has the caller's id.
    pub(crate) async fn open(&self, prepared: Prepared, title: &str, start: Option<Kickoff>) -> Result<Launch, Error> {
        let Prepared { mut options, notices } = prepared;
        options.title = title.to_owned();
        // Without a caller's id no run can have been started already, so the options need no copy.
        let spare_options = self.run_id().map(|_| options.clone());
        match (self.manager.start_run(options).await, spare_options) {
            (Err(JournalError::AlreadyStarted(id)), Some(options)) => {
                Box::pin(self.repeat(id, Prepared { options, notices }, start)).await
            }
            (run, _) => Ok(Launch::new(run?, notices, start)),
        }
    }

    /// Starts a run that the host's own model loop leads.
    pub(crate) async fn open_for_host(&self, prepared: Prepared, title: &str) -> Result<Launch, Error> {
        let launch = self.open(prepared, title, None).await?;
        launch.run().lead_by_host();
        Ok(launch)
    }

    pub(crate) async fn reopen(
        &self,
        prepared: Prepared,
        stored: StoredRun,
        start: Option<Kickoff>,
    ) -> Result<Launch, Error> {
        let id = stored.report.run;
        // The manager reads the run again, and a large one should not be held twice.
        drop(stored);
        Ok(Launch::new(self.manager.reopen_run(id, prepared.options).await?, prepared.notices, start))
    }

    /// Prepares a run that `definition` leads, and resolves that lead.
    pub(crate) async fn prepare_lead(
        &self,
        definition: &Arc<AgentDefinition>,
    ) -> Result<(Prepared, ResolvedAgent), Error> {
        // A missing model is reported before any connector starts.
        Error::unless_it_can_lead(&self.plain_options().resolver.resolve(definition, None)?)?;
        let agents = self.reachable([definition.clone()], 0);
        let (options, mut notices) = self.options_for(&agents).await;
        let lead = options.resolver.resolve(definition, None)?;
        // A schema that cannot be used fails the job now, before anything is spent.
        lead.result_schema().transpose()?;
        notices.extend(self.survey().agents(&options.resolver, &agents, Some(&lead))?);
        let handoffs = definition.can_handoff_to.iter().filter_map(|name| self.find(name).ok());
        let verified = handoffs.filter(|it| it.verification.needs_sub_agent());
        notices.extend(verified.map(|it| Notice::NoHandoff(it.name.clone())));
        Ok((Prepared { options, notices }, lead))
    }

    /// Prepares a run without a lead model, in which `workers` start at depth 1.
    pub(crate) async fn prepare_workers(
        &self,
        workers: impl IntoIterator<Item = Arc<AgentDefinition>>,
    ) -> Result<Prepared, Error> {
        let may_start = self.settings().agents.effective_mode().permits_explicit();
        // Under a mode that starts nothing there is nothing to look over: the gate refuses, and records that.
        let agents = if may_start { self.reachable(workers, 1) } else { Vec::new() };
        let (options, mut notices) = self.options_for(&agents).await;
        let first = agents.first().map(|first| options.resolver.resolve(first, None));
        if let Some(Err(error @ ModelError::NotConfigured)) = first {
            return Err(error.into());
        }
        let first = first.and_then(Result::ok);
        notices.extend(self.survey().agents(&options.resolver, &agents, first.as_ref())?);
        Ok(Prepared { options, notices })
    }

    /// Prepares to go on with a recorded run, in which the `unstarted` agents may yet take part.
    pub(crate) async fn prepare_stored(
        &self,
        stored: &StoredRun,
        unstarted: impl IntoIterator<Item = Arc<AgentDefinition>>,
    ) -> Result<Prepared, Error> {
        self.check_own(stored)?;
        let saved = stored.entries.iter().filter_map(|entry| match &entry.record {
            Record::Profile(saved) => Some(Arc::new(saved.definition.clone())),
            _ => None,
        });
        let agents = self.reachable(saved.chain(unstarted), 0);
        let (options, mut notices) = self.options_for(&agents).await;
        let first = agents.first().and_then(|first| options.resolver.resolve(first, None).ok());
        notices.extend(self.survey().agents(&options.resolver, &agents, first.as_ref())?);
        if let Some(old_ceiling) = &stored.header.terms.ceiling {
            notices.extend(Notice::of_lost_tools(old_ceiling, &options.resolver));
        }
        Ok(Prepared { options, notices })
    }

    /// `roots`, which stand at `depth`, and every definition that the gate would let them reach.
    fn reachable(
        &self,
        roots: impl IntoIterator<Item = Arc<AgentDefinition>>,
        depth: u32,
    ) -> Vec<Arc<AgentDefinition>> {
        let config = &self.settings().agents;
        let levels = if config.effective_mode().permits_autonomous() { config.max_spawn_depth } else { 0 };
        let mut roots: Vec<_> = roots.into_iter().collect();
        let candidates: Vec<_> = roots.iter().flat_map(|root| self.candidates(&root.verification)).collect();
        for candidate in candidates {
            if !roots.contains(&candidate) {
                roots.push(candidate);
            }
        }
        self.plain_options().resolver.reachable(roots, levels.saturating_sub(depth))
    }

    /// The run that [`Job::Resume`] would take with this id. It only reads.
    pub async fn run_to_resume(&self, id: Option<&str>) -> Result<StoredRun, Error> {
        let unfinished = match id {
            Some(_) => Vec::new(),
            None => self.manager.find_runs(RunQuery::Unfinished(&self.paths().workspace), RESUME_CANDIDATES).await?,
        };
        for run in unfinished {
            let stored = self.manager.inspect(run).await?;
            if !stored.is_owned && workflow_of(&stored).is_none() && self.check_own(&stored).is_ok() {
                return Ok(stored);
            }
        }
        self.stored_run(id).await
    }
}
