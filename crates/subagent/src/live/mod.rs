//! One run, as its owner holds it. [`LiveRun`] owns the run's lock, and [`RunGuard`] is all that can be done under it.
//!
//! 1. The state changes only through [`RunGuard::commit`], so the journal and the subscribers see the same order as
//!    the state.
//! 2. An agent has a [`Control`] in the run exactly while its status is queued or running.
//! 3. Locks nest as the run's, then the ledger's, a control's or the subscribers'. None is held across an await.
//! 4. Waits nest as an allowance, a slot, the provider's limit, and then the budgets. An agent gives up its slot before it
//!    waits for an allowance, a child or an approval, so nothing that holds a slot waits for something that needs one.

mod guard;
mod pool;
mod stages;
mod worktree_locks;

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use depute_config::{Budget, SubAgentConfig, TokenLimit};
use depute_turn_runner::{AgentId, Status, Stop};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedMutexGuard, futures::Notified, watch},
    time::Instant,
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use self::{guard::Guarded, worktree_locks::WorktreeLocks};
pub(crate) use self::{
    guard::RunGuard,
    pool::RunPool,
    stages::{Rest, Scope},
};
#[cfg(doc)]
use crate::control::Control;
use crate::{
    Event, EventKind, Events, JournalError, Lease, Record, RunId, RunOptions, Tenant,
    briefer::Briefer,
    capacity::{allowances::AllowanceLedger, ledger::Ledger, slots::SlotQueue},
    hook::{Caller, RunFacts},
    journal::{OwnerRequest, writer::Writer},
    prepared::{Offer, PreparedChildren},
    record::now_ms,
    state::RunState,
    subscribers::Subscribers,
};

/// A run that this process owns. `guarded` has all that records change; the other fields are fixed, or lock themselves.
pub(crate) struct LiveRun {
    id: RunId,
    pool: Arc<RunPool>,
    options: RunOptions,
    facts: Arc<RunFacts>,
    tenant: Option<Tenant>,
    /// The stricter of the manager's settings and the run's own.
    config: SubAgentConfig,
    scope: Scope,
    guarded: Mutex<Guarded>,
    ledger: Ledger,
    allowances: Option<AllowanceLedger>,
    slots: SlotQueue,
    subscribers: Subscribers,
    /// The agents' tasks, and whatever else must end before the run does.
    tasks: TaskTracker,
    cancel: CancellationToken,
    /// Why the whole run was stopped.
    halt: OnceLock<Stop>,
    /// Set by an illegal record, or by accounts that are out of reach, after which nothing more is written.
    fault: Arc<OnceLock<JournalError>>,
    /// Woken when a question is decided.
    decided: Notify,
    /// Woken by every record while the run drains or may park.
    moved: Notify,
    /// Fires once another owner can take the run.
    released: CancellationToken,
    /// Held by the agent whose turn it is at the approver.
    approver_turn: tokio::sync::Mutex<()>,
    worktree_locks: WorktreeLocks,
    merge_queues: WorktreeLocks,
    host_offer: OnceLock<Offer>,
    host_children: PreparedChildren,
    briefer: OnceLock<Box<dyn Briefer>>,
    rest: watch::Sender<Rest>,
    span: tracing::Span,
    /// The task that holds the run's lease, and passes on what other processes ask through it.
    lease: Mutex<Option<AbortOnDropHandle<()>>>,
    /// The moment of the takeover, and the time of its entry.
    epoch: (Instant, u64),
    /// When the run's time is up, and how much it had.
    time: Option<(Instant, Duration)>,
    writer: Option<Writer>,
}

impl LiveRun {
    /// Takes `state` over, and records that. A state with no entries is a new run.
    pub(crate) fn open(
        pool: &Arc<RunPool>,
        options: RunOptions,
        state: RunState,
        scope: Scope,
        lease: Option<Box<dyn Lease>>,
    ) -> Result<Arc<Self>, JournalError> {
        let root = state.id.root();
        let first = if state.seq == 0 { Record::Opened(options.header().into()) } else { Record::Reopened };
        let run = pool.add(state.id, || {
            let run = Self::new(pool.clone(), options, state, scope);
            let mut guard = run.lock();
            guard.commit(root, first);
            if guard.state().is_format_1 {
                guard.commit(root, Record::Upgraded);
            }
            if run.guards_answers() && !guard.state().guards_answers {
                guard.commit(root, Record::AnswersGuarded);
            }
            drop(guard);
            run.with_limits()
        })?;
        *run.lease.lock() = lease.map(|lease| run.serve_requests(lease));
        Ok(run)
    }

    fn new(pool: Arc<RunPool>, mut options: RunOptions, state: RunState, scope: Scope) -> Self {
        let mut config = pool.config().stricter(options.resolver.config());
        config.delegation_mode = config.delegation_mode.stricter(options.mode);
        if state.seq > 0 {
            options.take_over(&state.header);
        }
        // A resume keeps the terms of the prompt that it continues. A new prompt has today's.
        if state.seq > 0 && scope != Scope::NextPrompt {
            let terms = &state.header.terms;
            if let Some(earlier) = &terms.ceiling {
                options.resolver = options.resolver.under(earlier).into();
            }
            options.budget = options.budget.or(terms.budget);
            config.isolation = config.isolation.max(terms.isolation);
        }
        let writer = pool
            .storage()
            .map(|storage| Writer::start(storage.journal.clone(), state.id, options.identity.clone(), state.seq));
        Self {
            id: state.id,
            facts: Arc::new(RunFacts { id: state.id, identity: options.identity.clone(), data: options.data.clone() }),
            tenant: if state.seq > 0 { state.header.tenant() } else { options.identity.tenant.clone() },
            ledger: Ledger::default(),
            allowances: None,
            slots: pool.slots().at_most(config.max_concurrent).queue(),
            subscribers: Subscribers::default(),
            tasks: TaskTracker::new(),
            cancel: pool.shutdown().child_token(),
            halt: OnceLock::new(),
            fault: Arc::default(),
            decided: Notify::new(),
            moved: Notify::new(),
            released: CancellationToken::new(),
            approver_turn: tokio::sync::Mutex::new(()),
            worktree_locks: WorktreeLocks::default(),
            merge_queues: WorktreeLocks::default(),
            host_offer: OnceLock::new(),
            host_children: PreparedChildren::default(),
            briefer: OnceLock::new(),
            rest: watch::Sender::new(Rest::Forbidden),
            span: tracing::info_span!("run", gen_ai.conversation.id = %state.id),
            lease: Mutex::default(),
            // The wall clock may have been set back since the last owner's time.
            epoch: (Instant::now(), now_ms().max(state.last_at)),
            time: None,
            writer,
            guarded: Mutex::new(Guarded::new(state, scope)),
            pool,
            options,
            config,
            scope,
        }
    }

    /// Opens the run's account and sets its deadline. The takeover comes first, since it charges lost requests.
    fn with_limits(mut self) -> Self {
        let guard = self.lock();
        let (spent, elapsed) = match self.scope {
            Scope::Whole => (guard.state().spent(self.id.root()), guard.state().prompt.elapsed),
            Scope::Agent(id) => (guard.state().spent(id), Duration::ZERO),
            Scope::NextPrompt => (Vec::new(), Duration::ZERO),
        };
        drop(guard);
        let budget = self.options.budget;
        let tokens = budget.tokens.or(Some(TokenLimit(Budget::RUN_TOKENS)));
        self.ledger.open(None, Budget { tokens, ..budget }, self.most_requests(), spent.into_iter());
        let tenant = self.options.identity.tenant.clone();
        let quotas = self.options.quotas.clone();
        let storage = self.pool.storage().cloned();
        self.allowances =
            AllowanceLedger::new(self.id, tenant, quotas, storage, self.fault.clone(), self.most_requests());
        let end_of = |time: Duration| self.epoch.0.checked_add(time.saturating_sub(elapsed));
        self.time = budget.time.and_then(|time| Some((end_of(time)?, time)));
        self
    }

    /// How many requests can be in flight at once: the lead's, and one for each worker that can work.
    fn most_requests(&self) -> usize {
        let can_delegate = self.config.delegation_mode.permits_explicit() && self.config.max_spawn_depth > 0;
        let spawns = if self.config.limits_listed_work() { self.config.max_spawns } else { usize::MAX };
        let workers = if can_delegate { self.config.max_concurrent.get().min(spawns) } else { 0 };
        workers.saturating_add(1)
    }

    fn serve_requests(self: &Arc<Self>, mut lease: Box<dyn Lease>) -> AbortOnDropHandle<()> {
        let weak = Arc::downgrade(self);
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let request = lease.next_request().await;
                let Some(run) = weak.upgrade() else { return };
                let mut guard = run.lock();
                match request {
                    OwnerRequest::Cancel(id) if guard.state().agents.contains_key(&id) => {
                        guard.cancel(id, "it was cancelled from another process");
                    }
                    OwnerRequest::Cancel(_) => {}
                    OwnerRequest::Decide(question, ruling) => {
                        // The sender learns from the journal whether it came too late.
                        let _ = guard.decide(&question.to_string(), ruling);
                    }
                }
            }
        }))
    }

    pub(crate) fn lock(&self) -> RunGuard<'_> {
        RunGuard::new(self, self.guarded.lock())
    }

    /// [`RunGuard::commit`], for a caller that does not hold the lock.
    pub(crate) fn record(&self, agent: AgentId, record: Record) -> u64 {
        self.lock().commit(agent, record)
    }

    /// Waits until the journal has the entry at `seq`, and so all before it.
    pub(crate) async fn flush(&self, seq: u64) -> Result<(), JournalError> {
        self.check_fault()?;
        let Some(writer) = &self.writer else { return Ok(()) };
        writer.flush(seq.saturating_add(1)).await
    }

    /// Waits until the journal has every entry so far.
    pub(crate) async fn flush_all(&self) -> Result<(), JournalError> {
        let last = self.lock().state().seq.saturating_sub(1);
        self.flush(last).await
    }

    pub(crate) fn check_fault(&self) -> Result<(), JournalError> {
        match self.fault.get() {
            Some(fault) => Err(fault.clone()),
            None => Ok(()),
        }
    }

    /// The run's one clock, which dates its entries: milliseconds since the Unix epoch. Within one ownership it
    /// follows tokio's, so it never runs backwards and a test can pause it.
    pub(crate) fn now(&self) -> u64 {
        let (taken_over, taken_over_at) = self.epoch;
        taken_over_at + taken_over.elapsed().as_millis() as u64
    }

    /// Sends an event that no record stands behind. `kind` is called only if someone listens.
    pub(crate) fn emit(&self, agent: AgentId, kind: impl FnOnce() -> EventKind) {
        if self.has_subscribers() {
            self.broadcast(&Event { at: self.now(), run: self.id, agent, position: None, kind: kind() });
        }
    }

    fn broadcast(&self, event: &Event) {
        self.subscribers.send(event, None);
        self.pool.subscribers().send(event, self.tenant.as_ref());
    }

    pub(crate) fn subscribe(&self) -> Events {
        let guard = self.lock();
        let events = self.subscribers.subscribe(None);
        if guard.is_closed() {
            self.subscribers.close();
        }
        events
    }

    fn has_subscribers(&self) -> bool {
        self.subscribers.any() || self.pool.subscribers().any()
    }

    /// Stops every agent, each with this reason.
    pub(crate) fn stop(&self, reason: Stop) {
        self.halt.get_or_init(|| reason);
        self.cancel.cancel();
    }

    /// Why the whole run is stopped, if it is.
    pub(crate) fn halted(&self) -> Option<Stop> {
        let shut_down = || Stop::new(Status::Interrupted, "the manager shut down");
        self.cancel.is_cancelled().then(|| self.halt.get().cloned().unwrap_or_else(shut_down))
    }

    /// Lets no request or side effect start, and interrupts the run once none is under way or `grace` has passed.
    pub(crate) fn drain(self: &Arc<Self>, grace: Duration) {
        self.lock().begin_draining();
        let run = self.clone();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(grace, run.until(|guard| !guard.has_work_under_way())).await;
            run.stop(Stop::new(Status::Interrupted, "the run was drained"));
        });
    }

    /// Awaits `waiting`. If the run parks its questions, and nothing but a decision could end the wait, it stops the
    /// agents as `awaiting_approval`, which ends it.
    pub(crate) async fn wait_or_park<T>(&self, waiting: impl Future<Output = T>) -> T {
        let mut waiting = pin!(waiting);
        while self.options.parks && !self.cancel.is_cancelled() {
            tokio::select! {
                biased;
                output = &mut waiting => return output,
                () = self.until(|guard| guard.only_waits_for_decisions()) => {}
            }
            // An agent may have stopped since `waiting` was polled, and the caller may now have more to start.
            if let Some(output) = tokio::task::unconstrained(&mut waiting).now_or_never() {
                return output;
            }
            if self.lock().only_waits_for_decisions() {
                self.stop(Stop::new(Status::AwaitingApproval, "a call waits for approval"));
            }
        }
        waiting.await
    }

    /// Waits until `condition` holds. Use it only while the run drains or may park, since nothing wakes it otherwise.
    async fn until(&self, condition: impl Fn(&RunGuard<'_>) -> bool) {
        loop {
            let moved = self.moved.notified();
            if condition(&self.lock()) {
                return;
            }
            moved.await;
        }
    }

    /// Lets go of a closed run, so that another owner can take it.
    pub(crate) async fn release(&self) {
        let keeper = self.lease.lock().take();
        if let Some(keeper) = keeper {
            keeper.abort();
            // Once the task is gone, so is the lease.
            let _ = keeper.await;
        }
        self.pool.forget(self);
        self.subscribers.close();
        self.released.cancel();
    }

    pub(crate) fn id(&self) -> RunId {
        self.id
    }

    pub(crate) fn options(&self) -> &RunOptions {
        &self.options
    }

    /// What tools and hooks are told of one of the run's agents.
    pub(crate) fn caller(&self, agent: AgentId) -> Caller {
        let guard = self.lock();
        let own = guard.agent(agent);
        let mut lineage: Vec<_> = guard.state().lineage(agent).map(|agent| agent.record.agent_id.clone()).collect();
        lineage.reverse();
        let worktree = own.rooted_in.and_then(|owner| guard.agent(owner).files.worktree());
        Caller {
            run: self.facts.clone(),
            agent,
            lineage: lineage.into(),
            folder: worktree.map_or_else(|| self.options.workspace.clone(), |worktree| worktree.path.as_path().into()),
        }
    }

    /// Whether a hook may refuse or change an answer.
    pub(crate) fn guards_answers(&self) -> bool {
        self.options.hooks.iter().any(|hook| hook.guards_answers())
    }

    pub(crate) fn config(&self) -> &SubAgentConfig {
        &self.config
    }

    pub(crate) fn scope(&self) -> Scope {
        self.scope
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn allowances(&self) -> Option<&AllowanceLedger> {
        self.allowances.as_ref()
    }

    pub(crate) fn keeps_accounts(&self) -> bool {
        self.pool.storage().is_some_and(|storage| storage.journal.accounts().is_some())
    }

    /// The tenant that reaches it.
    pub(crate) fn tenant(&self) -> Option<&Tenant> {
        self.tenant.as_ref()
    }

    pub(crate) fn slots(&self) -> &SlotQueue {
        &self.slots
    }

    pub(crate) fn tasks(&self) -> &TaskTracker {
        &self.tasks
    }

    pub(crate) fn span(&self) -> &tracing::Span {
        &self.span
    }

    /// Fires when the whole run is stopped.
    pub(crate) fn token(&self) -> &CancellationToken {
        &self.cancel
    }

    pub(crate) fn released(&self) -> &CancellationToken {
        &self.released
    }

    /// Resolves at the next decision after this call.
    pub(crate) fn next_decision(&self) -> Notified<'_> {
        self.decided.notified()
    }

    pub(crate) async fn approver_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.approver_turn.lock().await
    }

    /// The lock of an agent's worktree; that of the root stands for the workspace.
    pub(crate) async fn lock_worktree(&self, owner: AgentId) -> OwnedMutexGuard<()> {
        self.worktree_locks.lock(owner).await
    }

    /// The turn to check and apply work for the folder of `owner`. It is taken before any worktree's lock.
    pub(crate) async fn lock_merge_queue(&self, owner: AgentId) -> OwnedMutexGuard<()> {
        self.merge_queues.lock(owner).await
    }

    /// What the built-in lead is offered, for a host that stands in for it.
    pub(crate) fn host_offer(&self) -> &Offer {
        self.host_offer.get_or_init(|| Offer::new(&self.options.resolver, &self.config, None, 0))
    }

    pub(crate) fn briefer(&self) -> Option<&dyn Briefer> {
        let make = self.options.briefer.as_ref()?;
        Some(&**self.briefer.get_or_init(|| make()))
    }

    pub(crate) fn rest(&self) -> &watch::Sender<Rest> {
        &self.rest
    }

    pub(crate) fn host_children(&self) -> &PreparedChildren {
        &self.host_children
    }
}

impl Drop for LiveRun {
    fn drop(&mut self) {
        // A run that was never finished still gets its entries written, and keeps its lease until then.
        if let Some(writer) = self.writer.take().filter(|_| !self.released.is_cancelled()) {
            self.pool.note_abandoned(self.id, writer.abandon(self.lease.get_mut().take()));
        }
        self.pool.forget(self);
        self.released.cancel();
    }
}
