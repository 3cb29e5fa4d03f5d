//! The sub-agent manager: one gate, slots, budgets, lineage, cancellation and resume.
