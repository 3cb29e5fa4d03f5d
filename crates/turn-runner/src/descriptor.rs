//! A ready-to-run delegation target, and the rule by which a name finds one.

use std::{fmt, sync::Arc};

use depute_llm::{DynProvider, ToolSpec};

/// Everything needed to run one worker. Whoever builds it has already decided what the worker may use.
#[derive(Clone)]
pub struct DelegateDescriptor {
    /// The name by which it is called.
    pub agent_id: String,
    /// Its system prompt.
    pub instructions: Option<String>,
    /// Its provider, with any models to fail over to.
    pub provider: Arc<DynProvider>,
    /// The provider's registry key, for [`DelegateRecord::resolved_provider`](crate::DelegateRecord).
    pub provider_name: String,
    /// Its model at that provider.
    pub model: String,
    /// Its tools. Never [`DELEGATE_TOOL_NAME`](crate::DELEGATE_TOOL_NAME): a turn drops a spec of that name.
    pub tool_specs: Vec<ToolSpec>,
    /// How many model requests it gets, before the closing one.
    pub max_steps: usize,
    /// Whether the provider's own web search is switched on for it.
    pub native_search_allowed: bool,
}

impl fmt::Debug for DelegateDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelegateDescriptor")
            .field("agent_id", &self.agent_id)
            .field("instructions", &self.instructions)
            .field("provider", &self.provider_name)
            .field("model", &self.model)
            .field("tools", &self.tool_specs.iter().map(ToolSpec::name).collect::<Vec<_>>())
            .field("max_steps", &self.max_steps)
            .field("native_search_allowed", &self.native_search_allowed)
            .finish()
    }
}

/// A name that leads to no one agent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FindError {
    /// Nothing has that name.
    #[error("no such agent is available{}", nearest.as_ref().map(|id| format!("; did you mean `{id}`?")).unwrap_or_default())]
    Unknown {
        /// The id that it most likely misspells.
        nearest: Option<String>,
    },
    /// Several ids end in that name.
    #[error("it could mean any of {}", candidates.join(", "))]
    Ambiguous {
        /// The ids that end in it.
        candidates: Vec<String>,
    },
}

/// Finds the descriptor with exactly this id, else the one whose id has the same trailing name, so that
/// `reviewer` finds `team/reviewer` and the other way round.
pub fn find_descriptor<'a>(
    descriptors: &'a [DelegateDescriptor],
    id: &str,
) -> Result<&'a DelegateDescriptor, FindError> {
    find_by_name(descriptors, id, |descriptor| &descriptor.agent_id)
}

/// The rule of [`find_descriptor`], for anything that has an id.
pub fn find_by_name<'a, T, I>(items: I, wanted: &str, id: impl Fn(&T) -> &str) -> Result<&'a T, FindError>
where
    I: IntoIterator<Item = &'a T, IntoIter: Clone>,
{
    fn trailing(id: &str) -> &str {
        id.rsplit('/').next().unwrap_or(id)
    }
    let items = items.into_iter();
    if let Some(exact) = items.clone().find(|item| id(item) == wanted) {
        return Ok(exact);
    }
    let similar = items.clone().filter(|item| trailing(id(item)).eq_ignore_ascii_case(trailing(wanted)));
    match similar.collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => {
            Err(FindError::Unknown { nearest: depute_config::text::nearest(wanted, items.map(&id)).map(str::to_owned) })
        }
        ref several => {
            Err(FindError::Ambiguous { candidates: several.iter().map(|item| id(item).to_owned()).collect() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(wanted: &str) -> Result<&'static str, FindError> {
        find_by_name(&["team/reviewer", "team/tester", "tester", "red/fixer", "blue/fixer"], wanted, |id| id).copied()
    }

    #[test]
    fn an_exact_id_beats_a_trailing_name() {
        assert_eq!(find("tester"), Ok("tester"));
        assert_eq!(find("team/tester"), Ok("team/tester"));
        assert_eq!(find("Reviewer"), Ok("team/reviewer"));
        assert_eq!(find("other/reviewer"), Ok("team/reviewer"));
    }

    #[test]
    fn two_candidates_are_listed_and_none_gives_the_nearest() {
        let candidates = vec!["red/fixer".into(), "blue/fixer".into()];
        assert_eq!(find("fixer"), Err(FindError::Ambiguous { candidates }));
        assert_eq!(find("testr"), Err(FindError::Unknown { nearest: Some("tester".into()) }));
    }
}
