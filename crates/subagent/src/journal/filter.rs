//! Which runs to find.

use std::path::{Path, PathBuf};

#[cfg(doc)]
use depute_turn_runner::AgentId;

use crate::{Entry, Record, RunId, Tenant};

/// One condition on runs, which every [`Journal`](crate::Journal) can answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunQuery<'a> {
    /// The runs whose id [`starts_with`](AgentId::starts_with) this.
    Run(&'a str),
    /// The runs that spawned an agent whose id starts with this.
    Agent(&'a str),
    /// The runs that were opened in this workspace.
    Workspace(&'a Path),
    /// The runs of this workspace, less those whose last entry is a [`Closed`](crate::Record::Closed) that is not
    /// `unfinished`.
    Unfinished(&'a Path),
}

/// Conditions that a run must all meet. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunFilter {
    /// Its id starts with this.
    pub run_prefix: Option<String>,
    /// It has spawned an agent whose id starts with this.
    pub agent_prefix: Option<String>,
    /// It was opened in this workspace.
    pub workspace: Option<PathBuf>,
    /// This is its [tenant](crate::record::RunHeader::tenant).
    pub tenant: Option<Tenant>,
    /// Its last entry is not a [`Closed`](crate::Record::Closed) that leaves nothing to resume.
    pub only_unfinished: bool,
}

impl RunFilter {
    /// The runs that are live, parked or interrupted, in any workspace.
    pub fn unfinished() -> Self {
        Self { only_unfinished: true, ..Self::default() }
    }

    /// Whether the run with these entries meets the conditions.
    pub fn matches(&self, run: RunId, entries: &[Entry]) -> bool {
        let header = match entries.first().map(|entry| &entry.record) {
            Some(Record::Opened(header)) => Some(header),
            _ => None,
        };
        let spawns = |prefix: &String| {
            entries.iter().any(|entry| matches!(entry.record, Record::Spawned(_)) && entry.agent.starts_with(prefix))
        };
        let belongs_to = |tenant: &Tenant| header.is_some_and(|header| header.tenant().as_ref() == Some(tenant));
        let is_finished = matches!(entries, [.., Entry { record: Record::Closed { unfinished: false, .. }, .. }]);
        self.run_prefix.as_ref().is_none_or(|prefix| run.root().starts_with(prefix))
            && self.workspace.as_ref().is_none_or(|folder| header.is_some_and(|header| header.workspace == *folder))
            && self.tenant.as_ref().is_none_or(belongs_to)
            && !(self.only_unfinished && is_finished)
            && self.agent_prefix.as_ref().is_none_or(spawns)
    }

    /// The narrowest query that finds all its runs, and perhaps more.
    pub(crate) fn nearest_query(&self) -> Option<RunQuery<'_>> {
        let of_workspace = if self.only_unfinished { RunQuery::Unfinished } else { RunQuery::Workspace };
        let by_id = self.run_prefix.as_deref().map(RunQuery::Run).or(self.agent_prefix.as_deref().map(RunQuery::Agent));
        by_id.or(self.workspace.as_deref().map(of_workspace))
    }
}

impl From<RunQuery<'_>> for RunFilter {
    fn from(query: RunQuery<'_>) -> Self {
        match query {
            RunQuery::Run(prefix) => Self { run_prefix: Some(prefix.into()), ..Self::default() },
            RunQuery::Agent(prefix) => Self { agent_prefix: Some(prefix.into()), ..Self::default() },
            RunQuery::Workspace(folder) => Self { workspace: Some(folder.into()), ..Self::default() },
            RunQuery::Unfinished(folder) => Self { workspace: Some(folder.into()), ..Self::unfinished() },
        }
    }
}
