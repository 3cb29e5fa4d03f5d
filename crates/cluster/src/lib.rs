//! Has Temporal schedule whole runs over many machines. `depute-server` is built on it.
//!
//! A run that has work to do is one workflow, which loops over one heartbeating activity. Temporal decides which worker
//! gets the run, lets tenants take turns, and hands the run on when its worker falls silent. It is told only ids: what
//! a run is and how far it has come is for the [`Driver`] to know, from a journal that all workers share.

mod activities;
mod address;
mod cluster;
mod driver;
mod error;
mod schedules;
mod workflows;

pub use address::Address;
pub use cluster::Cluster;
pub use driver::{Attempt, Driver, Failure, JobName, Progress, Ticket};
pub use error::ClusterError;
pub use schedules::RecurringJob;
