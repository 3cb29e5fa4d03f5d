//! The products whose agent files can be read.

/// The product that a file was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// Depute's own. With no `tools`, the agent only reads.
    Native,
    /// Claude Code. With no `tools`, the agent inherits; `disallowedTools` applies first.
    ClaudeCode,
    /// Codex, in TOML. `sandbox_mode` is the restriction.
    Codex,
    /// opencode. The last matching `permission` wins, and what none matches is allowed.
    OpenCode,
    /// Gemini CLI. With no `tools`, the agent inherits. It never delegates.
    GeminiCli,
    /// GitHub Copilot. The file gives the name, and with no `tools` the agent inherits.
    Copilot,
}
