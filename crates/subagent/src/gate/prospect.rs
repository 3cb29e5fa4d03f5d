//! What a host's request would get, found without asking the gate: nothing is admitted or recorded.

use std::{borrow::Cow, sync::Arc};

use depute_config::{
    Access,
    verification::{BestOf, Candidate, Check},
};
use depute_control_plane::{ResolvedAgent, file_rights::WriteRights};
use depute_turn_runner::Refusal;

use crate::{
    RunOptions, SpawnRequest,
    gate::{
        terms::TaskTerms,
        vetting::{resolve_for_host, unavailable},
    },
    record::Assurance,
    request::Kind,
    verifier::Verifier,
};

/// The agents, models and commands of one request. It says nothing of the mode, the spawn count or the budget.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Prospect {
    /// Its agent, or each of its candidates, on the model of the first attempt. A command has none.
    pub agents: Vec<ResolvedAgent>,
    /// The agents that make their last attempt on another model, on that model.
    pub escalations: Vec<ResolvedAgent>,
    /// Its checks, or its command, each with what the rules say of it.
    pub checks: Vec<(Check, Access)>,
    /// How many answers are checked, if any is checked or applied.
    pub attempts: Option<u32>,
    /// If its work is to be applied, what the rules say of that. Where that depends on the files, it is the best case.
    pub apply: Option<Access>,
    /// Why the gate would refuse its checks or its apply, if it would.
    pub refusal: Option<Refusal>,
}

impl Prospect {
    /// It fails if an agent, a model or a schema that the request needs is not there.
    pub fn of(options: &RunOptions, request: &SpawnRequest) -> Result<Self, Refusal> {
        let resolver = &options.resolver;
        let resolve = |name: &str| resolve_for_host(resolver, name);
        let named = (request.kind == Kind::Definition).then(|| resolve(request.target())).transpose()?;
        let alone = [Candidate::default()];
        let mut prospect = Self::default();
        for candidate in request.best_of(named.as_ref()).map_or(&alone[..], BestOf::candidates) {
            let name = candidate.agent().unwrap_or(request.target());
            let other = candidate.agent().map(resolve).transpose()?;
            let agent = other.as_ref().or(named.as_ref());
            let terms = TaskTerms::new(request, named.as_ref(), agent).map_err(|error| unavailable(name, error))?;
            if let Some(agent) = agent {
                let tuned = terms.tuned(resolver, Cow::Borrowed(agent), &request.delegation, Some(candidate));
                prospect.agents.push(tuned.map_err(|error| unavailable(name, error))?.into_owned());
                let stronger = terms.assurance.as_ref().and_then(|assurance| assurance.escalate_to.as_ref());
                prospect.escalations.extend(stronger.and_then(|model| resolver.on_model(agent, model).ok()));
            }
            if let Some(assurance) = &terms.assurance {
                prospect.add_assurance(options, name, agent, assurance);
            }
        }
        Ok(prospect)
    }

    /// Whether it needs worktrees whatever the settings and its definition's `isolation` say.
    pub fn races_or_applies(&self) -> bool {
        self.agents.len() > 1 || self.apply.is_some()
    }

    /// Puts each check and the apply to the rules alone, so that one refusal does not hide the verdicts on the rest.
    fn add_assurance(
        &mut self,
        options: &RunOptions,
        name: &str,
        agent: Option<&ResolvedAgent>,
        assurance: &Assurance,
    ) {
        let ceiling = options.resolver.ceiling();
        let mut verify = |part: Assurance| match Verifier::new(options, ceiling, name, agent, Arc::new(part)) {
            Ok(verifier) => Some(verifier),
            Err(refusal) => {
                self.refusal.get_or_insert(refusal);
                None
            }
        };
        for (index, check) in assurance.checks.iter().enumerate() {
            let is_check_granted = index == 0 && assurance.is_check_granted;
            let alone =
                Assurance { checks: vec![check.clone()], applies: false, is_check_granted, ..assurance.clone() };
            let access = match verify(alone) {
                Some(verifier) if verifier.checks().iter().any(|check| check.call_to_approve().is_some()) => {
                    Access::Ask
                }
                Some(_) => Access::Allow,
                None => Access::Deny,
            };
            if !self.checks.contains(&(check.clone(), access)) {
                self.checks.push((check.clone(), access));
            }
        }
        if assurance.applies {
            let verifier = verify(Assurance { checks: Vec::new(), ..assurance.clone() });
            self.apply = Some(match verifier.as_ref().map(Verifier::applies_as) {
                None => Access::Deny,
                // A person asked for the apply.
                Some(None) => Access::Allow,
                Some(Some(parent)) => WriteRights::of(parent).on_every_file().unwrap_or(Access::Allow),
            });
        }
        self.attempts = Some(assurance.attempts);
    }
}
