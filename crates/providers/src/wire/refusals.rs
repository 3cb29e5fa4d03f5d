//! Learning from a server's refusal which options a model does not take.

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

/// The options that one model has refused.
#[derive(Clone, Default)]
pub(crate) struct Refusals(Vec<&'static str>);

impl Refusals {
    pub(crate) fn names(&self) -> &[&'static str] {
        &self.0
    }

    pub(super) fn allow(&self, option: &Optional) -> bool {
        !self.0.contains(&option.name)
    }

    /// Adds the option among those `sent` that `error` refuses. False if there is none.
    pub(crate) fn learn(&mut self, wire: &dyn Wire, error: &str, sent: &[u8]) -> bool {
        let (error, sent) = (error.to_lowercase(), String::from_utf8_lossy(sent));
        let is_meant = |it: &&Optional| self.allow(it) && error.contains(it.mention) && sent.contains(it.name);
        let refused = wire.optional().iter().find(is_meant).filter(|_| REFUSALS.iter().any(|it| error.contains(it)));
        self.0.extend(refused.map(|option| option.name));
        refused.is_some()
    }
}
