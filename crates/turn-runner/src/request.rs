//! One model request: a reservation for each attempt, retries, and failover along the chain.

use std::time::Duration;

use depute_llm::{LlmError, LlmErrorKind, Reply, Request, Route, Usage};
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    Estimate, Status, Stop, TurnEvent, TurnHooks, spans,
    turn::Turn,
    window::{Gauge, exhausted, half_of_window, output_cap},
};

/// The bytes that stand around one delegation's result.
const RESULT_FRAME: u64 = 250;
/// The output that an agent is left room for, when its budget cannot pay for all that it could be told.
const SHORT_ANSWER: u64 = 1024;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A provider that asks for a longer wait than this is taken to be down.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10 * 60);

impl Turn<'_> {
    /// Gets one whole reply from some model of the chain, starting with the one that answered last.
    pub(crate) async fn request(&mut self, may_call_tools: bool) -> Result<Reply, Stop> {
        let routes = &self.agent.routes;
        // Waiting out a long pause makes no sense while another model of the chain is free.
        if is_long_paused(&routes[self.route])
            && let Some(free) = routes.iter().position(|route| !is_long_paused(route))
        {
            self.take_route(free);
        }
        let mut failures = Vec::new();
        for _ in routes {
            let route = &routes[self.route];
            let (failure, next) = match self.request_from(route, may_call_tools).await {
                Ok(Ok(reply)) => {
                    self.outcome.answered_by = Some(route.model.clone());
                    return Ok(Reply { author: Some(route.model.clone()), ..reply });
                }
                Ok(Err(error)) => (error.message, (self.route + 1) % routes.len()),
                Err(stop) => match routes.iter().position(|other| has_larger_window(other, route)) {
                    Some(larger) if stop.status == Status::ContextExhausted => (stop.message, larger),
                    _ => return Err(stop),
                },
            };
            failures.push(format!("{}: {failure}", route.model));
            self.take_route(next);
        }
        Err(Stop::failed(failures.join("; ")))
    }

    /// What the results of this many delegations may take together, if the next request is to fit budget and window.
    pub(crate) fn result_allowance(&self, delegations: usize) -> usize {
        if delegations == 0 {
            return 0;
        }
        let route = &self.agent.routes[self.route];
        let input = self.gauge.at_most(&self.agent.preamble, self.history) + delegations as u64 * RESULT_FRAME;
        let estimate = Estimate::new(&route.model.model, input, output_cap(route).min(SHORT_ANSWER));
        // A quarter is left for JSON's escapes.
        let affordable = self.services.hooks.headroom(Estimate { price: route.info.price, ..estimate }) / 4 * 3;
        let bytes = usize::try_from(affordable.min(half_of_window(route))).unwrap_or(usize::MAX);
        self.agent.options.max_result_bytes.min(bytes)
    }

    fn take_route(&mut self, index: usize) {
        // Another model counts tokens in its own way.
        (self.route, self.gauge) = (index, Gauge::default());
    }

    /// The outer error ends the turn; the inner one gives up on this route.
    async fn request_from(&mut self, route: &Route, may_call_tools: bool) -> Result<Result<Reply, LlmError>, Stop> {
        let mut retries = 0;
        loop {
            let error = match self.attempt(route, may_call_tools).await? {
                Ok(reply) => {
                    route.endpoint.note_answer();
                    return Ok(Ok(reply));
                }
                Err(error) => error,
            };
            self.services.hooks.record(TurnEvent::AttemptFailed(&route.model, &error)).await?;
            match error.kind {
                LlmErrorKind::ContextOverflow if self.gauge.shrink(self.history) => {}
                LlmErrorKind::ContextOverflow => return Err(exhausted(error)),
                LlmErrorKind::Transient if retries < route.endpoint.max_retries() && is_worth_the_wait(&error) => {
                    tokio::time::sleep(backoff(retries)).await;
                    retries += 1;
                }
                _ => return Ok(Err(error)),
            }
        }
    }

    async fn attempt(&mut self, route: &Route, may_call_tools: bool) -> Result<Result<Reply, LlmError>, Stop> {
        let (preamble, hooks) = (&self.agent.preamble, &*self.services.hooks);
        let output_tokens = self.gauge.fit(route, preamble, self.history)?;
        let input_tokens = self.gauge.at_most(preamble, self.history);
        let estimate = Estimate { model: &route.model.model, price: route.info.price, input_tokens, output_tokens };
        let (_place, max_output_tokens) = loop {
            if route.endpoint.is_busy() {
                hooks.record(TurnEvent::Queueing).await?;
            }
            let place = route.endpoint.admit().await;
            let cap = hooks.reserve(estimate).await?;
            if route.endpoint.pause_end().is_none() {
                break (place, cap);
            }
            // A pause began while this waited for the budget, and a reservation is not held across one.
            hooks.settle(Some(Usage::default()));
        };
        let mut in_flight = InFlight { hooks, usage: None };
        self.if_cut = match max_output_tokens {
            cap if cap < output_tokens => Status::BudgetExhausted,
            cap if cap < output_cap(route) => Status::ContextExhausted,
            _ => Status::Failed,
        };

        let on_text = self.services.on_text.as_deref().map(|sink| sink as _);
        let request = Request {
            model: &route.model,
            preamble,
            history: self.history,
            max_output_tokens,
            may_call_tools,
            on_text,
        };
        let span = spans::chat(&request);
        let result = route.endpoint.provider().complete(request).instrument(span.clone()).await;

        match &result {
            Ok(reply) => {
                // No request is free, so a report of nothing is no report.
                in_flight.usage = reply.usage.filter(|usage| usage.total() > 0);
                if let Some(usage) = in_flight.usage {
                    self.gauge = Gauge::reported(usage, preamble, self.history);
                    spans::record_usage(&span, usage);
                }
            }
            Err(error) => {
                in_flight.usage = error.usage;
                spans::record_error(&span, spans::error_type(error.kind));
                error.retry_after.filter(|_| is_worth_the_wait(error)).inspect(|&wait| route.endpoint.pause(wait));
            }
        }
        self.outcome.usage += in_flight.usage.unwrap_or_default();
        Ok(result)
    }
}

/// Settles a reservation however its attempt ends: with a result, a panic, or by being dropped.
struct InFlight<'a> {
    hooks: &'a dyn TurnHooks,
    usage: Option<Usage>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.hooks.settle(self.usage);
    }
}

fn is_long_paused(route: &Route) -> bool {
    route.endpoint.pause_end().is_some_and(|end| end > Instant::now() + LONGEST_BACKOFF)
}

fn has_larger_window(route: &Route, than: &Route) -> bool {
    than.info.context_window.is_some() && route.info.context_window > than.info.context_window
}

fn is_worth_the_wait(error: &LlmError) -> bool {
    error.retry_after.is_none_or(|wait| wait <= LONGEST_RETRY_AFTER)
}

/// Doubles with each retry, and is spread over its upper half so that workers do not come back together.
fn backoff(retries: u32) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(retries)).min(LONGEST_BACKOFF);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}
