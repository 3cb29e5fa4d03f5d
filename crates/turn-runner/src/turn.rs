//! The loop of a turn. Each move is chosen from the history alone, so a turn can be dropped at any await and taken
//! up again from what was recorded.

use std::{collections::HashMap, sync::Arc, time::Duration};

use depute_llm::{DynProvider, Finish, History, Message, Preamble, Reply, Route, ToolContext, ToolSpec};
use tokio::time::Instant;

use crate::{
    Delegator, RunTurnOptions, Status, Stop, TurnEvent, TurnOutcome, TurnServices, is_reserved_name,
    nested::NestedTurns, window::Gauge,
};

const AGAIN: &str = "Your answer was cut off. Give it again, whole.";
const CLOSING: &str = "You have no steps left and can call no more tools. Say what you found and what remains to do.";

/// Runs an agent until it answers or must stop, adding to `history` as it goes.
///
/// If `history` ends in calls without results, the turn takes them as cut off by a crash: delegations are begun
/// again under the same call id, built-in reads run again, and other calls are reported as interrupted.
///
/// Dropping the future cancels the request or calls under way, and any nested workers. `history` keeps what had
/// finished.
pub async fn run_turn_with(
    provider: &DynProvider,
    history: &mut History,
    options: RunTurnOptions,
    services: TurnServices,
) -> TurnOutcome {
    PreparedTurn::new(provider, options).run(history, services).await
}

/// An agent with its tool specs built. Turns that share one also share the encoded start of their requests.
#[derive(Debug)]
pub struct PreparedTurn {
    pub(crate) options: RunTurnOptions,
    pub(crate) routes: Vec<Route>,
    pub(crate) preamble: Preamble,
    /// The tools of `options`, in the form that every turn's context shares.
    tools: Arc<[ToolSpec]>,
}

impl PreparedTurn {
    /// Builds the specs.
    pub fn new(provider: &DynProvider, mut options: RunTurnOptions) -> Self {
        options.tool_specs.retain(|spec| !is_reserved_name(spec.name()));
        let tools = options.tool_specs.iter().cloned().chain(options.delegation_specs()).collect();
        let instructions = options.instructions.as_deref().map(Arc::from);
        let preamble = Preamble::new(instructions, tools, options.native_search_allowed, options.tuning);
        let tools = options.tool_specs.as_slice().into();
        Self { routes: provider.routes(&options.model), options, preamble, tools }
    }

    /// Runs one turn, as [`run_turn_with`] does.
    pub async fn run(&self, history: &mut History, services: TurnServices) -> TurnOutcome {
        if let Some(delegator) = &services.delegator {
            return Turn::new(self, history, &services, &**delegator).run().await;
        }
        // Boxed, so that the many turns under a manager do not carry the size of this one.
        Box::pin(async {
            let nested = NestedTurns::new(&self.options, &services);
            let outcome = Turn::new(self, history, &services, &nested).run().await;
            TurnOutcome { delegations: nested.into_records(), ..outcome }
        })
        .await
    }
}

/// One turn under way. Its requests are made in `request`, and its calls in `step`.
pub(crate) struct Turn<'a> {
    pub(crate) agent: &'a PreparedTurn,
    pub(crate) history: &'a mut History,
    pub(crate) services: &'a TurnServices,
    /// The context of `services`, with this agent's tools.
    pub(crate) context: ToolContext,
    pub(crate) delegator: &'a dyn Delegator,
    pub(crate) outcome: TurnOutcome,
    /// The route that answered last, and is asked first.
    pub(crate) route: usize,
    pub(crate) gauge: Gauge,
    /// What it means if the last reply was cut: that depends on what set its cap.
    pub(crate) if_cut: Status,
    /// The tools that are approved for this agent, since when, and for how long.
    pub(crate) grants: HashMap<String, (Instant, Duration)>,
    corrected: bool,
}

impl<'a> Turn<'a> {
    fn new(
        agent: &'a PreparedTurn,
        history: &'a mut History,
        services: &'a TurnServices,
        delegator: &'a dyn Delegator,
    ) -> Self {
        Self {
            agent,
            history,
            services,
            context: ToolContext::clone(&services.context).with_tools(agent.tools.clone()),
            delegator,
            outcome: TurnOutcome::running(services.steps_taken),
            route: 0,
            gauge: Gauge::default(),
            if_cut: Status::Failed,
            grants: HashMap::new(),
            corrected: false,
        }
    }

    async fn run(&mut self) -> TurnOutcome {
        let ending = self.run_to_answer().await;
        let text = ending.as_ref().err().map(|_| self.last_words()).unwrap_or_default();
        let outcome = std::mem::replace(&mut self.outcome, TurnOutcome::running(0));
        match ending {
            Ok(text) => TurnOutcome { status: Status::Completed, text, ..outcome },
            Err(stop) => TurnOutcome { status: stop.status, error: Some(stop.message), text, ..outcome },
        }
    }

    async fn run_to_answer(&mut self) -> Result<String, Stop> {
        let mut is_fresh = false;
        loop {
            if let Some(reply) = self.history.last_reply().cloned() {
                if !reply.calls.is_empty() {
                    self.run_step(&reply, is_fresh).await?;
                } else if let Some(answer) = self.conclude(&reply, is_fresh).await? {
                    return Ok(answer);
                }
                if self.outcome.handoff.is_some() {
                    return Ok(reply.text.clone());
                }
            }
            let is_closing = self.outcome.steps >= self.agent.options.max_steps;
            if let Some(news) = self.delegator.news(is_closing).await {
                self.push(Message::user(news)).await?;
            }
            if is_closing {
                self.push(Message::user(CLOSING)).await?;
            }
            let mut reply = self.request(!is_closing).await?;
            if is_closing {
                // Some servers ignore `tool_choice`. The replay data may repeat the calls, so it goes with them.
                reply.replay.take_if(|_| !reply.calls.is_empty());
                reply.calls.clear();
            }
            self.history.repair(&mut reply);
            self.outcome.steps += 1;
            self.push(Message::Assistant(reply.into())).await?;
            is_fresh = true;
        }
    }

    /// Decides whether a reply without calls ends the turn.
    async fn conclude(&mut self, reply: &Reply, is_fresh: bool) -> Result<Option<String>, Stop> {
        let max_steps = self.agent.options.max_steps;
        if self.outcome.steps > max_steps {
            return Err(Stop::new(Status::StepLimit, format_args!("it was not finished after {max_steps} steps")));
        }
        if reply.finish == Finish::Paused {
            return Ok(None);
        }
        if let Some(news) = self.delegator.news(true).await {
            return self.push(Message::user(news)).await.map(|()| None);
        }
        match reply.finish {
            // Whatever lowered the cap may have passed since.
            Finish::Cut if !is_fresh => return self.push(Message::user(AGAIN)).await.map(|()| None),
            Finish::Cut => return Err(Stop::new(self.if_cut, "the output cap cut the answer off")),
            Finish::Filtered => return Err(Stop::failed("the model or its provider's filter refused to answer")),
            Finish::Complete | Finish::Paused => {}
        }
        match self.services.result_schema.as_ref().map(|schema| schema.check(&reply.text)) {
            None => Ok(Some(self.trailing_text())),
            Some(Ok(json)) => Ok(Some(json.to_owned())),
            Some(Err(fault)) if std::mem::replace(&mut self.corrected, true) => {
                Err(Stop::failed(format_args!("the answer does not fit the result schema: {fault}")))
            }
            Some(Err(fault)) => {
                let correction =
                    format!("Your answer does not fit the schema: {fault}. Answer again, with JSON alone.");
                self.push(Message::user(correction)).await.map(|()| None)
            }
        }
    }

    pub(crate) async fn push(&mut self, message: Message) -> Result<(), Stop> {
        self.history.push(message.clone()).map_err(Stop::failed)?;
        self.services.hooks.record(TurnEvent::Message(&message)).await
    }

    /// The final reply's text, after that of any paused replies which it continues.
    fn trailing_text(&self) -> String {
        let messages = self.history.messages();
        let start = messages.iter().rposition(|message| text_of(message).is_none()).map_or(0, |index| index + 1);
        messages[start..].iter().filter_map(text_of).collect()
    }

    fn last_words(&self) -> String {
        let this_turn = self.history.messages().iter().rev().filter_map(text_of).take(self.outcome.steps);
        this_turn.into_iter().find(|text| !text.is_empty()).unwrap_or_default().to_owned()
    }
}

fn text_of(message: &Message) -> Option<&str> {
    match message {
        Message::Assistant(reply) => Some(&reply.text),
        Message::User(_) | Message::Results(_) => None,
    }
}
