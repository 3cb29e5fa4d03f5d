//! Finds what would stop a checked task, before anything is spent on it or on the tasks before it.

use std::sync::Arc;

use depute_config::{
    ExternalSettings, Verification,
    verification::{BestOf, Candidate},
};
use depute_definitions::AgentDefinition;
use depute_subagent::{AgentError, RunOptions, SpawnRequest, front_end::Prospect};

use crate::{Error, Host, job::Prepared};

impl Host {
    /// The definitions that `verification` names as candidates. One that is not there is for the gate to refuse.
    pub(crate) fn candidates(&self, verification: &Verification) -> Vec<Arc<AgentDefinition>> {
        let names = verification.best_of.iter().flat_map(BestOf::candidates).filter_map(Candidate::agent);
        names.filter_map(|name| self.find(name).ok().cloned()).collect()
    }

    /// Prepares a run of one sub-agent. An unknown target, like most refusals, is left to the gate, which records it.
    pub(crate) async fn prepare_spawn(&self, request: &SpawnRequest) -> Result<Prepared, Error> {
        let Ok(named) = self.find(request.target()) else {
            self.explain_missing_external(request);
            return self.prepare_workers([]).await;
        };
        let mut agents = vec![named.clone()];
        agents.extend(self.candidates(request.verification()));
        let prepared = self.prepare_workers(agents).await?;

        let is_plain = request.verification().is_unset() && named.verification.is_unset();
        if is_plain || !self.settings().agents.effective_mode().permits_explicit() {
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

    /// The gate will only say that there is no such agent, which is puzzling if the name is that of an external one.
    fn explain_missing_external(&self, request: &SpawnRequest) {
        let name = request.target();
        if !self.settings().external.contains_key(name) && ExternalSettings::is_preset(name) {
            tracing::warn!("to use `{name}` as a worker, add the table `[external.{name}]` to your settings");
        }
    }

    /// Checks that a task's models have the prices that they need, and that it sets nothing that would have no effect.
    pub(crate) fn check_prospect(&self, request: &SpawnRequest, prospect: &Prospect) -> Result<(), Error> {
        let asked = request.verification();
        if prospect.attempts.is_none() && (asked.attempts.is_some() || asked.escalate_to.is_some()) {
            return Err(Error::NothingToCheck);
        }
        prospect.agents.iter().chain(&prospect.escalations).try_for_each(|agent| self.survey().check_prices(agent))
    }
}

pub(crate) async fn check_worktrees(options: &RunOptions) -> Result<(), Error> {
    let Some(isolation) = &options.isolation else { return Err(Error::NoWorktrees("this host makes none".into())) };
    isolation.check_source(&options.workspace).await.map_err(|error| Error::NoWorktrees(error.to_string()))
}
