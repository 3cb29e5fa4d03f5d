//! The server's routes, and its connections.

mod guard;
mod probes;
mod problem;
mod records;

use std::{sync::Arc, time::Duration};

use a2a_server::{WELL_KNOWN_AGENT_CARD_PATH, jsonrpc::jsonrpc_router, rest::rest_router};
use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, header},
    middleware,
    routing::get,
    serve::Listener,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
pub(crate) use probes::probes;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    error::Error,
    protocol::{Handler, card},
    task_api::TaskApi,
    tokens::Tokens,
};

/// How long a connection may take to send a request's head, or lie idle. Load balancers give up first, at a minute.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long the last responses may take once the server closes.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// All the routes of a process that serves callers. It reads the tokens.
pub(crate) fn routes(api: Arc<TaskApi>) -> Result<Router, Error> {
    let service = api.service().clone();
    let tokens = Arc::new(Tokens::read(&service)?);
    let handler = Arc::new(Handler::new(api.clone(), tokens.clone()));
    let guard = Arc::new(guard::Guard::new(service.clone(), tokens));
    let for_tenants = jsonrpc_router(handler.clone())
        .merge(rest_router(handler))
        .merge(records::routes(api))
        .fallback(async || problem::Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(middleware::from_fn_with_state(guard, guard::admit));

    let probes = probes(service.clone())?;
    let public_card = async move |headers: HeaderMap| {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        Json(card::public(&service.config().server, host))
    };
    Ok(for_tenants.merge(probes).route(WELL_KNOWN_AGENT_CARD_PATH, get(public_card)))
}

/// Serves HTTP/1.1 until `closing` fires, and then lets the responses that are under way end.
pub(crate) async fn serve(mut listener: TcpListener, routes: Router, closing: &CancellationToken) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("listening on http://{address}");
    }
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let connections = GracefulShutdown::new();
    // This `accept` waits out an error, such as a lack of descriptors.
    while let Some((stream, _)) = closing.run_until_cancelled(Listener::accept(&mut listener)).await {
        // A stream's small events would otherwise wait for each other's acknowledgements.
        let _ = stream.set_nodelay(true);
        let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        tokio::spawn(connections.watch(connection));
    }
    drop(listener);
    let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, connections.shutdown()).await;
}
