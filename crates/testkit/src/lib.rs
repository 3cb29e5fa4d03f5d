//! Fakes that Depute's tests share: scripted models, a scripted approver, and a host around them.

#![allow(clippy::unwrap_used, reason = "this is test code, and a panic is how it fails")]

mod approver;
mod asked;
mod model;
mod script;
mod world;

pub use approver::Answers;
pub use asked::Asked;
pub use model::Models;
pub use script::{Play, Script, attempts, call, calls, delegate, fail, never, say, slowly, subagent, turns, when};
pub use world::World;
