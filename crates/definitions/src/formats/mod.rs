//! What each product's keys mean.

mod native;

use crate::{
    diagnostic::Finding,
    draft::Draft,
    syntax::{Field, same_word},
};

/// The product that a file was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

struct Keys {
    restricting: &'static [&'static str],
    other: &'static [&'static str],
    unused: &'static [&'static str],
}

impl Keys {
    fn all(&self) -> impl Iterator<Item = &'static str> {
        self.restricting.iter().chain(self.other).chain(self.unused).copied()
    }
}

pub(crate) fn matters(_: Option<Format>, key: &str) -> bool {
    native::KEYS.all().any(|known| same_word(known, key))
}

pub(crate) fn guess(_: &[Field]) -> Format {
    Format::Native
}

pub(crate) fn check_body(_: Option<Format>, _: &[Field], _: &str, _: usize) -> Result<(), Finding> {
    Ok(())
}

pub(crate) fn read(format: Format, _: bool, draft: &mut Draft<'_>) -> Result<(), Finding> {
    if format != Format::Native {
        return Err(Finding::new(None, "this format is not read yet", "use Depute's own"));
    }
    draft.describe();
    native::read(draft)
}
