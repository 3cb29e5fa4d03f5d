//! Runs one agent's turn: model requests, tool calls and delegations.
