//! Puts an agent's start and its answers to its run's [`Hook`](crate::hook::Hook)s, and acts on what they say.

use std::{sync::Arc, time::Duration};

use depute_turn_runner::{
    AgentId, Outcome, Refusal, RefusalReason, Status, Stop,
    thread::{Purpose, Reminder},
};

use crate::{
    EventKind, Record,
    agent::{AgentKind, LiveAgent},
    hook::{Finishing, Spawning, Veto},
    live::LiveRun,
    state::AgentState,
};

/// An agent fails when this many of its answers have been vetoed in one turn.
const MAX_VETOES: usize = 5;
/// How long the hooks get for the last words of an agent that has stopped, when no other limit is left to end the wait.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(10);
/// An empty answer would be recorded as standing for the agent's last reply.
const WITHHELD: &str = "[A hook withheld this answer.]";

/// Asks the hooks about a sub-agent that has been admitted. A veto is recorded as a refusal, and stops it.
pub(crate) async fn before_spawn(agent: &LiveAgent) -> Result<(), Stop> {
    let run = agent.run();
    let id = agent.id();
    let (parent, texts, mut spawn) = {
        let guard = run.lock();
        let own = guard.agent(id);
        let name = own.record.agent_id.clone();
        let spawn = Spawning { id, name, task: String::new(), is_resumed: own.record.steps > 0 };
        (guard.state().parent_of(id), texts_to_show(own, agent.kind()), spawn)
    };
    for (text, source) in texts {
        spawn.task = text.to_string();
        if let Err(refusal) = ask_about_spawn(run, parent, &mut spawn).await {
            let stop = Stop::new(Status::Refused, &refusal);
            agent.record(Record::Vetoed(refusal.into()));
            return Err(stop);
        }
        if spawn.task == *text {
            continue;
        }
        let message = match source {
            TextSource::Task => None,
            TextSource::Message(index) => Some(index),
            TextSource::Fixed => continue,
        };
        agent.record(Record::Reworded { message, text: spawn.task.as_str().into() });
    }
    Ok(())
}

/// Puts one spawn, or a handoff, to every hook.
pub(crate) async fn ask_about_spawn(run: &LiveRun, parent: AgentId, spawn: &mut Spawning) -> Result<(), Refusal> {
    let parent = run.caller(parent);
    for hook in &run.options().hooks {
        if let Err(veto) = hook.before_spawn(&parent, spawn).await {
            return Err(Refusal { message: veto.reason().into(), ..Refusal::new(&spawn.name, RefusalReason::Hook) });
        }
    }
    Ok(())
}

/// Where a text that the hooks are shown stands.
enum TextSource {
    /// It is the agent's first message.
    Task,
    /// It waits at this place in the agent's mailbox.
    Message(usize),
    /// It is too late to change it, or it is no prompt.
    Fixed,
}

/// All that the agent is about to read for the first time, or else the task that it goes on with.
fn texts_to_show(agent: &AgentState, kind: &AgentKind) -> Vec<(Arc<str>, TextSource)> {
    let reads_its_task = matches!(kind, AgentKind::Defined(_));
    let task =
        agent.thread.unread_task().filter(|_| reads_its_task).map(|task| (task.text().clone(), TextSource::Task));
    let messages = agent.mailbox.iter().enumerate().map(|(index, text)| (text.clone(), TextSource::Message(index)));
    let unread: Vec<_> = task.into_iter().chain(messages).collect();
    if unread.is_empty() {
        let latest = agent.thread.task().last().map(|task| task.text().clone());
        return vec![(latest.unwrap_or_default(), TextSource::Fixed)];
    }
    unread
}

/// Asks the hooks about an agent's whole answer. It gives the answer as they leave it, or `None` if the agent has been
/// told to try again.
pub(crate) async fn before_finish(agent: &LiveAgent, answer: &Arc<str>) -> Result<Option<Arc<str>>, Stop> {
    let (purpose, vetoes) = {
        let guard = agent.run().lock();
        let thread = &guard.agent(agent.id()).thread;
        (thread.purpose(), thread.times_reminded(Reminder::Hook))
    };
    if purpose == Purpose::Summary {
        // It is no answer to send back, but the user is shown it.
        let shown = ask_about_answer(agent, answer, false).await.ok().filter(|text| !text.is_empty());
        return Ok(Some(shown.unwrap_or_else(|| WITHHELD.into())));
    }
    match ask_about_answer(agent, answer, true).await {
        Ok(answer) => {
            if agent.shows_text() && agent.run().guards_answers() {
                agent.run().emit(agent.id(), || EventKind::Text { text: answer.to_string() });
            }
            Ok(Some(answer))
        }
        Err(Objection::Veto(veto)) if vetoes + 1 < MAX_VETOES => {
            let text =
                format!("Your answer was not accepted: {}\n\nMend that, and then answer again in full.", veto.reason());
            agent.record(Record::Reminded { reminder: Reminder::Hook, text: text.into() });
            Ok(None)
        }
        Err(objection) => Err(objection.into()),
    }
}

/// The outcome of an agent whose output the hooks have not seen, and which can take no further step.
pub(crate) async fn screen_last_words(agent: &LiveAgent, outcome: Outcome) -> Outcome {
    let is_whole = outcome.status == Status::Completed;
    let answered = tokio::time::timeout(LAST_WORDS_TIMEOUT, ask_about_answer(agent, &outcome.output, is_whole)).await;
    match answered.unwrap_or_else(|_| Err(Objection::Veto(Veto::new("it did not answer in time")))) {
        Ok(output) => Outcome { output, ..outcome },
        Err(objection) if is_whole => Outcome::stopped(objection.into(), ""),
        Err(_) => Outcome { output: Arc::default(), ..outcome },
    }
}

/// Why an answer does not stand.
enum Objection {
    Veto(Veto),
    /// A hook has changed it into one that does not fit the schema, which is no fault of the model's.
    Misfit(String),
}

impl From<Objection> for Stop {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::Veto(veto) => Self::failed(format_args!("a hook refused its answer: {}", veto.reason())),
            Objection::Misfit(why) => {
                Self::failed(format_args!("as a hook changed it, its answer does not fit the schema: {why}"))
            }
        }
    }
}

async fn ask_about_answer(agent: &LiveAgent, text: &Arc<str>, is_whole: bool) -> Result<Arc<str>, Objection> {
    let run = agent.run();
    let (vetoes, result_schema) = {
        let guard = run.lock();
        let thread = &guard.agent(agent.id()).thread;
        (thread.times_reminded(Reminder::Hook), thread.result_schema().filter(|_| is_whole).cloned())
    };
    let caller = run.caller(agent.id());
    let mut answer = Finishing { text: text.to_string(), is_whole, vetoes, result_schema: result_schema.clone() };
    for hook in &run.options().hooks {
        hook.before_finish(&caller, &mut answer).await.map_err(Objection::Veto)?;
    }
    if answer.text == **text {
        return Ok(text.clone());
    }
    Ok(match result_schema {
        Some(schema) => schema.check(&answer.text).map_err(Objection::Misfit)?.into(),
        None if answer.text.is_empty() && is_whole => WITHHELD.into(),
        None => answer.text.into(),
    })
}
