//! What a run can be asked to start.

use std::{fmt, sync::Arc};

use depute_config::{
    SpawnOrigin, Verification,
    verification::{BestOf, Check},
};
use depute_control_plane::ResolvedAgent;
use depute_llm::Attachment;
use depute_turn_runner::{AgentId, ResultSchema, delegation::Delegation};
use serde_json::Value;

#[cfg(doc)]
use crate::Worker;
use crate::record::{CHECK, COMMAND, Label, assurance::stable_hash};

/// The host's request for a sub-agent at depth 1, under the built-in lead. It is autonomous unless marked.
#[derive(Clone, Debug)]
#[must_use]
pub struct SpawnRequest {
    pub(crate) delegation: Delegation,
    pub(crate) kind: Kind,
    pub(crate) origin: SpawnOrigin,
    pub(crate) key: Option<String>,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) verification: Verification,
    pub(crate) is_granted: bool,
    pub(crate) is_listed: bool,
    pub(crate) label: Option<Label>,
    pub(crate) starts_from: Vec<AgentId>,
    pub(crate) inputs: String,
}

/// Who does the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Definition,
    External,
    /// The verification's check is run once, for its output.
    Command,
    /// The verification's check is run for its verdict. It may be run again after a crash.
    Check,
}

impl SpawnRequest {
    /// A task for the definition with this id or trailing name.
    pub fn new(agent: impl Into<String>, task: impl Into<String>) -> Self {
        Delegation::new(agent, task).into()
    }

    /// A task for the [`Worker`] of this name.
    pub fn external(name: impl Into<String>, task: impl Into<String>) -> Self {
        Self { kind: Kind::External, ..Self::new(name, task) }
    }

    /// A command in place of an agent. It passes the same gate and runs in the same sandbox, and its standard output is
    /// its result. One that a crash cut short is not run again unless it is retried, since it may have taken effect.
    pub fn command(line: impl Into<String>) -> Self {
        let line = line.into();
        let verification = Verification { check: Some(Check::Command(line.clone())), ..Verification::default() };
        Self { kind: Kind::Command, verification, ..Self::new(COMMAND, line) }
    }

    /// A check with no agent. It ends as `completed` or as `check_failed`.
    pub fn check(check: impl Into<Check>) -> Self {
        let check = check.into();
        let request = Self::new(CHECK, check.to_string());
        Self {
            kind: Kind::Check,
            verification: Verification { check: Some(check), ..Verification::default() },
            ..request
        }
    }

    /// Marks it as a person's direct command. Nothing that a model wrote may lead here.
    pub fn explicit(self) -> Self {
        Self { origin: SpawnOrigin::Explicit, ..self }
    }

    /// Names the request within its run. Asked again, also after a crash, it gets the same agent or refusal.
    pub fn keyed(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds an image or a document to the task. An external agent that cannot read it fails.
    pub fn with(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// Sets what its answer must fit, in place of any schema that its definition has.
    pub fn answering(mut self, schema: ResultSchema) -> Self {
        self.delegation.result_schema = Some(schema);
        self
    }

    /// Sets how its work is verified, in place of what its definition says.
    pub fn verified_by(self, verification: Verification) -> Self {
        Self { verification: self.verification.or(&verification), ..self }
    }

    /// Says that a person gave its command, its check and its `apply`, which then need no rule. Denials of paths still
    /// bind them. Nothing that a model wrote may lead here.
    pub fn granted(self) -> Self {
        Self { is_granted: true, ..self }
    }

    /// Says that a person listed it, so that it does not count against the default of `agents.max_spawns`.
    pub fn listed(self) -> Self {
        Self { is_listed: true, ..self }
    }

    /// Gives its record a `task_id`, and an `item` if it is one of several.
    pub fn labelled(self, task_id: impl Into<Arc<str>>, item: Option<Value>) -> Self {
        Self { label: Some(Label { task_id: task_id.into(), item: item.map(Arc::new), fingerprint: 0 }), ..self }
    }

    /// Starts it from the unapplied changes of these stopped agents, in a worktree of its own if they have any.
    pub fn starting_from(mut self, agents: impl IntoIterator<Item = AgentId>) -> Self {
        self.starts_from.extend(agents);
        self
    }

    /// Adds the results of other tasks to its prompt. Unlike the task and its context, they may differ when a workflow
    /// is replayed, as when they are cut to another size.
    pub fn given(self, results: impl Into<String>) -> Self {
        Self { inputs: results.into(), ..self }
    }

    /// The agent that it asks for.
    pub fn target(&self) -> &str {
        &self.delegation.target_agent_id
    }

    /// What it asks that agent to do.
    pub fn task(&self) -> &str {
        &self.delegation.task
    }

    /// What the request itself says about verifying the work.
    pub fn verification(&self) -> &Verification {
        &self.verification
    }

    /// All that its agent is given and judged by, for [`RunOptions::job_details`](crate::RunOptions::job_details).
    pub fn details(&self) -> Value {
        let attachments: Vec<_> = self.attachments.iter().map(|attachment| attachment.hash()).collect();
        serde_json::json!([self.fingerprint(), self.inputs, attachments])
    }

    /// The candidates that it asks for, or else those in the definition of `named`, the agent that it names.
    pub(crate) fn best_of<'a>(&'a self, named: Option<&'a ResolvedAgent>) -> Option<&'a BestOf> {
        self.verification.best_of.as_ref().or_else(|| named?.definition.verification.best_of.as_ref())
    }

    /// A hash of who is asked to do what, and how that is judged.
    pub(crate) fn fingerprint(&self) -> u64 {
        let Delegation { target_agent_id, task, context, check, result_schema, .. } = &self.delegation;
        let item = self.label.as_ref().and_then(|label| label.item.as_ref());
        let asked = (target_agent_id, task, context, check, result_schema, &self.verification.check, item);
        stable_hash(&serde_json::to_string(&asked).unwrap_or_default())
    }
}

/// `agent: task`.
impl fmt::Display for SpawnRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.target(), self.delegation.task)
    }
}

impl From<Delegation> for SpawnRequest {
    fn from(delegation: Delegation) -> Self {
        Self {
            delegation,
            kind: Kind::Definition,
            origin: SpawnOrigin::default(),
            key: None,
            attachments: Vec::new(),
            verification: Verification::default(),
            is_granted: false,
            is_listed: false,
            label: None,
            starts_from: Vec::new(),
            inputs: String::new(),
        }
    }
}
