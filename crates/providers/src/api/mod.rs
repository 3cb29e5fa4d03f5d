//! One attempt at a request to a model API, whatever its wire format.

mod extras;
mod ollama;
mod receive;
mod remedies;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;
use depute_config::{Effort, ModelInfo};
use depute_http::reqwest::Url;
use depute_llm::{
    Attachment, LlmError, LlmErrorKind, LlmProvider, Message, ModelRef, Rate, Reply, Request, async_trait,
};
use parking_lot::Mutex;

pub(crate) use self::{extras::Extras, ollama::OllamaServer};
use crate::{
    auth::{Auth, Credentials},
    failure::{Complaint, ErrorWording, is_botched},
    lessons::{Feature, Lessons, Remedy},
    media::{Media, TokenCounter},
    pricing::Pricing,
    transport::{Client, Response},
    wire::{self, AdaptedRequest, Anthropic, Chat, Gemini, Ollama, Responses, Wire},
};

const MAX_ERROR_BYTES: usize = 64 << 10;
/// How often one attempt may be changed and sent again.
const MAX_REMEDIES: usize = 32;

/// Which options a model takes depends on how hard it is asked to think.
type ModelAtEffort = (Arc<str>, Option<Effort>);

/// The wire formats that a provider speaks.
pub(crate) enum Dialect {
    One(&'static dyn Wire),
    /// Chat completions, or Responses for a model that asks for it.
    ChatFirst(&'static Chat),
    /// Each publisher's own format.
    Vertex,
    /// Ollama's own format, or chat completions behind a gateway that has nothing else.
    Ollama(OllamaServer),
}

impl Dialect {
    fn wire(&self, model: &str, lessons: &Lessons) -> &'static dyn Wire {
        match (self, lessons.allow(Feature::FirstFormat)) {
            (Self::One(wire), _) => *wire,
            (Self::ChatFirst(chat), true) => *chat,
            (Self::ChatFirst(_), false) => &Responses,
            (Self::Vertex, _) if model.starts_with("claude") => &Anthropic::Vertex,
            (Self::Vertex, _) => &Gemini::Vertex,
            (Self::Ollama(_), true) => &Ollama,
            (Self::Ollama(_), false) => &Chat::Plain,
        }
    }
}

/// A model API on HTTP.
pub(crate) struct Api {
    dialect: Dialect,
    client: Client,
    auth: Auth,
    base: Url,
    extras: Extras,
    lessons: Mutex<HashMap<ModelAtEffort, Arc<Lessons>>>,
    counter: TokenCounter,
    pricing: Pricing,
    /// The models of which the user has been told that a budget keeps them from searching.
    told_of_search: Mutex<HashSet<Arc<str>>>,
}

/// A request as it leaves.
#[derive(PartialEq)]
struct Outgoing {
    path: String,
    body: [Bytes; 3],
}

impl Api {
    pub(crate) fn new(
        dialect: Dialect,
        client: Client,
        auth: Auth,
        base: Url,
        extras: Extras,
        pricing: Pricing,
    ) -> Self {
        Self {
            dialect,
            client,
            auth,
            base,
            extras,
            lessons: Mutex::default(),
            counter: TokenCounter::default(),
            pricing,
            told_of_search: Mutex::default(),
        }
    }

    fn wording<'a>(&'a self, credentials: &'a Credentials) -> ErrorWording<'a> {
        ErrorWording { server: self.base.authority(), secrets: [credentials.secrets(), self.extras.secrets()] }
    }

    fn base_path(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    fn encode(&self, adapted: AdaptedRequest<'_>, credentials: &Credentials) -> Outgoing {
        let model = &adapted.request.model.model;
        let wire = self.dialect.wire(model, adapted.lessons);
        let body = wire::encode(wire, adapted, self.extras.body());
        Outgoing { path: wire.path(self.base_path(), credentials.scope(), model), body }
    }

    async fn post(&self, outgoing: &Outgoing, credentials: &Credentials) -> Result<Response, LlmError> {
        let mut url = self.base.clone();
        let (path, query) = outgoing.path.split_once('?').unwrap_or((&outgoing.path, ""));
        url.set_path(path);
        if !query.is_empty() {
            url.set_query(Some(&self.base.query().map_or(query.into(), |own| format!("{query}&{own}"))));
        }
        let mut headers = credentials.headers().clone();
        headers.extend(self.extras.headers().clone());
        let headers = self.auth.sign(&url, headers, &outgoing.body).await?;
        self.client
            .post(url, headers, outgoing.body.clone())
            .await
            .map_err(|error| self.wording(credentials).unsent(error))
    }

    /// Sends the request until the server takes it. One that is refused for a part has cost nothing, so it goes again
    /// without that part. `lessons` then holds what that took.
    async fn send(
        &self,
        request: &Request<'_>,
        credentials: &Credentials,
        lessons: &mut Arc<Lessons>,
    ) -> Result<Response, LlmError> {
        self.bar_uncapped_search(request, lessons);
        let mut outgoing = self.encode(AdaptedRequest { request, lessons }, credentials);
        let mut applied = Vec::new();
        let mut before_other_format = None;
        loop {
            let response = self.post(&outgoing, credentials).await?;
            if response.status().is_success() && !response.has_type("text/html") {
                self.remember(request, &applied);
                return Ok(response);
            }
            let (error, complaint) = Box::pin(self.rejection(response, request, credentials)).await;
            let mut candidates = remedies::for_complaint(&complaint, &error, request, &self.dialect).into_iter();
            let found = candidates.find_map(|remedy| {
                let mut amended = Lessons::clone(lessons);
                amended.learn(&remedy);
                let changed = self.encode(AdaptedRequest { request, lessons: &amended }, credentials);
                (changed != outgoing).then_some((remedy, amended, changed))
            });
            let Some((remedy, amended, changed)) = found.filter(|_| applied.len() < MAX_REMEDIES) else {
                // If the other format is not served either, the first refusal says more.
                return Err(before_other_format.filter(|_| complaint.status == 404).unwrap_or(error));
            };
            if matches!(remedy, Remedy::Without(Feature::FirstFormat)) {
                before_other_format = Some(error);
            }
            applied.push(remedy);
            *lessons = Arc::new(amended);
            outgoing = changed;
            // The remedy may have been to leave the cap out.
            if self.bar_uncapped_search(request, lessons) {
                outgoing = self.encode(AdaptedRequest { request, lessons }, credentials);
            }
        }
    }

    /// Takes the search out of this one request, if its budget needs a cap that the API lacks. Returns whether it did.
    fn bar_uncapped_search(&self, request: &Request<'_>, lessons: &mut Arc<Lessons>) -> bool {
        let adapted = AdaptedRequest { request, lessons };
        let model = request.model;
        if !request.must_cap_searches
            || !adapted.may_search()
            || self.dialect.wire(&model.model, lessons).caps_searches(adapted)
        {
            return false;
        }
        Arc::make_mut(lessons).learn(&Remedy::Without(Feature::Search));
        if self.told_of_search.lock().insert(model.model.clone()) {
            tracing::warn!(
                "{model} gets no web search under a dollar budget: its API cannot cap the searches that it bills"
            );
        }
        true
    }

    /// The error that a response stands for. If its body breaks off, the status still tells enough.
    async fn rejection(
        &self,
        mut response: Response,
        request: &Request<'_>,
        credentials: &Credentials,
    ) -> (LlmError, Complaint) {
        let body = response.read_up_to(MAX_ERROR_BYTES).await;
        let complaint = Complaint::new(response.status().as_u16(), &body);
        if is_botched(&complaint) {
            // The body holds what the model wrote.
            request.tally.note_output(body.len() as u64);
            request.tally.note_ended_by_vendor();
        }
        (self.wording(credentials).rejected(&complaint, response.headers()), complaint)
    }

    /// Keeps the remedies that got a request accepted.
    fn remember(&self, request: &Request<'_>, remedies: &[Remedy]) {
        if remedies.is_empty() {
            return;
        }
        let mut all = self.lessons.lock();
        let lessons = Arc::make_mut(all.entry(key_of(request)).or_default());
        let known = lessons.refused().len();
        remedies.iter().for_each(|remedy| lessons.learn(remedy));
        if lessons.refused().len() > known {
            tracing::warn!(model = %request.model, options = ?lessons.refused(), "the model refuses some options");
        }
    }
}

#[async_trait]
impl LlmProvider for Api {
    async fn complete(&self, mut request: Request<'_>) -> Result<Reply, LlmError> {
        tracing::Span::current().record("gen_ai.request.stream", true);
        check_attachments(&request, |_| true)?;
        let credentials = self.auth.credentials().await?;
        let mut lessons = self.lessons.lock().get(&key_of(&request)).cloned().unwrap_or_default();
        if let Dialect::Ollama(server) = &self.dialect {
            Box::pin(server.prepare(self, &credentials, &mut request, &mut lessons)).await?;
        }
        let sent = self.send(&request, &credentials, &mut lessons).await;
        let adapted = AdaptedRequest { request: &request, lessons: &lessons };
        let wire = self.dialect.wire(&request.model.model, &lessons);
        let is_ollama = matches!(self.dialect, Dialect::Ollama(_));
        let result = match sent {
            Ok(response) => {
                Box::pin(receive::reply(response, wire, adapted, self.wording(&credentials), &self.pricing, is_ollama))
                    .await
            }
            Err(error) => Err(error),
        };
        // Ollama does not name the window that it was told to use.
        let told = request.context_window.filter(|_| is_ollama && lessons.allow(Feature::FirstFormat));
        result.map_err(|error| match (error.kind, error.context_window) {
            (LlmErrorKind::ContextOverflow, None) => error.with_context_window(told),
            _ => error,
        })
    }

    fn reads_attachments(&self) -> bool {
        true
    }

    fn attachment_tokens(&self, model: &ModelRef, attachment: &Attachment) -> u64 {
        self.counter.at_most(&model.model, attachment)
    }

    fn likely_attachment_tokens(&self, model: &ModelRef, attachment: &Attachment) -> u64 {
        self.counter.likely(&model.model, attachment)
    }

    fn model_info(&self, model: &str) -> ModelInfo {
        self.pricing.model_info(model)
    }

    fn server(&self) -> Option<(&str, u16)> {
        self.base.host_str().zip(self.base.port_or_known_default())
    }

    fn rate(&self, model: &ModelRef) -> Rate {
        self.pricing.rate(model)
    }
}

fn key_of(request: &Request<'_>) -> ModelAtEffort {
    (request.model.model.clone(), request.preamble.tuning().effort)
}

/// Fails if the user attached something that the model would not see.
fn check_attachments(request: &Request<'_>, is_read: impl Fn(Media) -> bool) -> Result<(), LlmError> {
    if !request.history.has_attachments() {
        return Ok(());
    }
    let users = request.history.messages().iter().filter(|message| matches!(message, Message::User(_)));
    match users.flat_map(Message::attachments).find(|it| !Media::of(it).is_some_and(&is_read)) {
        Some(unread) => {
            let why = format!("this model takes no attachment of type {:.100}", unread.media_type().escape_debug());
            Err(LlmError::new(LlmErrorKind::Permanent, why))
        }
        None => Ok(()),
    }
}

/// Stands in for a provider whose key or address is missing, so that only a request to it fails.
pub(crate) struct Unusable {
    pub(crate) why: String,
    /// Its name in the bundled table.
    pub(crate) seller: String,
}

#[async_trait]
impl LlmProvider for Unusable {
    async fn complete(&self, _: Request<'_>) -> Result<Reply, LlmError> {
        Err(LlmError::new(LlmErrorKind::Permanent, &self.why))
    }

    /// So that the error names what is missing.
    fn reads_attachments(&self) -> bool {
        true
    }

    fn attachment_tokens(&self, _: &ModelRef, _: &Attachment) -> u64 {
        0
    }

    fn model_info(&self, model: &str) -> ModelInfo {
        ModelInfo::bundled_at(&self.seller, model)
    }
}
