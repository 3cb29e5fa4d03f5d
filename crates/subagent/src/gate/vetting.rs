//! The gate's check of a target: whether it exists, and whether the caller may ask for its checks and its apply.

use std::{borrow::Cow, sync::Arc};

use depute_config::verification::Candidate;
use depute_control_plane::{ResolvedAgent, Resolver, definitions::AgentDefinition};
use depute_turn_runner::{Refusal, RefusalReason};

use crate::{
    RunOptions, SpawnRequest,
    agent::AgentKind,
    gate::terms::TaskTerms,
    record::{Assurance, Role},
    request::Kind,
    verifier::Verifier,
};

/// A target that has been found, and perhaps not recorded yet: a refusal leaves no other trace.
pub(crate) enum Found<'a> {
    Resolved(Cow<'a, ResolvedAgent>),
    /// A command or a check, which has no definition.
    Other(AgentKind, Role),
}

/// What the target check finds for a new agent.
pub(crate) struct NewAgent<'a> {
    pub(crate) found: Found<'a>,
    pub(crate) terms: TaskTerms,
}

/// A target that has passed the target check, with what runs its checks if it has any.
pub(crate) struct Vetted<T> {
    pub(crate) target: T,
    pub(crate) verifier: Option<Box<Verifier>>,
}

impl Found<'_> {
    pub(crate) fn agent(&self) -> Option<&ResolvedAgent> {
        if let Self::Resolved(agent) = self { Some(agent) } else { None }
    }
}

/// Checks targets against one caller's authority. It records nothing.
#[derive(Clone, Copy)]
pub(crate) struct Vetter<'a> {
    options: &'a RunOptions,
    /// `None` for the host.
    caller: Option<&'a ResolvedAgent>,
}

impl<'a> Vetter<'a> {
    pub(crate) fn new(options: &'a RunOptions, caller: Option<&'a ResolvedAgent>) -> Self {
        Self { options, caller }
    }

    /// The target check of a new agent. `named` is what the request's own target resolves to, if that is a definition.
    pub(crate) fn find(
        self,
        request: &SpawnRequest,
        named: Option<&Result<Cow<'a, ResolvedAgent>, Refusal>>,
        candidate: Option<&Candidate>,
        resolve: impl Fn(&str) -> Result<Cow<'a, ResolvedAgent>, Refusal>,
    ) -> Result<Vetted<NewAgent<'a>>, Refusal> {
        let name = candidate.and_then(Candidate::agent).unwrap_or(request.target());
        let is_fork = request.delegation.fork == Some(true);
        if is_fork && self.caller.is_none() {
            return Err(unavailable(name, "only an agent has a history to fork"));
        }
        let named = named.map(Result::as_ref).transpose().map_err(Refusal::clone)?;
        let own = match candidate.and_then(Candidate::agent) {
            Some(other) => Some(resolve(other)?),
            None => named.cloned(),
        };
        // A fork gets the caller's history, and so whatever the caller has read.
        if is_fork
            && let Some(caller) = self.caller
            && let Some(child) = &own
            && !caller.authority.may_show_all_to(&child.authority)
        {
            let message = "it may not read all that you may, so it cannot be forked; give it `context` instead".into();
            return Err(Refusal { message, ..Refusal::new(name, RefusalReason::NotPermitted) });
        }
        let terms = TaskTerms::new(request, named.map(Cow::as_ref), own.as_deref())
            .map_err(|error| unavailable(name, error))?;
        let found = match (request.kind, own) {
            (Kind::Command, _) => Found::Other(AgentKind::Command, Role::Command),
            (Kind::Check, _) => Found::Other(AgentKind::Check, Role::Check),
            (Kind::Definition | Kind::External, agent) => {
                let agent = agent.ok_or_else(|| Refusal::new(name, RefusalReason::UnknownTarget))?;
                let tuned = terms.tuned(&self.options.resolver, agent, &request.delegation, candidate);
                let tuned = tuned.map_err(|error| unavailable(name, error))?;
                self.check_worker(&tuned)?;
                if is_fork && tuned.is_external() {
                    return Err(unavailable(name, "an external agent cannot be forked; give it `context` instead"));
                }
                Found::Resolved(tuned)
            }
        };
        let verifier = self.verifier(name, found.agent(), terms.assurance.as_ref())?;
        Ok(Vetted { target: NewAgent { found, terms }, verifier })
    }

    /// What runs an agent's checks, if the caller may ask for all of them today.
    pub(crate) fn verifier(
        self,
        name: &str,
        agent: Option<&ResolvedAgent>,
        assurance: Option<&Arc<Assurance>>,
    ) -> Result<Option<Box<Verifier>>, Refusal> {
        let Some(assurance) = assurance else { return Ok(None) };
        let authority = self.caller.map_or(self.options.resolver.ceiling(), |caller| &caller.authority);
        let verifier = Verifier::new(self.options, authority, name, agent, assurance.clone())?;
        Ok(Some(verifier.into()))
    }

    /// The external agent of this name, with no definition of its own.
    pub(crate) fn bare_external(self, name: &str) -> Result<Cow<'a, ResolvedAgent>, Refusal> {
        let definition = Arc::new(AgentDefinition::new(name, "").with_external(name));
        let resolved = self.options.resolver.resolve(&definition, self.caller);
        resolved.map(Cow::Owned).map_err(|error| unavailable(name, error))
    }

    /// Fails if `agent` names an external agent that the run does not have.
    pub(crate) fn check_worker(self, agent: &ResolvedAgent) -> Result<(), Refusal> {
        match &agent.definition.external {
            Some(name) if !self.options.workers.contains_key(name) => {
                let why = format!("there is no external agent of that name (`[external.{name:.80}]`)");
                Err(unavailable(&agent.definition.name, why))
            }
            _ => Ok(()),
        }
    }
}

/// Resolves the definition that the host asks for by name, under the run's ceiling.
pub(crate) fn resolve_for_host(resolver: &Resolver, name: &str) -> Result<ResolvedAgent, Refusal> {
    let definition = resolver.find(name).map_err(|error| Refusal::unmatched(name, &error))?;
    resolver.resolve(definition, None).map_err(|error| unavailable(name, error))
}

/// The refusal of a target that is missing, or lacks something that it needs.
pub(crate) fn unavailable(name: &str, why: impl ToString) -> Refusal {
    Refusal { message: why.to_string(), ..Refusal::new(name, RefusalReason::UnknownTarget) }
}
