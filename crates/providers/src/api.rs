//! One attempt at a request to a model API, whatever its wire format.

use std::{collections::HashMap, sync::Arc};

use depute_config::Effort;
use depute_llm::{Finish, LlmError, LlmErrorKind, LlmProvider, Message, ModelRef, Reply, Request, async_trait};
use http::{Uri, header::CONTENT_TYPE};
use parking_lot::Mutex;

use crate::{
    auth::Auth,
    failure::{Blame, Fault, is_stale_reasoning},
    http::{Client, Response},
    reader::Reader,
    wire::{Refusals, Wire},
};

const MAX_ERROR_BYTES: usize = 64 << 10;

/// Which options a model takes depends on how hard it is asked to think.
type ModelAtEffort = (Arc<str>, Option<Effort>);

/// A model API on HTTP.
pub(crate) struct Api {
    wire: &'static dyn Wire,
    client: Client,
    auth: Auth,
    base: Uri,
    /// What each model has been found not to take.
    refusals: Mutex<HashMap<ModelAtEffort, Refusals>>,
}

impl Api {
    pub(crate) fn new(wire: &'static dyn Wire, client: Client, auth: Auth, base: Uri) -> Self {
        Self { wire, client, auth, base, refusals: Mutex::default() }
    }

    fn target(&self, scope: &str, model: &str) -> String {
        let mut target = self.wire.path(self.base.path().trim_end_matches('/'), scope, model);
        if let Some(query) = self.base.query() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(query);
        }
        target
    }

    fn tail(&self, request: &Request<'_>, reader: &ModelRef, refusals: &Refusals) -> Vec<u8> {
        let mut tail = Vec::with_capacity(128);
        // Only the model that paused a reply takes it up again as it stands. Others want the user to speak last.
        let resumes = |reply: &Reply| reply.finish == Finish::Paused && reply.replay_for(reader).is_some();
        if request.history.last_reply().is_some_and(|reply| !resumes(reply)) {
            self.wire.message(request.model, &Message::user("Continue."), &mut tail);
        }
        tail.push(b']');
        self.wire.options(request, refusals, &mut tail);
        tail.push(b'}');
        tail
    }

    async fn receive(
        &self,
        mut response: Response<'_>,
        request: &Request<'_>,
        blame: Blame<'_>,
    ) -> Result<Reply, LlmError> {
        let mut reader = Reader::new(self.wire.decoder(), !has_type(&response, "application/json"));
        match pump(&mut response, &mut reader, request).await {
            Ok(()) => {
                response.release().await;
                Ok(reader.into_reply())
            }
            Err(fault) => Err(blame.fault(fault).accepted(reader.final_usage())),
        }
    }
}

#[async_trait]
impl LlmProvider for Api {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
        let Request { model, preamble, history, .. } = request;
        let pass = self.auth.pass().await?;
        let blame = Blame { server: self.client.authority(), secret: &pass.secret };
        let target = self.target(&pass.scope, &model.model);
        let opening = preamble.encoded(model, |out| self.wire.preamble(model, preamble, out));
        let key = (model.model.clone(), preamble.tuning().effort);
        let mut refusals = self.refusals.lock().get(&key).cloned().unwrap_or_default();
        let known = refusals.names().len();
        // The same model under no provider's name, which no reasoning is replayed for.
        let mut stranger = None;
        // A request that is refused for one of its parts has cost nothing, so it goes again without that part.
        loop {
            let reader = stranger.as_ref().unwrap_or(model);
            let messages = history.encoded(reader, |_, message, out| self.wire.message(reader, message, out));
            // Each message starts with a comma, which the first in a list must not have.
            let messages = messages.get(usize::from(opening.ends_with(b"["))..).unwrap_or_default();
            let tail = self.tail(&request, reader, &refusals);
            let sent = self.client.post(&target, &pass.headers, [&opening, messages, &tail]).await;
            let response = sent.map_err(|error| blame.unsent(error))?;
            if response.status().is_success() && !has_type(&response, "text/html") {
                if refusals.names().len() > known && self.refusals.lock().insert(key, refusals.clone()).is_none() {
                    tracing::warn!(%model, options = ?refusals.names(), "the model refuses some options");
                }
                return Box::pin(self.receive(response, &request, blame)).await;
            }
            let is_bad_request = matches!(response.status().as_u16(), 400 | 422);
            let (error, body) = Box::pin(rejection(response, blame)).await;
            if !is_bad_request || error.kind != LlmErrorKind::Permanent {
                return Err(error);
            }
            if !refusals.learn(self.wire, &body, &tail) {
                if stranger.is_some() || !is_stale_reasoning(&body) {
                    return Err(error);
                }
                stranger = Some(ModelRef { provider: "".into(), model: model.model.clone() });
            }
        }
    }
}

async fn pump(response: &mut Response<'_>, reader: &mut Reader, request: &Request<'_>) -> Result<(), Fault> {
    let show = |reader: &mut Reader| match (request.on_text, reader.fresh_text()) {
        (None, _) | (_, "") => {}
        (Some(on_text), text) => on_text(text),
    };
    let mut bytes = Vec::new();
    while response.read(&mut bytes).await? {
        reader.feed(&bytes)?;
        if reader.is_closed() {
            break;
        }
        bytes.clear();
        show(reader);
    }
    reader.end()?;
    show(reader);
    Ok(())
}

/// The error that a response stands for, and its body. If the body breaks off, the status still tells enough.
async fn rejection(mut response: Response<'_>, blame: Blame<'_>) -> (LlmError, String) {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES && matches!(response.read(&mut body).await, Ok(true)) {}
    let body = String::from_utf8_lossy(&body).into_owned();
    let error = blame.rejected(response.status(), response.headers(), &body);
    response.release().await;
    (error, body)
}

fn has_type(response: &Response<'_>, media_type: &str) -> bool {
    let start = response.headers().get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..media_type.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
}

/// Stands in for a provider whose key or address is missing, so that only a request to it fails.
pub(crate) struct Unusable(pub(crate) String);

#[async_trait]
impl LlmProvider for Unusable {
    async fn complete(&self, _: Request<'_>) -> Result<Reply, LlmError> {
        Err(LlmError::new(LlmErrorKind::Permanent, &self.0))
    }
}
