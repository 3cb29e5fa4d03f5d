//! A lead's prompts: how each joins the thread, and how the thread is handed out.

use std::sync::Arc;

use depute_llm::Message;

use crate::{
    AgentError, AgentHandle, Lead, Record, closing,
    gate::Gate,
    live::{LiveRun, RunGuard, Scope},
    prepared::PreparedAgent,
    record::Prompted,
    task::launch,
};

/// Gives the lead its prompt, and starts it.
pub(crate) fn prompt(run: &Arc<LiveRun>, lead: Lead) -> Result<AgentHandle, AgentError> {
    let root = run.id().root();
    let resolved = run.options().resolver.restore(lead.agent())?;
    let (earlier, prompt) = lead.split().ok_or(AgentError::CannotLead)?;
    let guard = &mut run.lock();
    let state = guard.state();
    let is_first = state.root().role.is_none() && state.agents.len() == 1 && state.refusals.is_empty();
    let is_next = run.scope() == Scope::NextPrompt && !guard.has_lead() && earlier.is_empty();
    if guard.is_closed() || !(is_first || is_next) {
        return Err(AgentError::CannotLead);
    }
    // An import may have been recorded by an owner that died before it could record the prompt.
    if !earlier.is_empty() && state.root().thread.history().messages().is_empty() {
        guard.commit(root, Record::Imported(earlier.to_vec()));
    }
    end_last_turn(run, guard);
    if let Some(news) = lead.news() {
        guard.commit(root, Record::Message(Message::user(news.clone())));
    }

    let profile = guard.record_profile(&resolved);
    let terms = (run.scope() == Scope::NextPrompt).then(|| run.options().terms());
    let prompted = Prompted {
        profile,
        prompt: prompt.clone(),
        result_schema: lead.result_schema().cloned(),
        purpose: lead.purpose(),
        terms: terms.filter(|terms| *terms != guard.state().header.terms),
    };
    let lead = PreparedAgent::new(profile, resolved, 0);
    Ok(launch(Gate::new(run, None).admit_lead(guard, lead, Record::Prompted(prompted.into()))))
}

/// Leaves nothing of the last turn open, and nothing that it did untold.
fn end_last_turn(run: &LiveRun, guard: &mut RunGuard<'_>) {
    let root = run.id().root();
    let allowance = run.config().max_result_bytes;
    for child in guard.state().root().children.clone() {
        let agent = guard.agent(child);
        if agent.record.status.is_resumable() && !agent.start.by_host {
            guard.cancel(child, "a new prompt came before it was resumed");
        }
    }
    let lead = guard.state().root();
    if lead.thread.should_withdraw(lead.record.status) {
        guard.commit(root, Record::Withdrawn);
    }
    guard.close_open_step(root);
    guard.tell_owed_results(root, allowance);
}

/// A copy of a stopped lead's conversation, with its last turn closed as the next prompt would close it.
pub(crate) fn export(run: &LiveRun) -> Option<Lead> {
    closing::conversation(run.lock().state(), run.config().max_result_bytes)
}
