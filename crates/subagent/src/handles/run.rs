//! The host's handle on one run.

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use depute_config::SpawnOrigin;
use depute_control_plane::saved::SavedAgent;
use depute_llm::{ToolCall, ToolResult, ToolSpec};
use depute_turn_runner::{
    AgentId, DelegateRecord, Estimate, Outcome, Refusal, Ruling, Status, Stop, delegation::OfferedTargets,
};

use crate::{
    AgentError, AgentHandle, Applied, Changes, Events, Lead, Question, Record, Reservation, RunId, RunReport,
    SpawnRequest, Spending,
    error::single_match,
    gate::{Gate, vetting::resolve_for_host},
    handles::{conversation, own_loop, thread_view},
    live::{LiveRun, Scope},
    record::Start,
    state::AgentState,
    task::{
        children::{Children, Sending},
        launch,
        rest::{self, RestingLead},
    },
    worktrees::{apply, folders},
};

/// One run. It sees only its own agents, and takes an [`AgentId`] or any unique prefix of one.
///
/// Clones share the run. Dropping them all leaves its agents running, but only [`finish`](Self::finish) closes it
/// in the journal.
#[derive(Clone)]
pub struct Run {
    live: Arc<LiveRun>,
    /// What a host's own model is offered.
    targets: Arc<OnceLock<OfferedTargets>>,
}

impl Run {
    pub(crate) fn new(live: Arc<LiveRun>) -> Self {
        Self { live, targets: Arc::default() }
    }

    pub(crate) fn live(&self) -> &Arc<LiveRun> {
        &self.live
    }

    /// Its id.
    pub fn id(&self) -> RunId {
        self.live.id()
    }

    /// Gives the lead a prompt, within this run's ceiling. It is no sub-agent: it passes no gate and holds no slot.
    ///
    /// The run must be new, or come from [`continue_conversation`](crate::SubAgentManager::continue_conversation).
    pub fn lead(&self, lead: Lead) -> Result<AgentHandle, AgentError> {
        conversation::prompt(&self.live, lead)
    }

    /// Lets the lead answer while its background agents work, in place of waiting for them first. It then rests until
    /// the host wakes it. A run that [parks](crate::RunOptions::parks) gives `None`, since it parks only while the host
    /// waits for all of it.
    pub fn let_lead_rest(&self) -> Option<RestingLead> {
        (!self.live.options().parks).then(|| RestingLead::allow(&self.live))
    }

    /// A handle on the lead, running or not, if the run has one.
    pub fn lead_handle(&self) -> Option<AgentHandle> {
        let guard = self.live.lock();
        guard.state().root().role.as_ref().map(|_| guard.handle(self.id().root()))
    }

    /// Its first lead, and then each agent that was handed the conversation.
    pub fn leads(&self) -> Vec<Arc<SavedAgent>> {
        self.live.lock().state().lead_profiles()
    }

    /// A copy of the lead and its conversation, once it has stopped: for a host's own store, or for a new run that
    /// branches off here. After a handoff, it is the agent that took over.
    ///
    /// If it was stopped in mid-step, the conversation says how each of its children ended, so that the next turn does
    /// not do their work again. Its other open calls are closed, not run.
    pub fn conversation(&self) -> Option<Lead> {
        conversation::export(&self.live)
    }

    /// How full the lead's context window is: the tokens that its model last counted, and the window's size. `None` if
    /// either is not known.
    pub fn context_use(&self) -> Option<(u64, u64)> {
        thread_view::context_use(&self.live)
    }

    /// The whole of a call that an agent has made, and its result, as its history has them now. Events carry less.
    pub fn answered_call(&self, agent: AgentId, call_id: &str) -> Option<(ToolCall, ToolResult)> {
        thread_view::answered_call(&self.live, agent, call_id)
    }

    /// What all its agents have spent, over all its prompts.
    pub fn spending(&self) -> Spending {
        let guard = self.live.lock();
        let state = guard.state();
        state.agents.values().map(|agent| agent.record.spending).chain([state.released]).sum()
    }

    /// Starts a sub-agent at depth 1, if the gate admits it. It does not wait: past the limit, the agent queues.
    pub fn spawn(&self, request: SpawnRequest) -> Result<AgentHandle, Refusal> {
        let resolver = &self.live.options().resolver;
        let admitted = self.gate().spawn(&request, |name| resolve_for_host(resolver, name).map(Cow::Owned))?;
        Ok(self.children().start(admitted))
    }

    /// The most bytes of other agents' results that a task for `agent` should carry: what the settings allow a step, and
    /// no more than leaves three quarters of its model's window to work in.
    pub fn room_for_results(&self, agent: &str) -> usize {
        let resolver = &self.live.options().resolver;
        let resolved = resolver.find(agent).ok().and_then(|definition| resolver.resolve(definition, None).ok());
        let readable = resolved.map_or(usize::MAX, |agent| agent.quarter_of_window());
        self.live.config().max_result_bytes.min(readable)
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
        let guard = &mut self.live.lock();
        let prompt = match guard.agent(id).record.status {
            status if status.is_live() => return Err(AgentError::Running(id)),
            status if status.is_resumable() => prompt,
            _ => prompt.or(Some("Go on.")),
        };
        let start = Start { origin, by_host: true, ..Start::default() };
        let resumed = self.gate().resume(guard, id, start, prompt.map(Arc::from)).map(launch);
        if self.live.scope() == Scope::Agent(id) {
            guard.set_subject(resumed.as_ref().map(AgentHandle::id).map_err(Outcome::from));
        }
        Ok(resumed?)
    }

    /// Continues whatever an earlier owner left unfinished, apart from a host's own program: the lead, and the agents
    /// that the host started. Finished work is read back, not done again.
    ///
    /// A lead that failed or ran out of budget is tried again too, since the cause may have passed.
    pub fn continue_unfinished(&self) -> Result<(), AgentError> {
        let guard = &mut self.live.lock();
        if guard.state().is_blank() {
            let stop = Stop::failed("the run ended before anything in it began: give its command again");
            guard.set_subject(Err(Outcome::stopped(stop, "")));
        }
        let root = guard.state().root();
        let is_retried = matches!(root.record.status, Status::Failed | Status::BudgetExhausted);
        let lead = root.profile().filter(|_| root.can_continue() || is_retried);
        if let Some(profile) = lead
            && !guard.is_closed()
        {
            let prepared = self.gate().restore(guard, profile, 0)?;
            let resumed = Record::Resumed { start: Start::default(), prompt: None };
            launch(self.gate().admit_lead(guard, prepared, resumed));
        }
        let state = guard.state();
        let is_command = lead.is_none() && state.header.program.is_none() && !state.host_leads;
        let is_due = |agent: &&AgentState| agent.start.by_host && agent.record.status.is_resumable();
        let due: Vec<_> = state.agents.values().filter(is_due).map(|agent| agent.record.id).collect();
        for id in due {
            let resumed = self.gate().reattach(guard, id).map(|admitted| self.children().start(admitted).id());
            if is_command {
                guard.set_subject(resumed.map_err(|refusal| Outcome::from(&refusal)));
            }
        }
        Ok(())
    }

    /// Gives a running agent a message, which it reads before its next request. A stopped agent is admitted again
    /// with this origin. Dropping the future sends nothing.
    pub async fn send(&self, id: impl ToString, text: &str, origin: SpawnOrigin) -> Result<AgentHandle, AgentError> {
        let sending = self.children().send(None, self.find(id)?, text.into(), origin).await?;
        let (Sending::Posted(handle) | Sending::Resumed(handle)) = sending;
        Ok(handle)
    }

    /// Cancels a sub-agent and its descendants. Once the handle resolves, none of them is live.
    pub fn cancel(&self, id: impl ToString) -> Result<AgentHandle, AgentError> {
        let id = self.find(id)?;
        Ok(self.live.lock().cancel(id, "it was cancelled"))
    }

    /// Cancels every agent of the run, for good.
    pub fn cancel_all(&self) {
        self.live.stop(Stop::new(Status::Cancelled, "the run was cancelled"));
    }

    /// The same, and so are the agents that an earlier owner left interrupted or parked, so that no resume continues them.
    pub fn abandon(&self) {
        let guard = &mut self.live.lock();
        if !guard.is_closed() {
            guard.cancel(self.id().root(), "the run was cancelled");
        }
    }

    /// The same as [`cancel_all`](Self::cancel_all), unless the lead is in a turn to which it was [woken](RestingLead::wake). Then only that turn is
    /// cancelled, with the agents that it waits for, and those in the background go on.
    pub fn cancel_turn(&self) {
        if !rest::cancel_turn(&self.live) {
            self.cancel_all();
        }
    }

    /// Stops every agent of the run, as `interrupted`, so that a later owner can continue them.
    pub fn interrupt(&self) {
        self.live.stop(Stop::new(Status::Interrupted, "the run was interrupted"));
    }

    /// Winds the run down without losing work: no new request or side effect starts, those under way get `grace` to
    /// finish, and then the run is [interrupted](Self::interrupt). It returns at once, and needs a tokio runtime.
    pub fn drain(&self, grace: Duration) {
        self.live.drain(grace);
    }

    /// How a sub-agent stands.
    pub fn status(&self, id: impl ToString) -> Result<DelegateRecord, AgentError> {
        let id = self.find(id)?;
        Ok(self.live.lock().agent(id).record.clone())
    }

    /// A report on one sub-agent and its descendants, as they stand.
    pub fn report_on(&self, id: impl ToString) -> Result<RunReport, AgentError> {
        let id = self.find(id)?;
        let guard = self.live.lock();
        Ok(RunReport::of_subtree(guard.state(), id, guard.state().refusals.len(), guard.agent(id).outcome()))
    }

    /// A handle on a sub-agent, running or not.
    pub fn handle(&self, id: impl ToString) -> Result<AgentHandle, AgentError> {
        let id = self.find(id)?;
        Ok(self.live.lock().handle(id))
    }

    /// All its sub-agents, in the order of their admission.
    pub fn list(&self) -> Vec<DelegateRecord> {
        self.live.lock().state().agents.values().skip(1).map(|agent| agent.record.clone()).collect()
    }

    /// Its events from now on, until it is finished.
    pub fn subscribe(&self) -> Events {
        self.live.subscribe()
    }

    /// What has changed in a sub-agent's worktree. Dropping the future changes nothing.
    pub async fn diff(&self, id: impl ToString) -> Result<Changes, AgentError> {
        folders::changes(&self.live, self.find(id)?).await
    }

    /// Merges a stopped sub-agent's worktree into its parent's folder, on the host's own authority. The merge goes on
    /// if the future is dropped.
    ///
    /// After an error or a conflict, the agent's record has an [`apply_error`](DelegateRecord::apply_error) until its
    /// worktree is applied or discarded.
    pub async fn apply(&self, id: impl ToString) -> Result<Applied, AgentError> {
        apply::apply(&self.live, self.find(id)?).await
    }

    /// Drops a stopped sub-agent's worktree, with its changes. That goes on if the future is dropped.
    pub async fn discard(&self, id: impl ToString) -> Result<(), AgentError> {
        apply::discard(&self.live, self.find(id)?).await
    }

    /// Says how a run that the host drives has ended. It goes into the report, and into the journal.
    pub fn conclude(&self, outcome: Outcome) {
        self.live.record(self.id().root(), Record::Concluded(outcome.into()));
    }

    /// Says that the host stands in for the lead. The run then completes whatever becomes of its agents, as it does
    /// under a lead model, unless it is stopped or [concluded](Self::conclude). [`handle_calls`](Self::handle_calls)
    /// and [`reserve`](Self::reserve) say so by themselves.
    pub fn lead_by_host(&self) {
        own_loop::note_host_leads(&self.live);
    }

    /// The delegation tools to show the host's own model. There are none if the gate would refuse every call.
    pub fn tool_specs(&self) -> Vec<ToolSpec> {
        self.targets().specs()
    }

    /// Serves one step's calls of those tools together, as autonomous, and returns their results in order.
    /// [`is_reserved_name`](depute_turn_runner::is_reserved_name) tells these calls from the host's own.
    ///
    /// A call with the id and arguments of an earlier one, as when the host takes a step up again after a crash, gets
    /// the same agent. A call with no id always starts a new one.
    ///
    /// Dropping the future leaves the agents that it started running.
    pub async fn handle_calls(&self, calls: &[ToolCall]) -> Vec<ToolResult> {
        own_loop::handle_calls(&self.live, self.targets(), calls).await
    }

    /// Serves one such call in steps of the host's choosing, as when it starts an agent and then waits only so long.
    /// Hooks see just `call` and the result that `answer` gives, which gets the call as they have left it.
    ///
    /// Dropping the future leaves the agents that it started running.
    pub async fn handle_in_steps<'a, F: Future<Output = ToolResult>>(
        &'a self,
        call: ToolCall,
        answer: impl FnOnce(ToolCall, own_loop::Steps<'a>) -> F,
    ) -> ToolResult {
        own_loop::handle_in_steps(&self.live, self.targets(), call, answer).await
    }

    /// [`RunOptions::only_reads`](crate::RunOptions::only_reads), for this run.
    pub fn only_reads(&self) -> bool {
        self.live.options().only_reads()
    }

    /// Opens a new count against the default of `agents.max_spawns`, as a prompt does: for a host whose own loop has no
    /// end. A limit that the settings name still holds for the whole run, and so does the budget.
    pub fn renew_spawn_count(&self) {
        if !self.live.config().limits_listed_work() {
            self.live.lock().renew_spawn_count();
        }
    }

    /// Frees the memory of an agent that [`handle_calls`](Self::handle_calls) started, and of its descendants. The
    /// journal keeps them, and the budget what they spent, but this run no longer finds or lists them.
    ///
    /// It does nothing while one of them is live, can be resumed or has a worktree, or while the result is undelivered.
    /// No call about that agent may be under way.
    pub fn release(&self, id: AgentId) {
        self.live.lock().release_delivered(id);
    }

    /// Waits for the background agents whose results the host's model has not seen, and returns those as a message
    /// for it. Call it when the model gives its answer. Dropping the future loses nothing.
    pub async fn background_results(&self) -> Option<String> {
        own_loop::background_results(&self.live).await
    }

    /// Counts one of the host's own requests against the run's budget. From the first such call, workers leave the
    /// last tenth to the host.
    ///
    /// It waits while other reservations are in the way; dropping the future holds nothing.
    pub async fn reserve(&self, estimate: Estimate<'_>) -> Result<Reservation, Stop> {
        own_loop::reserve(&self.live, estimate).await
    }

    /// The calls that wait for approval.
    pub fn questions(&self) -> Vec<Question> {
        self.live.lock().state().questions()
    }

    /// Decides an open question. If its agent is live, it goes on at once. This returns when the journal has the
    /// decision; dropping the future does not take it back.
    pub async fn decide(&self, id: impl ToString, ruling: impl Into<Ruling>) -> Result<Question, AgentError> {
        let question = self.live.lock().decide(&id.to_string(), ruling.into())?;
        self.live.flush_all().await?;
        Ok(question)
    }

    /// Awaits `waiting`, a wait for some of this run's agents. If the run [parks](crate::RunOptions::parks) and only
    /// a decision could end the wait, the agents stop as `awaiting_approval`, which ends it.
    ///
    /// A host that waits on an [`AgentHandle`] without this waits until someone decides. Dropping the future drops
    /// `waiting`.
    pub async fn wait_or_park<T>(&self, waiting: impl Future<Output = T>) -> T {
        self.live.wait_or_park(waiting).await
    }

    /// Waits for every agent to stop or park, closes the run, and reports on it. If the journal could not take all of
    /// it, the report's status is `failed`.
    ///
    /// It can be called again, and dropping the future leaves the run as it was or closed.
    pub async fn finish(&self) -> RunReport {
        let live = &self.live;
        live.tasks().close();
        live.wait_or_park(live.tasks().wait()).await;
        folders::review_worktrees_before_closing(live);
        // Another handle may start an agent between the end of a wait and the close.
        while !live.lock().close_if_idle() {
            live.wait_or_park(live.tasks().wait()).await;
        }
        let flushed = live.flush_all().await;
        live.release().await;

        let mut report = live.lock().report();
        if let Err(error) = flushed {
            report.status = Status::Failed;
            report.error = Some(error.to_string());
        }
        report
    }

    fn find(&self, id: impl ToString) -> Result<AgentId, AgentError> {
        let prefix = id.to_string();
        single_match(&prefix, self.live.lock().matching(&prefix))
    }

    fn gate(&self) -> Gate<'_> {
        Gate::new(&self.live, None)
    }

    fn children(&self) -> Children<'_> {
        Children::of_host(&self.live, launch)
    }

    fn targets(&self) -> &OfferedTargets {
        self.targets.get_or_init(|| self.live.host_offer().targets(self.live.config()))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.id()).finish()
    }
}
