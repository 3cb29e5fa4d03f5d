//! Records what an external agent reports in one turn, and holds it to its rules and limits as far as that can be done.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use depute_config::{Access, Day, Usd};
use depute_llm::{ToolCall, ToolContext, Usage, group};
use depute_turn_runner::{Charge, Spending, Status, Stop, hooks::CallScreen};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    EventKind, Record,
    accounts::Posting,
    agent::LiveAgent,
    call_hooks::CallHooks,
    events::excerpt,
    prepared::PreparedAgent,
    record::ExternalStep,
    worker::{Supervisor, WorkerReport},
};

/// How much is kept of what an agent has said in a turn that ends without an answer.
const LAST_WORDS_BYTES: usize = 16 << 10;

/// One turn, as the run keeps track of it.
pub(super) struct Supervision {
    agent: Arc<LiveAgent>,
    prepared: Arc<PreparedAgent>,
    folder: Arc<Path>,
    /// The answer to the question whether it may write.
    writing: Access,
    /// Taken before the run's lock. It is `None` once the turn is over.
    reports: Mutex<Option<TurnReports>>,
    /// Tells [`watch_limits`](Self::watch_limits) to look again.
    has_news: Notify,
    must_stop: CancellationToken,
}

/// What the agent has reported in this turn.
#[derive(Default)]
struct TurnReports {
    calls: usize,
    has_tokens: bool,
    has_cost: bool,
    /// The end of its text.
    text: String,
    /// Marks the journal's accounts as incomplete while the turn lasts, so that they say so after a crash.
    open_posting: Option<Posting>,
}

impl Supervision {
    pub(super) fn new(agent: Arc<LiveAgent>, prepared: Arc<PreparedAgent>, folder: Arc<Path>, writing: Access) -> Self {
        let reports = Mutex::new(Some(TurnReports::default()));
        Self { agent, prepared, folder, writing, reports, has_news: Notify::new(), must_stop: CancellationToken::new() }
    }

    pub(super) async fn begin_turn(&self, session: Option<Arc<str>>, is_new: bool) -> Result<(), Stop> {
        if self.reports.lock().is_none() {
            return Err(Stop::failed("its turn is over"));
        }
        self.agent.begin_side_effects(vec![Record::External(ExternalStep::Began { session, is_new }.into())]).await?;
        let run = self.agent.run();
        if let Some(reports) = self.reports.lock().as_mut().filter(|_| run.keeps_accounts()) {
            let unknown = Posting::reserving(Day::of(run.now()), self.model(), None, Spending::ZERO.and_unreported());
            let nothing = ExternalStep::Spent { charge: Spending::ZERO, session_cost: None };
            run.lock().commit_and_post(self.agent.id(), Record::External(nothing.into()), Some(unknown.clone()));
            reports.open_posting = Some(unknown);
        }
        Ok(())
    }

    pub(super) fn tell_to_stop(&self) {
        self.must_stop.cancel();
    }

    /// The end of what the agent has said in this turn.
    pub(super) fn last_words(&self) -> String {
        self.reports.lock().as_ref().map(|reports| reports.text.clone()).unwrap_or_default()
    }

    pub(super) fn note_call(&self, call: &ToolCall) {
        let mut reports = self.reports.lock();
        let Some(reports) = reports.as_mut() else { return };
        reports.calls += 1;
        let call = ToolCall { id: excerpt(&call.id), name: excerpt(&call.name), arguments: excerpt(&call.arguments) };
        self.agent.record(Record::External(ExternalStep::Called(call).into()));
        self.has_news.notify_one();
    }

    /// Records the turn's end, and what it left unreported.
    pub(super) fn end_turn(&self, has_answered: bool) {
        let Some(reports) = self.reports.lock().take() else { return };
        let external = self.agent.run().lock().agent(self.agent.id()).external.clone();
        let Some(external) = external.filter(|external| external.is_working) else { return };
        if !reports.has_tokens || !reports.has_cost {
            // One that was cut off may report the cost later. One that answers without any never will, and then no sum
            // that it is part of has a known cost. Budgets still count what others have reported.
            let is_unpriced = has_answered && !external.reports_cost;
            let reported = if is_unpriced { Charge { cost_usd: None, ..Charge::ZERO } } else { Charge::ZERO };
            let estimate = Charge::ZERO;
            let bound = Charge::ZERO;
            self.spend(Spending::new(reported, estimate, bound).and_unreported(), None);
        }
        let closing = reports.open_posting.map(|open| open.settling(Spending::ZERO));
        self.agent.run().lock().commit_and_post(
            self.agent.id(),
            Record::External(ExternalStep::Returned.into()),
            closing,
        );
    }

    /// Fails if the agent has no budget, allowance or step left.
    pub(super) async fn check_limits(&self) -> Result<(), Stop> {
        let run = self.agent.run();
        let calls = self.reports.lock().as_ref().map_or(0, |reports| reports.calls);
        if let Some(limit) = self.prepared.resolved().definition.max_steps.filter(|&limit| calls > limit) {
            return Err(Stop::new(Status::StepLimit, format_args!("it was not finished after {limit} calls")));
        }
        if run.ledger().is_used_up(self.agent.payer()) {
            return Err(Stop::new(Status::BudgetExhausted, "the budget (the run's, or a definition's) is used up"));
        }
        let Some(allowances) = run.allowances() else { return Ok(()) };
        run.flush_all().await.map_err(Stop::failed)?;
        allowances.check_any_left(Day::of(run.now())).await
    }

    /// Returns why the agent must stop, once it must.
    pub(super) async fn watch_limits(&self) -> Stop {
        loop {
            self.has_news.notified().await;
            if let Err(stop) = self.check_limits().await {
                return stop;
            }
        }
    }

    /// `is_first` says that this process has reported no cost before.
    fn note_session_cost(&self, session_cost: Usd, is_first: bool) {
        let earlier = self.agent.run().lock().agent(self.agent.id()).external.as_ref().map(|it| it.session_cost);
        let added = match session_cost.nanos().checked_sub(earlier.unwrap_or_default().nanos()) {
            Some(nanos) => Usd::from_nanos(nanos),
            // A new process may count anew. Within one, what was spent stays spent.
            None if is_first => session_cost,
            None => return,
        };
        self.spend(Spending::exact(Charge { usage: Usage::default(), cost_usd: Some(added) }), Some(session_cost));
    }

    fn model(&self) -> String {
        self.prepared.resolved().models.first().model.to_string()
    }

    /// Charges the agent's record, its budgets and its allowances.
    fn spend(&self, charge: Spending, session_cost: Option<Usd>) {
        let run = self.agent.run();
        let posting = run.keeps_accounts().then(|| Posting::unreserved(Day::of(run.now()), self.model(), charge));
        let record = Record::External(ExternalStep::Spent { charge, session_cost }.into());
        run.lock().commit_and_post(self.agent.id(), record, posting);
        run.ledger().charge(self.agent.payer(), charge.bound());
        self.has_news.notify_one();
    }
}

#[async_trait]
impl Supervisor for Supervision {
    async fn begin(&self, session: &str, is_new: bool) -> Result<(), Stop> {
        self.begin_turn(Some(session.into()), is_new).await
    }

    fn report(&self, report: WorkerReport<'_>) {
        let run = self.agent.run();
        let id = self.agent.id();
        let mut reports = self.reports.lock();
        let Some(reports) = reports.as_mut() else { return };
        match report {
            WorkerReport::Text(text) => {
                reports.text.push_str(text);
                // Trimming moves what is kept, so it waits until as much again has come.
                if reports.text.len() > 2 * LAST_WORDS_BYTES {
                    reports.text.drain(..reports.text.ceil_char_boundary(reports.text.len() - LAST_WORDS_BYTES));
                }
                if self.agent.shows_text() && !run.guards_answers() {
                    run.emit(id, || EventKind::Text { text: text.to_owned() });
                }
            }
            WorkerReport::Answered { call_id, is_error } => {
                run.emit(id, || EventKind::Answered { call_id: excerpt(call_id), is_error });
            }
            WorkerReport::Tokens(usage) => {
                reports.has_tokens = true;
                self.spend(Spending::exact(Charge { usage, ..Charge::ZERO }), None);
            }
            WorkerReport::SomeTokens(usage) => self.spend(Spending::exact(Charge { usage, ..Charge::ZERO }), None),
            WorkerReport::SessionCost(cost) => {
                self.note_session_cost(cost, !reports.has_cost);
                reports.has_cost = true;
            }
            WorkerReport::NoFileChanged => _ = self.agent.record(Record::FilesChanged(Vec::new())),
        }
    }

    async fn judge(&self, call: &ToolCall) -> Access {
        let run = self.agent.run();
        let resolved = self.prepared.resolved();
        let Some(mut tool) = resolved.authority.tools().iter().find(|tool| tool.name() == call.name).cloned() else {
            return Access::Deny;
        };
        if tool.is_in(group::WRITE) {
            tool.policy = tool.policy.answering_asks(self.writing);
        }
        let caller = run.caller(self.agent.id());
        if let Some(hooks) = CallHooks::new(&run.options().hooks, &caller) {
            // The agent would make its own call, and not the one that a hook has rewritten.
            let Ok(None) = hooks.before(call).await else { return Access::Deny };
        }
        let context = ToolContext::new(&*resolved.definition.name, self.folder.clone()).with_tools([tool.clone()]);
        run.options().tools.verdict(call, &context, &tool.policy)
    }

    async fn must_stop(&self) {
        self.must_stop.cancelled().await;
    }
}
