//! Runs one agent's turn: model requests, tool calls and delegations, until the agent answers or must stop.
//!
//! [`run_turn_with`] is usable alone. Then a worker runs as a nested turn that cannot delegate further, and tool
//! scopes hold, but there is no gate, budget or journal. Those come from `depute-subagent`, which plugs in here as
//! the [`Delegator`] and the [`TurnHooks`].
//!
//! This crate never builds a [`DelegateDescriptor`] from a definition, and never reads a model selector.

mod answer;
mod approval;
mod delegator;
mod descriptor;
mod hooks;
mod id;
mod input;
mod nested;
mod options;
mod record;
mod request;
mod schema;
pub mod spans;
mod specs;
mod step;
mod turn;
mod window;

pub use answer::{Answer, render_answers, results_of};
pub use approval::{ApprovalRequest, Approver, Decision};
pub use delegator::{ChildAction, ChildCall, Delegation, Delegator, DelegatorCall, HandoffRequest, Pending};
pub use descriptor::{DelegateDescriptor, FindError, find_by_name, find_descriptor};
pub use hooks::{Estimate, Stop, TurnEvent, TurnHooks};
pub use id::{AgentId, InvalidId};
pub use input::{
    Bindings, DescriptorInput, ToolKey, TurnInput, UnknownProvider, narrow_tools, resolve_delegate_descriptors,
};
pub use options::{RunTurnOptions, TextSink, TurnOutcome, TurnServices};
pub use record::{DelegateRecord, Refusal, RefusalReason, Status};
pub use schema::{InvalidSchema, ResultSchema};
pub use specs::{DELEGATE_TOOL_NAME, FIND_TOOL_NAME, HANDOFF_TOOL_NAME, SUBAGENT_TOOL_NAME, is_reserved_name};
pub use turn::{PreparedTurn, run_turn_with};
