//! Resolves agent definitions to models and tools, with reasons.
