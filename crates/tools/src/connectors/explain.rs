//! Says in a user's words why a server failed. rmcp's own messages name its types, and quote whole messages.

use std::{error::Error, io};

use depute_http::{causes, reqwest};
use rmcp::{
    ServiceError,
    model::ErrorData,
    service::ClientInitializeError,
    transport::{DynamicTransportError, auth::AuthError, streamable_http_client::StreamableHttpError},
};

use super::endpoint::Endpoint;

pub(super) type Failure = Box<dyn Error + Send + Sync>;

const MAX_CHARACTERS: usize = 1000;
const CLOSED: &str = "it closed the connection";
/// rmcp ends an event stream at an event that is too large, and does not tell that from the server's closing it.
const STREAM_ENDED: &str = "it closed the connection, or its answer is larger than 16 MiB";
const NOT_MCP: &str = "its answer is not what MCP prescribes";

/// The cause of `error`, bounded and without the endpoint's secrets.
pub(super) fn explain(error: &(dyn Error + 'static), endpoint: &Endpoint) -> String {
    format!("{:.MAX_CHARACTERS$}", endpoint.redact(&describe(error, endpoint)))
}

fn describe(error: &(dyn Error + 'static), endpoint: &Endpoint) -> String {
    if let Some(error) = error.downcast_ref() {
        of_handshake(error, endpoint)
    } else if let Some(error) = error.downcast_ref() {
        of_request(error, endpoint)
    } else if let Some(error) = error.downcast_ref::<DynamicTransportError>() {
        describe(&*error.error, endpoint)
    } else if let Some(error) = error.downcast_ref() {
        of_http(error, endpoint)
    } else if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        CLOSED.into()
    } else {
        with_causes(error)
    }
}

fn of_handshake(error: &ClientInitializeError, endpoint: &Endpoint) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => of_handshake(fallback, endpoint),
        ClientInitializeError::TransportError { error, .. } => describe(error, endpoint),
        ClientInitializeError::JsonRpcError(error) => of_refusal(error),
        ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::Cancelled => CLOSED.into(),
        ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. } => {
            let versions: Vec<_> = server_supported.iter().map(ToString::to_string).collect();
            format!("it speaks no version of MCP that Depute does; it offers [{}]", versions.join(", "))
        }
        ClientInitializeError::ResponseDecode { method, path, .. } => malformed(method, path),
        ClientInitializeError::ResponseTooLarge { max_line_length } => too_large(*max_line_length),
        _ => NOT_MCP.into(),
    }
}

fn of_request(error: &ServiceError, endpoint: &Endpoint) -> String {
    match error {
        ServiceError::McpError(error) => of_refusal(error),
        ServiceError::TransportSend(error) => describe(error, endpoint),
        ServiceError::TransportClosed if endpoint.settings.url.is_some() => STREAM_ENDED.into(),
        ServiceError::TransportClosed => CLOSED.into(),
        ServiceError::Cancelled { .. } => "it cancelled the request".into(),
        ServiceError::Timeout { .. } => "it did not answer in time".into(),
        ServiceError::InputRequiredRoundsExceeded { .. } => "it kept asking for input that Depute cannot give".into(),
        ServiceError::ResponseDecode { method, path, .. } => malformed(method, path),
        ServiceError::ResponseTooLarge { max_line_length } => too_large(*max_line_length),
        _ => NOT_MCP.into(),
    }
}

fn of_http(error: &StreamableHttpError<reqwest::Error>, endpoint: &Endpoint) -> String {
    let log_in = format!("the user can run `depute login {}", endpoint.name);
    let can_log_in = !endpoint.settings.has_own_credential();
    let is_unauthorized = match error {
        StreamableHttpError::AuthRequired(_) => true,
        // This is all that rmcp says of a 401 that has no `WWW-Authenticate`.
        StreamableHttpError::UnexpectedServerResponse(text) => text.starts_with("HTTP 401"),
        _ => false,
    };
    match error {
        _ if is_unauthorized && can_log_in => format!("it asks for a login (HTTP 401); {log_in}`"),
        _ if is_unauthorized => "it refused its token (HTTP 401)".into(),
        StreamableHttpError::InsufficientScope(lack) => {
            let scopes = lack.required_scope.as_deref().unwrap_or_default().split_whitespace();
            // They stand in a command that a person may paste.
            let is_plain = |scope: &&str| scope.chars().all(|c| c.is_ascii_alphanumeric() || ":/._-".contains(c));
            let flags: String = scopes.filter(is_plain).map(|scope| format!(" --scope {scope}")).collect();
            let remedy = if can_log_in && !flags.is_empty() { format!("; {log_in}{flags}`") } else { String::new() };
            format!("its token does not allow that (HTTP 403){remedy}")
        }
        // rmcp's own words for these two would say that again.
        StreamableHttpError::Auth(AuthError::TokenRefreshFailed(why) | AuthError::TokenRefreshRejected(why)) => {
            format!("its login could not be renewed: {why}")
        }
        StreamableHttpError::Auth(error) => format!("its login could not be renewed: {}", with_causes(error)),
        StreamableHttpError::Client(error) => {
            let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
            format!("{}: {cause}", if error.is_connect() { "it cannot be reached" } else { "the request failed" })
        }
        StreamableHttpError::HttpStatus(error) => format!("it answered HTTP {}", error.status),
        StreamableHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP ") => {
            format!("it answered {}", text.trim_end_matches([':', ' ']))
        }
        StreamableHttpError::UnexpectedContentType(kind) => {
            format!("it answered with {}, and not with MCP; check its `url`", kind.as_deref().unwrap_or("no type"))
        }
        StreamableHttpError::ReservedHeaderConflict(name) => format!("the header `{name}` is MCP's own"),
        StreamableHttpError::ResponseBodyTooLarge { max_size } => too_large(*max_size),
        StreamableHttpError::ReinitializationFailed(error) => of_refusal(error),
        StreamableHttpError::SessionExpired | StreamableHttpError::SessionRecoveryTimeout => {
            "it ended the session; a call may have had effects".into()
        }
        StreamableHttpError::UnexpectedEndOfStream
        | StreamableHttpError::TransportChannelClosed
        | StreamableHttpError::Sse(_)
        | StreamableHttpError::Io(_) => CLOSED.into(),
        _ => NOT_MCP.into(),
    }
}

fn of_refusal(error: &ErrorData) -> String {
    let data = error.data.as_ref().map(|data| format!(" {data}")).unwrap_or_default();
    format!("it answered with error {}: {}{data}", error.code.0, error.message)
}

fn malformed(method: &str, path: &str) -> String {
    let place = if path.is_empty() { String::new() } else { format!(" at `{path}`") };
    format!("its answer to `{method}` is malformed{place}")
}

fn too_large(bytes: usize) -> String {
    format!("its answer is larger than {} MiB", bytes >> 20)
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in causes(error).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
