//! All that can be read or changed under a run's lock.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use depute_control_plane::ResolvedAgent;
use depute_definitions::Targets;
use depute_llm::Message;
use depute_turn_runner::{AgentId, Outcome, Ruling, Status, Stop};
use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::{LiveRun, Scope};
use crate::{
    Activity, AgentError, AgentHandle, Entry, Event, JournalError, Question, Record, RunReport,
    accounts::Posting,
    capacity::ledger::AccountId,
    closing,
    control::Control,
    error::single_match,
    state::{AgentState, RunState, id_hash::ById, lifecycle, races},
};

/// What the lock guards: the state, and what only this owner knows.
pub(super) struct Guarded {
    state: RunState,
    controls: HashMap<AgentId, Arc<Control>, ById>,
    accounts: HashMap<AgentId, AccountId, ById>,
    /// The handles on the tasks with several candidates of which any is live, by the first of each.
    races: HashMap<AgentId, AgentHandle, ById>,
    /// The agents that an earlier owner left, and that this one has not been asked for again.
    retriable: HashSet<AgentId, ById>,
    /// How many of the run's spawns came before the present count against `max_spawns`.
    spawns_before: usize,
    /// How many of the run's refusals came before what this owner reports on.
    refusals_before: usize,
    /// What the report is about, if not what the run set out to do: an agent, or the outcome of failing to start one.
    subject: Option<Result<AgentId, Outcome>>,
    /// A lead or a host's own loop draws on the run's limits, so workers leave it the last tenth.
    has_lead: bool,
    is_draining: bool,
    is_closed: bool,
    /// The state after each record, which a replay of the journal must arrive at.
    #[cfg(test)]
    snapshots: Vec<(u64, String)>,
}

impl Guarded {
    pub(super) fn new(state: RunState, scope: Scope) -> Self {
        let (spawns_before, refusals_before) = match scope {
            Scope::Whole => (state.prompt.spawns_before, state.prompt.refusals_before),
            Scope::Agent(_) | Scope::NextPrompt => (state.spawns, state.refusals.len()),
        };
        let is_unfinished = |agent: &&AgentState| agent.start.by_host && agent.record.status != Status::Completed;
        Self {
            retriable: state.agents.values().filter(is_unfinished).map(|agent| agent.record.id).collect(),
            races: HashMap::default(),
            state,
            controls: HashMap::default(),
            accounts: HashMap::default(),
            spawns_before,
            refusals_before,
            subject: None,
            has_lead: false,
            is_draining: false,
            is_closed: false,
            #[cfg(test)]
            snapshots: Vec::new(),
        }
    }
}

/// The run's lock, held.
pub(crate) struct RunGuard<'a> {
    run: &'a LiveRun,
    held: MutexGuard<'a, Guarded>,
}

impl<'a> RunGuard<'a> {
    pub(super) fn new(run: &'a LiveRun, held: MutexGuard<'a, Guarded>) -> Self {
        Self { run, held }
    }

    pub(crate) fn state(&self) -> &RunState {
        &self.held.state
    }

    /// An agent that the run is known to have.
    pub(crate) fn agent(&self, id: AgentId) -> &AgentState {
        &self.held.state.agents[&id]
    }

    #[cfg(test)]
    pub(crate) fn snapshots(&self) -> Vec<(u64, String)> {
        self.held.snapshots.clone()
    }

    /// Applies a record, tells the subscribers, and queues it for the journal. Returns the place of the run's last
    /// entry, which is this one unless the run is closed.
    ///
    /// An illegal record fails the run. The journal keeps what came before it, from which the run can be resumed.
    pub(crate) fn commit(&mut self, agent: AgentId, record: Record) -> u64 {
        self.commit_and_post(agent, record, None)
    }

    /// [Commits](Self::commit) a record, with what it adds to the journal's accounts.
    pub(crate) fn commit_and_post(&mut self, agent: AgentId, record: Record, posting: Option<Posting>) -> u64 {
        for attachment in record.attachments() {
            if !self.state().attachments.has(attachment) {
                self.commit(self.run.id.root(), Record::Attached(attachment.clone().into()));
            }
        }
        if !self.held.is_closed {
            let entry = Entry { at: self.run.now(), agent, record };
            match self.held.state.apply(&entry) {
                Ok(()) => self.publish(entry, posting),
                Err(why) => {
                    let message = format!("record {} of run {} {why}", self.state().seq, self.run.id);
                    let first_fault = self.run.fault.get_or_init(|| JournalError::Illegal(message));
                    self.run.stop(Stop::failed(first_fault));
                }
            }
        }
        self.state().seq.saturating_sub(1)
    }

    fn publish(&mut self, entry: Entry, posting: Option<Posting>) {
        #[cfg(test)]
        if self.run.options.title == crate::options::WATCHED {
            let snapshot = (self.state().seq, format!("{:?}", self.state()));
            self.held.snapshots.push(snapshot);
        }
        let run = self.run;
        if run.has_subscribers() {
            for event in Event::all_of(&entry, self.state()) {
                run.broadcast(&event);
            }
        }
        if matches!(entry.record, Record::Decided { .. }) {
            run.decided.notify_waiters();
        }
        if self.held.is_draining || run.options.parks {
            run.moved.notify_waiters();
        }
        if let Some(writer) = &run.writer
            && run.fault.get().is_none()
        {
            writer.push(entry, posting);
        }
    }

    /// Gives results to the calls that `id` had open when it was stopped. None of them is run.
    pub(crate) fn close_open_step(&mut self, id: AgentId) {
        if let Some(results) = closing::open_step(self.state(), id, self.run.config.max_result_bytes) {
            self.commit(id, Record::Message(results));
        }
    }

    /// Tells `id` the results of its background children that have stopped, in at most `allowance` bytes.
    pub(crate) fn tell_owed_results(&mut self, id: AgentId, allowance: usize) {
        if let Some((children, text)) = closing::owed_results(self.state(), id, allowance) {
            self.commit(id, Record::Delivering { children, messages: 0 });
            self.commit(id, Record::Message(Message::user(text)));
        }
    }

    /// The place of an agent's profile, which is recorded unless the run has the same already.
    pub(crate) fn record_profile(&mut self, agent: &ResolvedAgent) -> usize {
        let saved = agent.save();
        let profiles = &self.state().profiles;
        if let Some(known) = profiles.iter().rposition(|known| **known == saved) {
            return known;
        }
        let next = profiles.len();
        self.commit(self.run.id.root(), Record::Profile(saved.into()));
        next
    }

    /// Makes the control of an agent that has just been recorded as queued.
    pub(crate) fn add_control(&mut self, id: AgentId, caller: Option<AgentId>) -> Arc<Control> {
        // An agent that the host resumes still stops with the sub-agent above it, if that is live.
        let parent = caller.or_else(|| self.state().agents.get(&id)?.record.parent);
        let above = parent.and_then(|parent| self.control(parent));
        let control = Control::new(id, above.map_or(&self.run.cancel, |above| above.token()));
        self.held.controls.insert(id, control.clone());
        control
    }

    /// Records the end of a live agent, and tells those who wait for it.
    pub(crate) fn finish_agent(&mut self, id: AgentId, mut outcome: Outcome) {
        // An answer that the journal has just stored as a reply is not stored again.
        if outcome.status == Status::Completed && *outcome.output == *self.agent(id).last_reply_text() {
            outcome.output = Arc::default();
        }
        self.commit(id, Record::Finished(outcome.into()));
        if let Some(control) = self.held.controls.remove(&id) {
            control.handle().resolve(self.agent(id).record.clone());
        }
        if let Some(candidacy) = self.agent(id).record.candidacy
            && !self.has_live_candidate(id)
            && let Some(handle) = self.held.races.remove(&candidacy.group)
        {
            handle.resolve(races::representative(self.state(), id).record.clone());
        }
    }

    /// A handle on the task of `id`. It waits for all of its candidates, and gives the record that speaks for them.
    pub(crate) fn task_handle(&mut self, id: AgentId) -> AgentHandle {
        match self.agent(id).record.candidacy {
            None => self.handle(id),
            Some(candidacy) if self.has_live_candidate(id) => {
                self.held.races.entry(candidacy.group).or_insert_with(|| AgentHandle::new(candidacy.group)).clone()
            }
            Some(_) => AgentHandle::finished(races::representative(self.state(), id).record.clone()),
        }
    }

    fn has_live_candidate(&self, id: AgentId) -> bool {
        races::candidates(self.state(), id).into_iter().any(|candidate| self.control(candidate).is_some())
    }

    /// Whether an earlier owner left `id` uncompleted, and this is the first time that anyone asks.
    pub(crate) fn claim_retry(&mut self, id: AgentId) -> bool {
        self.held.retriable.remove(&id)
    }

    /// Takes the host's completed task with this key out of memory.
    pub(crate) fn release(&mut self, id: AgentId, key: &str) {
        let released = lifecycle::release(&mut self.held.state, id, key);
        self.forget(released);
    }

    /// Takes a child of the host's own loop out of memory, if nothing more is due to it or from it.
    pub(crate) fn release_delivered(&mut self, id: AgentId) {
        if self.state().root().children.contains(&id) {
            let released = lifecycle::release_delivered(&mut self.held.state, id);
            self.forget(released);
        }
    }

    fn forget(&mut self, released: Vec<AgentId>) {
        for id in released {
            self.held.accounts.remove(&id);
            self.run.worktree_locks.forget(id);
        }
    }

    pub(crate) fn control(&self, id: AgentId) -> Option<&Arc<Control>> {
        self.held.controls.get(&id)
    }

    /// A handle that waits for a live agent, or else gives its record at once.
    pub(crate) fn handle(&self, id: AgentId) -> AgentHandle {
        let stopped = || AgentHandle::finished(self.agent(id).record.clone());
        self.control(id).map_or_else(stopped, |control| control.handle().clone())
    }

    pub(crate) fn live_children(
        &self,
        id: AgentId,
        wanted: impl Fn(&Control, &AgentState) -> bool,
    ) -> Vec<AgentHandle> {
        let live = self.agent(id).children.iter().filter_map(|&child| self.control(child));
        let chosen = live.filter(|control| wanted(control, self.agent(control.handle().id())));
        chosen.map(|control| control.handle().clone()).collect()
    }

    /// The sub-agents whose ids start with `prefix`.
    pub(crate) fn matching(&self, prefix: &str) -> Vec<AgentId> {
        let agents = &self.state().agents;
        match prefix.parse::<AgentId>() {
            Ok(id) if id != self.run.id.root() && agents.contains_key(&id) => vec![id],
            Ok(_) => Vec::new(),
            Err(_) => agents.keys().skip(1).copied().filter(|id| id.starts_with(prefix)).collect(),
        }
    }

    /// Stops whatever is live at or below `id`, and keeps what was interrupted there from being continued.
    /// Cancelling the root cancels the run.
    pub(crate) fn cancel(&mut self, id: AgentId, why: &str) -> AgentHandle {
        let reason = Stop::new(Status::Cancelled, why);
        if id == self.run.id.root() {
            self.run.stop(reason.clone());
        }
        let subtree: Vec<_> =
            self.state().subtree(id).into_iter().map(|agent| (agent.record.id, agent.outcome())).collect();
        for (id, outcome) in subtree {
            if let Some(control) = self.control(id) {
                control.stop(reason.clone());
            } else if outcome.status.is_resumable() {
                self.commit(id, Record::Finished(Outcome::stopped(reason.clone(), outcome.output).into()));
            }
        }
        self.handle(id)
    }

    /// Records the decision on the open question that `id` names.
    pub(crate) fn decide(&mut self, id: &str, ruling: Ruling) -> Result<Question, AgentError> {
        if self.is_closed() {
            return Err(AgentError::Ended);
        }
        let named = self.state().questions().into_iter().filter(|question| question.id.is_named_by(id));
        let question = single_match(id, named).map_err(AgentError::about_question)?;
        let questions = &self.agent(question.agent).questions;
        let kept = questions.open().find(|kept| kept.id(question.agent) == question.id);
        let key = kept.map(|kept| kept.asked.key.clone()).unwrap_or_default();
        self.commit(question.agent, Record::Decided { key, ruling });
        Ok(question)
    }

    /// How many agents count against `max_spawns`.
    pub(crate) fn spawns(&self) -> usize {
        self.state().spawns - self.held.spawns_before
    }

    /// Lets none of the agents so far count against `max_spawns`.
    pub(crate) fn renew_spawn_count(&mut self) {
        self.held.spawns_before = self.state().spawns;
    }

    /// The account that pays for `id`: its own, if its definition has a budget, or else that of the nearest agent
    /// above it that has one. Accounts are opened on first use, with what the journal says was spent.
    pub(crate) fn account(&mut self, id: AgentId) -> AccountId {
        let Guarded { state, accounts, .. } = &mut *self.held;
        let unopened: Vec<_> = state.lineage(id).take_while(|agent| !accounts.contains_key(&agent.record.id)).collect();
        let nearest_opened = state.lineage(id).nth(unopened.len());
        let mut account = nearest_opened.map_or(AccountId::RUN, |agent| accounts[&agent.record.id]);
        for agent in unopened.into_iter().rev() {
            let id = agent.record.id;
            let budget = agent.budget;
            if budget.tokens.is_some() || budget.usd.is_some() {
                let targets = agent.profile().map(|profile| &state.profiles[profile].definition.can_delegate_to);
                let works_alone = matches!(targets, Some(Targets::Named(names)) if names.is_empty());
                let sharers = if works_alone { 1 } else { self.run.most_requests() };
                account = self.run.ledger.open(Some(account), budget, sharers, state.spent(id).into_iter());
            }
            accounts.insert(id, account);
        }
        account
    }

    /// After a handoff the lead has another budget, so every account below the run's is opened anew.
    pub(crate) fn forget_accounts(&mut self) {
        self.held.accounts.clear();
    }

    /// From now on, workers leave the last tenth of the time, and of this account and those above it, to the lead.
    pub(crate) fn keep_share_for_lead(&mut self, account: AccountId) {
        self.held.has_lead = true;
        self.run.ledger.keep_share_for_lead(account);
    }

    pub(crate) fn has_lead(&self) -> bool {
        self.held.has_lead
    }

    /// When an agent's share of the run's time ends.
    pub(crate) fn deadline(&self, is_lead: bool) -> Option<Instant> {
        let (end, whole_time) = self.run.time?;
        let kept_for_lead = if self.held.has_lead && !is_lead { whole_time / 10 } else { Duration::ZERO };
        Some(end.checked_sub(kept_for_lead).unwrap_or_else(Instant::now))
    }

    pub(super) fn begin_draining(&mut self) {
        self.held.is_draining = true;
    }

    /// Whether no request or side effect may start.
    pub(crate) fn is_draining(&self) -> bool {
        self.held.is_draining
    }

    /// Whether a request, a call that cannot be repeated, or an external agent would be lost by stopping now.
    pub(super) fn has_work_under_way(&self) -> bool {
        let is_acting = |id: &AgentId| {
            let agent = self.agent(*id);
            let runs_command = agent.profile().is_none() && agent.files.is_acting();
            let is_external_turn = agent.external.as_ref().is_some_and(|external| external.is_working);
            agent.thread.has_started_call() || runs_command || is_external_turn
        };
        !self.state().reservations.is_empty() || self.held.controls.keys().any(is_acting)
    }

    /// Whether a question is open, and every live agent waits for one, or for children that do.
    pub(super) fn only_waits_for_decisions(&self) -> bool {
        let has_question = |id: &AgentId| self.agent(*id).questions.any_open();
        let is_blocked = |(id, control): (&AgentId, &Arc<Control>)| match self.agent(*id).clock.activity() {
            _ if control.is_ending() => false,
            Some(Activity::AwaitingApproval) => has_question(id),
            // If its last child has just stopped, it is about to go on.
            Some(Activity::AwaitingChildren) => control.must_keep_waiting(|child| self.control(*child).is_some()),
            _ => false,
        };
        let controls = &self.held.controls;
        controls.iter().all(is_blocked) && controls.keys().chain([&self.run.id.root()]).any(has_question)
    }

    pub(crate) fn set_subject(&mut self, subject: Result<AgentId, Outcome>) {
        self.held.subject = Some(subject);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.held.is_closed
    }

    /// Closes the run unless something still runs, and returns whether it is closed. Agents are admitted under the
    /// same lock, so none can slip in between the check and the close.
    pub(crate) fn close_if_idle(&mut self) -> bool {
        if self.is_closed() || !self.run.tasks.is_empty() {
            return self.is_closed();
        }
        let state = self.state();
        let root = self.run.id.root();
        // A host's own loop has no agent whose status would say that it was cancelled.
        let is_own_loop = state.host_leads && state.root().role.is_none() && state.conclusion.is_none();
        if let Some(stop) = self.run.halted().filter(|stop| is_own_loop && stop.status == Status::Cancelled) {
            self.commit(root, Record::Concluded(Outcome::stopped(stop, "").into()));
        }
        let unapplied = self.state().agents.values().any(|agent| agent.record.worktree.is_some());
        self.commit(root, Record::Closed { unfinished: self.state().is_unfinished(), unapplied });
        self.held.is_closed = true;
        true
    }

    /// The report on what this owner took the run over for.
    pub(crate) fn report(&self) -> RunReport {
        let state = self.state();
        let since = self.held.refusals_before;
        let outcome = match &self.held.subject {
            Some(Ok(id)) if self.run.scope == Scope::Whole => races::representative(state, *id).outcome(),
            Some(Ok(id)) => self.agent(*id).outcome(),
            Some(Err(outcome)) => outcome.clone(),
            None => state.outcome(),
        };
        match self.run.scope {
            Scope::Agent(top) => RunReport::of_subtree(state, top, since, outcome),
            Scope::Whole | Scope::NextPrompt => RunReport::of_prompt(state, outcome),
        }
    }
}
