//! The project's own checks and benchmarks.
