//! Durable workflows: ordinary async code whose keyed steps are read back from the journal when it runs again.

use std::sync::Arc;

use depute_config::verification::Check;
use depute_turn_runner::{AgentId, CheckRecord, DelegateRecord, Outcome, Refusal, Status};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    AgentHandle, JournalError, Record, Run, SpawnRequest,
    gate::Gate,
    record::Label,
    request::Kind,
    state::{KeyOutcome, RunState, races},
    task::{children::Children, launch},
};

/// The steps of a workflow. Each has a key that is unique within the run. When the same code runs again after a crash,
/// a key whose work is finished gives its result at once, and one whose agent was under way continues it.
///
/// So the code must make the same requests, given the same results. Whatever else it depends on, such as the time or a
/// listing of files, belongs in a [`step`](Self::step). Clones share the run, so steps can be joined or spawned.
#[derive(Clone, Debug)]
pub struct Workflow {
    run: Run,
    retries: bool,
}

/// Why a step of a workflow gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WorkflowError {
    /// The gate said no. It is asked again when the workflow is resumed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The run is being interrupted, parked or cancelled, and this agent stopped with it. Return this with `?`.
    #[error("{} stopped as {}", .0.id, .0.status)]
    Stopped(Box<DelegateRecord>),
    /// The run is being interrupted, parked or cancelled, so the step did not begin. Return this with `?`.
    #[error("the run has stopped as {0}")]
    Halted(Status),
    /// The journal has this key for other work.
    #[error("the key `{0}` came back with another task: a workflow must make the same requests when it runs again")]
    KeyReused(String),
    /// A crash cut this step short.
    #[error("the step `{0}` was interrupted, and may or may not have taken effect; a retry runs it again")]
    InDoubt(String),
    /// A step's value does not fit its type.
    #[error("the value of the step `{key}` cannot be stored or read back: {cause}")]
    Value {
        /// The step.
        key: String,
        /// What serde said.
        cause: String,
    },
    /// A step could not be recorded.
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl Workflow {
    /// The workflow of a run, new or reopened.
    pub fn new(run: Run) -> Self {
        Self { run, retries: false }
    }

    /// Has an agent or a command that had ended without completing go on, and a step in doubt run again.
    #[must_use]
    pub fn retrying(self) -> Self {
        Self { retries: true, ..self }
    }

    /// Its run.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Has an agent or a command do a task, and gives its record once it has ended, in whatever way. Of several
    /// candidates, that is the winner's.
    ///
    /// Dropping the future leaves the agent running.
    pub async fn spawn(&self, key: &str, request: SpawnRequest) -> Result<DelegateRecord, WorkflowError> {
        let agent = self.start(key, request)?;
        let record = self.run.wait_or_park(agent.wait()).await;
        let has_stopped_with_run = self.run.live().halted().is_some_and(|halt| halt.status == record.status);
        if has_stopped_with_run { Err(WorkflowError::Stopped(record.into())) } else { Ok(record) }
    }

    /// Runs a check on the workspace, with the unapplied changes of `after`. Its verdict stands, also under a retry.
    pub async fn check(
        &self,
        key: &str,
        check: impl Into<Check>,
        after: impl IntoIterator<Item = AgentId>,
    ) -> Result<CheckRecord, WorkflowError> {
        let record = self.spawn(key, SpawnRequest::check(check).starting_from(after)).await?;
        let could_not_run = || CheckRecord::new(record.task.clone(), false, record.error.clone().unwrap_or_default());
        Ok(record.check.as_deref().cloned().unwrap_or_else(could_not_run))
    }

    /// Runs `effect` at most once, and records its value. If a crash cut it short, that is [`WorkflowError::InDoubt`].
    pub async fn step<T>(&self, key: &str, effect: impl AsyncFnOnce() -> T) -> Result<T, WorkflowError>
    where
        T: Serialize + DeserializeOwned,
    {
        let live = self.run.live();
        let begin = async {
            let seq = {
                let mut guard = live.lock();
                if guard.state().steps.contains_key(key) && !self.retries {
                    return Err(WorkflowError::InDoubt(key.to_owned()));
                }
                guard.commit(live.id().root(), Record::StepBegan(key.to_owned()))
            };
            Ok(live.flush(seq).await?)
        };
        self.recorded(key, begin, effect).await
    }

    /// Records the value of `compute`, which has no side effect, and so simply runs again if a crash cut it short.
    pub async fn remember<T>(&self, key: &str, compute: impl AsyncFnOnce() -> T) -> Result<T, WorkflowError>
    where
        T: Serialize + DeserializeOwned,
    {
        self.recorded(key, async { Ok(()) }, compute).await
    }

    /// Frees the memory of a completed task whose record the workflow no longer needs, so that a run of very many tasks
    /// stays small. The journal keeps it, and the run's totals; the run's report no longer lists it.
    ///
    /// Its key must not be used again in this process. A task with unapplied work, or unfinished helpers, stays.
    pub fn release(&self, key: &str) {
        let mut guard = self.run.live().lock();
        if let (key, Some(id)) = present_attempt(guard.state(), key) {
            guard.release(id, &key);
        }
    }

    /// Whether an agent or a command has been admitted under this key, by this owner or an earlier one.
    pub fn has_started(&self, key: &str) -> bool {
        let guard = self.run.live().lock();
        present_attempt(guard.state(), key).1.is_some()
    }

    /// How many agents can work at once. A workflow with very many tasks keeps a few times as many under way.
    pub fn max_concurrent(&self) -> usize {
        self.run.live().config().max_concurrent.get()
    }

    /// The status with which the run is being interrupted, drained, parked or cancelled, if it is. No new step begins.
    pub fn halt(&self) -> Option<Status> {
        let live = self.run.live();
        if let Some(halt) = live.halted() {
            return Some(halt.status);
        }
        live.lock().is_draining().then_some(Status::Interrupted)
    }

    /// Resolves once the run's agents are told to stop, so that a wait of the workflow's own can end too.
    pub async fn halted(&self) {
        self.run.live().token().cancelled().await;
    }

    /// Gives another chance to the host's last command in a run that has neither a lead nor a program, if that had ended
    /// without completing. It does not wait.
    pub fn retry_command(&self) {
        let live = self.run.live();
        let mut guard = live.lock();
        let state = guard.state();
        let is_command = state.root().role.is_none() && state.header.program.is_none() && !state.host_leads;
        let Some(&last) = state.root().children.last().filter(|_| is_command) else { return };
        let retried = Gate::new(live, None).retry(&mut guard, last);
        let retried = retried.map(|admitted| Children::of_host(live, launch).start(admitted).id());
        guard.set_subject(retried.map_err(|refusal| Outcome::from(&refusal)));
    }

    /// The first half of [`spawn`](Self::spawn): it starts the task, or finds the agent that has it already. Wait for the
    /// handle within [`Run::wait_or_park`].
    pub fn start(&self, key: &str, mut request: SpawnRequest) -> Result<AgentHandle, WorkflowError> {
        let live = self.run.live();
        let fingerprint = request.fingerprint();
        let label = request.label.get_or_insert_with(|| Label { task_id: key.into(), ..Label::default() });
        label.fingerprint = fingerprint;
        let mut guard = live.lock();
        let (attempt, earlier) = present_attempt(guard.state(), key);
        let Some(id) = earlier else {
            drop(guard);
            self.check_running()?;
            return Ok(self.run.spawn(request.keyed(attempt))?);
        };
        // A plan of format 1 has none.
        if guard.agent(id).progress.fingerprint.is_some_and(|earlier| earlier != fingerprint) {
            return Err(WorkflowError::KeyReused(key.to_owned()));
        }
        let gate = Gate::new(live, None);
        let status = races::representative(guard.state(), id).record.status;
        let has_verdict = request.kind == Kind::Check && status == Status::CheckFailed;
        // Only what an earlier owner left is retried, so a loop that asks twice does not pay twice.
        let is_retried = self.retries && !has_verdict && guard.claim_retry(id);
        let admitted = if is_retried { gate.retry(&mut guard, id) } else { gate.reattach_all(&mut guard, id) };
        drop(guard);
        Ok(Children::of_host(live, launch).start(admitted?))
    }

    fn check_running(&self) -> Result<(), WorkflowError> {
        match self.halt() {
            Some(status) => Err(WorkflowError::Halted(status)),
            None => Ok(()),
        }
    }

    /// The value that is recorded under `key`. If there is none, this awaits `begin`, does the `work` and records that.
    async fn recorded<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        begin: impl Future<Output = Result<(), WorkflowError>>,
        work: impl AsyncFnOnce() -> T,
    ) -> Result<T, WorkflowError> {
        let live = self.run.live();
        let invalid = |error: serde_json::Error| WorkflowError::Value { key: key.to_owned(), cause: error.to_string() };
        let earlier = live.lock().state().steps.get(key).cloned().flatten();
        if let Some(value) = earlier {
            return serde_json::from_str(&value).map_err(invalid);
        }
        self.check_running()?;
        begin.await?;
        let value = work().await;
        let json: Arc<str> = serde_json::to_string(&value).map_err(invalid)?.into();
        let seq = live.record(live.id().root(), Record::Stepped { key: key.to_owned(), json });
        live.flush(seq).await?;
        Ok(value)
    }
}

/// The gate gives a key's refusal again, so each refusal moves a task on to its next attempt. This gives the key of the
/// present one, and its agent if it has one.
fn present_attempt(state: &RunState, key: &str) -> (String, Option<AgentId>) {
    let mut attempt = 0;
    loop {
        let numbered = format!("{attempt}:{key}");
        match state.root().served.get(&numbered).copied() {
            Some(KeyOutcome::Started(id)) => return (numbered, Some(id)),
            Some(_) => attempt += 1,
            None => return (numbered, None),
        }
    }
}
