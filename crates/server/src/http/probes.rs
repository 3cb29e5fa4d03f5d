//! The operator's routes: health and metrics.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use depute::RunId;
use serde_json::json;

use super::problem::Problem;
use crate::{
    error::Error,
    service::Service,
    store::Filter,
    task::State,
    tokens::{hash_of_bearer, metrics_hash},
};

const STORE_TIMEOUT: Duration = Duration::from_secs(2);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `/health` and `/metrics`, which are all that a process needs that only runs tasks.
pub(crate) fn probes(service: Arc<Service>) -> Result<Router, Error> {
    let hash = metrics_hash(&service)?;
    let measured = service.clone();
    let health = get(async move || health(&service).await);
    let metrics = get(async move |headers: HeaderMap| metrics(&measured, hash.as_deref(), &headers).await);
    Ok(Router::new().route("/health", health).route("/metrics", metrics))
}

async fn health(service: &Service) -> (StatusCode, Json<serde_json::Value>) {
    // Looking for a task that does not exist is the cheapest query that shows whether the store answers.
    let lookup = tokio::time::timeout(STORE_TIMEOUT, service.tasks().get(RunId::random())).await;
    let (code, status) = match lookup {
        _ if service.draining().is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        Ok(Ok(_)) => (StatusCode::OK, "ok"),
        Ok(Err(_)) | Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "no_storage"),
    };
    (code, Json(json!({"status": status})))
}

/// The metrics name every tenant, so no tenant's token opens them.
async fn metrics(
    service: &Service,
    hash: Option<&str>,
    headers: &HeaderMap,
) -> Result<impl IntoResponse + use<>, Problem> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| hash_of_bearer(value.to_str().ok()?));
    if given.is_none() || given.as_deref() != hash {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "metrics need the token of `server.metrics_token_env`"));
    }
    for account in service.accounts() {
        for state in State::UNFINISHED {
            let count = service.tasks().count(&Filter::new(account.name(), &[state])).await.map_err(Error::from)?;
            service.metrics().set_unfinished(account.name(), state, count);
        }
    }
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], service.metrics().to_text()))
}
