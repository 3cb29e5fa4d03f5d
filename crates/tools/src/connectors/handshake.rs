//! Agrees with a server on a version of MCP: by `initialize` up to 2025-11-25, and by `server/discover` since.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use rmcp::{
    ClientLifecycleMode, ClientServiceExt, ErrorData, RoleClient, Service,
    model::{
        ClientCapabilities, ClientConfig, ClientResult, ElicitResult, ElicitationAction, Implementation,
        ProtocolVersion, ServerNotification, ServerRequest,
    },
    service::{ClientInitializeError, NotificationContext, RequestContext, RunningService},
    transport::{
        IntoTransport, StreamableHttpClientTransport,
        streamable_http_client::{StreamableHttpClient, StreamableHttpClientTransportConfig},
    },
};

use super::explain::Failure;

pub(super) type Client = RunningService<RoleClient, Handler>;

/// Depute's side of a connection. It offers a server nothing, and notes when that one's tools change.
#[derive(Clone, Debug, Default)]
pub(super) struct Handler {
    have_tools_changed: Arc<AtomicBool>,
}

impl Handler {
    pub(super) fn note_change(&self) {
        self.have_tools_changed.store(true, Ordering::Relaxed);
    }

    /// Whether there was a change since it was last asked.
    pub(super) fn take_change(&self) -> bool {
        self.have_tools_changed.swap(false, Ordering::Relaxed)
    }
}

impl Service<RoleClient> for Handler {
    fn get_info(&self) -> ClientConfig {
        let identity = Implementation::new("depute", env!("CARGO_PKG_VERSION"));
        let mut config = ClientConfig::new(ClientCapabilities::default(), identity);
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config
    }

    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        // Since 2026-07-28 a question for the user comes in a call's result, and no error can be sent back for it. A no
        // lets the server finish the call in its own way.
        let asks_in_results = context.peer.peer_info().is_some_and(|server| !server.protocol_version.has_initialize());
        if asks_in_results && matches!(request, ServerRequest::ElicitRequest(_)) {
            return Ok(ClientResult::ElicitResult(ElicitResult::new(ElicitationAction::Decline)));
        }
        // This is rmcp's client that offers nothing.
        ().handle_request(request, context).await
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        if matches!(notification, ServerNotification::ToolListChangedNotification(_)) {
            self.note_change();
        }
        Ok(())
    }
}

/// `start` starts the program anew, and gives its pipes.
///
/// `initialize` comes first, since older programs exit or stay silent at any other first request.
pub(super) async fn on_stdio<T, E, A>(mut start: impl FnMut() -> Result<T, Failure>) -> Result<Client, Failure>
where
    T: IntoTransport<RoleClient, E, A>,
    E: std::error::Error + Send + Sync + 'static,
{
    let pipes = start()?;
    let refusal = match Handler::default().serve_with_lifecycle(pipes, ClientLifecycleMode::Initialize).await {
        Err(refusal @ ClientInitializeError::JsonRpcError(_)) => refusal,
        other => return Ok(other?),
    };
    let pipes = start()?;
    let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    match Handler::default().serve_with_lifecycle(pipes, discover).await {
        Ok(client) => Ok(client),
        Err(error @ ClientInitializeError::NoCompatibleProtocolVersion { .. }) => Err(error.into()),
        Err(_) => Err(refusal.into()),
    }
}

/// Here `server/discover` comes first, since HTTP gives each request some answer.
pub(super) async fn on_http(
    http: impl StreamableHttpClient,
    config: StreamableHttpClientTransportConfig,
) -> Result<Client, Box<ClientInitializeError>> {
    let transport = StreamableHttpClientTransport::with_client(http.clone(), config.clone());
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let either = ClientLifecycleMode::Auto { preferred_versions, legacy_version: None };
    let error = match Handler::default().serve_with_lifecycle(transport, either).await {
        Ok(client) => return Ok(client),
        Err(error) => error,
    };
    if matches!(error, ClientInitializeError::LegacyFallbackFailed { .. }) || error.auth_challenge().is_some() {
        return Err(error.into());
    }
    // rmcp falls back only after a proper refusal, but an older server may meet an unknown method with a 500.
    let transport = StreamableHttpClientTransport::with_client(http, config);
    match Handler::default().serve_with_lifecycle(transport, ClientLifecycleMode::Initialize).await {
        Ok(client) => Ok(client),
        Err(_) if matches!(error, ClientInitializeError::NoCompatibleProtocolVersion { .. }) => Err(error.into()),
        Err(error) => Err(error.into()),
    }
}
