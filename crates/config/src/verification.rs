//! How a task's work is verified: its check, its attempts, its rivals, and whether it is applied.

use std::{fmt, num::NonZeroU32, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{InvalidValue, ModelSelector};

/// What a definition, a task or a command says about verifying work. What is unset is left to the next of those.
///
/// ```
/// use depute_config::{Verification, verification::Check};
///
/// let verification = Verification { check: Some(Check::from("cargo test")), apply: Some(true), ..Default::default() };
/// assert_eq!(verification.attempts(), 3);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verification {
    /// What must pass, each time that the agent answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// How many of its answers are checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<NonZeroU32>,
    /// The model that makes the last attempt, with the same history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalate_to: Option<ModelSelector>,
    /// The candidates that try at once, each in a worktree. The first to pass wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_of: Option<BestOf>,
    /// Whether the work is applied, once the check has also passed on the merged result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apply: Option<bool>,
}

impl Verification {
    /// This, with the gaps filled from `other`.
    #[must_use]
    pub fn or(self, other: &Self) -> Self {
        Self {
            check: self.check.or_else(|| other.check.clone()),
            attempts: self.attempts.or(other.attempts),
            escalate_to: self.escalate_to.or_else(|| other.escalate_to.clone()),
            best_of: self.best_of.or_else(|| other.best_of.clone()),
            apply: self.apply.or(other.apply),
        }
    }

    /// How many answers are checked: 3, unless it is set.
    pub fn attempts(&self) -> u32 {
        self.attempts.map_or(3, NonZeroU32::get)
    }

    /// Whether it asks for what only a sub-agent gets: a check, rivals or an apply.
    pub fn needs_sub_agent(&self) -> bool {
        self.check.is_some() || self.best_of.is_some() || self.apply == Some(true)
    }

    /// Whether it says nothing.
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

/// What decides whether work passes. It is written as a command, or as `{ function = "NAME" }`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a command, or `{ function = \"NAME\" }`")]
pub enum Check {
    /// A command that runs in the agent's folder and sandbox. It passes by exiting with 0.
    Command(String),
    /// A Rust function of the host's.
    Function {
        /// The name under which the host added it.
        function: String,
    },
}

impl Check {
    /// The host's function of this name.
    pub fn function(name: impl Into<String>) -> Self {
        Self::Function { function: name.into() }
    }
}

impl From<&str> for Check {
    fn from(command: &str) -> Self {
        Self::Command(command.to_owned())
    }
}

/// The command, or the function's name.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Command(text) | Self::Function { function: text }) = self;
        f.pad(text)
    }
}

/// From 1 to 64 candidates for one task. It is written as their number, or as a list of [`Candidate`]s.
///
/// ```
/// use depute_config::verification::BestOf;
///
/// assert_eq!("3".parse::<BestOf>()?.candidates().len(), 3);
/// assert_eq!("fixer, careful@opus, @haiku".parse::<BestOf>()?.candidates()[1].agent(), Some("careful"));
/// # Ok::<(), depute_config::InvalidValue>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "WrittenBestOf", try_from = "WrittenBestOf")]
pub struct BestOf(Vec<Candidate>);

impl BestOf {
    const MOST: usize = 64;

    /// This many of the task's own agent.
    pub fn count(count: usize) -> Result<Self, InvalidValue> {
        // One too many is enough to be refused, and a huge count must not be allocated.
        Self::among(vec![Candidate::default(); count.min(Self::MOST + 1)])
    }

    /// One of each of these.
    pub fn among(candidates: Vec<Candidate>) -> Result<Self, InvalidValue> {
        if !(1..=Self::MOST).contains(&candidates.len()) {
            return Err(InvalidValue(format!("`best_of` takes from 1 to {} candidates", Self::MOST)));
        }
        Ok(Self(candidates))
    }

    /// The candidates. Never empty.
    pub fn candidates(&self) -> &[Candidate] {
        &self.0
    }
}

/// A number, or candidates with commas between.
impl FromStr for BestOf {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.trim().parse::<i64>() {
            Ok(count) => Self::count(count.try_into().unwrap_or(0)),
            Err(_) => Self::among(text.split(',').map(str::parse).collect::<Result<_, _>>()?),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a list such as [\"fixer\", \"careful@opus\", \"@haiku\"]")]
enum WrittenBestOf {
    Count(usize),
    List(Vec<String>),
}

impl From<BestOf> for WrittenBestOf {
    fn from(BestOf(candidates): BestOf) -> Self {
        if candidates.iter().all(|candidate| *candidate == Candidate::default()) {
            return Self::Count(candidates.len());
        }
        Self::List(candidates.iter().map(Candidate::to_string).collect())
    }
}

impl TryFrom<WrittenBestOf> for BestOf {
    type Error = InvalidValue;

    fn try_from(written: WrittenBestOf) -> Result<Self, InvalidValue> {
        match written {
            WrittenBestOf::Count(count) => Self::count(count),
            WrittenBestOf::List(list) => Self::among(list.iter().map(|text| text.parse()).collect::<Result<_, _>>()?),
        }
    }
}

/// One candidate, written `AGENT`, `AGENT@MODEL`, or `@MODEL` for the task's own agent on another model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidate {
    agent: Option<String>,
    model: Option<ModelSelector>,
}

impl Candidate {
    /// Its definition, if not the task's own.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// Its model, if not that of its definition.
    pub fn model(&self) -> Option<&ModelSelector> {
        self.model.as_ref()
    }
}

impl FromStr for Candidate {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.trim().is_empty() {
            return Err(InvalidValue("a candidate of `best_of` is empty: write AGENT, AGENT@MODEL or @MODEL".into()));
        }
        // A model's own name may have an `@`, as on Vertex AI.
        let (agent, model) = text.split_once('@').unwrap_or((text, ""));
        let agent = agent.trim();
        let model = model.trim();
        Ok(Self { agent: (!agent.is_empty()).then(|| agent.into()), model: (!model.is_empty()).then(|| model.into()) })
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.agent, &self.model) {
            (Some(agent), None) => f.write_str(agent),
            (agent, model) => {
                let model = model.as_ref().map(ModelSelector::to_string).unwrap_or_default();
                write!(f, "{}@{model}", agent.as_deref().unwrap_or_default())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_come_back_as_they_were_written() {
        for text in ["best_of = 3\n", "best_of = [\"a\", \"b@vertex/claude@2025\", \"@opus\", \"@\"]\n"] {
            assert_eq!(toml::to_string(&toml::from_str::<Verification>(text).unwrap()).unwrap(), text);
        }
    }

    #[test]
    fn no_candidates_and_too_many_are_errors() {
        for text in ["0", "-1", "65", "99999999999", "", "a,,b"] {
            assert!(text.parse::<BestOf>().is_err(), "{text}");
        }
    }
}
