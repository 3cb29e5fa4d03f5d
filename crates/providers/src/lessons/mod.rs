//! What a model has refused, so that it is not sent the same again.

mod rules;

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use indexmap::IndexSet;
use tokio::time::Instant;

pub(crate) use self::rules::{is_about_reasoning, is_about_result_schema, lower_cap, refused_features, refused_tool};

/// How many rejected things are remembered for one model. Forgetting one costs a refused request.
const MAX_REJECTED: usize = 10_000;
/// How long a router's word on its balance holds, since the user may top it up.
const BALANCE_HOLDS: Duration = Duration::from_secs(300);

/// Something in a request that some models refuse, and that a request can do without or say in another way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Feature {
    /// The provider's first wire format: chat completions, or Ollama's own.
    FirstFormat,
    /// Sent first because compatible servers all honour it, while some ignore `max_completion_tokens` without a word.
    MaxTokens,
    StreamOptions,
    ToolChoice,
    Temperature,
    /// The levels below `low` and above `high`.
    RareEffort,
    Effort,
    AdaptiveThinking,
    ThinkingBudget,
    ThinkingDisabled,
    ThinkingBetweenTools,
    EncryptedReasoning,
    /// Reasoning that goes back in fields of the model's message.
    ReasoningFields,
    /// A reply in the history that has no `reasoning_content`.
    CallsWithoutReasoning,
    /// A user's message that follows anything but the model's.
    LooseRoleOrder,
    /// Ids of calls that are not nine letters and digits.
    AnyCallId,
    /// Anthropic's `cache_control` at the top of a request, which marks whatever message is last.
    MovingCacheMarker,
    Search,
    /// `max_tool_calls`, which limits the provider's searches.
    SearchCap,
    ToolImages,
    ToolDocuments,
}

/// A change that may get a refused request accepted.
pub(crate) enum Remedy {
    Without(Feature),
    /// Leaves out these things: reasoning, attachments or schemas.
    Reject(Vec<Fingerprint>),
    /// The model writes no more than this.
    Cap(u64),
    /// The account can pay for no more than this.
    Afford(u64),
}

/// Stands for one thing that a server may reject.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(thing: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        thing.hash(&mut hasher);
        Self(hasher.finish())
    }

    pub(crate) fn number(self) -> u64 {
        self.0
    }
}

/// All that one model has refused, at one level of effort.
#[derive(Clone, Default)]
pub(crate) struct Lessons {
    refused: BTreeSet<Feature>,
    /// Oldest first.
    rejected: IndexSet<Fingerprint>,
    cap: Option<u64>,
    affordable: Option<(u64, Instant)>,
}

impl Lessons {
    pub(crate) fn refused(&self) -> &BTreeSet<Feature> {
        &self.refused
    }

    pub(crate) fn allow(&self, feature: Feature) -> bool {
        !self.refused.contains(&feature)
    }

    pub(crate) fn has_rejected_anything(&self) -> bool {
        !self.rejected.is_empty()
    }

    /// Whether the model has rejected this. Most have rejected nothing, so `thing` is called only if it is needed.
    pub(crate) fn has_rejected(&self, thing: impl FnOnce() -> Fingerprint) -> bool {
        self.has_rejected_anything() && self.rejected.contains(&thing())
    }

    /// The output cap to send in place of `wanted`. It is never higher.
    pub(crate) fn cap(&self, wanted: u64) -> u64 {
        let cap = self.cap.map_or(wanted, |cap| cap.min(wanted));
        match self.affordable {
            Some((affordable, since)) if since.elapsed() < BALANCE_HOLDS => cap.min(affordable),
            _ => cap,
        }
    }

    pub(crate) fn learn(&mut self, remedy: &Remedy) {
        match *remedy {
            Remedy::Without(feature) => {
                self.refused.insert(feature);
            }
            Remedy::Cap(cap) => self.cap = Some(cap),
            Remedy::Afford(cap) => self.affordable = Some((cap, Instant::now())),
            Remedy::Reject(ref things) => {
                self.rejected.extend(things);
                self.rejected.drain(..self.rejected.len().saturating_sub(MAX_REJECTED));
            }
        }
    }
}
