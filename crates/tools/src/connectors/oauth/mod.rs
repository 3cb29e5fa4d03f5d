//! Logins to servers on HTTP. rmcp speaks OAuth; this gives it a network, a file and a browser's way back.

mod callback;
mod http;
mod login;
mod store;

use depute_config::Paths;
use rmcp::transport::auth::{AuthorizationManager, OAuthClientConfig};

pub use self::login::ConnectorLogin;
use self::store::LoginFile;
use super::{
    endpoint::{Endpoint, SHORTEST_SECRET, required},
    explain::Failure,
};

/// What gives and renews the tokens of the user's login to this server, if there is one.
pub(super) async fn restore(endpoint: &Endpoint, paths: &Paths) -> Result<Option<AuthorizationManager>, Failure> {
    if endpoint.settings.has_own_credential() {
        return Ok(None);
    }
    let url = endpoint.url()?;
    let file = LoginFile::of(&url, paths);
    let Some(login) = file.read()? else { return Ok(None) };
    let mut manager = http::manager(&url, login.challenge.as_deref()).await?;
    manager.set_credential_store(file);
    // It removes the tokens of another authorization server than today's.
    if !manager.initialize_from_store().await? {
        return Ok(None);
    }
    let secret = endpoint.settings.oauth.client_secret_env.as_deref().map(required).transpose()?;
    if let Some(secret) = secret.or(login.client_secret) {
        let client = OAuthClientConfig::new(login.credentials.client_id, url.as_str());
        manager.configure_client(client.with_client_secret(secret))?;
    }
    Ok(Some(manager))
}

/// `text` without the tokens of the user's login to this server. They are read each time, since a renewal changes them.
pub(super) fn redact(text: &str, endpoint: &Endpoint, paths: &Paths) -> String {
    let login = endpoint.url().ok().and_then(|url| LoginFile::of(&url, paths).read().ok()?);
    let response = serde_json::json!(login.map(|login| login.credentials.token_response));
    let mut text = text.to_owned();
    for name in ["access_token", "refresh_token"] {
        if let Some(token) = response[name].as_str()
            && token.len() >= SHORTEST_SECRET
        {
            text = text.replace(token, "hidden");
        }
    }
    text
}
