//! Works out one provider's wire format, address and key.

use std::{sync::Arc, time::Duration};

use depute_config::{ProviderKind, ProviderSettings};
use http::Uri;

use crate::{
    Env,
    api::Api,
    auth::{Auth, Pass},
    http::{Client, Proxies},
    vendors::{OPENROUTER, Vendor, vertex_url},
    wire::{Anthropic, Chat, Gemini, Responses, Wire},
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Why a provider cannot work.
pub(super) enum Unfit {
    /// Its table is wrong, which stops every command.
    Settings(String),
    /// A variable is missing or wrong, which matters only if the provider is used.
    Environment(String),
}

/// A provider's table, with the gaps filled in.
pub(super) struct Plan<'a> {
    pub(super) kind: ProviderKind,
    table: &'a ProviderSettings,
    env: Env<'a>,
    /// Whose usual key and address apply: this is the vendor's own entry, or it names no other server.
    vendor: Option<&'static Vendor>,
    /// The address, if it is not the vendor's.
    url: Option<String>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(name: &str, table: &'a ProviderSettings, env: Env<'a>) -> Result<Self, String> {
        if name.is_empty() || name.contains('/') {
            return Err("a provider's name must not be empty or hold a slash".into());
        }
        let own = Vendor::named(name);
        let url = table.base_url.clone().or_else(|| Some(own?.url_from(env(own?.url_variable?)?)));
        let url = url.filter(|url| own.is_none_or(|vendor| url.trim().trim_end_matches('/') != vendor.url));
        let implied = match own.map(|vendor| vendor.kind) {
            // Servers that stand in for OpenAI seldom speak Responses.
            Some(ProviderKind::OpenAiResponses) if url.is_some() => Some(ProviderKind::OpenAi),
            None => name.parse().ok().filter(|kind| matches!(kind, ProviderKind::Vertex | ProviderKind::Stub)),
            kind => kind,
        };
        let kinds = || ProviderKind::ALL.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(", ");
        let kind = table.kind.or(implied).ok_or_else(|| format!("set `kind` to one of {}", kinds()))?;
        check_keys(kind, table)?;
        let vendor = own.or_else(|| Vendor::of_kind(kind).filter(|_| url.is_none()));
        let vendor = vendor.filter(|_| kind != ProviderKind::Vertex);
        Ok(Self { kind, table, env, url, vendor })
    }

    pub(super) fn api(&self, proxies: &Proxies) -> Result<Api, Unfit> {
        let url = match (&self.url, self.vendor) {
            (Some(url), _) => url.trim().to_owned(),
            (None, Some(vendor)) => vendor.url.into(),
            (None, None) => vertex_url(&self.location()?),
        };
        // The URL is not shown, since it may hold a password.
        let bad_url = |why: &str| match self.vendor.and_then(|vendor| vendor.url_variable) {
            Some(name) if self.table.base_url.is_none() => Unfit::Environment(format!("{name} is wrong: {why}")),
            _ => Unfit::Settings(format!("`base_url` is wrong: {why}")),
        };
        let url: Uri = url.parse().map_err(|_| bad_url("it is not a URL such as http://localhost:8080/v1"))?;
        let client = Client::new(&url, proxies, self.table.idle_timeout.unwrap_or(IDLE_TIMEOUT)).map_err(bad_url)?;
        let is_openrouter =
            url.host() == Some("openrouter.ai") || self.vendor.is_some_and(|it| it.name == OPENROUTER.name);
        let wire: &'static dyn Wire = match self.kind {
            ProviderKind::OpenAi if is_openrouter => &Chat::OpenRouter,
            ProviderKind::OpenAi | ProviderKind::Stub => &Chat::Plain,
            ProviderKind::OpenAiResponses => &Responses,
            ProviderKind::Anthropic => &Anthropic,
            ProviderKind::Gemini => &Gemini::Api,
            ProviderKind::Vertex => &Gemini::Vertex,
        };
        let auth = if self.kind == ProviderKind::Vertex { self.vertex_auth()? } else { self.key(wire, String::new())? };
        Ok(Api::new(wire, client, auth, url))
    }

    fn key(&self, wire: &dyn Wire, scope: String) -> Result<Auth, Unfit> {
        let named = self.table.api_key_env.as_deref();
        let variable = named.or_else(|| self.vendor?.key_variable).unwrap_or_default();
        let key = match Some(variable).filter(|name| !name.is_empty()).map(self.env) {
            Some(Some(key)) => key,
            // A server that stands in for the vendor may need no key.
            Some(None) if named.is_some() || self.url.is_none() => {
                return Err(Unfit::Environment(format!("set {variable} to its key")));
            }
            _ => String::new(),
        };
        let odd = || Unfit::Environment(format!("{variable} holds a character that no key has"));
        Ok(Auth::Fixed(Arc::new(Pass::new(wire, key, scope).ok_or_else(odd)?)))
    }

    fn location(&self) -> Result<String, Unfit> {
        let location = self.table.location.clone().or_else(|| (self.env)("GOOGLE_CLOUD_LOCATION"));
        let location = location.map_or("global".into(), |location| location.to_lowercase());
        // It becomes part of the host to which the token is sent.
        if location.is_empty() || !location.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(Unfit::Settings(format!("`{location}` is not a location such as \"us-central1\"")));
        }
        Ok(location)
    }

    /// An access token from `api_key_env`, or else Google's default credentials.
    fn vertex_auth(&self) -> Result<Auth, Unfit> {
        let project = self.table.project.clone().or_else(|| (self.env)("GOOGLE_CLOUD_PROJECT"));
        let location = self.location()?;
        if self.table.api_key_env.is_some() {
            let project = project.ok_or_else(|| Unfit::Environment("set `project` or GOOGLE_CLOUD_PROJECT".into()))?;
            return self.key(&Gemini::Vertex, Gemini::vertex_scope(&project, &location));
        }
        #[cfg(feature = "vertex")]
        {
            let file = (self.env)("GOOGLE_APPLICATION_CREDENTIALS").map(Into::into);
            Ok(Auth::Google(crate::auth::Google::new(file, project, location)))
        }
        #[cfg(not(feature = "vertex"))]
        Err(Unfit::Environment("Google's default credentials need a build with the `vertex` feature".into()))
    }
}

/// Refuses a key that would change nothing for this kind, and a value that could not work.
fn check_keys(kind: ProviderKind, table: &ProviderSettings) -> Result<(), String> {
    let (is_stub, is_vertex) = (kind == ProviderKind::Stub, kind == ProviderKind::Vertex);
    let misplaced = [
        ("script", table.script.is_some() && !is_stub),
        ("project", table.project.is_some() && !is_vertex),
        ("location", table.location.is_some() && !is_vertex),
        ("base_url", table.base_url.is_some() && is_stub),
        ("api_key_env", table.api_key_env.is_some() && is_stub),
    ];
    if let Some((key, _)) = misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
        return Err(format!("`{key}` means nothing to a provider of kind {kind}"));
    }
    // A key pasted here by mistake must not be echoed as the name of a missing variable.
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if table.api_key_env.as_deref().is_some_and(|name| !is_name(name)) {
        return Err("`api_key_env` takes the name of an environment variable, not the key itself".into());
    }
    if table.idle_timeout.is_some_and(|timeout| timeout.is_zero()) {
        return Err("`idle_timeout` must be longer than zero".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stand_in_for_openai_is_spoken_to_in_chat_completions() {
        let kind = |url: &str| Plan::new("openai", &ProviderSettings::default(), &|_| Some(url.into())).unwrap().kind;
        assert_eq!(kind("https://api.openai.com/v1/"), ProviderKind::OpenAiResponses);
        assert_eq!(kind("http://localhost:8080/v1"), ProviderKind::OpenAi);
    }
}
