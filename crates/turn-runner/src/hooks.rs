//! Where budgets and observers attach to a turn.

use async_trait::async_trait;
use depute_config::Price;
use depute_llm::{LlmError, Message, ModelRef, ToolCall, Usage};

use crate::Stop;

/// Pays for a turn's requests, and is told what it does. One value serves one agent.
#[async_trait]
pub trait TurnHooks: Send + Sync {
    /// Called before each attempt at a request. Returns the output cap to send, at most the estimate's.
    ///
    /// If the future is dropped or fails, nothing stays reserved. Otherwise [`settle`](Self::settle) follows
    /// exactly once, before any other reservation, back-off, tool or approval.
    async fn reserve(&self, estimate: Estimate<'_>) -> Result<u64, Stop>;

    /// Ends the reservation. With no usage, which is also the case when the turn is dropped, all of it is spent.
    fn settle(&self, usage: Option<Usage>);

    /// How many more input tokens than the estimate's could still be paid for. Delegations' results are cut to that, so
    /// that an agent whose workers have used up their share can still answer.
    fn headroom(&self, _estimate: Estimate<'_>) -> u64 {
        u64::MAX
    }

    /// Called as things happen. The turn goes on only once it returns.
    async fn record(&self, event: TurnEvent<'_>) -> Result<(), Stop>;
}

/// The most that one attempt could use.
#[derive(Clone, Copy, Debug)]
pub struct Estimate<'a> {
    /// The model that is asked.
    pub model: &'a str,
    /// Its price, which a dollar budget needs.
    pub price: Option<Price>,
    /// An upper bound on the input.
    pub input_tokens: u64,
    /// The output cap that the turn would like to send.
    pub output_tokens: u64,
}

impl<'a> Estimate<'a> {
    /// The margin for what a server adds around the bytes that it is sent.
    pub const FRAMING_TOKENS: u64 = 256;

    /// An estimate with no price.
    pub fn new(model: &'a str, input_tokens: u64, output_tokens: u64) -> Self {
        Self { model, price: None, input_tokens, output_tokens }
    }
}

/// Something that happened in a turn.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum TurnEvent<'a> {
    /// This was pushed to the history. Pushing the same to a copy keeps the copy in step.
    Message(&'a Message),
    /// The next attempt must wait for its provider, which is at its limit or has asked for a pause. The wait has
    /// ended when [`reserve`](TurnHooks::reserve) is called.
    Queueing,
    /// A read-only call is about to run.
    Reading(&'a ToolCall),
    /// A call with side effects is about to run. A journal must have the call on disk before it returns.
    Acting(&'a ToolCall),
    /// The call that was [`Acting`](Self::Acting) changed exactly these files, which may be none. Where this does not
    /// follow, nobody knows what it changed.
    FilesChanged(&'a [String]),
    /// An attempt failed, and any text that it streamed is void. A retry or the next model may follow.
    AttemptFailed(&'a ModelRef, &'a LlmError),
}

/// The hooks of a turn that has none: everything fits, and nothing is kept.
pub(crate) struct Unmetered;

#[async_trait]
impl TurnHooks for Unmetered {
    async fn reserve(&self, estimate: Estimate<'_>) -> Result<u64, Stop> {
        Ok(estimate.output_tokens)
    }

    fn settle(&self, _: Option<Usage>) {}

    async fn record(&self, _: TurnEvent<'_>) -> Result<(), Stop> {
        Ok(())
    }
}
