//! One run's tree of agents, as its owner holds it.
//!
//! 1. [`Core::state`] changes only through [`Tree::commit`], under the core's lock, so the journal and the
//!    subscribers see the same order as the state.
//! 2. An agent is in [`Core::live`] exactly while its status is queued or running.
//! 3. Locks nest as core, then ledger, clock or subscribers. None is held across an await.
//! 4. Waits nest as slot, then the provider's limit, then the reservation. An agent gives up its slot before it
//!    waits for a child or an approval, so nothing that holds a slot waits for something that needs one.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use depute_config::{Budget, SubAgentConfig, TokenLimit};
use depute_turn_runner::{AgentId, Status, Stop};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use crate::{
    Entry, Event, EventKind, JournalError, Outcome, Record, RunHeader, RunId, RunOptions,
    control::Control,
    events::Subscribers,
    ledger::{AccountId, Ledger},
    manager::Shared,
    profile::Profiles,
    record::now_ms,
    slots::SlotQueue,
    state::RunState,
    worktree_locks::WorktreeLocks,
    writer::Writer,
};

pub(crate) struct Tree {
    pub(crate) id: RunId,
    pub(crate) manager: Arc<Shared>,
    pub(crate) options: RunOptions,
    /// The stricter of the manager's settings and the run's own.
    pub(crate) config: SubAgentConfig,
    pub(crate) core: Mutex<Core>,
    pub(crate) ledger: Ledger,
    pub(crate) slots: SlotQueue,
    pub(crate) subscribers: Subscribers,
    /// The agents' tasks, and whatever else must end before the run does.
    pub(crate) tasks: TaskTracker,
    pub(crate) cancel: CancellationToken,
    /// Why the whole run was cancelled.
    pub(crate) halt: OnceLock<Stop>,
    /// Held by the agent whose turn it is at the approver.
    pub(crate) approvals: tokio::sync::Mutex<()>,
    pub(crate) worktrees: WorktreeLocks,
    pub(crate) span: tracing::Span,
    /// The task that holds the run's lease, and passes on what other processes ask through it.
    pub(crate) lease: Mutex<Option<AbortOnDropHandle<()>>>,
    /// When the run's time is up, and how much it had.
    time: Option<(Instant, Duration)>,
    writer: Option<Writer>,
}

pub(crate) struct Core {
    pub(crate) state: RunState,
    pub(crate) live: HashMap<AgentId, Arc<Control>>,
    pub(crate) profiles: Profiles,
    pub(crate) accounts: HashMap<AgentId, AccountId>,
    pub(crate) tenure: Tenure,
}

/// What one owner's time with a run covers.
pub(crate) struct Tenure {
    /// The root; or the one agent that a command reopened the run for. Such a command has a spawn count and a time
    /// of its own, and its budget starts from what that agent and its descendants have spent.
    pub(crate) top: AgentId,
    pub(crate) spawns_before: usize,
    pub(crate) refusals_before: usize,
    /// What the report is about, if not what the run set out to do.
    pub(crate) subject: Option<Result<AgentId, Outcome>>,
    pub(crate) has_lead: bool,
    pub(crate) is_over: bool,
}

impl Tree {
    /// Takes `state` over, and records that. A state with no entries is a new run.
    pub(crate) fn open(manager: Arc<Shared>, mut options: RunOptions, mut state: RunState, top: AgentId) -> Arc<Self> {
        let (id, is_whole) = (state.id, top == state.id.root());
        if let Some(earlier) = &state.header.ceiling {
            options.resolver = options.resolver.under(earlier).into();
        }
        let record = if state.seq == 0 { Record::Opened(header(&options).into()) } else { Record::Reopened };
        let entry = Entry::now(id.root(), record);
        let writer = manager.storage.as_ref().map(|storage| Writer::start(storage.journal.clone(), id, state.seq));
        if state.apply(&entry).is_ok() {
            writer.as_ref().inspect(|writer| writer.push(entry));
        }
        options.workspace = state.header.workspace.as_path().into();

        let mut config = manager.config.stricter(options.resolver.config());
        config.delegation_mode = config.delegation_mode.stricter(options.mode);
        config.isolation = config.isolation.max(state.header.isolation);

        let budget = options.budget.or(state.header.budget);
        let ledger = Ledger::default();
        let tokens = budget.tokens.or(Some(TokenLimit(Budget::RUN_TOKENS)));
        ledger.open(None, Budget { tokens, ..budget }, state.spent(top));
        let elapsed = if is_whole { state.elapsed } else { Duration::ZERO };
        let (spawns_before, refusals_before) = if is_whole { (0, 0) } else { (state.spawns, state.refusals.len()) };
        let tenure = Tenure { top, spawns_before, refusals_before, subject: None, has_lead: false, is_over: false };
        let core =
            Core { state, live: HashMap::new(), profiles: Profiles::default(), accounts: HashMap::new(), tenure };
        Arc::new(Self {
            id,
            config,
            core: Mutex::new(core),
            ledger,
            slots: manager.slots.queue(),
            subscribers: Subscribers::default(),
            tasks: TaskTracker::new(),
            cancel: manager.shutdown.child_token(),
            halt: OnceLock::new(),
            approvals: tokio::sync::Mutex::new(()),
            worktrees: WorktreeLocks::default(),
            span: tracing::info_span!("run", gen_ai.conversation.id = %id),
            time: budget.time.and_then(|time| Some((Instant::now().checked_add(time.saturating_sub(elapsed))?, time))),
            lease: Mutex::default(),
            writer,
            options,
            manager,
        })
    }

    /// Applies a record, tells the subscribers, and queues it for the journal. Returns its place in the run.
    pub(crate) fn commit(&self, core: &mut Core, agent: AgentId, record: Record) -> u64 {
        let (seq, entry) = (core.state.seq, Entry::now(agent, record));
        if core.tenure.is_over {
            return seq;
        }
        let applied = core.state.apply(&entry);
        debug_assert!(applied.is_ok(), "{applied:?}: {entry:?}");
        if applied.is_ok() {
            if self.is_heard() {
                let kinds = EventKind::of(&entry.record, &core.state.agents[&agent]);
                kinds.into_iter().for_each(|kind| self.emit(agent, || kind));
            }
            self.writer.as_ref().inspect(|writer| writer.push(entry));
        }
        seq
    }

    /// [`commit`](Self::commit), for a caller that does not hold the lock.
    pub(crate) fn record(&self, agent: AgentId, record: Record) -> u64 {
        self.commit(&mut self.core.lock(), agent, record)
    }

    /// Waits until the journal has the entry at `seq`, and so all before it.
    pub(crate) async fn flush(&self, seq: u64) -> Result<(), JournalError> {
        let Some(writer) = &self.writer else { return Ok(()) };
        let end = self.core.lock().state.seq.min(seq.saturating_add(1));
        writer.flush(end).await
    }

    pub(crate) fn emit(&self, agent: AgentId, kind: impl FnOnce() -> EventKind) {
        if self.is_heard() {
            let event = Event { at: now_ms(), run: self.id, agent, kind: kind() };
            self.subscribers.send(&event, &self.options.workspace);
            self.manager.subscribers.send(&event, &self.options.workspace);
        }
    }

    fn is_heard(&self) -> bool {
        self.subscribers.any() || self.manager.subscribers.any()
    }

    pub(crate) fn stop(&self, reason: Stop) {
        self.halt.get_or_init(|| reason);
        self.cancel.cancel();
    }

    /// Why the whole run is cancelled, if it is.
    pub(crate) fn halted(&self) -> Option<Stop> {
        let shut_down = || Stop::new(Status::Interrupted, "the manager shut down");
        self.cancel.is_cancelled().then(|| self.halt.get().cloned().unwrap_or_else(shut_down))
    }

    /// When an agent's share of the run's time ends. Workers leave the last tenth to a lead.
    pub(crate) fn deadline(&self, core: &Core, is_lead: bool) -> Option<Instant> {
        let kept = |time| if core.tenure.has_lead && !is_lead { time / 10 } else { Duration::ZERO };
        self.time.map(|(end, time)| end.checked_sub(kept(time)).unwrap_or_else(Instant::now))
    }

    /// The account that pays for `id`: its own, if its definition has a budget, or else that of the nearest agent
    /// above it that has one. Accounts are opened on first use, with what the journal says was spent.
    pub(crate) fn account(&self, core: &mut Core, id: AgentId) -> AccountId {
        let Core { state, accounts, .. } = core;
        let unopened: Vec<_> = state.lineage(id).take_while(|it| !accounts.contains_key(&it.record.id)).collect();
        let known = state.lineage(id).nth(unopened.len()).map_or(AccountId::RUN, |it| accounts[&it.record.id]);
        unopened.into_iter().rev().fold(known, |above, agent| {
            let (id, budget) = (agent.record.id, agent.budget);
            let has_own = budget.tokens.is_some() || budget.usd.is_some();
            let account = if has_own { self.ledger.open(Some(above), budget, state.spent(id)) } else { above };
            accounts.insert(id, account);
            account
        })
    }
}

fn header(options: &RunOptions) -> RunHeader {
    RunHeader {
        workspace: options.workspace.to_path_buf(),
        title: options.title[..options.title.floor_char_boundary(200)].to_owned(),
        budget: options.budget,
        ceiling: Some(options.resolver.ceiling().into()),
        isolation: options.resolver.config().isolation,
        program: options.program.clone(),
    }
}
