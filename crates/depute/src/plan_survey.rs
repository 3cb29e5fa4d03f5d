//! Looks over every task of a plan before the first one starts.

use std::sync::Arc;

use depute_config::{Access, ConfigError, IsolationMode};
use depute_orchestration::{ListFiles, Outline, Plan};
use depute_subagent::{RunOptions, front_end::Prospect};
use depute_turn_runner::{Refusal, RefusalReason};

use crate::{
    Error, Notice, adapters,
    parts::Parts,
    preparer::{Prepared, Preparer, check_worktrees},
    preview::{PlanPreview, TaskPreview},
};

/// A plan, and the host that would run it.
pub(crate) struct PlanSurvey<'a> {
    preparer: Preparer<'a>,
    plan: &'a Plan,
}

impl<'a> PlanSurvey<'a> {
    pub(crate) fn new(preparer: Preparer<'a>, plan: &'a Plan) -> Self {
        Self { preparer, plan }
    }

    pub(crate) async fn preview(&self) -> Result<PlanPreview, Error> {
        self.preparer.parts().check_ready()?;
        let mut tasks = Vec::new();
        let show = |outline: &Outline<'_>, prospect: &Prospect, is_certain| {
            tasks.push(TaskPreview::new(outline, prospect, is_certain));
        };
        let (prepared, refusal) = self.look_over(show).await?;
        Ok(PlanPreview { tasks, refusal: self.refusal_by_mode().or(refusal), notices: prepared.notices })
    }

    /// Gives what the plan's run needs, and the first check, command or apply that the gate would refuse.
    ///
    /// `each_task` sees every task, and whether its prospect is certain: a command that is denied with a placeholder
    /// in it may still be allowed for the real items.
    pub(crate) async fn look_over(
        &self,
        mut each_task: impl FnMut(&Outline<'_>, &Prospect, bool),
    ) -> Result<(Prepared, Option<Refusal>), Error> {
        let parts = self.preparer.parts();
        let agents = self.plan.agents(|name| parts.find(name).cloned())?;
        let outlines = Outline::all(self.plan, &file_lister(parts))?;
        let mut prepared = self.preparer.workers(agents).await?;
        let config = &parts.settings.agents;
        let options = &prepared.options;
        let mut refusal = None;
        let mut needs_worktrees = false;
        let mut spawns = 0;
        for outline in &outlines {
            let invalid = |message: String| ConfigError::Invalid { place: outline.place(), message };
            let prospect = match worst_prospect(options, outline) {
                Ok(prospect) => prospect,
                Err(_) if self.refusal_by_mode().is_some() => continue,
                Err(error) => return Err(invalid(format!("agent `{}`: {}", error.agent_id, error.message)).into()),
            };
            match self.preparer.check_prospect(outline.request(), &prospect) {
                Err(error @ Error::NothingToCheck) => return Err(invalid(error.to_string()).into()),
                checked => checked?,
            }
            let is_certain = !self.may_be_allowed_for_some_item(outline);
            let is_surely_refused = is_certain || prospect.apply == Some(Access::Deny);
            if refusal.is_none()
                && is_surely_refused
                && let Some(own) = &prospect.refusal
            {
                refusal = Some(Refusal { message: format!("{}: {}", outline.place(), own.message), ..own.clone() });
            }
            needs_worktrees |= prospect.races_or_applies()
                || prospect.agents.iter().any(|agent| agent.isolation(config.isolation) == IsolationMode::Worktree);
            let items = outline.items().map_or(1, |items| items.len());
            spawns += items * prospect.agents.len().max(1);
            each_task(outline, &prospect, is_certain);
        }
        if needs_worktrees {
            check_worktrees(options).await?;
        }
        let excess = spawns.saturating_sub(config.max_spawns);
        if excess > 0 && config.limits_listed_work() {
            prepared.notices.push(Notice::TooManyTasks(excess));
        }
        Ok((prepared, refusal))
    }

    /// Why the delegation mode refuses the whole plan, if it does. A map counts as a person's explicit request.
    pub(crate) fn refusal_by_mode(&self) -> Option<Refusal> {
        let mode = self.preparer.parts().settings.agents.effective_mode();
        let is_admitted = if self.plan.is_map() { mode.permits_explicit() } else { mode.permits_autonomous() };
        let reason =
            if mode.permits_explicit() { RefusalReason::ExplicitOnly } else { RefusalReason::DelegationDisabled };
        (!is_admitted).then(|| Refusal::new(self.plan.name(), reason))
    }

    /// Whether its command has an item that is not known yet, and a rule for the same program could tell items apart.
    fn may_be_allowed_for_some_item(&self, outline: &Outline<'_>) -> bool {
        let command = outline.request().verification().check.as_ref().map(ToString::to_string).unwrap_or_default();
        let is_for_its_program = |pattern: String| {
            let program = pattern.split([' ', '*']).next().unwrap_or_default();
            command.contains(program)
        };
        let permissions = &self.preparer.parts().settings.permissions;
        let rules = permissions.allow.iter().chain(permissions.ask.iter().flatten());
        let mut patterns = rules.filter_map(|rule| rule.pattern()).map(ToString::to_string);
        outline.has_item_in_command() && outline.items().is_none() && patterns.any(is_for_its_program)
    }
}

/// What lists the files of a task whose items are a glob.
pub(crate) fn file_lister(parts: &Arc<Parts>) -> ListFiles {
    let parts = parts.clone();
    Arc::new(move |glob| adapters::matching_files(&parts.settings, &parts.paths, glob))
}

/// The task's prospect. Where its command differs between items that are known, each is judged, and the worst counts.
fn worst_prospect(options: &RunOptions, outline: &Outline<'_>) -> Result<Prospect, Refusal> {
    let mut prospect = Prospect::of(options, outline.request())?;
    if !outline.has_item_in_command() || outline.items().is_none() {
        return Ok(prospect);
    }
    let mut worst = Access::Allow;
    prospect.refusal = None;
    for request in outline.requests() {
        let Prospect { checks, refusal, .. } = Prospect::of(options, &request)?;
        worst = checks.iter().map(|(_, access)| *access).fold(worst, Access::min);
        if refusal.is_some() {
            prospect.refusal = refusal;
            break;
        }
    }
    for (_, access) in &mut prospect.checks {
        *access = worst;
    }
    Ok(prospect)
}
