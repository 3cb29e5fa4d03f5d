//! A live agent's place in its run: its slot, its payer, and the limits on its time.

use std::{pin::pin, sync::Arc, time::Duration};

use depute_control_plane::ResolvedAgent;
use depute_turn_runner::{AgentId, Status, Stop, spans};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tracing::{Span, field::display};

use crate::{
    Activity, Record,
    capacity::{ledger::Payer, slots::Slot},
    control::Control,
    live::{LiveRun, Rest, RunGuard},
    prepared::PreparedAgent,
    verifier::Verifier,
};

/// How often a stopped clock with almost no time left is looked at again.
const IDLE_CHECK: Duration = Duration::from_millis(100);

/// What an agent's task runs.
#[derive(Clone)]
pub(crate) enum AgentKind {
    /// It follows a definition, on a model or as an external agent.
    Defined(Arc<PreparedAgent>),
    /// It is one command, which runs for its output.
    Command,
    /// It is one check, which runs for its verdict.
    Check,
}

/// One limit on an agent's time, and how much of it is used.
struct TimeLimit {
    limit: Duration,
    used: Duration,
    ends_as: Status,
}

impl TimeLimit {
    fn left(&self) -> Duration {
        self.limit.saturating_sub(self.used)
    }
}

/// An agent while it is queued or running. What must outlast that is in its `AgentState`.
pub(crate) struct LiveAgent {
    run: Arc<LiveRun>,
    control: Arc<Control>,
    kind: AgentKind,
    verifier: Option<Box<Verifier>>,
    payer: Payer,
    slot: Mutex<Option<Slot>>,
    deadline: Option<Instant>,
    span: Span,
}

impl LiveAgent {
    /// Opens the account and the span of an agent that is recorded as live. `above` is the parent of that span.
    pub(crate) fn new(
        run: &Arc<LiveRun>,
        guard: &mut RunGuard<'_>,
        control: Arc<Control>,
        kind: AgentKind,
        above: &Span,
    ) -> Self {
        let id = control.handle().id();
        let payer = Payer { account: guard.account(id), is_lead: id == run.id().root() };
        if payer.is_lead {
            guard.keep_share_for_lead(payer.account);
        }
        let record = &guard.agent(id).record;
        let span = spans::agent(above, &record.agent_id, &record.resolved_provider, &record.resolved_model);
        span.record("gen_ai.agent.id", display(id)).record("gen_ai.conversation.id", display(run.id()));
        let deadline = guard.deadline(payer.is_lead);
        Self { run: run.clone(), control, kind, verifier: None, payer, slot: Mutex::default(), deadline, span }
    }

    pub(crate) fn verified_by(self, verifier: Option<Box<Verifier>>) -> Self {
        Self { verifier, ..self }
    }

    pub(crate) fn verifier(&self) -> Option<&Verifier> {
        self.verifier.as_deref()
    }

    pub(crate) fn id(&self) -> AgentId {
        self.control.handle().id()
    }

    pub(crate) fn run(&self) -> &Arc<LiveRun> {
        &self.run
    }

    pub(crate) fn control(&self) -> &Arc<Control> {
        &self.control
    }

    pub(crate) fn kind(&self) -> &AgentKind {
        &self.kind
    }

    /// `None` for a command or a check.
    pub(crate) fn prepared(&self) -> Option<&PreparedAgent> {
        if let AgentKind::Defined(prepared) = &self.kind { Some(prepared) } else { None }
    }

    /// Its definition, tools and models. `None` for a command or a check.
    pub(crate) fn resolved(&self) -> Option<&ResolvedAgent> {
        self.prepared().map(PreparedAgent::resolved)
    }

    pub(crate) fn is_lead(&self) -> bool {
        self.payer.is_lead
    }

    pub(crate) fn payer(&self) -> Payer {
        self.payer
    }

    /// Whether subscribers get its text.
    pub(crate) fn shows_text(&self) -> bool {
        self.payer.is_lead || self.run.options().streams_workers
    }

    /// Whether it may answer while its background children work.
    pub(crate) fn may_rest(&self) -> bool {
        self.payer.is_lead && !matches!(*self.run.rest().borrow(), Rest::Forbidden)
    }

    /// How long it may work in one turn. The lead has no such limit.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        if self.payer.is_lead {
            return None;
        }
        let own = self.resolved().and_then(|agent| agent.definition.timeout);
        Some(own.unwrap_or(Duration::MAX).min(self.run.config().timeout))
    }

    pub(crate) fn span(&self) -> &Span {
        &self.span
    }

    pub(crate) fn record(&self, record: Record) -> u64 {
        self.run.record(self.id(), record)
    }

    /// Queues for a slot, unless it is the lead, and then records that it works.
    pub(crate) async fn take_slot(&self) {
        if !self.payer.is_lead {
            let slot = self.run.slots().acquire().await;
            *self.slot.lock() = slot;
        }
        self.record(Record::Activity(Activity::Working));
    }

    pub(crate) fn free_slot(&self) {
        *self.slot.lock() = None;
    }

    /// Gives up the slot while `waiting` runs, and then queues for one again.
    pub(crate) async fn without_slot<T>(&self, activity: Activity, waiting: impl Future<Output = T>) -> T {
        self.record(Record::Activity(activity));
        self.free_slot();
        let output = waiting.await;
        self.record(Record::Activity(Activity::Queued));
        self.take_slot().await;
        output
    }

    /// Stops the clock if the agent has to wait for `turn`. The next reservation starts it again.
    pub(crate) async fn throttled<T>(&self, turn: impl Future<Output = T>) -> T {
        let mut turn = pin!(turn);
        if let Some(output) = turn.as_mut().now_or_never() {
            return output;
        }
        self.record(Record::Activity(Activity::Throttled));
        turn.await
    }

    /// Records that side effects begin, and returns once the journal has that. While the run drains it never returns:
    /// to end this agent would also end its children, whose work may be under way.
    pub(crate) async fn begin_side_effects(&self, records: Vec<Record>) -> Result<(), Stop> {
        let Some(last) = self.record_unless_draining(records)? else { return std::future::pending().await };
        self.run.flush(last).await.map_err(Stop::failed)?;
        self.check_not_stopping()
    }

    /// Gives the place of the last record, or `None` if the run drains. One hold of the lock covers the test and the
    /// records, so a drain either sees the side effects as under way or keeps them from starting.
    fn record_unless_draining(&self, records: Vec<Record>) -> Result<Option<u64>, Stop> {
        let mut guard = self.run.lock();
        self.check_not_stopping()?;
        if guard.is_draining() {
            return Ok(None);
        }
        let mut last = 0;
        for record in records {
            last = guard.commit(self.id(), record);
        }
        Ok(Some(last))
    }

    /// Fails if the agent has been told to stop. Its task will notice too, but perhaps only after this poll.
    pub(crate) fn check_not_stopping(&self) -> Result<(), Stop> {
        if self.control.is_ending() { Err(self.stop_reason()) } else { Ok(()) }
    }

    /// Drops `work` as soon as the agent is cancelled or out of time.
    pub(crate) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            () = self.control.token().cancelled() => Err(self.stop_reason()),
            stop = self.overtime() => Err(stop),
            output = work => Ok(output),
        }
    }

    /// Resolves once the run's time or the agent's own is up. The agent's clock may stand still during a sleep, so
    /// the time that is left is read anew after each.
    async fn overtime(&self) -> Stop {
        loop {
            let now = Instant::now();
            if self.deadline.is_some_and(|end| end <= now) {
                return Stop::new(Status::BudgetExhausted, "the run's time is up");
            }
            let next_look = match self.time_left() {
                Ok(left) => left.and_then(|left| now.checked_add(left)),
                Err(stop) => return stop,
            };
            match next_look.into_iter().chain(self.deadline).min() {
                Some(next) => sleep_until(next).await,
                None => std::future::pending().await,
            }
        }
    }

    /// How long it can surely go on within its timeout and its definition's time budget, if it has either.
    fn time_left(&self) -> Result<Option<Duration>, Stop> {
        let guard = self.run.lock();
        let agent = guard.agent(self.id());
        let now = self.run.now();
        let timeout = self.timeout().map(|limit| TimeLimit {
            limit,
            used: agent.clock.worked_this_turn(now),
            ends_as: Status::TimedOut,
        });
        let budget = agent.budget.time.map(|limit| TimeLimit {
            limit,
            used: agent.clock.worked(now),
            ends_as: Status::BudgetExhausted,
        });
        let Some(nearest) = timeout.into_iter().chain(budget).min_by_key(TimeLimit::left) else { return Ok(None) };
        let left = nearest.left();
        if left.is_zero() {
            let limit = depute_config::duration::format(nearest.limit);
            return Err(Stop::new(nearest.ends_as, format_args!("it used up its {limit}")));
        }
        Ok(Some(if agent.clock.is_running() { left } else { left.max(IDLE_CHECK) }))
    }

    fn stop_reason(&self) -> Stop {
        let from_above = || Stop::new(Status::Cancelled, "the agent above it stopped");
        self.control.reason().or_else(|| self.run.halted()).unwrap_or_else(from_above)
    }
}
