//! Plans and schedules for Depute.
//!
//! A [`Plan`] is a graph of tasks that one [`Workflow`](depute_subagent::Workflow) works through, and a map is a plan
//! of one task with many items. A [`Schedule`] says when to start runs. None decides whether an agent may start: every
//! request goes to the gate, as autonomous unless it is a map's.
//!
//! ```
//! let text = "[[task]]\nid = 'egg'\nagent = 'explore'\ntask = 'Look.'\nneeds = ['egg']";
//! let error = depute_orchestration::Plan::parse(text, "plan.toml").unwrap_err();
//! assert_eq!(error.to_string(), "plan.toml:1: there is a cycle: `egg` needs `egg`");
//! ```

mod draft;
mod execution;
mod frontier;
mod item;
mod outline;
mod plan;
mod quoting;
mod results;
mod schedule;
mod source;
mod tally;
mod task;
mod task_templates;
mod template;

pub use draft::Drafter;
pub use execution::{Execution, ListFiles};
pub use item::{ItemEnd, ItemEvent};
pub use jiff;
pub use outline::Outline;
pub use plan::Plan;
pub use schedule::{Schedule, ScheduledJob, Wait};
pub use task::{Each, Task};
