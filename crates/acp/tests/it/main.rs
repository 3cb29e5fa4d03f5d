//! Both ends of ACP, each against a peer that writes its JSON by hand.

#![allow(clippy::unwrap_used, reason = "this is test code, and a panic is how it fails")]

mod approvals;
mod editor;
#[cfg(target_os = "linux")]
mod external;
mod hooks;
mod listing;
mod loading;
mod modes;
mod prompts;
mod sessions;
mod showing;
