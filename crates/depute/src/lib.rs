//! The delegation layer for LLM agent hosts.
