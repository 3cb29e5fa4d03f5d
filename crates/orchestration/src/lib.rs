//! Plans and schedules for Depute.
//!
//! A [`Plan`] is a graph of tasks that one [`Run`](depute_subagent::Run) works through. A [`Schedule`] says when to
//! start runs. Neither decides whether an agent may start: every request goes to the gate, as autonomous.
//!
//! ```
//! let text = "[[task]]\nid = 'egg'\nagent = 'explore'\ntask = 'Look.'\nneeds = ['egg']";
//! let error = depute_orchestration::Plan::parse(text, "plan.toml").unwrap_err();
//! assert_eq!(error.to_string(), "plan.toml:1: there is a cycle: `egg` needs `egg`");
//! ```

mod draft;
mod execution;
mod plan;
mod schedule;
mod source;

pub use draft::Drafter;
pub use execution::Execution;
pub use jiff;
pub use plan::{Plan, Task};
pub use schedule::{Schedule, ScheduledJob, Wait};
