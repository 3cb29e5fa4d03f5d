//! A task as it is written.

use std::num::NonZeroU32;

use depute_config::{
    ModelSelector, Verification,
    verification::{BestOf, Candidate, Check},
};
use depute_turn_runner::ResultSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

use crate::source::Entry;

/// One step of a plan: an `agent` with its `task`, or a command to `run`. Build it with `..Task::default()`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// Its name within the plan, in any letter case.
    pub id: String,
    /// The definition that does it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub agent: String,
    /// What to do.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub task: String,
    /// A command in place of an agent. Its standard output is the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The tasks that must complete first. It is given their results, and starts from their unapplied changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// Has it done once for each of these items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<Each>,
    /// As in [`Verification::check`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// As in [`Verification::attempts`](Verification#structfield.attempts).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<NonZeroU32>,
    /// As in [`Verification::escalate_to`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalate_to: Option<ModelSelector>,
    /// As in [`Verification::best_of`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_of: Option<BestOf>,
    /// As in [`Verification::apply`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apply: Option<bool>,
    /// What its answer must fit. A file has it as a table, or as the text of JSON.
    #[serde(default, deserialize_with = "table_or_json", skip_serializing_if = "Option::is_none")]
    pub result_schema: Option<ResultSchema>,
}

/// Where a task's items come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a list, `{ result = \"ID\" }`, `{ glob = \"PATTERN\" }` or `{ lines = \"TEXT\" }`"
)]
#[non_exhaustive]
pub enum Each {
    /// The items themselves.
    List(Vec<Value>),
    /// The JSON array that another task gives. That task is needed, whether or not `needs` says so.
    Result {
        /// Its id.
        result: String,
    },
    /// The paths of the workspace's files that match when the task begins.
    Glob {
        /// The pattern.
        glob: String,
    },
    /// The lines of a text, less the blank ones.
    Lines {
        /// The text.
        lines: String,
    },
}

impl Task {
    /// Sets how its work is verified.
    #[must_use]
    pub fn verified_by(self, verification: Verification) -> Self {
        let Verification { check, attempts, escalate_to, best_of, apply } = verification;
        Self { check, attempts, escalate_to, best_of, apply, ..self }
    }

    pub(crate) fn verification(&self) -> Verification {
        Verification {
            check: self.check.clone(),
            attempts: self.attempts,
            escalate_to: self.escalate_to.clone(),
            best_of: self.best_of.clone(),
            apply: self.apply,
        }
    }

    /// The id of the task whose result has its items.
    pub(crate) fn item_source(&self) -> Option<&String> {
        if let Some(Each::Result { result }) = &self.each { Some(result) } else { None }
    }

    /// Its own agent, if it has one, and those among its candidates.
    pub(crate) fn agents(&self) -> impl Iterator<Item = &str> {
        let candidates = self.best_of.iter().flat_map(BestOf::candidates).filter_map(Candidate::agent);
        self.run.is_none().then_some(self.agent.as_str()).into_iter().chain(candidates)
    }

    /// Checks that it is either an agent's or a command.
    pub(crate) fn check_kind(&self) -> Result<(), String> {
        let Some(command) = &self.run else {
            if self.agent.is_empty() && self.task.is_empty() {
                return Err("a task has an `agent` and its `task`, or a command to `run`".into());
            }
            return Ok(());
        };
        let for_agents = [
            ("agent", !self.agent.is_empty()),
            ("task", !self.task.is_empty()),
            ("check", self.check.is_some()),
            ("attempts", self.attempts.is_some()),
            ("escalate_to", self.escalate_to.is_some()),
            ("best_of", self.best_of.is_some()),
            ("apply", self.apply.is_some()),
            ("result_schema", self.result_schema.is_some()),
        ];
        match for_agents.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => Err(format!("`{key}` is for an agent's task, and this one has a command to `run`")),
            None if command.trim().is_empty() => Err("`run` is empty".into()),
            None => Ok(()),
        }
    }

    pub(crate) fn entry(&self) -> Entry<'_> {
        match &self.run {
            Some(command) => Entry { id: &self.id, agent: command, task: command },
            None => Entry { id: &self.id, agent: &self.agent, task: &self.task },
        }
    }
}

fn table_or_json<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ResultSchema>, D::Error> {
    let schema = match Value::deserialize(deserializer)? {
        Value::String(text) => serde_json::from_str(&text).map_err(|error| {
            D::Error::custom(format_args!("expected a JSON Schema, as a table or as JSON: {error}"))
        })?,
        table => table,
    };
    ResultSchema::try_from(schema).map(Some).map_err(D::Error::custom)
}
