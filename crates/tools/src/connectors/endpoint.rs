//! A connector's settings with its variables read, and the secrets that this has put into them.

use std::{cmp::Reverse, collections::HashMap, env};

use depute_config::{ConnectorSettings, connector::UnsetVariable};
use depute_http::{
    client_builder, is_loopback,
    reqwest::{
        self,
        header::{HeaderName, HeaderValue},
        redirect::Policy,
    },
};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use url::{Position, Url};

use crate::Environment;

/// A shorter value is no key, and to hide it would garble the text around it.
pub(super) const SHORTEST_SECRET: usize = 4;
const MAX_REDIRECTS: usize = 5;

/// It has no `Debug`, so that it cannot be logged.
pub(super) struct Endpoint {
    pub(super) name: String,
    pub(super) settings: ConnectorSettings,
    /// Each text that no error may show, with what stands in its place. The longest come first.
    secrets: Vec<(String, String)>,
}

impl Endpoint {
    pub(super) fn new(name: &str, written: &ConnectorSettings) -> Result<Self, UnsetVariable> {
        let settings = written.expanded(|name| env::var(name).ok())?;
        let mut secrets = Vec::new();
        for variable in secret_variables(written) {
            if let Ok(value) = required(&variable) {
                secrets.push((value, format!("${{{variable}}}")));
            }
        }
        // The last word, since a server may quote a token without its `Bearer`. Cookies are parted by `;`.
        let parts = settings.headers.values().flat_map(|value| value.split(';'));
        let in_headers = parts.filter_map(|part| part.split_whitespace().next_back());
        let in_env = settings.env.iter().filter(|(name, _)| names_a_key(name)).map(|(_, value)| value.as_str());
        let keys = in_headers.chain(in_env);
        secrets.extend(keys.map(|key| (key.to_owned(), "hidden".to_owned())));
        if let Some(url) = settings.url.as_deref().and_then(|url| Url::parse(url).ok()) {
            let host = &url[Position::BeforeHost..Position::AfterPort];
            secrets.push((url[Position::BeforeHost..].to_owned(), host.to_owned()));
        }
        secrets.retain(|(secret, _)| secret.len() >= SHORTEST_SECRET);
        secrets.sort_by_key(|(secret, _)| Reverse(secret.len()));
        Ok(Self { name: name.to_owned(), settings, secrets })
    }

    /// `text` without the values of its variables and headers, and without the path and the query of its address.
    pub(super) fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, (secret, stand_in)| text.replace(secret, stand_in))
    }

    pub(super) fn url(&self) -> Result<Url, String> {
        let url = self.settings.url.as_deref().ok_or("it has no `url`")?;
        let url = Url::parse(url).map_err(|error| format!("its `url` is invalid: {error}"))?;
        let is_http = matches!(url.scheme(), "http" | "https");
        if is_http { Ok(url) } else { Err("its `url` must begin with `https://` or `http://`".into()) }
    }

    /// The server's address, headers and token, as rmcp takes them.
    pub(super) fn transport_config(&self) -> Result<StreamableHttpClientTransportConfig, String> {
        let mut headers = HashMap::new();
        for (name, value) in &self.settings.headers {
            let shown = name.escape_debug();
            let name = HeaderName::try_from(name).map_err(|_| format!("`{shown}` cannot be the name of a header"))?;
            let invalid = |_| format!("its header `{shown}` has a line break or another control character");
            let mut value = HeaderValue::try_from(value.trim()).map_err(invalid)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url()?.as_str());
        config.custom_headers = headers;
        config.auth_header = self.settings.token_env.as_deref().map(required).transpose()?;
        Ok(config)
    }
}

/// Whether a variable's value is to be hidden. Other values of `env`, such as a path, are words that an error needs.
fn names_a_key(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    ["KEY", "PASSWORD", "SECRET", "TOKEN"].iter().any(|word| variable.contains(word))
}

/// The value of a variable that holds a credential, which cannot be empty.
pub(super) fn required(variable: &str) -> Result<String, String> {
    let value = env::var(variable).unwrap_or_default().trim().to_owned();
    if value.is_empty() { Err(UnsetVariable(variable.to_owned()).to_string()) } else { Ok(value) }
}

/// The variables that a connector reads, less those that every program gets, such as `HOME`.
pub(super) fn secret_variables(settings: &ConnectorSettings) -> Vec<String> {
    let mut names = settings.variables();
    let usual = Environment::new(Vec::new());
    names.retain(|name| !usual.variables().any(|(known, _)| known == name.as_str()));
    names
}

/// The start of a client for `url`. A redirect may not take a session, a header or a token to another server.
pub(super) fn client_for(url: &Url) -> reqwest::ClientBuilder {
    let origin = url.origin();
    let redirects = Policy::custom(move |next| {
        if next.url().origin() == origin && next.previous().len() < MAX_REDIRECTS { next.follow() } else { next.stop() }
    });
    let builder = client_builder().redirect(redirects);
    if is_loopback(url) { builder.no_proxy() } else { builder }
}
