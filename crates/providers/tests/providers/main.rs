//! The providers, driven through their registry against servers on loopback.
#![allow(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

mod agent;
mod conformance;
mod formats;
mod options;
mod quirks;
mod reasoning;
mod server;
mod setup;
mod stub;
mod transport;
