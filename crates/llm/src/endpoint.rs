//! A provider with the limits that all its users share, and chains of them.

use std::{
    collections::BTreeMap,
    fmt,
    num::NonZeroUsize,
    sync::{Arc, OnceLock},
    time::Duration,
};

use depute_config::ModelInfo;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use crate::{LlmProvider, ModelRef};

/// A named [`LlmProvider`], with its retry count, its limit on requests in flight, and what is known of its models.
pub struct Endpoint {
    name: Arc<str>,
    provider: Box<dyn LlmProvider>,
    max_retries: Option<u32>,
    request_timeout: Option<Duration>,
    last_answer: Mutex<Option<Instant>>,
    models: BTreeMap<String, ModelInfo>,
    /// The windows that the server itself has named, by model.
    named_windows: Mutex<BTreeMap<Arc<str>, u64>>,
    in_flight: Semaphore,
    paused_until: Mutex<Option<Instant>>,
    /// The endpoint whose limit and pauses bind this one too.
    shared: OnceLock<Arc<Endpoint>>,
}

/// A place among a provider's requests in flight. Dropping it frees the place.
#[derive(Debug)]
pub struct Place<'a> {
    _own: Option<SemaphorePermit<'a>>,
    _shared: Option<Box<Place<'a>>>,
}

impl Endpoint {
    /// An endpoint with the default retries (see [`max_retries`](Self::max_retries)) and no limit on requests in flight.
    pub fn new(name: impl Into<Arc<str>>, provider: impl LlmProvider + 'static) -> Self {
        Self {
            name: name.into(),
            provider: Box::new(provider),
            max_retries: None,
            request_timeout: None,
            last_answer: Mutex::new(None),
            models: BTreeMap::new(),
            named_windows: Mutex::default(),
            in_flight: Semaphore::new(Semaphore::MAX_PERMITS),
            paused_until: Mutex::new(None),
            shared: OnceLock::new(),
        }
    }

    /// Sets how often one request is retried before the next model in the chain is tried.
    #[must_use]
    pub fn with_max_retries(self, max_retries: u32) -> Self {
        Self { max_retries: Some(max_retries), ..self }
    }

    /// Sets how long one attempt may take in all, whatever arrives meanwhile.
    #[must_use]
    pub fn with_request_timeout(self, timeout: Duration) -> Self {
        Self { request_timeout: Some(timeout), ..self }
    }

    /// Limits the requests in flight.
    #[must_use]
    pub fn with_max_concurrent(self, limit: NonZeroUsize) -> Self {
        Self { in_flight: Semaphore::new(limit.get().min(Semaphore::MAX_PERMITS)), ..self }
    }

    /// Adds facts about a model. They override the bundled ones and any added before.
    #[must_use]
    pub fn with_model(mut self, model: impl Into<String>, info: ModelInfo) -> Self {
        let known = self.models.entry(model.into()).or_default();
        *known = info.or(*known);
        self
    }

    /// Makes its requests count against the limit of `other` as well as its own, and a pause of `other` hold them back.
    /// Its own pauses stay its own, since it may have another key.
    /// Only the first call counts, and `other` must not share with this one.
    pub fn share_limits_with(&self, other: &Arc<Self>) {
        self.shared.get_or_init(|| other.clone());
    }

    /// The registry key.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The API itself.
    pub fn provider(&self) -> &dyn LlmProvider {
        &*self.provider
    }

    /// How often one request is retried. Unless that was set, it is 4, or 12 while the provider has answered anyone
    /// within the last minute: a provider that is down is left soon, and one that only stumbles loses no worker.
    pub fn max_retries(&self) -> u32 {
        let is_alive = self.last_answer.lock().is_some_and(|at| at.elapsed() < Duration::from_secs(60));
        self.max_retries.unwrap_or(if is_alive { 12 } else { 4 })
    }

    /// How long an attempt with this output cap may take. Unless that was set, it is ten minutes and the time in which
    /// a slow model, at 40 tokens a second, would write the whole cap.
    pub fn request_timeout(&self, max_output_tokens: u64) -> Duration {
        self.request_timeout.unwrap_or(Duration::from_secs(600 + max_output_tokens.min(1_000_000) / 40))
    }

    /// Notes that the provider has just given a whole reply.
    pub fn note_answer(&self) {
        *self.last_answer.lock() = Some(Instant::now());
    }

    /// Notes the context window that the server named for a model, so that no agent has to overflow it again.
    pub fn note_context_window(&self, model: &str, tokens: u64) {
        self.named_windows.lock().insert(model.into(), tokens);
    }

    /// Waits for a place among the requests in flight, and for any pause to end. Dropping the future gives up
    /// the wait.
    pub async fn admit(&self) -> Place<'_> {
        let own = self.in_flight.acquire().await.ok();
        let shared = match self.shared.get() {
            Some(other) => Some(Box::new(Box::pin(other.admit()).await)),
            None => None,
        };
        while let Some(end) = self.pause_end() {
            sleep_until(end).await;
        }
        Place { _own: own, _shared: shared }
    }

    /// Whether [`admit`](Self::admit) would have to wait.
    pub fn is_busy(&self) -> bool {
        self.in_flight.available_permits() == 0
            || self.pause_end().is_some()
            || self.shared.get().is_some_and(|other| other.is_busy())
    }

    /// Holds back every user of this endpoint for `length`.
    pub fn pause(&self, length: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Instant::now().checked_add(length));
    }

    /// When the present pause ends, if there is one.
    pub fn pause_end(&self) -> Option<Instant> {
        let own = self.paused_until.lock().filter(|&end| end > Instant::now());
        own.max(self.shared.get().and_then(|other| other.pause_end()))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.name).finish()
    }
}

/// One model at one endpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route {
    /// Where requests go.
    pub endpoint: Arc<Endpoint>,
    /// The model that they ask.
    pub model: ModelRef,
    /// What is known of that model.
    pub info: ModelInfo,
}

impl Route {
    /// The route to `model` at `endpoint`.
    pub fn new(endpoint: Arc<Endpoint>, model: &str) -> Self {
        let configured = endpoint.models.get(model).copied().unwrap_or_default();
        let info = configured.or(endpoint.provider.model_info(model));
        Self { model: ModelRef { provider: endpoint.name.clone(), model: model.into() }, endpoint, info }
    }

    /// Whether the price was given for this model, and so is what it costs in whatever tier of service.
    pub fn has_own_price(&self) -> bool {
        self.endpoint.models.get(&*self.model.model).is_some_and(|info| info.price.is_some())
    }

    /// The model's context window: the one that is known of it, or the one that its server named if that is smaller.
    pub fn context_window(&self) -> Option<u64> {
        let named = self.endpoint.named_windows.lock().get(&self.model.model).copied();
        self.info.context_window.map(u64::from).into_iter().chain(named).min()
    }
}

/// The provider that an agent is given: one endpoint, and the models to fail over to, in order.
#[derive(Clone, Debug)]
pub struct DynProvider {
    endpoint: Arc<Endpoint>,
    fallbacks: Vec<Route>,
}

impl DynProvider {
    /// A provider with default limits and nothing to fail over to.
    pub fn new(name: impl Into<Arc<str>>, provider: impl LlmProvider + 'static) -> Self {
        Self::chain(Arc::new(Endpoint::new(name, provider)), Vec::new())
    }

    /// A provider that fails over to `fallbacks`.
    pub fn chain(endpoint: Arc<Endpoint>, fallbacks: Vec<Route>) -> Self {
        Self { endpoint, fallbacks }
    }

    /// The first endpoint's registry key.
    pub fn name(&self) -> &str {
        self.endpoint.name()
    }

    /// What to try, in order, for an agent whose first choice is `model`.
    pub fn routes(&self, model: &str) -> Vec<Route> {
        std::iter::once(Route::new(self.endpoint.clone(), model)).chain(self.fallbacks.iter().cloned()).collect()
    }
}
