//! The host's handle on one run.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use depute_config::SpawnOrigin;
use depute_control_plane::{ResolvedAgent, ResolvedTargets};
use depute_llm::{Message, ToolCall};
use depute_turn_runner::{AgentId, Answer, DelegateRecord, Refusal, RunTurnOptions, Status, Stop, results_of};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    AgentError, AgentHandle, Applied, Changes, Events, Lead, Lease, Outcome, Record, RunId, RunReport, SpawnRequest,
    Start,
    children::{Caller, Delivery, Sending},
    error::only,
    gate::unavailable,
    life::{Life, Mind},
    state::Served,
    tree::Tree,
};

/// One run. It sees only its own agents, and takes an [`AgentId`] or any unique prefix of one.
///
/// Clones share the run. Dropping them all leaves its agents running, but only [`finish`](Self::finish) closes it
/// in the journal.
#[derive(Clone)]
pub struct Run {
    pub(crate) tree: Arc<Tree>,
    /// What the built-in lead is offered, for a host that stands in for it.
    pub(crate) offer: Arc<OnceLock<(ResolvedTargets, RunTurnOptions)>>,
}

impl Run {
    pub(crate) fn new(tree: Arc<Tree>, lease: Option<Box<dyn Lease>>) -> Self {
        if let Some(mut lease) = lease {
            let weak = Arc::downgrade(&tree);
            *tree.lease.lock() = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    let id = lease.cancel_request().await;
                    let Some(tree) = weak.upgrade() else { return };
                    if tree.core.lock().state.agents.contains_key(&id) {
                        tree.cancel_agent(id, "it was cancelled from another process");
                    }
                }
            })));
        }
        Self { tree, offer: Arc::default() }
    }

    /// Its id.
    pub fn id(&self) -> RunId {
        self.tree.id
    }

    /// Starts the lead, within this run's ceiling. It is no sub-agent: it passes no gate and holds no slot.
    pub fn lead(&self, lead: Lead) -> Result<AgentHandle, AgentError> {
        let (tree, root) = (&self.tree, self.tree.id.root());
        let agent = tree.options.resolver.restore(&lead.agent)?;
        let core = &mut *tree.core.lock();
        if core.tenure.is_over || core.state.seq > 1 {
            return Err(AgentError::CannotLead);
        }
        let profile = tree.add_profile(core, None, 0, agent);
        let Lead { history, result_schema, .. } = lead;
        tree.commit(core, root, Record::Led { profile: profile.index, history: history.into(), result_schema });
        Ok(Life::launch(tree, core, root, Mind::Own(profile), None, None))
    }

    /// The lead and its conversation, once it has stopped. After a handoff, it is the agent that took over.
    ///
    /// If it was stopped in mid-step, the conversation says how each of its children ended, so that the next turn does
    /// not do their work again. Its other open calls are closed, not run.
    pub fn conversation(&self) -> Option<Lead> {
        let owed = Caller { tree: &self.tree, life: None }.owed_results(&mut Delivery::default());
        let state = &self.tree.core.lock().state;
        let (root, profile) = (state.root(), state.root().profile()?);
        let mut history = root.history.as_deref().filter(|_| !root.record.status.is_live())?.clone();

        let open: Vec<_> = history.open_calls().collect();
        let answer = |call: &&ToolCall| match root.served.get(&call.id) {
            Some(Served::Started(child)) => state.agents[child].record.clone().into(),
            _ => Answer::Error("This call was interrupted. It may or may not have taken effect.".into()),
        };
        let results =
            results_of(&open, &open.iter().map(answer).collect::<Vec<_>>(), self.tree.config.max_result_bytes);
        let mut closing = [Message::Results(results.into())].into_iter().chain(owed.map(Message::user));
        closing.try_for_each(|message| history.push(message)).ok()?;
        Some(Lead { agent: state.profiles[profile].clone(), history, result_schema: root.result_schema.clone() })
    }

    /// Starts a sub-agent at depth 1, if the gate admits it. It does not wait: past the limit, the agent queues.
    pub fn spawn(&self, request: SpawnRequest) -> Result<AgentHandle, Refusal> {
        let resolver = &self.tree.options.resolver;
        self.tree.spawn(None, request, |name| -> Result<ResolvedAgent, _> {
            let definition = resolver.find(name).map_err(|error| Refusal::unmatched(name, &error))?;
            resolver.resolve(definition, None).map_err(|error| unavailable(name, error))
        })
    }

    /// Lets a stopped sub-agent go on, if the gate admits it. It keeps its history, model, depth, worktree and
    /// spending. Without a prompt, an interrupted agent continues where it was, and any other is told to go on.
    pub fn resume(
        &self,
        id: impl ToString,
        prompt: Option<&str>,
        origin: SpawnOrigin,
    ) -> Result<AgentHandle, AgentError> {
        let id = self.find(id)?;
        let core = &mut *self.tree.core.lock();
        let prompt = match core.state.agents[&id].record.status {
            status if status.is_live() => return Err(AgentError::Running(id)),
            Status::Interrupted => prompt,
            _ => prompt.or(Some("Go on.")),
        };
        let start = Start { origin, by_host: true, ..Start::default() };
        let resumed = self.tree.resume(core, None, id, start, prompt.map(Arc::from));
        if core.tenure.top == id {
            core.tenure.subject = Some(resumed.as_ref().map(AgentHandle::id).map_err(Outcome::from));
        }
        Ok(resumed?)
    }

    /// Continues whatever an earlier owner left unfinished, apart from a host's own program: the lead, and the agents
    /// that the host started. Finished work is read back, not done again.
    ///
    /// A lead that failed or ran out of budget is tried again too, since the cause may have passed.
    pub fn continue_unfinished(&self) -> Result<(), AgentError> {
        let (tree, root) = (&self.tree, self.tree.id.root());
        let core = &mut *tree.core.lock();
        if core.state.is_blank() {
            let error = Some("the run ended before anything in it began: give its command again".into());
            core.tenure.subject = Some(Err(Outcome { status: Status::Failed, output: Arc::default(), error }));
        }
        let is_cut = |status| matches!(status, Status::Interrupted | Status::Failed | Status::BudgetExhausted);
        let lead = core.state.root().profile().filter(|_| is_cut(core.state.root().record.status));
        if let Some(index) = lead.filter(|_| !core.tenure.is_over) {
            let profile = tree.profile(core, index, 0)?;
            tree.commit(core, root, Record::Resumed { start: Start::default(), prompt: None });
            Life::launch(tree, core, root, Mind::Own(profile), None, None);
        }
        let direct =
            core.state.agents.values().filter(|it| it.start.by_host && it.record.status == Status::Interrupted);
        for id in direct.map(|agent| agent.record.id).collect::<Vec<_>>() {
            let subject = tree.reattach(core, None, id).map(|_| id).map_err(|refusal| Outcome::from(&refusal));
            if lead.is_none() && core.state.header.program.is_none() {
                core.tenure.subject = Some(subject);
            }
        }
        Ok(())
    }

    /// Gives a running agent a message, which it reads before its next request. A stopped agent is admitted again
    /// with this origin. Dropping the future sends nothing.
    pub async fn send(&self, id: impl ToString, text: &str, origin: SpawnOrigin) -> Result<AgentHandle, AgentError> {
        let sending = Caller { tree: &self.tree, life: None }.send(None, self.find(id)?, text.into(), origin).await?;
        let (Sending::Posted(handle) | Sending::Resumed(handle)) = sending;
        Ok(handle)
    }

    /// Cancels a sub-agent and its descendants. Once the handle resolves, none of them is live.
    pub fn cancel(&self, id: impl ToString) -> Result<AgentHandle, AgentError> {
        Ok(self.tree.cancel_agent(self.find(id)?, "it was cancelled"))
    }

    /// Cancels every agent of the run, for good.
    pub fn cancel_all(&self) {
        self.tree.stop(Stop::new(Status::Cancelled, "the run was cancelled"));
    }

    /// Stops every agent of the run, as `interrupted`, so that a later owner can continue them.
    pub fn interrupt(&self) {
        self.tree.stop(Stop::new(Status::Interrupted, "the run was interrupted"));
    }

    /// How a sub-agent stands.
    pub fn status(&self, id: impl ToString) -> Result<DelegateRecord, AgentError> {
        let id = self.find(id)?;
        Ok(self.tree.core.lock().state.agents[&id].record.clone())
    }

    /// A report on one sub-agent and its descendants, as they stand.
    pub fn report_on(&self, id: impl ToString) -> Result<RunReport, AgentError> {
        let (id, state) = (self.find(id)?, &self.tree.core.lock().state);
        Ok(RunReport::of(state, id, state.refusals.len(), state.agents[&id].outcome()))
    }

    /// A handle on a sub-agent, running or not.
    pub fn handle(&self, id: impl ToString) -> Result<AgentHandle, AgentError> {
        let id = self.find(id)?;
        Ok(self.tree.core.lock().handle(id))
    }

    /// All its sub-agents, in the order of their admission.
    pub fn list(&self) -> Vec<DelegateRecord> {
        self.tree.core.lock().state.agents.values().skip(1).map(|agent| agent.record.clone()).collect()
    }

    /// Its events from now on, until it is finished.
    pub fn subscribe(&self) -> Events {
        let (core, events) = (self.tree.core.lock(), self.tree.subscribers.subscribe(None));
        if core.tenure.is_over {
            self.tree.subscribers.close();
        }
        events
    }

    /// What has changed in a sub-agent's worktree. Dropping the future changes nothing.
    pub async fn diff(&self, id: impl ToString) -> Result<Changes, AgentError> {
        self.tree.changes(self.find(id)?).await
    }

    /// Merges a stopped sub-agent's worktree into its parent's folder, on the host's own authority. The merge goes on
    /// if the future is dropped.
    ///
    /// After an error or a conflict, the agent's record has an [`apply_error`](DelegateRecord::apply_error) until its
    /// worktree is applied or discarded.
    pub async fn apply(&self, id: impl ToString) -> Result<Applied, AgentError> {
        self.tree.apply(self.find(id)?).await
    }

    /// Drops a stopped sub-agent's worktree, with its changes. That goes on if the future is dropped.
    pub async fn discard(&self, id: impl ToString) -> Result<(), AgentError> {
        self.tree.discard(self.find(id)?).await
    }

    /// Says how a run that the host drives has ended. It goes into the report, and into the journal.
    pub fn conclude(&self, outcome: Outcome) {
        self.tree.record(self.id().root(), Record::Concluded(outcome.into()));
    }

    /// Waits for every agent to stop, closes the run, and reports on it. If the journal could not take all of it,
    /// the report's status is `failed`.
    ///
    /// It can be called again, and dropping the future leaves the run as it was or closed.
    pub async fn finish(&self) -> RunReport {
        let tree = &self.tree;
        tree.tasks.close();
        tree.tasks.wait().await;
        tree.review_worktrees_before_closing();
        while !tree.close_if_idle() {
            tree.tasks.wait().await;
        }
        let flushed = tree.flush(u64::MAX).await;
        let keeper = tree.lease.lock().take();
        if let Some(keeper) = keeper {
            keeper.abort();
            // Once the task is gone, so is the lease.
            let _ = keeper.await;
        }
        tree.manager.forget(tree);
        tree.subscribers.close();

        let core = tree.core.lock();
        let mut outcome = match &core.tenure.subject {
            Some(Ok(id)) => core.state.agents[id].outcome(),
            Some(Err(outcome)) => outcome.clone(),
            None => core.state.outcome(),
        };
        if let Err(error) = flushed {
            (outcome.status, outcome.error) = (Status::Failed, Some(error.to_string()));
        }
        RunReport::of(&core.state, core.tenure.top, core.tenure.refusals_before, outcome)
    }

    fn find(&self, id: impl ToString) -> Result<AgentId, AgentError> {
        let prefix = id.to_string();
        only(&prefix, self.tree.matching(&prefix))
    }
}

impl Tree {
    /// The sub-agents whose ids start with `prefix`.
    pub(crate) fn matching(&self, prefix: &str) -> Vec<AgentId> {
        let agents = &self.core.lock().state.agents;
        match prefix.parse::<AgentId>() {
            Ok(id) => Vec::from_iter(agents.get_index_of(&id).filter(|&index| index > 0).map(|_| id)),
            Err(_) => agents.keys().skip(1).copied().filter(|id| id.starts_with(prefix)).collect(),
        }
    }

    /// Stops whatever is live at or below `id`, and keeps what was interrupted there from being continued.
    /// Cancelling the root cancels the run.
    pub(crate) fn cancel_agent(&self, id: AgentId, why: &str) -> AgentHandle {
        let (core, reason) = (&mut *self.core.lock(), Stop::new(Status::Cancelled, why));
        if id == self.id.root() {
            self.stop(reason.clone());
        }
        let subtree: Vec<_> = core.state.subtree(id).into_iter().map(|it| (it.record.id, it.outcome())).collect();
        for (id, outcome) in subtree {
            if let Some(control) = core.live.get(&id) {
                control.stop(reason.clone());
            } else if outcome.status == Status::Interrupted {
                let outcome = Outcome { status: reason.status, error: Some(why.to_owned()), ..outcome };
                self.commit(core, id, Record::Finished(outcome.into()));
            }
        }
        core.handle(id)
    }

    /// Agents are launched under the same lock, so none can slip in between the check and the close.
    fn close_if_idle(&self) -> bool {
        let core = &mut *self.core.lock();
        if self.tasks.is_empty() {
            let unapplied = core.state.agents.values().any(|agent| agent.record.worktree.is_some());
            self.commit(core, self.id.root(), Record::Closed { unfinished: core.state.is_unfinished(), unapplied });
            core.tenure.is_over = true;
        }
        core.tenure.is_over
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.manager.forget(self);
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.tree.id).finish()
    }
}
