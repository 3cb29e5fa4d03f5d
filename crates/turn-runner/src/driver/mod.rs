//! The one driver: it asks for the next action and performs it, until the turn ends.

mod attempt;
mod calls;
mod capped;
mod request;
mod retries;
mod screening;
mod waiting;

use std::fmt;

use depute_llm::{Message, ModelRef, ToolContext, ToolExecutor};

pub(crate) use self::calls::CallRunner;
use self::{request::Requester, screening::Screening};
use crate::{
    Action, Assignment, Delegator, HandoffRequest, News, Outcome, Purpose, Reminder, Spending, Status, Stop,
    ThreadRecord, ThreadStore, TurnEvent, TurnHooks, next_action,
};

/// All that a turn touches outside itself.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// Keeps the agent's thread, and gets its approvals.
    pub store: &'a dyn ThreadStore,
    /// Pays for its requests, and is told what it does.
    pub hooks: &'a dyn TurnHooks,
    /// Serves its delegations.
    pub delegator: &'a dyn Delegator,
    /// Runs its tools.
    pub tools: &'a dyn ToolExecutor,
    /// Tells the tools who calls.
    pub context: &'a ToolContext,
    /// Takes its text as it arrives.
    pub on_text: Option<&'a (dyn Fn(&str) + Sync)>,
}

impl Surroundings<'_> {
    /// Adds a message to the thread, and tells the hooks.
    async fn push(&self, message: Message) -> Result<(), Stop> {
        self.store.record(ThreadRecord::Message(message.clone()))?;
        self.hooks.record(TurnEvent::Message(&message)).await
    }
}

impl fmt::Debug for Surroundings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Surroundings").field("context", self.context).finish_non_exhaustive()
    }
}

/// What came of [`drive`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Driven {
    /// How the turn ended.
    pub outcome: Outcome,
    /// Set if it ended so that another agent can take the thread over.
    pub handoff: Option<HandoffRequest>,
    /// What this call's requests cost.
    pub spending: Spending,
    /// Who gave the last reply to one of them.
    pub(crate) answered_by: Option<ModelRef>,
}

/// Performs the actions of the thread in `around.store` until its turn ends.
///
/// Dropping the future cancels the request or the calls under way. The store keeps what had finished, and driving it
/// again goes on from there.
pub async fn drive(assignment: &Assignment, around: &Surroundings<'_>) -> Driven {
    let mut driver = Driver {
        assignment,
        around,
        requester: Requester::new(assignment, around),
        calls: CallRunner::new(assignment.tools().clone(), assignment.targets(), around)
            .for_routes(assignment.routes()),
        screening: Screening::default(),
        handoff: None,
        answered_by: None,
    };
    let outcome = driver.run().await;
    let outcome = outcome.unwrap_or_else(|stop| Outcome::stopped(stop, around.store.thread().partial_answer()));
    Driven { outcome, handoff: driver.handoff, spending: driver.requester.spending(), answered_by: driver.answered_by }
}

struct Driver<'a> {
    assignment: &'a Assignment,
    around: &'a Surroundings<'a>,
    requester: Requester<'a>,
    calls: CallRunner<'a>,
    screening: Screening,
    handoff: Option<HandoffRequest>,
    answered_by: Option<ModelRef>,
}

impl Driver<'_> {
    async fn run(&mut self) -> Result<Outcome, Stop> {
        let store = self.around.store;
        loop {
            if self.handoff.is_some() && !store.thread().history().has_open_calls() {
                return Ok(Outcome::completed(self.text_of_last_step()));
            }
            let action = next_action(&store.thread(), self.assignment, &|call, spec| self.calls.verdict(call, spec));
            if self.takes_news_before(&action).await? {
                continue;
            }
            if let Some(screen) = self.around.hooks.screen()
                && Box::pin(self.screening.screen_calls(&action, screen, self.around)).await?
            {
                continue;
            }
            match action {
                Action::Request { may_call_tools } => self.request(may_call_tools).await?,
                Action::Remind(reminder, text) => self.remind(reminder, &text).await?,
                // Boxed, so that the many agents that only read do not carry the size of these.
                Action::Ask(call) => Box::pin(self.calls.ask(&call)).await?,
                Action::Call(call, spec) => Box::pin(self.calls.run_alone(&call, &spec)).await?,
                Action::Gather(batch) => {
                    let handoff = self.calls.gather(batch, |count| self.requester.room_for_results(count)).await?;
                    if self.handoff.is_none() {
                        self.handoff = handoff;
                    }
                }
                Action::Summarise(summary) => store.record(ThreadRecord::Summarised(summary.into()))?,
                Action::Finish(outcome) => return Ok(outcome),
            }
        }
    }

    /// Tells the agent what has reached it, if it is about to ask its model or to end. Returns whether anything had,
    /// in which case `action` is out of date.
    async fn takes_news_before(&self, action: &Action) -> Result<bool, Stop> {
        // An agent that is finishing first waits for its background children.
        let is_finishing = match action {
            Action::Request { .. } => false,
            // No request is left in which it could answer.
            Action::Finish(Outcome { status: Status::StepLimit, .. }) => return Ok(false),
            Action::Remind(Reminder::Repeating, _) => false,
            Action::Remind(..) | Action::Finish(_) => true,
            _ => return Ok(false),
        };
        let room = |count| self.requester.room_for_results(count);
        let Some(news) = self.around.delegator.news(is_finishing, &room).await else { return Ok(false) };
        let has_answered = matches!(action, Action::Finish(Outcome { status: Status::Completed, .. }));
        if has_answered && matches!(news, News::Messages(_)) {
            self.around.store.record(ThreadRecord::Reported)?;
        }
        let (News::Results(text) | News::Messages(text)) = news;
        self.around.push(Message::user(text)).await?;
        Ok(true)
    }

    async fn request(&mut self, may_call_tools: bool) -> Result<(), Stop> {
        let store = self.around.store;
        let mut reply = self.requester.request(may_call_tools).await?;
        if !may_call_tools && !reply.calls.is_empty() {
            // Some servers ignore `tool_choice`. The replay data may repeat the calls, so it goes with them.
            reply.replay = None;
            reply.calls.clear();
            if store.thread().purpose() == Purpose::Summary {
                // What it said on the way to a call is no summary, and must not take the history's place.
                reply.text.clear();
            }
        }
        store.thread().history().repair(&mut reply);
        self.answered_by.clone_from(&reply.author);
        self.around.push(Message::Assistant(reply.into())).await
    }

    async fn remind(&self, reminder: Reminder, text: &str) -> Result<(), Stop> {
        self.around.store.record(ThreadRecord::Reminded(reminder, text.into()))?;
        self.around.hooks.record(TurnEvent::Message(&Message::user(text))).await
    }

    /// What the model said beside the calls of the step that has just closed.
    fn text_of_last_step(&self) -> String {
        match self.around.store.thread().history().messages() {
            [.., Message::Assistant(reply), Message::Results(_)] => reply.text.clone(),
            _ => String::new(),
        }
    }
}
