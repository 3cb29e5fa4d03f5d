//! What every request of a tenant passes: its token, its rate, and its size, in that order.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use depute::Tenant;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;
use crate::{account::Account, service::Service, tokens::Tokens};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Guard {
    service: Arc<Service>,
    tokens: Arc<Tokens>,
    limits: HashMap<Tenant, Limits>,
}

struct Limits {
    rate: DefaultDirectRateLimiter,
    open: Arc<Semaphore>,
}

/// A request that came too soon.
struct TooManyRequests {
    why: String,
    wait: Duration,
}

/// Lets a request through with its tenant's [`Account`] among its extensions, or answers it.
pub(super) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let account = authorization.and_then(|value| guard.tokens.owner(value));
    let response = match account {
        Some(account) => guard.serve(account, request, next).await,
        None => Problem::new(StatusCode::UNAUTHORIZED, "send a tenant's token as `Authorization: Bearer TOKEN`")
            .into_response(),
    };
    guard.service.metrics().count_request(account.map(|account| account.name()), response.status().as_u16());
    response
}

impl Guard {
    pub(super) fn new(service: Arc<Service>, tokens: Arc<Tokens>) -> Self {
        let server = &service.config().server;
        let limits = || Limits {
            rate: RateLimiter::direct(Quota::per_minute(server.requests_per_minute)),
            open: Semaphore::new(server.max_open_requests.get() as usize).into(),
        };
        let limits = service.accounts().map(|account| (account.name().clone(), limits())).collect();
        Self { service, tokens, limits }
    }

    async fn serve(&self, account: &Arc<Account>, request: Request, next: Next) -> Response {
        let permit = match self.acquire_permit(account.name()) {
            Ok(permit) => permit,
            Err(TooManyRequests { why, wait }) => {
                let seconds = wait.as_secs_f64().ceil().max(1.0).to_string();
                let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, why);
                return ([(header::RETRY_AFTER, seconds)], problem).into_response();
            }
        };
        let (mut head, body) = request.into_parts();
        let body = match self.read_body(body).await {
            Ok(body) => body,
            Err(problem) => return problem.into_response(),
        };
        head.extensions.insert(account.clone());
        let response = next.run(Request::from_parts(head, body)).await;
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        // A stream counts as open for as long as its body lives, so the body takes the permit.
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _held = &permit;
                frame
            }))
        })
    }

    /// Counts the request against the tenant's rate. It is among the open ones until the permit is dropped.
    fn acquire_permit(&self, tenant: &Tenant) -> Result<OwnedSemaphorePermit, TooManyRequests> {
        let server = &self.service.config().server;
        let limits = &self.limits[tenant];
        limits.rate.check().map_err(|until| TooManyRequests {
            why: format!(
                "a tenant may send {} requests a minute (`server.requests_per_minute`)",
                server.requests_per_minute
            ),
            wait: until.wait_time_from(limits.rate.clock().now()),
        })?;
        limits.open.clone().try_acquire_owned().map_err(|_| TooManyRequests {
            why: format!("a tenant may have {} requests open (`server.max_open_requests`)", server.max_open_requests),
            wait: Duration::ZERO,
        })
    }

    async fn read_body(&self, body: Body) -> Result<Body, Problem> {
        let most = self.service.config().server.max_request_bytes.get();
        let too_large = || {
            let why = format!("a request may have {most} bytes (`server.max_request_bytes`)");
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
        };
        if body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, most).collect()).await {
            Ok(Ok(whole)) => Ok(whole.to_bytes().into()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(error)) => Err(Problem::new(StatusCode::BAD_REQUEST, format!("the body cannot be read: {error}"))),
            Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took more than a minute to arrive")),
        }
    }
}
