//! What a run is given.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use depute_config::{Budget, DelegationMode, text::digest};
use depute_control_plane::Resolver;
use depute_llm::{Data, ToolExecutor, ToolSpec};
use depute_turn_runner::Approver;

use crate::{
    Isolation, IsolationError, Worker,
    briefer::BrieferFactory,
    check_function::CheckFunction,
    hook::Hook,
    identity::Identity,
    quota::Quota,
    record::{FORMAT, RunHeader, Terms},
};

/// The title by which a test asks for the state after each record, which is too slow to keep for every run.
#[cfg(test)]
pub(crate) const WATCHED: &str = "watched";

/// What one run works with. Runs share nothing but the manager's limits, slots and storage.
#[derive(Clone)]
#[non_exhaustive]
pub struct RunOptions {
    /// Its definitions, providers and ceiling.
    pub resolver: Arc<Resolver>,
    /// Runs the tools that the resolver's ceiling names.
    pub tools: Arc<dyn ToolExecutor>,
    /// The folder that it works in.
    pub workspace: Arc<Path>,
    /// Where `~/` starts in the rules on paths that an agent's `apply` must obey.
    pub user_home: Option<Arc<Path>>,
    /// What it may spend.
    pub budget: Budget,
    /// The allowances that it shares with other runs. They need a journal with [accounts](crate::Journal::accounts).
    pub quotas: Vec<Quota>,
    /// Who may start its sub-agents. Like the limits in its resolver's settings, it can only tighten the manager's.
    pub mode: DelegationMode,
    /// Answers its asks, one at a time.
    pub approver: Option<Arc<dyn Approver>>,
    /// Whether its asks wait in the journal, in place of going to an approver. Once nothing else can go on, the run
    /// ends as `awaiting_approval`. The resolver's ceiling must say that it can ask.
    pub parks: bool,
    /// What the host has laid over its settings for this run. It is only stored, for the host to read when it resumes.
    pub overrides: Option<serde_json::Value>,
    /// Makes its worktrees. Without this, an agent that needs one fails.
    pub isolation: Option<Arc<dyn Isolation>>,
    /// The agents with their own loops that definitions and [`SpawnRequest::external`](crate::SpawnRequest::external) name.
    pub workers: BTreeMap<String, Arc<dyn Worker>>,
    /// The checks that are Rust functions, by the name that a [`Check`](depute_config::verification::Check) gives.
    pub checks: BTreeMap<String, Arc<dyn CheckFunction>>,
    /// Adds to its agents' system prompts. Without this, each has only its definition's instructions.
    pub briefer: Option<BrieferFactory>,
    /// They see, and may refuse or change, what each of its agents does.
    pub hooks: Vec<Arc<dyn Hook>>,
    /// Whose it is, and what its caller calls it. A run that is reopened keeps its own.
    pub identity: Identity,
    /// What its tools and hooks can read with [`Caller::data`](crate::hook::Caller::data).
    pub data: Data,
    /// Whether its sub-agents' text comes as events, as its lead's does.
    pub streams_workers: bool,
    /// A line for people: the prompt or the command.
    pub title: String,
    /// What else tells its job from another under the same caller's id. Only a digest of it is stored.
    pub job_details: serde_json::Value,
    /// What the host would need to continue the run, if the host drives it. Such a run counts as unfinished until
    /// [`Run::conclude`](crate::Run::conclude) is called.
    pub program: Option<serde_json::Value>,
}

impl RunOptions {
    /// A run with the default budget, and no approver, worktrees or external agents.
    pub fn new(
        resolver: impl Into<Arc<Resolver>>,
        tools: Arc<dyn ToolExecutor>,
        workspace: impl Into<Arc<Path>>,
    ) -> Self {
        let resolver = resolver.into();
        Self {
            mode: resolver.config().effective_mode(),
            resolver,
            tools,
            workspace: workspace.into(),
            user_home: std::env::home_dir().map(Arc::from),
            budget: Budget::default(),
            quotas: Vec::new(),
            approver: None,
            parks: false,
            overrides: None,
            isolation: None,
            workers: BTreeMap::new(),
            checks: BTreeMap::new(),
            briefer: None,
            hooks: Vec::new(),
            identity: Identity::default(),
            data: Data::default(),
            streams_workers: false,
            title: String::new(),
            job_details: serde_json::Value::Null,
            program: None,
        }
    }

    /// For a run with a caller's id, a digest of all that says which job it is for.
    pub fn job_digest(&self) -> Option<String> {
        self.identity.caller_id.as_ref()?;
        Some(digest(serde_json::json!([self.title, self.job_details, self.program]).to_string()))
    }

    /// Whether no agent, check or apply of the run could have a side effect. An external agent that is not
    /// [supervised](Worker::is_supervised) counts as having one.
    pub fn only_reads(&self) -> bool {
        self.workers.values().all(|worker| worker.is_supervised())
            && self.resolver.ceiling().tools().iter().all(ToolSpec::is_read_only)
    }

    pub(crate) fn header(&self) -> RunHeader {
        RunHeader {
            workspace: self.workspace.to_path_buf(),
            title: self.title[..self.title.floor_char_boundary(200)].to_owned(),
            identity: self.identity.clone(),
            job_digest: self.job_digest(),
            terms: self.terms(),
            program: self.program.clone(),
            format: Some(FORMAT),
        }
    }

    /// Makes these the options of a later owner of the run with this header.
    pub(crate) fn take_over(&mut self, header: &RunHeader) {
        self.workspace = header.workspace.as_path().into();
        self.identity = header.identity.clone();
        if self.quotas.iter().all(|quota| quota.tenant.is_none()) {
            self.quotas.extend(header.terms.quotas.iter().cloned());
        }
    }

    pub(crate) fn terms(&self) -> Terms {
        Terms {
            budget: self.budget,
            ceiling: Some(self.resolver.ceiling().into()),
            isolation: self.resolver.config().isolation,
            parks: self.parks,
            quotas: self.quotas.iter().filter(|quota| quota.tenant.is_some()).cloned().collect(),
            overrides: self.overrides.clone(),
        }
    }

    pub(crate) fn isolation(&self) -> Result<&dyn Isolation, IsolationError> {
        self.isolation.as_deref().ok_or_else(|| IsolationError("this host has no worktrees".into()))
    }
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("RunOptions");
        options.field("workspace", &self.workspace).field("budget", &self.budget).field("mode", &self.mode);
        options.finish_non_exhaustive()
    }
}
