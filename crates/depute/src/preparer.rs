//! Makes the options of a run, and finds what would go wrong in it before anything is spent.
//!
//! Each kind of run takes the same steps: find the agents that could take part, start the connectors that those could
//! reach, and have a [`Survey`] look them over.

use std::sync::Arc;

use depute_config::{
    ExternalSettings, Verification,
    verification::{BestOf, Candidate},
};
use depute_control_plane::{ModelError, ResolvedAgent};
use depute_definitions::AgentDefinition;
use depute_subagent::{AgentError, Record, RunOptions, SpawnRequest, StoredRun, SubAgentManager, front_end::Prospect};
use futures_util::future::join_all;

use crate::{
    Error, Notice,
    briefing::{ServerInstructions, with_instructions},
    parts::{Parts, READING_CONNECTOR_TOOLS, connector_group},
    records::Records,
    survey::Survey,
};

/// What a run needs, once its agents have been looked over.
#[derive(Clone, Debug)]
pub(crate) struct Prepared {
    pub(crate) options: RunOptions,
    pub(crate) notices: Vec<Notice>,
}

impl Prepared {
    pub(crate) fn titled(mut self, title: impl Into<String>) -> Self {
        self.options.title = title.into();
        self
    }
}

/// Prepares the runs of one host. It opens none.
#[derive(Clone, Copy)]
pub(crate) struct Preparer<'a> {
    parts: &'a Arc<Parts>,
    manager: &'a SubAgentManager,
}

impl<'a> Preparer<'a> {
    pub(crate) fn new(parts: &'a Arc<Parts>, manager: &'a SubAgentManager) -> Self {
        Self { parts, manager }
    }

    pub(crate) fn parts(self) -> &'a Arc<Parts> {
        self.parts
    }

    pub(crate) fn survey(self) -> Survey<'a> {
        Survey::new(self.parts)
    }

    /// The options of a run that needs no connector.
    pub(crate) fn plain_options(self) -> &'a RunOptions {
        self.manager.defaults()
    }

    /// Prepares a run that `definition` leads, and resolves that lead.
    pub(crate) async fn lead(self, definition: &Arc<AgentDefinition>) -> Result<(Prepared, ResolvedAgent), Error> {
        // A missing model is reported before any connector starts.
        check_can_lead(&self.plain_options().resolver.resolve(definition, None)?)?;
        let agents = self.reachable([definition.clone()], 0);
        let Prepared { options, mut notices } = self.with_connectors_of(&agents).await;
        let lead = options.resolver.resolve(definition, None)?;
        // A schema that cannot be used fails the job now, before anything is spent.
        lead.result_schema().transpose()?;
        notices.extend(self.survey().agents(&options.resolver, &agents, Some(&lead))?);
        let handoffs = definition.can_handoff_to.iter().filter_map(|name| self.parts.find(name).ok());
        let verified = handoffs.filter(|it| it.verification.needs_sub_agent());
        notices.extend(verified.map(|it| Notice::NoHandoff(it.name.clone())));
        Ok((Prepared { options, notices }, lead))
    }

    /// Prepares a run without a lead model, in which `workers` start at depth 1.
    pub(crate) async fn workers(
        self,
        workers: impl IntoIterator<Item = Arc<AgentDefinition>>,
    ) -> Result<Prepared, Error> {
        let may_start = self.parts.settings.agents.effective_mode().permits_explicit();
        // Under a mode that starts nothing there is nothing to look over: the gate refuses, and records that.
        let agents = if may_start { self.reachable(workers, 1) } else { Vec::new() };
        let Prepared { options, mut notices } = self.with_connectors_of(&agents).await;
        // With no lead, the first worker stands in as the parent whose model the others may inherit.
        let first = agents.first().map(|first| options.resolver.resolve(first, None));
        if let Some(Err(error @ ModelError::NotConfigured)) = first {
            return Err(error.into());
        }
        let first = first.and_then(Result::ok);
        notices.extend(self.survey().agents(&options.resolver, &agents, first.as_ref())?);
        Ok(Prepared { options, notices })
    }

    /// Prepares a run in which any of the host's agents may be started.
    pub(crate) async fn all_workers(self) -> Result<Prepared, Error> {
        self.workers(self.parts.definitions.iter().cloned()).await
    }

    /// Prepares a run of one sub-agent. An unknown target, like most refusals, is left to the gate, which records it.
    pub(crate) async fn spawn(self, request: &SpawnRequest) -> Result<Prepared, Error> {
        let Ok(named) = self.parts.find(request.target()) else {
            self.explain_missing_external(request);
            return self.workers([]).await;
        };
        let mut agents = vec![named.clone()];
        agents.extend(self.candidates(request.verification()));
        let prepared = self.workers(agents).await?;

        let is_plain = request.verification().is_unset() && named.verification.is_unset();
        if is_plain || !self.parts.settings.agents.effective_mode().permits_explicit() {
            return Ok(prepared);
        }
        let is_race = request.verification().best_of.is_some() || named.verification.best_of.is_some();
        let prospect = match Prospect::of(&prepared.options, request) {
            Ok(prospect) => prospect,
            // The gate would let the other candidates race without one whose name is misspelled.
            Err(refusal) if is_race => return Err(AgentError::from(refusal).into()),
            Err(_) => return Ok(prepared),
        };
        self.check_prospect(request, &prospect)?;
        if prospect.races_or_applies() {
            check_worktrees(&prepared.options).await?;
        }
        Ok(prepared)
    }

    /// Prepares to go on with a recorded run, in which the `unstarted` agents may yet take part.
    pub(crate) async fn stored(
        self,
        stored: &StoredRun,
        unstarted: impl IntoIterator<Item = Arc<AgentDefinition>>,
    ) -> Result<Prepared, Error> {
        Records::new(self.manager, &self.parts.paths.workspace).check_own(stored)?;
        let saved = stored.entries.iter().filter_map(|entry| match &entry.record {
            Record::Profile(saved) => Some(Arc::new(saved.definition.clone())),
            _ => None,
        });
        let agents = self.reachable(saved.chain(unstarted), 0);
        let Prepared { options, mut notices } = self.with_connectors_of(&agents).await;
        // The first agent on record is the lead, if the run has one.
        let first = agents.first().and_then(|first| options.resolver.resolve(first, None).ok());
        notices.extend(self.survey().agents(&options.resolver, &agents, first.as_ref())?);
        if let Some(old_ceiling) = &stored.header.terms.ceiling {
            notices.extend(Notice::of_lost_tools(old_ceiling, &options.resolver));
        }
        Ok(Prepared { options, notices })
    }

    /// Checks that a task's models have the prices that they need, and that it sets nothing that would have no effect.
    pub(crate) fn check_prospect(self, request: &SpawnRequest, prospect: &Prospect) -> Result<(), Error> {
        let asked = request.verification();
        if prospect.attempts.is_none() && (asked.attempts.is_some() || asked.escalate_to.is_some()) {
            return Err(Error::NothingToCheck);
        }
        prospect.agents.iter().chain(&prospect.escalations).try_for_each(|agent| self.survey().check_prices(agent))
    }

    /// The options of a run in which these agents could take part. It starts the connectors that they could reach;
    /// one that is broken gives a notice and no tools.
    pub(crate) async fn with_connectors_of(self, agents: &[Arc<AgentDefinition>]) -> Prepared {
        let parts = self.parts;
        let needed: Vec<_> =
            parts.settings.connectors.keys().filter(|name| parts.needs_connector(name, agents)).collect();
        if needed.is_empty() {
            return Prepared { options: self.plain_options().clone(), notices: Vec::new() };
        }
        let listings = join_all(needed.into_iter().map(async |name| (name, parts.connectors.tools(name).await))).await;

        let mut tools = parts.tools.clone();
        let mut notices = Vec::new();
        let mut instructions = Vec::new();
        // The tools that do not declare that they only read, each with its connector.
        let mut acting = Vec::new();
        for (name, listing) in listings {
            let listed = match listing {
                Ok(listed) => listed,
                Err(why) => {
                    notices.push(Notice::ConnectorDown { name: name.clone(), why });
                    continue;
                }
            };
            if let Some(text) = parts.connectors.instructions(name) {
                instructions.push(ServerInstructions { group: connector_group(name).name().to_owned(), text });
            }
            for mut tool in listed {
                if tool.spec.is_read_only() {
                    tool.spec = tool.spec.in_group(READING_CONNECTOR_TOOLS);
                } else {
                    acting.push((name.as_str(), tool.spec.clone()));
                }
                tools.add(tool);
            }
        }
        let mut options = parts.options(tools);
        options.briefer = options.briefer.map(|briefer| with_instructions(briefer, instructions));
        notices.extend(self.survey().ungranted_connectors(&acting, &options.resolver, agents));
        Prepared { options, notices }
    }

    /// `roots`, which stand at `depth`, and every definition that the gate would let them reach.
    fn reachable(self, roots: impl IntoIterator<Item = Arc<AgentDefinition>>, depth: u32) -> Vec<Arc<AgentDefinition>> {
        let config = &self.parts.settings.agents;
        let levels = if config.effective_mode().permits_autonomous() { config.max_spawn_depth } else { 0 };
        let mut roots: Vec<_> = roots.into_iter().collect();
        let candidates: Vec<_> = roots.iter().flat_map(|root| self.candidates(&root.verification)).collect();
        for candidate in candidates {
            if !roots.contains(&candidate) {
                roots.push(candidate);
            }
        }
        self.plain_options().resolver.reachable(roots, levels.saturating_sub(depth))
    }

    /// The definitions that `verification` names as candidates. One that is not there is for the gate to refuse.
    fn candidates(self, verification: &Verification) -> Vec<Arc<AgentDefinition>> {
        let names = verification.best_of.iter().flat_map(BestOf::candidates).filter_map(Candidate::agent);
        names.filter_map(|name| self.parts.find(name).ok().cloned()).collect()
    }

    /// The gate will only say that there is no such agent, which is puzzling if the name is that of an external one.
    fn explain_missing_external(self, request: &SpawnRequest) {
        let name = request.target();
        if !self.parts.settings.external.contains_key(name) && ExternalSettings::is_preset(name) {
            tracing::warn!("to use `{name}` as a worker, add the table `[external.{name}]` to your settings");
        }
    }
}

/// Fails if `agent` asks for what a lead does not get.
pub(crate) fn check_can_lead(agent: &ResolvedAgent) -> Result<(), Error> {
    if agent.can_lead() {
        return Ok(());
    }
    let name = agent.definition.name.clone();
    if agent.is_external() {
        Err(Error::ExternalLead(name))
    } else if agent.definition.verification.needs_sub_agent() {
        Err(Error::NeedsVerifying(name))
    } else {
        Err(Error::NeedsWorktree(name))
    }
}

/// Fails unless worktrees can be made of the run's workspace.
pub(crate) async fn check_worktrees(options: &RunOptions) -> Result<(), Error> {
    let Some(isolation) = &options.isolation else { return Err(Error::NoWorktrees("this host makes none".into())) };
    isolation.check_source(&options.workspace).await.map_err(|error| Error::NoWorktrees(error.to_string()))
}
