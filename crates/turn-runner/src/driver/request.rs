//! One model request: room in the window, retries, a larger cap for a reply that its share cut, and failover.

use depute_llm::{Finish, LlmError, LlmErrorKind, ModelRef, Reply, Request, Route};

use super::{
    Surroundings,
    attempt::{Attempt, Payload, highest_price},
    capped::{Capped, LEAST_SHARE},
    retries::{Failure, Retries, is_long_paused},
};
use crate::{
    Assignment, Estimate, Purpose, ResultSchema, Spending, Status, Stop, ThreadRecord,
    measure::{exhausted, output_cap},
    window::{Fit, SummaryRequest},
};

/// The bytes that stand around one delegation's result.
const RESULT_FRAME: u64 = 250;
/// The output that an agent is left room for, when its budget cannot pay for all that it could be told.
const SHORT_ANSWER: u64 = 1024;

/// Makes one agent's requests.
pub(super) struct Requester<'a> {
    assignment: &'a Assignment,
    around: &'a Surroundings<'a>,
    /// What they have cost, the failed attempts too.
    spending: Spending,
    /// The cap that this agent has been seen to need, so that its share does not cut every step anew.
    needed_cap: u64,
    /// A model whose window nobody knows, and the size of the last input that it turned away.
    too_long: Option<(ModelRef, u64)>,
}

/// What a request is about.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Thread { may_call_tools: bool },
    Summary(&'a SummaryRequest),
}

impl<'a> Requester<'a> {
    pub(super) fn new(assignment: &'a Assignment, around: &'a Surroundings<'a>) -> Self {
        Self { assignment, around, spending: Spending::ZERO, needed_cap: LEAST_SHARE, too_long: None }
    }

    pub(super) fn spending(&self) -> Spending {
        self.spending
    }

    /// Gets one whole reply from some model of the chain, starting with the one that answered last.
    pub(super) async fn request(&mut self, may_call_tools: bool) -> Result<Reply, Stop> {
        let routes = self.assignment.routes();
        let mut index = self.assignment.route_of(&self.around.store.thread());
        // Waiting out a long pause makes no sense while another model of the chain is free.
        if is_long_paused(&routes[index]) {
            index = routes.iter().position(|route| !is_long_paused(route)).unwrap_or(index);
        }
        let mut failures = Vec::new();
        // There are as many tries as models. A failure picks the next: the following one, or one with a larger window.
        for _ in routes {
            let route = &routes[index];
            let (failure, next) = match self.request_from(route, may_call_tools).await {
                Ok(reply) => return Ok(Reply { author: Some(route.model.clone()), ..reply }),
                Err(Failure::Provider(error)) => (error.message, (index + 1) % routes.len()),
                Err(Failure::Stop(stop)) if stop.status == Status::ContextExhausted => {
                    match routes.iter().position(|other| has_larger_window(other, route)) {
                        Some(larger) => (stop.message, larger),
                        None => return Err(stop),
                    }
                }
                Err(Failure::Stop(stop)) => return Err(stop),
            };
            failures.push(format!("{}: {failure}", route.model));
            index = next;
        }
        Err(Stop::failed(failures.join("; ")))
    }

    /// What the results of this many delegations may take together, if the next request is to fit budget and window.
    pub(super) fn room_for_results(&self, delegations: usize) -> usize {
        let thread = self.around.store.thread();
        let route = &self.assignment.routes()[self.assignment.route_of(&thread)];
        let measure = self.assignment.measure(&thread, route);
        let frames = delegations as u64 * RESULT_FRAME;
        let estimate =
            Estimate::new(&route.model.model, measure.at_most() + frames, output_cap(route).min(SHORT_ANSWER));
        let affordable = self.around.hooks.headroom(Estimate { price: highest_price(route), ..estimate });
        let readable = route.context_window().map_or(u64::MAX, |window| {
            Fit::new(&thread, measure, route, window).room_for_results().saturating_sub(frames)
        });
        // A quarter is left for JSON's escapes.
        usize::try_from(affordable.min(readable) / 4 * 3).unwrap_or(usize::MAX)
    }

    /// Gets a reply from one model, and shortens the history for as long as that is too long for it.
    async fn request_from(&mut self, route: &Route, may_call_tools: bool) -> Result<Reply, Failure> {
        if self.around.store.thread().history().has_attachments() && !route.endpoint.provider().reads_attachments() {
            let error = LlmError::new(LlmErrorKind::Permanent, "this provider takes no images or documents");
            return Err(Failure::Provider(error));
        }
        let refused_size = self.too_long.as_ref().filter(|(model, _)| *model == route.model).map(|(_, tokens)| *tokens);
        // That size is only a guess at the window, so it ends no agent whose task has grown past it.
        let guess = refused_size.filter(|&tokens| self.with_fit(route, tokens, |fit| fit.needs_room()).is_ok());
        if let Some(window) = route.context_window().or(guess) {
            self.make_room(route, window).await?;
        }
        loop {
            match self.ask(route, Subject::Thread { may_call_tools }).await {
                Ok(capped) => {
                    if capped.reply.finish == Finish::Cut {
                        self.around.store.record(ThreadRecord::Capped(capped.status_if_cut(route)))?;
                    }
                    return Ok(capped.reply);
                }
                Err(Failure::Provider(error)) if error.kind == LlmErrorKind::ContextOverflow => {
                    Box::pin(self.make_room_after(&error, route)).await?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Shortens the history if it nearly fills `window`: it cuts the newest results, elides old ones, and summarises,
    /// each only if that is still needed. Returns whether the history is shorter.
    async fn make_room(&mut self, route: &Route, window: u64) -> Result<bool, Failure> {
        let store = self.around.store;
        if !self.with_fit(route, window, |fit| fit.needs_room())? {
            return Ok(false);
        }
        let size_before = store.thread().history().size();
        if let Some(cut) = self.with_fit(route, window, |fit| fit.cut()) {
            store.record(ThreadRecord::Cut(cut))?;
        }
        if let Some(bytes) = self.with_fit(route, window, |fit| fit.elision()) {
            store.record(ThreadRecord::Elided(bytes))?;
        }
        if let Some(plan) = self.with_fit(route, window, |fit| fit.summary()) {
            let request = SummaryRequest::new(self.assignment, &store.thread(), plan);
            Box::pin(self.summarise(route, &request)).await?;
        }
        Ok(store.thread().history().size() < size_before)
    }

    /// Makes room after a server has said that the history is too long. It fails unless the history gets shorter.
    async fn make_room_after(&mut self, error: &LlmError, route: &Route) -> Result<(), Failure> {
        if let Some(window) = error.context_window {
            route.endpoint.note_context_window(&route.model.model, window);
        }
        // The server may name no window, or count more tokens than were estimated.
        let measure = self.assignment.measure(&self.around.store.thread(), route);
        let guess = measure.smaller_window();
        self.too_long = Some((route.model.clone(), measure.likely()));
        for window in route.context_window().into_iter().chain([guess]) {
            match self.make_room(route, window).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(Failure::Stop(stop)) if stop.status == Status::ContextExhausted => break,
                Err(failure) => return Err(failure),
            }
        }
        Err(exhausted(error).into())
    }

    /// Puts a question to the history's fit. The thread is let go of afterwards, so that a record need not copy it.
    fn with_fit<T>(&self, route: &Route, window: u64, question: impl FnOnce(&Fit<'_>) -> T) -> T {
        let thread = self.around.store.thread();
        question(&Fit::new(&thread, self.assignment.measure(&thread, route), route, window))
    }

    async fn summarise(&mut self, route: &Route, request: &SummaryRequest) -> Result<(), Failure> {
        let written = match self.ask(route, Subject::Summary(request)).await {
            Ok(capped) => Some(capped.reply),
            Err(Failure::Provider(error)) if error.kind == LlmErrorKind::ContextOverflow => None,
            Err(failure) => return Err(failure),
        };
        let record = request.record(written.as_ref(), &self.around.store.thread());
        Ok(self.around.store.record(record)?)
    }

    /// Makes attempts until one gives a reply that is whole, or as long as the budget can pay for.
    async fn ask(&mut self, route: &Route, subject: Subject<'_>) -> Result<Capped, Failure> {
        let hooks = self.around.hooks;
        let mut retries = Retries::default();
        // The last reply, if its share of the budget cut it off. It stands unless a much larger cap can be had.
        let mut cut_short: Option<Box<Capped>> = None;
        loop {
            let estimate = self.estimate(route, subject)?;
            let reserved = Attempt::reserve(hooks, route, estimate).await;
            if let Some(earlier) = cut_short.take() {
                match &reserved {
                    Ok(attempt) if earlier.is_worth_repeating_with(attempt.cap()) => {
                        earlier.announce_void(self.around, route).await?
                    }
                    // The agent is being stopped, which the `?` below passes on.
                    Err(stop) if stop.status != Status::BudgetExhausted => {}
                    _ => return Ok(*earlier),
                }
            }
            let attempt = reserved?;
            let cap = attempt.cap();
            match self.send(attempt, subject, &mut retries).await? {
                Ok(reply) => {
                    route.endpoint.note_answer();
                    let capped = Capped { reply, cap, wanted_cap: estimate.output_tokens };
                    self.needed_cap = capped.next_needed_cap(self.needed_cap);
                    if !capped.was_cut_by_budget() {
                        return Ok(capped);
                    }
                    cut_short = Some(Box::new(capped));
                }
                Err(error) => Box::pin(retries.wait_after(error, route, self.around)).await?,
            }
        }
    }

    /// Sends one attempt, which is settled when this returns. The inner error is the provider's, and may be retried.
    async fn send(
        &mut self,
        mut attempt: Attempt<'_>,
        subject: Subject<'_>,
        retries: &mut Retries,
    ) -> Result<Result<Reply, LlmError>, Stop> {
        let thread = self.around.store.thread();
        let payload = match subject {
            Subject::Thread { may_call_tools } => Payload {
                preamble: self.assignment.preamble(&thread),
                history: thread.history(),
                may_call_tools,
                result_schema: thread
                    .result_schema()
                    .filter(|_| thread.purpose() == Purpose::Task)
                    .map(ResultSchema::as_json),
                on_text: self.around.on_text,
            },
            Subject::Summary(request) => Payload {
                preamble: request.preamble(),
                history: request.history(),
                may_call_tools: false,
                result_schema: None,
                on_text: None,
            },
        };
        let sent = attempt.send(payload).await?;
        self.spending += sent.spending;
        if sent.missed_deadline {
            retries.note_missed_deadline();
        }
        Ok(sent.result)
    }

    /// What the next attempt could use. It first records any change of the preamble, which no model has counted yet.
    fn estimate<'r>(&self, route: &'r Route, subject: Subject<'_>) -> Result<Estimate<'r>, Stop> {
        let store = self.around.store;
        let briefing = self.assignment.fingerprint(&store.thread());
        if store.thread().briefing() != briefing {
            store.record(ThreadRecord::Briefed(briefing))?;
        }
        let thread = store.thread();
        let (measure, may_search) = match subject {
            Subject::Thread { may_call_tools } => (
                self.assignment.measure(&thread, route),
                may_call_tools && self.assignment.preamble(&thread).native_search(),
            ),
            Subject::Summary(request) => (request.measure(), false),
        };
        let output_tokens = measure.output_cap(route)?;
        let estimate = Estimate {
            price: highest_price(route),
            likely_input_tokens: measure.likely(),
            needed_output_tokens: self.needed_cap.min(output_tokens),
            ..Estimate::new(&route.model.model, measure.at_most(), output_tokens)
        };
        Ok(if may_search { self.with_searches(estimate) } else { estimate })
    }

    /// Adds as many searches as fit this request's share of the budget, or else one if that fits at all.
    fn with_searches<'r>(&self, plain: Estimate<'r>) -> Estimate<'r> {
        let hooks = self.around.hooks;
        let fits = |estimate: &Estimate<'_>| {
            let with_short_answer = Estimate { output_tokens: SHORT_ANSWER, ..*estimate };
            match estimate.searches {
                1 => hooks.headroom(with_short_answer) > 0,
                _ => hooks.fits_share(with_short_answer),
            }
        };
        (1..=Request::MAX_SEARCHES).rev().map(|searches| plain.with_searches(searches)).find(fits).unwrap_or(plain)
    }
}

fn has_larger_window(route: &Route, than: &Route) -> bool {
    than.context_window().is_some() && route.context_window() > than.context_window()
}
