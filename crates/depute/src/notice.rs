//! What a user should hear before a run spends anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::Arc,
};

use depute_config::{Access, Match, PermissionMode, ToolRule, ToolRules};
use depute_control_plane::{DropReason, ModelError, Note, ResolvedAgent, Resolver, SavedCeiling};
use depute_definitions::{AgentDefinition, Severity};
use depute_llm::{ToolPolicy, ToolSpec};

use crate::{Error, Host, host::connector_group};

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
    /// A resumed run had these tools, and today's ceiling does not.
    NoLongerAllowed(Vec<String>),
    /// A plan has this many more tasks than `agents.max_spawns` admits.
    TooManyTasks(usize),
    /// This many agent files did not load.
    BrokenFiles(usize),
}

impl Notice {
    pub(crate) fn of_lost_tools(had: &SavedCeiling, today: &Resolver) -> Option<Self> {
        let is_gone = |name: &&String| !today.ceiling().grant().iter().any(|tool| tool.name() == *name);
        // A connector is started only for the agents that remain, so its absence says nothing.
        let names = had.grant.iter().map(|tool| &tool.name).filter(|name| !name.starts_with("mcp__"));
        let lost: BTreeSet<_> = names.filter(is_gone).cloned().collect();
        (!lost.is_empty()).then(|| Self::NoLongerAllowed(by_group(lost)))
    }
}

impl Host {
    /// Looks over the agents that a run could use, as children of `lead` or of the built-in lead.
    pub(crate) fn survey(
        &self,
        resolver: &Resolver,
        agents: &[Arc<AgentDefinition>],
        lead: Option<&ResolvedAgent>,
    ) -> Result<Vec<Notice>, Error> {
        let (mut not_allowed, mut denied, mut stranded) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let mut restricted = BTreeMap::<_, BTreeSet<_>>::new();
        for definition in agents {
            match resolver.resolve(definition, lead) {
                Ok(agent) => self.check_prices(&agent)?,
                Err(why) => stranded.push((definition.name.clone(), why)),
            }
            for note in resolver.explain(definition, None) {
                let (tool, reason) = match note {
                    Note::ToolDropped { tool, reason } => (tool, reason),
                    Note::ToolNarrowed(tool) => (tool, DropReason::AboveCeiling),
                    Note::ToolRestricted { tool, file } => {
                        restricted.entry(file).or_default().insert(tool.to_string());
                        continue;
                    }
                    _ => continue,
                };
                let is_denied = self.is_denied(&tool);
                match reason {
                    // These have a notice of their own.
                    DropReason::AboveCeiling if !is_denied && tool.name().starts_with("mcp__") => false,
                    DropReason::AboveCeiling | DropReason::CannotAsk if !is_denied => {
                        not_allowed.insert(tool.to_string())
                    }
                    DropReason::AboveCeiling => denied.insert(tool.to_string()),
                    _ => false,
                };
            }
        }
        let broken = self.diagnostics().iter().filter(|it| it.severity == Severity::Error).count();
        let (agents, mut reasons): (Vec<_>, Vec<_>) = stranded.into_iter().unzip();
        let notices = [
            (!not_allowed.is_empty()).then(|| Notice::NotAllowed(by_group(not_allowed))),
            (!denied.is_empty()).then(|| Notice::Denied(by_group(denied))),
            (!agents.is_empty()).then(|| Notice::NotOffered { agents, why: reasons.swap_remove(0) }),
            (broken > 0).then_some(Notice::BrokenFiles(broken)),
        ];
        let restricted =
            restricted.into_iter().map(|(file, tools)| Notice::Restricted { file, tools: by_group(tools) });
        Ok(notices.into_iter().flatten().chain(restricted).collect())
    }

    /// Tells of the `acting` tools, each with its connector, that `agents` would get if only a rule granted them.
    pub(crate) fn ungranted_connectors(
        &self,
        acting: &[(&str, ToolSpec)],
        resolver: &Resolver,
        agents: &[Arc<AgentDefinition>],
    ) -> Vec<Notice> {
        let mut by_connector = BTreeMap::<_, Vec<_>>::new();
        for (connector, tool) in acting {
            let is_granted = resolver.ceiling().grant().iter().any(|granted| granted.name() == tool.name());
            let is_denied = self.settings().permissions.deny.iter().any(|rule| tool.is_covered_by(rule));
            let passes = |rules: &ToolRules| ToolPolicy::of(tool, rules).best() != Access::Deny;
            let wants = |agent: &Arc<AgentDefinition>| {
                let mut limits = self.definitions().restrictions_on(agent).flat_map(|it| it.limits());
                let may_act = agent.permission_mode != Some(PermissionMode::Plan);
                may_act && passes(&agent.tools) && limits.all(passes)
            };
            if !is_granted && !is_denied && agents.iter().any(wants) {
                by_connector.entry(*connector).or_default().push(tool.name().to_owned());
            }
        }
        by_connector.into_iter().map(|(name, tools)| Notice::ConnectorActs { name: name.to_owned(), tools }).collect()
    }

    /// Whether `permissions.deny` holds all of what is `asked`, so that no `--allow` would grant it.
    fn is_denied(&self, asked: &ToolRule) -> bool {
        let spec = self.parts.tools.specs.iter().find(|spec| spec.name() == asked.name());
        self.settings().permissions.deny.iter().any(|rule| {
            let is_its_connector =
                || asked.name().match_indices("__").any(|(end, _)| rule.covers(&asked.name()[..end]));
            let covers_tool = match spec {
                Some(spec) => spec.is_covered_by(rule),
                None => rule.covers(asked.name()) || is_its_connector(),
            };
            let covers_calls = match (rule.pattern(), rule.paths()) {
                (Some(denied), _) => asked.pattern().is_some_and(|commands| denied.contains(commands)),
                (_, Some((_, denied))) => asked.paths().is_some_and(|(_, paths)| denied.covers(paths) == Match::Yes),
                (None, None) => true,
            };
            covers_tool && covers_calls
        })
    }

    pub(crate) fn check_prices(&self, agent: &ResolvedAgent) -> Result<(), Error> {
        let routes = self.settings().budget.usd.map(|_| agent.models.routes()).unwrap_or_default();
        routes.into_iter().find(|route| route.info.price.is_none()).map_or(Ok(()), |it| Err(Error::Unpriced(it.model)))
    }
}

/// The shortest list of rules that grants the same.
fn by_group(mut tools: BTreeSet<String>) -> Vec<String> {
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
                tools
                    .iter()
                    .take(SHOWN)
                    .try_for_each(|tool| write!(f, " --allow {}", shlex::try_quote(tool).unwrap_or_default()))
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
            Self::Denied(tools) => write!(f, "agents ask for tools that `permissions.deny` withholds: {}", list(tools)),
            Self::NotOffered { agents, why } => write!(f, "not offered: {}, because {why}", list(agents)),
            Self::ConnectorDown { name, why } => write!(f, "the connector `{name}` gives no tools: {why}"),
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
