//! Learning from a server's refusal which options a model does not take.

use depute_config::Effort;

use super::Wire;

/// How servers say, in lower case, that they do not take an option at all. A value out of range is not among them:
/// moving the output cap to a field that the server ignores would lift the cap.
const REFUSALS: &[&str] = &[
    "unsupported",
    "not support",
    "unknown",
    "unrecognized",
    "unexpected",
    "not permitted",
    "not allowed",
    "deprecated",
    "does not match any",
];

/// The levels of effort that only some models have, as every API but Gemini's is sent them.
const RARE_LEVELS: [Optional; 4] = [
    Optional { name: r#"effort":"none"#, mention: "effort" },
    Optional { name: r#"effort":"minimal"#, mention: "effort" },
    Optional { name: r#"effort":"xhigh"#, mention: "effort" },
    Optional { name: r#"effort":"max"#, mention: "effort" },
];

/// An option that some models refuse.
pub(crate) struct Optional {
    /// The key or value by which it is known in a request.
    pub(super) name: &'static str,
    /// What an error that is about it mentions, in lower case.
    pub(super) mention: &'static str,
}

impl Optional {
    pub(super) const TEMPERATURE: Self = Self::named("temperature");

    pub(super) const fn named(name: &'static str) -> Self {
        Self { name, mention: name }
    }
}

/// The options that one model has refused, at one level of effort.
#[derive(Clone, Default)]
pub(crate) struct Refusals(Vec<&'static str>);

impl Refusals {
    pub(crate) fn names(&self) -> &[&'static str] {
        &self.0
    }

    pub(super) fn allow(&self, option: &Optional) -> bool {
        !self.0.contains(&option.name)
    }

    /// The level nearest to `effort` that the model is not known to lack.
    pub(super) fn nearest(&self, effort: Effort) -> Effort {
        if RARE_LEVELS.iter().all(|level| self.allow(level)) { effort } else { effort.clamp(Effort::Low, Effort::High) }
    }

    /// Adds the option among those `sent` that `error` refuses. False if there is none.
    pub(crate) fn learn(&mut self, wire: &dyn Wire, error: &str, sent: &[u8]) -> bool {
        let (error, sent) = (error.to_lowercase(), String::from_utf8_lossy(sent));
        let is_meant = |it: &&Optional| self.allow(it) && error.contains(it.mention) && sent.contains(it.name);
        let is_refusal = REFUSALS.iter().any(|words| error.contains(words));
        let refused = RARE_LEVELS.iter().chain(wire.optional()).find(is_meant).filter(|_| is_refusal);
        self.0.extend(refused.map(|option| option.name));
        refused.is_some()
    }
}
