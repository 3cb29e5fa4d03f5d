//! Runs one agent's turn: model requests, tool calls and delegations, until the agent answers or must stop.
//!
//! [`run_turn_with`] is usable alone. Then a worker runs as a nested turn that cannot delegate further, and tool
//! scopes hold, but there is no gate, budget or journal. Those come from `depute-subagent`, which plugs in here
//! through the modules [`engine`], [`thread`], [`delegation`] and [`hooks`].
//!
//! ```
//! use std::{path::Path, sync::Arc};
//!
//! use depute_turn_runner::{RunTurnOptions, Status, TurnServices, llm::{DynProvider, History}, run_turn_with};
//! # use depute_llm::{LlmError, LlmProvider, Reply, Request, ToolCall, ToolContext, ToolExecutor, ToolOutput, async_trait};
//! # struct MyModel;
//! # #[async_trait]
//! # impl LlmProvider for MyModel {
//! #     async fn complete(&self, _: Request<'_>) -> Result<Reply, LlmError> { Ok(Reply::text("Looks fine.")) }
//! # }
//! # struct MyTools;
//! # #[async_trait]
//! # impl ToolExecutor for MyTools {
//! #     async fn execute(&self, _: &ToolCall, _: &ToolContext) -> ToolOutput { ToolOutput::ok("") }
//! # }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let provider = DynProvider::new("mine", MyModel);
//! // Push to `options.delegate_descriptors`, and the model is offered `__delegate_to`.
//! let options = RunTurnOptions::new("large");
//! let services = TurnServices::new("lead", Arc::new(MyTools), Path::new("."));
//!
//! let mut history = History::from_prompt("Review the change.");
//! let outcome = run_turn_with(&provider, &mut history, options, services).await;
//! assert_eq!((outcome.status, &*outcome.text), (Status::Completed, "Looks fine."));
//! # }
//! ```
//!
//! This crate never builds a [`DelegateDescriptor`] from a definition, and never reads a model selector.

mod action;
mod answer;
mod approval;
mod assignment;
mod call_text;
mod conclusion;
mod delegator;
mod descriptor;
mod driver;
mod estimate;
pub mod hooks;
mod id;
mod input;
mod measure;
mod memory;
mod nested;
mod options;
mod outcome;
mod record;
mod schema;
pub mod spans;
mod spending;
mod store;
mod targets;
pub mod thread;
mod turn;
mod verdicts;
mod window;

pub use approval::{ApprovalRequest, Approver, Decision, Ruling};
pub use delegator::HandoffRequest;
pub use depute_llm as llm;
pub use descriptor::{DelegateDescriptor, FindError, find_descriptor};
pub use estimate::Estimate;
pub use id::{AgentId, InvalidId};
pub use input::{Bindings, DescriptorInput, ToolKey, TurnInput, UnknownProvider, resolve_delegate_descriptors};
pub use options::{RunTurnOptions, TextSink, TurnOutcome, TurnServices};
pub use outcome::{Outcome, Stop};
pub use record::{DelegateRecord, Refusal, RefusalReason, Status};
pub use schema::{InvalidSchema, ResultSchema};
pub use spending::{Charge, Spending};
pub use targets::{DELEGATE_TOOL_NAME, is_reserved_name};
pub use turn::run_turn_with;
pub use verdicts::{Candidacy, CheckRecord};

/// For whoever serves a model's delegations: the targets that it is offered, the calls that it makes, the
/// [`Delegator`] that takes them, and the answers that go back.
pub mod delegation {
    pub use crate::{
        answer::{Answer, render_answers, results_of},
        delegator::{ChildAction, ChildCall, Delegation, Delegator, DelegatorCall, News, Pending},
        descriptor::find_by_name,
        input::narrow_tools,
        targets::{FIND_TOOL_NAME, HANDOFF_TOOL_NAME, OfferedTargets, SUBAGENT_TOOL_NAME},
    };
}

/// What [`run_turn_with`] is made of, for a runtime that keeps threads itself, as in a journal.
///
/// An agent is a [`Thread`], which changes only by applying a [`ThreadRecord`], and an [`Assignment`]. From those two,
/// [`next_action`] says what happens next. [`drive`] does it, and gives each record to a [`ThreadStore`].
pub mod engine {
    pub use crate::{
        action::{Action, Batch, IN_DOUBT, OpenCall, next_action},
        assignment::Assignment,
        driver::{Driven, Surroundings, drive},
        store::ThreadStore,
        turn::answer_calls,
    };
}

// Inside the crate, every public name is `crate::Name`.
use self::{delegation::*, engine::*, hooks::*, thread::*};
