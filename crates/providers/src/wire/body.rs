//! Puts a request's body together from its three runs of bytes.

use std::borrow::Cow;

use bytes::Bytes;
use depute_llm::{Finish, Message, ModelRef, Request};
use serde_json::{Map, Value};

use super::{
    Wire,
    ask::{Ask, Place},
    fingerprints,
    json::Out,
};
use crate::lessons::Fingerprint;

/// Where a history is not sent as it stands.
#[derive(Default, Hash, PartialEq)]
struct Departures {
    /// The replies before this index go without their reasoning.
    stale: usize,
    /// The replies with a search that can no longer be finished.
    abandoned: Vec<usize>,
    /// The attachments that a note takes the place of.
    left_out: Vec<Fingerprint>,
}

/// The body, with the user's `extra` fields laid over the options.
pub(crate) fn encode(wire: &dyn Wire, ask: Ask<'_>, extra: &Map<String, Value>) -> [Bytes; 3] {
    let history = ask.request.history;
    let opening = ask.request.preamble.encoded(&preamble_key(ask), |out| wire.preamble(ask, out));

    let all = history.messages();
    let departures = Departures::of(wire, ask);
    let write = |index: usize, out: &mut Vec<u8>| wire.message(ask, departures.place(ask, index), out);
    let sent = wire.messages_to_send(ask);
    let mut messages = if sent == all.len() {
        let key = cache_key(ask, (departures != Departures::default()).then_some(&departures));
        history.encoded(&key, |index, _, out| write(index, out))
    } else {
        let mut out = Vec::new();
        for index in 0..sent {
            write(index, &mut out);
        }
        out.into()
    };
    // Each message starts with a comma, which the first in a list must not have.
    if opening.ends_with(b"[") && !messages.is_empty() {
        messages = messages.slice(1..);
    }

    let mut tail = Vec::with_capacity(128);
    if matches!(all[..sent].last(), Some(Message::Assistant(_))) && !is_resumed(departures.place(ask, sent - 1)) {
        let message = &Message::user("Continue.");
        let place = Place { message, previous: all[..sent].last(), replay: None, has_abandoned_search: false };
        wire.message(ask, place, &mut tail);
    }
    tail.push(b']');
    options(wire, ask, extra, &mut tail);
    tail.push(b'}');
    [opening, messages, tail.into()]
}

/// Only the model that paused a reply takes it up again as it stands. Others want the user to speak last.
fn is_resumed(last: Place<'_>) -> bool {
    let is_paused = matches!(last.message, Message::Assistant(reply) if reply.finish == Finish::Paused);
    is_paused && last.replay.is_some() && !last.has_abandoned_search
}

fn options(wire: &dyn Wire, ask: Ask<'_>, extra: &Map<String, Value>, out: &mut Vec<u8>) {
    let start = out.len();
    wire.options(ask, out);
    if extra.is_empty() {
        return;
    }
    // The options start with a comma, and always hold the output cap.
    let object = [b"{", &out[start + 1..], b"}"].concat();
    let Ok(mut fields) = serde_json::from_slice::<Map<String, Value>>(&object) else { return };
    overlay(&mut fields, extra);
    out.truncate(start);
    for (key, value) in &fields {
        out.put(",", key).put(":", value);
    }
}

/// Lays `extra` over `fields`. Objects are merged, and any other value is replaced.
fn overlay(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (key, value) in extra {
        match (fields.get_mut(key), value) {
            (Some(Value::Object(own)), Value::Object(more)) => overlay(own, more),
            _ => {
                fields.insert(key.clone(), value.clone());
            }
        }
    }
}

fn preamble_key(ask: Ask<'_>) -> Cow<'_, ModelRef> {
    let is_loose = |tool| ask.lessons.has_rejected(|| fingerprints::tool(tool));
    let loose: Vec<_> = ask.tools().iter().filter(|tool| is_loose(tool)).map(|tool| tool.name()).collect();
    let Request { preamble, max_searches, .. } = *ask.request;
    let search = preamble.native_search().then(|| (ask.declares_search(), max_searches));
    cache_key(ask, (search.is_some() || !loose.is_empty()).then_some((search, loose)))
}

/// Encoded bytes are cached under a model's name, so that name must tell all else that they depend on.
fn cache_key(ask: Ask<'_>, more: Option<impl std::hash::Hash>) -> Cow<'_, ModelRef> {
    let model = ask.request.model;
    if more.is_none() && ask.lessons.refused().is_empty() {
        return Cow::Borrowed(model);
    }
    let variant = Fingerprint::of((ask.lessons.refused(), more)).number();
    Cow::Owned(ModelRef { provider: format!("{}/{variant}", model.provider).into(), model: model.model.clone() })
}

impl Departures {
    fn of(wire: &dyn Wire, ask: Ask<'_>) -> Self {
        let Request { model, history, .. } = *ask.request;
        let mut departures = Self { abandoned: wire.abandoned_searches(ask), ..Self::default() };
        if ask.lessons.has_rejected_anything() {
            let is_stale = |it| fingerprints::reasoning(it, model).is_some_and(|it| ask.lessons.has_rejected(|| it));
            departures.stale = history.messages().iter().rposition(is_stale).map_or(0, |index| index + 1);
            let attachments = history.messages().iter().flat_map(Message::attachments);
            let left_out = attachments.filter(|attachment| !ask.takes_from_a_tool(attachment));
            departures.left_out = left_out.map(fingerprints::attachment).collect();
        }
        departures
    }

    fn place<'a>(&self, ask: Ask<'a>, index: usize) -> Place<'a> {
        let messages = ask.request.history.messages();
        let replay = match &messages[index] {
            Message::Assistant(reply) if index >= self.stale => ask.own_replay(reply),
            _ => None,
        };
        let has_abandoned_search = self.abandoned.contains(&index);
        Place { message: &messages[index], previous: messages[..index].last(), replay, has_abandoned_search }
    }
}
