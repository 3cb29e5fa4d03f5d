//! The real `depute-server`, as its operator starts it and its tenants call it.

#![allow(clippy::unwrap_used, reason = "this is test code, and a panic is how it fails")]

mod approvals;
mod client;
mod limits;
mod model;
mod restarts;
mod settings;
mod site;
mod streams;
mod tasks;
mod tenants;
