//! Depute as an MCP server.
