//! The tests that cross crates, as one binary.

#![allow(clippy::unwrap_used, reason = "this is test code, and a panic is how it fails")]
