//! Depute's built-in tools, sandbox, worktrees and MCP connectors.
