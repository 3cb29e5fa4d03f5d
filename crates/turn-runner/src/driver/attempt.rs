//! One attempt at a request: a place at the provider, a reservation, the request under its deadline, and the
//! settlement. Nothing else calls a provider.

use std::time::Duration;

use depute_config::{Price, duration};
use depute_llm::{Finish, History, LlmError, LlmErrorKind, Place, Preamble, Rate, Reply, Request, Route, Tally, Usage};
use serde_json::Value;
use tokio::time::Instant;
use tracing::Instrument;

use super::waiting::{LONG_WAIT, timeout_and_explain, wait_and_explain};
use crate::{Estimate, Spending, Stop, TurnEvent, TurnHooks, estimate::BYTES_PER_TOKEN, spans};

/// What a request holds.
pub(super) struct Payload<'a> {
    pub(super) preamble: &'a Preamble,
    pub(super) history: &'a History,
    pub(super) may_call_tools: bool,
    pub(super) result_schema: Option<&'a Value>,
    pub(super) on_text: Option<&'a (dyn Fn(&str) + Sync)>,
}

/// What came of an attempt that left.
pub(super) struct Sent {
    pub(super) result: Result<Reply, LlmError>,
    pub(super) spending: Spending,
    pub(super) missed_deadline: bool,
}

/// An attempt that is paid for. It settles its reservation however it ends: with a result, with a panic, or by being
/// dropped.
#[must_use]
pub(super) struct Attempt<'a> {
    hooks: &'a dyn TurnHooks,
    route: &'a Route,
    estimate: Estimate<'a>,
    cap: u64,
    tally: Tally,
    stage: Stage,
    _place: Place<'a>,
}

#[derive(Clone, Copy)]
enum Stage {
    /// It has not left, or the provider never accepted it.
    Free,
    /// It left, and this is the final count if one came.
    Billed(Option<Usage>),
}

impl<'a> Attempt<'a> {
    /// Waits for a place among the provider's requests, and then for room in the budget.
    pub(super) async fn reserve(
        hooks: &'a dyn TurnHooks,
        route: &'a Route,
        estimate: Estimate<'a>,
    ) -> Result<Self, Stop> {
        let estimate = Estimate { provider: &route.model.provider, ..estimate };
        loop {
            let place = if route.endpoint.is_busy() {
                Box::pin(queue(hooks, route)).await?
            } else {
                route.endpoint.admit().await
            };
            let why = || "it still waits for room in the budget, which other requests hold".to_owned();
            let cap = wait_and_explain(hooks, hooks.reserve(estimate), why).await??;
            if cap == 0 {
                // The wait for an allowance can be long, and must not keep other runs from the provider.
                drop(place);
                let why = || "it still waits for room in the allowance, which other requests hold".to_owned();
                Box::pin(wait_and_explain(hooks, hooks.stand_by(estimate), why)).await??;
                continue;
            }
            let attempt =
                Self { hooks, route, estimate, cap, tally: Tally::default(), stage: Stage::Free, _place: place };
            // A pause may have begun during the wait for the budget, and a reservation is not held across one.
            if route.endpoint.pause_end().is_none() {
                return Ok(attempt);
            }
        }
    }

    /// The output cap that the budget allows.
    pub(super) fn cap(&self) -> u64 {
        self.cap
    }

    /// Makes the request. The reply keeps its usage only if that tells the size of the context.
    pub(super) async fn send(&mut self, payload: Payload<'_>) -> Result<Sent, Stop> {
        let Route { endpoint, model, .. } = self.route;
        let mut request = Request::new(model, payload.preamble, payload.history, self.cap, &self.tally);
        request.may_call_tools = payload.may_call_tools;
        request.max_searches = self.estimate.searches;
        request.must_cap_searches = self.estimate.searches > 0 && !self.can_pay_for_endless_searches();
        request.context_window = self.route.context_window();
        request.result_schema = payload.result_schema;
        request.on_text = payload.on_text;

        self.stage = Stage::Billed(None);
        // This holds unless the reply names its tier.
        self.tally.note_rate(endpoint.provider().rate(model));
        let mut chat = spans::Chat::begin(self.route, &request, self.hooks);
        let limit = endpoint.request_timeout(self.cap);
        let why = || match self.tally.read().output_bytes {
            0 => format!("{model} has not begun to answer (the limit is {})", duration::format(limit)),
            bytes => format!("{model} is still answering, with {bytes} bytes so far"),
        };
        let completion = endpoint.provider().complete(request).instrument(chat.span().clone());
        let result = timeout_and_explain(self.hooks, limit, completion, why).await?;
        let missed_deadline = result.is_none();
        let mut result = result.unwrap_or_else(|| Err(too_late(limit)));
        chat.note_result(&result);
        match &mut result {
            Ok(reply) => self.take_usage(reply),
            Err(error) => {
                let was_accepted = error.usage.is_none_or(|usage| usage.total() > 0);
                self.stage = if was_accepted { Stage::Billed(error.usage) } else { Stage::Free };
            }
        }
        Ok(Sent { result, spending: self.spending(), missed_deadline })
    }

    /// Whether the provider may search without a cap. That takes a run with no limit on dollars, or free searches.
    fn can_pay_for_endless_searches(&self) -> bool {
        let endless = Estimate { searches: u32::MAX, input_tokens: 0, output_tokens: 0, ..self.estimate };
        self.hooks.headroom(endless) > 0
    }

    /// Bills the attempt for a reply, and takes out of the reply any usage that does not tell the size of the context.
    fn take_usage(&mut self, reply: &mut Reply) {
        self.stage = Stage::Billed(Some(reply.usage.unwrap_or_default()));
        let tallied = self.tally.read();
        // A host's own provider may note nothing.
        let arguments: usize = reply.calls.iter().map(|call| call.arguments.len()).sum();
        self.tally.note_output(tallied.output_bytes.max((reply.text.len() + arguments) as u64));
        if reply.finish == Finish::Cut && reply.usage.is_none_or(|usage| usage.output_tokens == 0) {
            // The model wrote up to its cap, however little of that it showed.
            self.tally.note_output(self.cap.saturating_mul(BYTES_PER_TOKEN));
        }
        // After a search, the input is a sum over its rounds.
        reply.usage.take_if(|usage| tallied.searches > 0 || !self.estimate.believes_input(usage.input_tokens));
    }

    /// What the attempt has cost, as far as is known now.
    fn spending(&self) -> Spending {
        let Stage::Billed(usage) = self.stage else { return Spending::ZERO };
        let mut tallied = self.tally.read();
        if self.route.has_own_price() {
            tallied.rate = None;
        }
        let at_list_price = Estimate { price: self.route.info.price, ..self.estimate };
        at_list_price.spending(self.cap, usage, tallied)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.hooks.settle(self.spending());
    }
}

/// The price at which a request is reserved for. A tier that is cheaper, or may be, lowers nothing.
pub(super) fn highest_price(route: &Route) -> Option<Price> {
    let rate = if route.has_own_price() { Rate::LISTED } else { route.endpoint.provider().rate(&route.model) };
    route.info.price.map(|price| price.percent(rate.highest_percent.max(100)))
}

/// Waits for a provider that is at its limit, or has asked for a pause.
async fn queue<'a>(hooks: &dyn TurnHooks, route: &'a Route) -> Result<Place<'a>, Stop> {
    let name = route.endpoint.name();
    let pause_left = || route.endpoint.pause_end().map(|end| end - Instant::now());
    let why = || match pause_left() {
        Some(left) => format!("`{name}` has asked for a pause, which ends in {}s", left.as_secs()),
        None => format!("it still waits for one of the requests that `providers.{name}.max_concurrent` allows"),
    };
    hooks.record(TurnEvent::Queueing).await?;
    if pause_left().is_some_and(|left| left >= LONG_WAIT) {
        hooks.record(TurnEvent::Waiting(&why())).await?;
    }
    wait_and_explain(hooks, route.endpoint.admit(), why).await
}

fn too_late(limit: Duration) -> LlmError {
    let message = format!("no whole reply came within {} (`request_timeout`)", duration::format(limit));
    LlmError::new(LlmErrorKind::Transient, message).accepted(None)
}
