//! The records by which the lead is given a prompt, or becomes another agent.

use std::{sync::Arc, time::Duration};

use depute_config::Budget;
use depute_llm::{Content, Message};
use depute_turn_runner::{
    AgentId, ResultSchema, Status,
    thread::{IllegalRecord, Purpose, ThreadRecord},
};

use super::{KeyOutcome, PresentPrompt, RunState};
use crate::{
    Activity,
    record::{Prompted, Role},
};

pub(super) fn prompt(state: &mut RunState, id: AgentId, prompted: &Prompted, at: u64) -> Result<(), IllegalRecord> {
    if id != state.id.root() {
        return Err(IllegalRecord("prompts an agent that is not the lead"));
    }
    let prompt = state.attachments.fill(&prompted.prompt)?;
    begin_turn(state, prompted.profile, Some(prompt), prompted.result_schema.clone(), prompted.purpose, at)?;
    if let Some(terms) = &prompted.terms {
        state.header.terms = terms.clone();
    }
    Ok(())
}

/// Format 1 gives the prompt as the last message of the history.
pub(super) fn prompt_in_format_1(
    state: &mut RunState,
    id: AgentId,
    profile: usize,
    history: &[Message],
    result_schema: Option<&ResultSchema>,
    at: u64,
) -> Result<(), IllegalRecord> {
    let (earlier, prompt) = match history {
        [earlier @ .., Message::User(prompt)] => (earlier, Some(prompt.clone())),
        all => (all, None),
    };
    state.import(id, earlier)?;
    begin_turn(state, profile, prompt, result_schema.cloned(), Purpose::Task, at)
}

/// Makes the lead live, and opens a new budget, time and spawn count for the run.
fn begin_turn(
    state: &mut RunState,
    profile: usize,
    prompt: Option<Content>,
    result_schema: Option<ResultSchema>,
    purpose: Purpose,
    at: u64,
) -> Result<(), IllegalRecord> {
    let root = state.id.root();
    if state.root().record.status.is_live() {
        return Err(IllegalRecord("prompts a lead that is still answering"));
    }
    state.root_mut().budget = Budget::default();
    state.assign(root, Role::Profile(profile))?;
    let number = state.prompt.number + 1;
    let lead = state.root_mut();
    lead.record.has_result_schema = result_schema.is_some();
    lead.extend_thread(ThreadRecord::Prompted { prompt, result_schema, purpose })?;
    lead.take_part_in(number);
    lead.clock.reset();
    lead.record.result = Arc::default();
    lead.record.error = None;
    lead.set_status(Status::Queued);
    state.set_activity(root, Some(Activity::Queued), at);
    if state.leads.is_empty() {
        state.leads.push(profile);
    }
    state.prompt = PresentPrompt {
        number,
        spawns_before: state.spawns,
        refusals_before: state.refusals.len(),
        elapsed: Duration::ZERO,
        taken_at: at,
    };
    Ok(())
}

/// Gives the lead another profile. It keeps its history, and the handoff counts as a spawn.
pub(super) fn hand_off(
    state: &mut RunState,
    id: AgentId,
    profile: usize,
    key: Option<&str>,
) -> Result<(), IllegalRecord> {
    state.assign(id, Role::Profile(profile))?;
    let lead = &mut state.agents[&id];
    lead.extend_thread(ThreadRecord::HandedOff(key.unwrap_or_default().to_owned()))?;
    lead.handoffs += 1;
    state.note_served(id, key, KeyOutcome::HandedOff);
    state.leads.push(profile);
    state.spawns += 1;
    Ok(())
}
