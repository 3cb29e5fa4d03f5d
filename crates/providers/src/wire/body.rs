//! Puts a request's body together from its three runs of bytes.

use std::borrow::Cow;

use bytes::Bytes;
use depute_llm::{Finish, Message, ModelRef, Request};
use serde_json::{Map, Value};

use super::{
    Wire,
    adapted::{AdaptedRequest, PlacedMessage},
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
pub(crate) fn encode(wire: &dyn Wire, adapted: AdaptedRequest<'_>, extra: &Map<String, Value>) -> [Bytes; 3] {
    let history = adapted.request.history;
    let opening = adapted.request.preamble.encoded(&preamble_key(adapted), |out| wire.preamble(adapted, out));

    let all = history.messages();
    let departures = Departures::of(wire, adapted);
    let write = |index: usize, out: &mut Vec<u8>| wire.message(adapted, departures.place(adapted, index), out);
    let sent = wire.messages_to_send(adapted);
    let mut messages = if sent == all.len() {
        let key = cache_key(adapted, (departures != Departures::default()).then_some(&departures));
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
    if matches!(all[..sent].last(), Some(Message::Assistant(_))) && !is_resumed(departures.place(adapted, sent - 1)) {
        let message = &Message::user("Continue.");
        let place = PlacedMessage { message, previous: all[..sent].last(), replay: None, has_abandoned_search: false };
        wire.message(adapted, place, &mut tail);
    }
    tail.push(b']');
    options(wire, adapted, extra, &mut tail);
    tail.push(b'}');
    [opening, messages, tail.into()]
}

/// Only the model that paused a reply takes it up again as it stands. Others want the user to speak last.
fn is_resumed(last: PlacedMessage<'_>) -> bool {
    let is_paused = matches!(last.message, Message::Assistant(reply) if reply.finish == Finish::Paused);
    is_paused && last.replay.is_some() && !last.has_abandoned_search
}

fn options(wire: &dyn Wire, adapted: AdaptedRequest<'_>, extra: &Map<String, Value>, out: &mut Vec<u8>) {
    let start = out.len();
    wire.options(adapted, out);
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

fn preamble_key(adapted: AdaptedRequest<'_>) -> Cow<'_, ModelRef> {
    let is_loose = |tool| adapted.lessons.has_rejected(|| fingerprints::tool(tool));
    let loose: Vec<_> = adapted.tools().iter().filter(|tool| is_loose(tool)).map(|tool| tool.name()).collect();
    let Request { preamble, max_searches, .. } = *adapted.request;
    let search = preamble.native_search().then(|| (adapted.declares_search(), max_searches));
    cache_key(adapted, (search.is_some() || !loose.is_empty()).then_some((search, loose)))
}

/// Encoded bytes are cached under a model's name, so that name must tell all else that they depend on.
fn cache_key(adapted: AdaptedRequest<'_>, more: Option<impl std::hash::Hash>) -> Cow<'_, ModelRef> {
    let model = adapted.request.model;
    if more.is_none() && adapted.lessons.refused().is_empty() {
        return Cow::Borrowed(model);
    }
    let variant = Fingerprint::of((adapted.lessons.refused(), more)).number();
    Cow::Owned(ModelRef { provider: format!("{}/{variant}", model.provider).into(), model: model.model.clone() })
}

impl Departures {
    fn of(wire: &dyn Wire, adapted: AdaptedRequest<'_>) -> Self {
        let Request { model, history, .. } = *adapted.request;
        let mut departures = Self { abandoned: wire.abandoned_searches(adapted), ..Self::default() };
        if adapted.lessons.has_rejected_anything() {
            let is_stale =
                |it| fingerprints::reasoning(it, model).is_some_and(|it| adapted.lessons.has_rejected(|| it));
            departures.stale = history.messages().iter().rposition(is_stale).map_or(0, |index| index + 1);
            let attachments = history.messages().iter().flat_map(Message::attachments);
            let left_out = attachments.filter(|attachment| !adapted.takes_from_a_tool(attachment));
            departures.left_out = left_out.map(fingerprints::attachment).collect();
        }
        departures
    }

    fn place<'a>(&self, adapted: AdaptedRequest<'a>, index: usize) -> PlacedMessage<'a> {
        let messages = adapted.request.history.messages();
        let replay = match &messages[index] {
            Message::Assistant(reply) if index >= self.stale => adapted.own_replay(reply),
            _ => None,
        };
        let has_abandoned_search = self.abandoned.contains(&index);
        PlacedMessage { message: &messages[index], previous: messages[..index].last(), replay, has_abandoned_search }
    }
}
