//! Judges each request: its history must be sound, and it may be a repeat only if a kill found it in flight.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
};

use anyhow::{Context, Error, Result, ensure};

use super::{Tally, message::Message, script};

/// The setting `agents.max_concurrent`. No more requests than this and the lead's are ever in flight.
pub(super) const MAX_CONCURRENT: usize = 3;

#[derive(Default)]
pub(super) struct Referee {
    life: usize,
    round: Seen,
}

#[derive(Default)]
struct Seen {
    /// Each task's latest request, and the life that sent it.
    latest: HashMap<String, (usize, Vec<Message>)>,
    /// The tasks whose answers have reached a parent.
    finished: BTreeSet<String>,
    requests: usize,
    /// How many of each life's requests were sent again.
    repeats: HashMap<usize, usize>,
    first_fault: Option<Error>,
}

impl Referee {
    pub(super) fn begin_round(&mut self) {
        self.round = Seen::default();
    }

    pub(super) fn begin_life(&mut self) -> usize {
        self.life += 1;
        self.life
    }

    /// Whether this round has had no request.
    pub(super) fn is_silent(&self) -> bool {
        self.round.requests == 0
    }

    pub(super) fn end_round(&mut self, tally: &mut Tally) -> Result<()> {
        let Seen { latest, requests, repeats, first_fault, .. } = mem::take(&mut self.round);
        let messages = latest.values().flat_map(|(_, messages)| messages);
        tally.interrupted_calls += messages.filter(|message| message.text().contains("interrupted")).count();
        tally.requests += requests;
        tally.repeats += repeats.values().sum::<usize>();
        first_fault.map_or(Ok(()), Err)
    }

    /// `None` for a request that breaks a rule, or that a dead process left behind.
    pub(super) fn answer(&mut self, life: usize, messages: Vec<Message>) -> Option<Message> {
        if life != self.life {
            return None;
        }
        let task = messages.iter().find(|message| message.role == "user")?.text().to_owned();
        let reply = self.judge(&task, &messages).and_then(|()| script::reply(&task, &messages));
        self.round.requests += 1;
        self.round.finished.extend(script::heard_of(&messages));
        self.round.latest.insert(task.clone(), (life, messages));
        reply.map_err(|fault| _ = self.round.first_fault.get_or_insert(fault.context(format!("agent {task}")))).ok()
    }

    fn judge(&mut self, task: &str, messages: &[Message]) -> Result<()> {
        check_pairing(messages)?;
        ensure!(!self.round.finished.contains(task), "it works on after its parent got its answer");
        let has_children = script::children(task).iter().any(|child| self.round.latest.contains_key(child));
        ensure!(!has_children || script::has_delegated(messages), "it lost the reply that started its children");
        let Some((life, before)) = self.round.latest.get(task) else { return Ok(()) };
        ensure!(messages.starts_with(before), "its history lost or changed messages:\n{before:#?}\n{messages:#?}");
        if messages[before.len()..].iter().all(|message| message.role != "assistant") {
            ensure!(*life != self.life, "one process sent the same request twice");
            let repeats = self.round.repeats.entry(*life).or_default();
            *repeats += 1;
            ensure!(*repeats <= MAX_CONCURRENT + 1, "more requests are repeated than were in flight");
        }
        Ok(())
    }
}

/// As a strict server demands: every call has one result, before any other message, and the model speaks next.
fn check_pairing(messages: &[Message]) -> Result<()> {
    let mut open = BTreeSet::new();
    for message in messages {
        if message.role == "tool" {
            let id = message.tool_call_id.as_ref().context("a result has no call id")?;
            ensure!(open.remove(id), "the result for {id} answers no open call");
        } else {
            ensure!(open.is_empty(), "the calls {open:?} have no results");
            open.extend(message.tool_calls.iter().map(|call| &call.id));
        }
    }
    ensure!(open.is_empty(), "the calls {open:?} have no results");
    ensure!(messages.last().is_some_and(|last| last.role != "assistant"), "the history ends with a reply");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first two requests of a task.
    fn requests(task: &str) -> [Vec<Message>; 2] {
        let prompt = Message { role: "user".into(), content: Some(task.into()), ..Message::default() };
        let reply = Message { role: "assistant".into(), ..script::reply(task, &[]).unwrap() };
        let id = reply.tool_calls[0].id.clone();
        let result = Message { role: "tool".into(), tool_call_id: Some(id), ..Message::default() };
        [vec![prompt.clone()], vec![prompt, reply, result]]
    }

    /// The referee's objection to these lives' requests, if it has one.
    fn objection(lives: &[&[&[Message]]]) -> String {
        let mut referee = Referee::default();
        for requests in lives {
            let life = referee.begin_life();
            requests.iter().for_each(|request| _ = referee.answer(life, request.to_vec()));
        }
        referee.end_round(&mut Tally::default()).err().map(|fault| format!("{fault:#}")).unwrap_or_default()
    }

    #[test]
    fn only_the_request_in_flight_may_be_repeated_and_only_after_a_kill() {
        let [first, second] = &requests("top");
        assert_eq!(objection(&[&[first, second], &[second]]), "");
        assert!(objection(&[&[first, second], &[first]]).contains("lost or changed messages"));
        assert!(objection(&[&[first, first]]).contains("the same request twice"));
    }

    #[test]
    fn a_reply_that_started_children_was_not_in_flight() {
        let ([first, second], [child, _]) = (&requests("top"), &requests("top.team1"));
        assert!(objection(&[&[first, second, child], &[second]]).contains("lost the reply"));
    }

    #[test]
    fn a_call_without_its_result_is_refused() {
        let [_, second] = requests("top");
        assert!(objection(&[&[&second[..2]]]).contains("have no results"));
    }
}
