//! Streaming model providers for Depute.
