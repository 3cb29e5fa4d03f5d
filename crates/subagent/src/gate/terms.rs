//! What a request comes to for one candidate, once its definition has filled the gaps. Nothing here admits anything.

use std::{borrow::Cow, sync::Arc};

use depute_config::{
    IsolationMode, Verification,
    verification::{Candidate, Check},
};
use depute_control_plane::{ModelError, ResolvedAgent, Resolver};
use depute_llm::Content;
use depute_turn_runner::{InvalidSchema, ResultSchema, delegation::Delegation};

use crate::{SpawnRequest, record::Assurance, request::Kind};

/// The terms of one agent's task.
pub(crate) struct TaskTerms {
    pub(crate) prompt: Content,
    pub(crate) result_schema: Option<ResultSchema>,
    pub(crate) assurance: Option<Arc<Assurance>>,
    /// Whether the request or the verification calls for a worktree.
    pub(crate) needs_worktree: bool,
}

impl TaskTerms {
    /// `named` is the agent that the request names, and `own` the candidate, which may be another. All candidates are
    /// judged alike, so what the named agent says comes first.
    pub(crate) fn new(
        request: &SpawnRequest,
        named: Option<&ResolvedAgent>,
        own: Option<&ResolvedAgent>,
    ) -> Result<Self, InvalidSchema> {
        let definitions = || named.into_iter().chain(own).map(|agent| &agent.definition);
        let mut verification = request.verification.clone();
        for definition in definitions() {
            verification = verification.or(&definition.verification);
        }
        let result_schema = match (&request.delegation.result_schema, named.and_then(ResolvedAgent::result_schema)) {
            (Some(asked), _) => Some(asked.clone()),
            (None, Some(own)) => Some(own?),
            (None, None) => own.and_then(ResolvedAgent::result_schema).transpose()?,
        };
        let assurance = assurance(request, verification);
        let applies = assurance.as_ref().is_some_and(|assurance| assurance.applies);
        let text = match request.kind {
            Kind::Command | Kind::Check => request.delegation.task.clone(),
            Kind::Definition | Kind::External => prompt(request, assurance.as_ref(), result_schema.as_ref()),
        };
        Ok(Self {
            prompt: request.attachments.iter().cloned().fold(text.into(), Content::with),
            result_schema,
            assurance: assurance.map(Arc::new),
            needs_worktree: applies || request.delegation.isolation == Some(IsolationMode::Worktree),
        })
    }

    /// `agent`, on the model and with the effort that its first attempt has. It fails too if the last attempt's model is
    /// not there, so that this shows before anything is spent.
    pub(crate) fn tuned<'a>(
        &self,
        resolver: &Resolver,
        mut agent: Cow<'a, ResolvedAgent>,
        asked: &Delegation,
        candidate: Option<&Candidate>,
    ) -> Result<Cow<'a, ResolvedAgent>, ModelError> {
        if asked.model.is_some() || asked.effort.is_some() {
            agent = Cow::Owned(resolver.tuned(&agent, asked.model.as_deref(), asked.effort)?);
        }
        if let Some(model) = candidate.and_then(Candidate::model) {
            agent = Cow::Owned(resolver.on_model(&agent, model)?);
        }
        if let Some(Assurance { escalate_to: Some(stronger), attempts, .. }) = self.assurance.as_deref() {
            let escalated = resolver.on_model(&agent, stronger)?;
            if *attempts == 1 {
                agent = Cow::Owned(escalated);
            }
        }
        Ok(agent)
    }
}

fn assurance(request: &SpawnRequest, verification: Verification) -> Option<Assurance> {
    let attempts = verification.attempts();
    // A model's check comes on top of the definition's, or a lead could switch that off with `true`.
    let added = request.delegation.check.clone().map(Check::Command);
    let checks: Vec<_> = verification.check.into_iter().chain(added).collect();
    let applies = verification.apply == Some(true);
    (applies || !checks.is_empty()).then(|| Assurance {
        checks,
        attempts,
        escalate_to: verification.escalate_to,
        applies,
        is_check_granted: request.is_granted && request.verification.check.is_some(),
        is_apply_granted: request.is_granted && request.verification.apply == Some(true),
    })
}

fn prompt(request: &SpawnRequest, assurance: Option<&Assurance>, result_schema: Option<&ResultSchema>) -> String {
    let Delegation { context, .. } = &request.delegation;
    let parts = [context.as_deref().unwrap_or_default(), &request.inputs];
    let context = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
    let mut text = request.delegation.task_with(&context);
    text.extend(assurance.map(Assurance::in_words));
    result_schema.map(|schema| schema.appended_to(&text)).unwrap_or(text)
}
