//! Depute as an ACP agent, and ACP agents as Depute's workers.
