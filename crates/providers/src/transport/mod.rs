//! Posts JSON to one server, once. Redirects are never followed.

mod body;
mod chunks;
mod file_limit;
mod lanes;
mod response;

use std::{error::Error, time::Duration};

use bytes::Bytes;
use depute_config::duration;
use depute_http::{
    causes,
    reqwest::{self, NoProxy, Proxy, Url, header::HeaderMap},
};
use tokio::time::timeout;

pub use self::file_limit::raise_file_limit;
pub(crate) use self::response::Response;
use self::{
    body::{Parts, Withdrawal},
    lanes::Lanes,
};
use crate::Env;

/// Why a request got no response.
#[derive(Debug)]
pub(crate) enum SendError {
    /// The server never saw it, and never will until something is set up differently.
    Unusable(String),
    /// The server never saw it.
    Unreached(String),
    /// The server may have begun to work on it.
    NoAnswer(String),
}

/// Sends requests to one server.
pub(crate) struct Client {
    lanes: Lanes,
    idle_timeout: Duration,
}

impl Client {
    /// A client that goes through `proxy`, if that covers the server. Nothing is built before the first request.
    pub(crate) fn new(proxy: Option<Proxy>, idle_timeout: Duration) -> Self {
        Self { lanes: Lanes::new(proxy), idle_timeout }
    }

    /// Posts the JSON that `body`'s parts make up, once the process has a connection to spare. Dropping the future or
    /// the response abandons the request.
    pub(crate) async fn post(&self, url: Url, headers: HeaderMap, body: [Bytes; 3]) -> Result<Response, SendError> {
        let seat = self.lanes.seat().await.map_err(|error| SendError::Unusable(describe(&error)))?;
        let (body, withdrawal) = Parts::new(body, seat.until_connected());
        let mut request = reqwest::Request::new(reqwest::Method::POST, url);
        *request.headers_mut() = headers;
        *request.body_mut() = Some(reqwest::Body::wrap(body));
        let exchange = async {
            // Plain HTTP is always version 1.1, on which each request needs a connection of its own.
            if request.url().scheme() == "https" {
                seat.wait_for_first().await;
            }
            seat.client().execute(request).await
        };
        match timeout(self.idle_timeout, Box::pin(exchange)).await {
            Ok(Ok(response)) => Ok(Response::new(response, seat, self.idle_timeout)),
            Ok(Err(error)) if is_lasting(&error) => Err(SendError::Unusable(describe(&error))),
            Ok(Err(error)) if was_turned_away(&error) => {
                Err(SendError::Unreached("the connection takes no more requests".into()))
            }
            Ok(Err(error)) => Err(unanswered(&withdrawal, describe(&error))),
            Err(_) => {
                self.lanes.retire(&seat);
                Err(unanswered(&withdrawal, silence(self.idle_timeout)))
            }
        }
    }
}

/// The error of a request that got no response, by whether its body can still be withdrawn.
fn unanswered(withdrawal: &Withdrawal, why: String) -> SendError {
    if withdrawal.withdraw() { SendError::Unreached(why) } else { SendError::NoAnswer(why) }
}

/// What `HTTPS_PROXY` and `NO_PROXY` say of `url`. Plain HTTP always goes direct, where no proxy can read its key.
pub(crate) fn proxy_for(url: &Url, env: Env<'_>) -> Result<Option<Proxy>, &'static str> {
    let read = |name: &str| env(name).or_else(|| env(&name.to_lowercase()));
    let Some(address) = read("HTTPS_PROXY").filter(|_| url.scheme() == "https") else { return Ok(None) };
    // The address is not shown, since it may hold a password.
    let proxy = Proxy::https(address).map_err(|_| "HTTPS_PROXY is not a URL such as http://proxy:3128")?;
    Ok(Some(proxy.no_proxy(read("NO_PROXY").and_then(|hosts| NoProxy::from_string(&hosts)))))
}

/// A certificate that is not trusted, or a proxy that wants a login. The latter error has no public type.
fn is_lasting(error: &reqwest::Error) -> bool {
    let wants_login = || causes(error).any(|cause| cause.to_string().contains("proxy authorization required"));
    error.is_connect() && (depute_http::is_tls_failure(error) || wants_login())
}

/// HTTP/2 has two ways to promise that a request was not processed (RFC 9113, 8.7).
fn was_turned_away(error: &reqwest::Error) -> bool {
    causes(error).filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(|error| {
        let is_past_last_stream = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        error.is_remote() && (is_past_last_stream || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// The root cause. The outer errors say little, and show the URL, whose query may hold a key.
fn describe(error: &reqwest::Error) -> String {
    let root = error.source().and_then(|source| causes(source).last());
    // rustls words a connection that is closed without notice for programmers, with a link to its manual.
    let is_closed = causes(error).any(|cause| cause.to_string().contains("close_notify"));
    let text = match root {
        _ if is_closed => "the server closed it without notice".into(),
        Some(root) => root.to_string(),
        None => "the request failed".into(),
    };
    let is_proxys = causes(error).any(|cause| cause.to_string().starts_with("tunnel error"));
    if is_proxys { format!("through HTTPS_PROXY: {text}") } else { text }
}

fn silence(idle_timeout: Duration) -> String {
    format!("the server was silent for {} (`idle_timeout`)", duration::format(idle_timeout))
}
