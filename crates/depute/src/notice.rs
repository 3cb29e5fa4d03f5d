//! What a user should hear before a run spends anything.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use depute_control_plane::{ModelError, Resolver, saved::SavedCeiling};

use crate::parts::connector_group;

/// How many items of a list are shown.
const SHOWN: usize = 6;

/// Something that will make a run do less than its files ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// Agents ask for these tools, and `permissions.allow` would grant them.
    NotAllowed(Vec<String>),
    /// Agents ask for these tools, and `permissions.deny` or the mode withholds them.
    Denied(Vec<String>),
    /// These tools of a connector do not declare that they only read, and `permissions.allow` would grant them.
    ConnectorActs {
        /// The connector.
        name: String,
        /// The tools.
        tools: Vec<String>,
    },
    /// Agents ask for these tools, and one of the repository's settings files for another product restricts them.
    Restricted {
        /// The file.
        file: PathBuf,
        /// The tools.
        tools: Vec<String>,
    },
    /// These agents have no model to run on, so they are not offered.
    NotOffered {
        /// The agents.
        agents: Vec<String>,
        /// What is wrong with the first one's model.
        why: ModelError,
    },
    /// A connector could not be started or listed, so its tools are missing.
    ConnectorDown {
        /// The connector.
        name: String,
        /// What happened.
        why: String,
    },
    /// The user has neither trusted nor declined the servers of this `.mcp.json` as they now stand, so they are missing.
    UntrustedServers(PathBuf),
    /// A resumed run had these tools, and today's ceiling does not.
    NoLongerAllowed(Vec<String>),
    /// The lead may hand off to this agent, which has a `check`, `best_of` or `apply`, and so cannot lead.
    NoHandoff(String),
    /// A plan or a map has this many more tasks and items than `agents.max_spawns` admits.
    TooManyTasks(usize),
    /// This many agent files did not load.
    BrokenFiles(usize),
}

impl Notice {
    /// Names the tools that a stored run's ceiling had and today's lacks, if there are any.
    pub(crate) fn of_lost_tools(had: &SavedCeiling, today: &Resolver) -> Option<Self> {
        let is_gone = |name: &&String| !today.ceiling().grant().iter().any(|tool| tool.name() == *name);
        // A connector is started only for the agents that remain, so its absence says nothing.
        let names = had.grant.iter().map(|tool| &tool.name).filter(|name| !name.starts_with("mcp__"));
        let lost: BTreeSet<_> = names.filter(is_gone).cloned().collect();
        (!lost.is_empty()).then(|| Self::NoLongerAllowed(by_group(lost)))
    }
}

/// The shortest list of rules that grants the same.
pub(crate) fn by_group(mut tools: BTreeSet<String>) -> Vec<String> {
    if tools.contains("write_file") && tools.remove("edit_file") {
        tools.remove("write_file");
        tools.insert("write".into());
    }
    let is_part_of_another = |tool: &&String| tool.split_once('(').is_some_and(|(whole, _)| tools.contains(whole));
    let mut tools: Vec<_> = tools.iter().filter(|tool| !is_part_of_another(tool)).cloned().collect();
    tools.sort_by_key(|tool| tool.contains('('));
    tools
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAllowed(tools) => {
                write!(f, "agents ask for tools that this run does not grant: {}. To grant them:", list(tools))?;
                for tool in tools.iter().take(SHOWN) {
                    write!(f, " --allow {}", shlex::try_quote(tool).unwrap_or_default())?;
                }
                Ok(())
            }
            Self::ConnectorActs { name, tools } => {
                write!(f, "the connector `{name}` has tools that do not declare that they only read, ")?;
                let rule = connector_group(name).to_string();
                let rule = shlex::try_quote(&rule).unwrap_or_default();
                write!(f, "so they are withheld: {}. To grant them: --allow {rule}", list(tools))
            }
            Self::Restricted { file, tools } => {
                write!(f, "agents ask for tools that {} withholds or limits: {}", file.display(), list(tools))
            }
            Self::NoLongerAllowed(tools) => {
                write!(f, "the run goes on without tools that it had (`--allow` keeps them): {}", list(tools))
            }
            Self::TooManyTasks(count) => write!(f, "`agents.max_spawns` will refuse {count} of the plan's tasks"),
            Self::NoHandoff(name) => write!(
                f,
                "no handoff to `{name}` is offered, since only a sub-agent gets its `check`, `best_of` or `apply`: \
                 delegate to it, or start it with `depute agent spawn`"
            ),
            Self::Denied(tools) => write!(f, "agents ask for tools that `permissions.deny` withholds: {}", list(tools)),
            Self::NotOffered { agents, why } => write!(f, "not offered: {}, because {why}", list(agents)),
            Self::ConnectorDown { name, why } => write!(f, "the connector `{name}` gives no tools: {why}"),
            Self::UntrustedServers(file) => {
                write!(f, "the servers of {} are left out: read it, then run `depute trust`", file.display())
            }
            Self::BrokenFiles(count) => {
                write!(f, "agent files that did not load: {count}; `depute agent check` says why")
            }
        }
    }
}

fn list(items: &[String]) -> String {
    match items.split_at_checked(SHOWN) {
        Some((shown, more @ [_, ..])) => format!("{} and {} more", shown.join(", "), more.len()),
        _ => items.join(", "),
    }
}
