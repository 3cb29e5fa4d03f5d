//! Looks over the agents of a run that is about to begin, for what they ask for and will not get.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use depute_config::{
    Access, PermissionMode, ToolRule, ToolRules, Verification,
    patterns::Match,
    verification::{BestOf, Candidate},
};
use depute_control_plane::{DropReason, Note, ResolvedAgent, Resolver};
use depute_definitions::{AgentDefinition, Severity};
use depute_llm::{ToolPolicy, ToolSpec};

use crate::{Error, Notice, notice::by_group, parts::Parts};

/// The tools that agents ask for and will not get, by what withholds them.
#[derive(Default)]
struct WithheldTools {
    /// `--allow` would grant these.
    not_allowed: BTreeSet<String>,
    /// `permissions.deny` holds these.
    denied: BTreeSet<String>,
    /// By the settings file for another product that restricts them.
    restricted: BTreeMap<PathBuf, BTreeSet<String>>,
}

pub(crate) struct Survey<'a> {
    parts: &'a Parts,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(parts: &'a Parts) -> Self {
        Self { parts }
    }

    /// Looks over the agents that a run could use, as children of `lead` or of the built-in lead.
    pub(crate) fn agents(
        &self,
        resolver: &Resolver,
        agents: &[Arc<AgentDefinition>],
        lead: Option<&ResolvedAgent>,
    ) -> Result<Vec<Notice>, Error> {
        let mut withheld = WithheldTools::default();
        let mut without_model = Vec::new();
        let mut first_model_error = None;
        for definition in agents {
            match resolver.resolve(definition, lead) {
                Ok(agent) => self.check_prices_of_all_attempts(resolver, &agent)?,
                Err(why) => {
                    without_model.push(definition.name.clone());
                    first_model_error.get_or_insert(why);
                }
            }
            for note in resolver.explain(definition, None) {
                self.sort_into(&mut withheld, note);
            }
        }

        let WithheldTools { not_allowed, denied, restricted } = withheld;
        let mut notices = Vec::new();
        if !not_allowed.is_empty() {
            notices.push(Notice::NotAllowed(by_group(not_allowed)));
        }
        if !denied.is_empty() {
            notices.push(Notice::Denied(by_group(denied)));
        }
        if let Some(why) = first_model_error {
            notices.push(Notice::NotOffered { agents: without_model, why });
        }
        let broken = self.parts.diagnostics.iter().filter(|it| it.severity == Severity::Error).count();
        if broken > 0 {
            notices.push(Notice::BrokenFiles(broken));
        }
        notices.extend(restricted.into_iter().map(|(file, tools)| Notice::Restricted { file, tools: by_group(tools) }));
        notices.extend(self.parts.untrusted_mcp_files.iter().cloned().map(Notice::UntrustedServers));
        Ok(notices)
    }

    /// Adds the tool that `note` is about to the list that says what the user can do about it, if anything.
    fn sort_into(&self, withheld: &mut WithheldTools, note: Note) {
        let (tool, reason) = match note {
            Note::ToolDropped { tool, reason } => (tool, reason),
            Note::ToolNarrowed(tool) => (tool, DropReason::AboveCeiling),
            Note::ToolRestricted { tool, file } => {
                withheld.restricted.entry(file).or_default().insert(tool.to_string());
                return;
            }
            _ => return,
        };
        let is_denied = self.is_denied(&tool);
        let list = match reason {
            DropReason::AboveCeiling if is_denied => &mut withheld.denied,
            // A connector's tools have a notice of their own.
            DropReason::AboveCeiling if tool.name().starts_with("mcp__") => return,
            DropReason::AboveCeiling | DropReason::CannotAsk if !is_denied => &mut withheld.not_allowed,
            _ => return,
        };
        list.insert(tool.to_string());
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
            let is_denied = self.parts.settings.permissions.deny.iter().any(|rule| tool.is_covered_by(rule));
            let passes = |rules: &ToolRules| ToolPolicy::of(tool, rules).best() != Access::Deny;
            let wants = |agent: &Arc<AgentDefinition>| {
                let mut limits = self.parts.definitions.restrictions_on(agent).flat_map(|it| it.limits());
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
        self.parts.settings.permissions.deny.iter().any(|rule| {
            let is_its_connector =
                || asked.name().match_indices("__").any(|(end, _)| rule.covers(&asked.name()[..end]));
            let covers_tool = match spec {
                Some(spec) => spec.is_covered_by(rule),
                None => rule.covers(asked.name()) || is_its_connector(),
            };
            let covers_calls = match (rule.pattern(), rule.paths()) {
                (Some(denied), _) => asked.pattern().is_some_and(|commands| denied.contains(commands)),
                (_, Some((_, denied))) => asked.paths().is_some_and(|(_, paths)| denied.covers(paths) == Match::Yes),
                (None, None) => rule.hosts().is_none_or(|denied| asked.hosts().is_some_and(|it| denied.contains(it))),
            };
            covers_tool && covers_calls
        })
    }

    /// Checks the prices of the agent's own models, and of those that its definition escalates to or races.
    fn check_prices_of_all_attempts(&self, resolver: &Resolver, agent: &ResolvedAgent) -> Result<(), Error> {
        let Verification { escalate_to, best_of, .. } = &agent.definition.verification;
        let models = best_of.iter().flat_map(BestOf::candidates).filter_map(Candidate::model).chain(escalate_to);
        self.check_prices(agent)?;
        models.filter_map(|model| resolver.on_model(agent, model).ok()).try_for_each(|it| self.check_prices(&it))
    }

    /// Fails if dollars are limited and the agent could use a model without a price, which no limit would hold.
    pub(crate) fn check_prices(&self, agent: &ResolvedAgent) -> Result<(), Error> {
        let has_allowance = self.parts.quotas.iter().any(|quota| quota.allowance.usd.is_some());
        let counts_dollars = has_allowance || self.parts.settings.budget.usd.is_some();
        if !counts_dollars || agent.is_external() {
            return Ok(());
        }
        match agent.models.routes().into_iter().find(|route| route.info.price.is_none()) {
            Some(unpriced) => Err(Error::Unpriced(unpriced.model)),
            None => Ok(()),
        }
    }
}
