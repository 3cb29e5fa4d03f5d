//! Works out one provider's wire format, address and key.

use std::{sync::Arc, time::Duration};

use depute_config::{ProviderKind, ProviderSettings};
use depute_http::reqwest::{Url, header::HeaderValue};

use super::{PlanError, extras};
use crate::{
    Env,
    api::{Api, Dialect, OllamaServer},
    auth::{Auth, Credentials, KeyHeader},
    pricing::Pricing,
    transport::{Client, proxy_for},
    vendors::{AZURE, OLLAMA, OPENROUTER, Vendor, bedrock_url, vertex_url},
    wire::{Anthropic, Chat, Gemini, Responses, vertex_scope},
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const OLLAMA_PORT: u16 = 11434;

/// A provider's table, with the gaps filled in.
pub(super) struct Plan<'a> {
    name: &'a str,
    pub(super) kind: ProviderKind,
    table: &'a ProviderSettings,
    env: Env<'a>,
    /// Whose usual key and address apply: this is the vendor's own entry, or it names no other server.
    vendor: Option<&'static Vendor>,
    /// The address, if it is not the vendor's.
    url: Option<String>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(name: &'a str, table: &'a ProviderSettings, env: Env<'a>) -> Result<Self, String> {
        if name.is_empty() || name.contains('/') {
            return Err("a provider's name must not be empty or hold a slash".into());
        }
        let own = Vendor::named(name);
        let url_from_variable = || {
            let vendor = own?;
            Some(vendor.url_from(env(vendor.url_variable?)?))
        };
        let is_the_vendors = |url: &str| own.is_some_and(|vendor| vendor.url == Some(url.trim().trim_end_matches('/')));
        let url = table.base_url.clone().or_else(url_from_variable).filter(|url| !is_the_vendors(url));
        // Servers that stand in for a vendor seldom speak Responses, nor does Azure at a deployment's own address.
        let speaks_chat = |url: &str| own.is_some_and(|vendor| vendor.url.is_some()) || url.contains("/deployments/");
        let implied = match own.map(|vendor| vendor.kind) {
            Some(ProviderKind::OpenAiResponses) if url.as_deref().is_some_and(speaks_chat) => {
                Some(ProviderKind::OpenAi)
            }
            None => name.parse().ok().filter(|kind| matches!(kind, ProviderKind::Vertex | ProviderKind::Stub)),
            kind => kind,
        };
        let kinds = || ProviderKind::ALL.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(", ");
        let kind = table.kind.or(implied).ok_or_else(|| format!("set `kind` to one of {}", kinds()))?;
        check_keys(kind, table)?;
        let vendor = match own {
            _ if kind == ProviderKind::Vertex => None,
            Some(own) => Some(own),
            // A key that is meant for the vendor must not go to another server.
            None if url.is_some() => None,
            None => Vendor::of_kind(kind),
        };
        Ok(Self { name, kind, table, env, url, vendor })
    }

    pub(super) fn api(&self) -> Result<Api, PlanError> {
        let url = self.base_url()?;
        let mut extras = extras::of(self.table, self.env)?.hiding_query_of(&url);
        if matches!(self.kind, ProviderKind::Anthropic | ProviderKind::Bedrock) {
            extras = extras.with_default_header("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let proxy = proxy_for(&url, self.env).map_err(|why| PlanError::Environment(why.into()))?;
        let client = Client::new(proxy, self.table.idle_timeout.unwrap_or(IDLE_TIMEOUT));
        let auth = if self.kind == ProviderKind::Vertex { self.vertex_auth()? } else { self.key(String::new())? };
        let is_regional = self.kind == ProviderKind::Vertex && self.location()? != "global";
        let pricing = Pricing::new(self.seller(), is_regional, extras.headers(), extras.body());
        Ok(Api::new(self.dialect(&url), client, auth, url, extras, pricing))
    }

    /// The name under which the bundled table has what only this provider's models cost.
    pub(super) fn seller(&self) -> String {
        if self.kind == ProviderKind::Vertex { self.kind.to_string() } else { self.name.to_lowercase() }
    }

    fn is(&self, vendor: &Vendor) -> bool {
        self.vendor.is_some_and(|own| own.name == vendor.name)
    }

    fn base_url(&self) -> Result<Url, PlanError> {
        let variable = self.vendor.and_then(|vendor| vendor.url_variable);
        let text = match (self.url.as_deref().or(self.vendor.and_then(|vendor| vendor.url)), self.kind) {
            (Some(url), _) => url.trim().to_owned(),
            (None, ProviderKind::Vertex) => vertex_url(&self.location()?),
            (None, ProviderKind::Bedrock) => bedrock_url(&self.location()?),
            (None, _) => {
                return Err(PlanError::Environment(format!("set `base_url` or {}", variable.unwrap_or_default())));
            }
        };
        // The URL is not shown, since it may hold a password.
        let wrong = |why: &str| match variable {
            Some(name) if self.table.base_url.is_none() => PlanError::Environment(format!("{name} is wrong: {why}")),
            _ => PlanError::Settings(format!("`base_url` is wrong: {why}")),
        };
        let mut url = Url::parse(&text).map_err(|_| wrong("it is not a URL such as http://localhost:8080/v1"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(wrong("it must start with http:// or https://"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(wrong("it must hold no password; name the key's variable in `api_key_env`"));
        }
        // Azure's portal gives the address of the resource alone.
        if self.is(&AZURE) && matches!(url.path().trim_end_matches('/'), "" | "/openai") {
            url.set_path("/openai/v1");
        }
        Ok(url)
    }

    fn dialect(&self, url: &Url) -> Dialect {
        let ollama = || {
            let usual_window = (self.env)("OLLAMA_CONTEXT_LENGTH").and_then(|size| size.parse().ok());
            Dialect::Ollama(OllamaServer::new(usual_window.filter(|&size| size > 0)))
        };
        match self.kind {
            ProviderKind::Ollama => ollama(),
            ProviderKind::OpenAi if self.is(&OLLAMA) || url.port() == Some(OLLAMA_PORT) => ollama(),
            ProviderKind::OpenAi if self.is(&OPENROUTER) || url.host_str() == Some("openrouter.ai") => {
                Dialect::ChatFirst(&Chat::OpenRouter)
            }
            ProviderKind::OpenAi | ProviderKind::Stub => Dialect::ChatFirst(&Chat::Plain),
            ProviderKind::OpenAiResponses => Dialect::One(&Responses),
            ProviderKind::Anthropic | ProviderKind::Bedrock => Dialect::One(&Anthropic::Api),
            ProviderKind::Gemini => Dialect::One(&Gemini::Api),
            ProviderKind::Vertex => Dialect::Vertex,
        }
    }

    /// Where a key goes that `api_key_env` names: where the vendor of this kind of API takes its own.
    fn key_header(&self) -> KeyHeader {
        let vendor = if self.is(&AZURE) { self.vendor } else { Vendor::of_kind(self.kind) };
        vendor.and_then(|vendor| vendor.keys.first()).map_or(KeyHeader::Bearer, |&(_, header)| header)
    }

    fn key(&self, scope: String) -> Result<Auth, PlanError> {
        let sources: Vec<(&str, KeyHeader)> = match (&self.table.api_key_env, self.vendor) {
            (Some(name), _) => vec![(name, self.key_header())],
            // A vendor may be spoken to in another's format, which has its own header.
            (None, Some(vendor)) => (vendor.keys.iter().enumerate())
                .map(|(rank, &(name, header))| (name, if rank == 0 { self.key_header() } else { header }))
                .collect(),
            (None, None) => Vec::new(),
        };
        let found = sources.iter().find_map(|&(name, header)| Some((name, header, (self.env)(name)?)));
        #[cfg(feature = "aws")]
        if self.kind == ProviderKind::Bedrock
            && (found.is_none() && self.table.api_key_env.is_none())
            && let Ok(region) = self.location()
        {
            return Ok(Auth::Aws(crate::auth::Aws::new(&region, self.env)));
        }
        // A server that stands in for the vendor may need no key.
        let needs_key = self.table.api_key_env.is_some() || self.url.is_none();
        let (variable, header, key) = match (found, sources.first()) {
            (Some(found), _) => found,
            (None, Some((name, _))) if needs_key => {
                return Err(PlanError::Environment(format!("set {name} to its key")));
            }
            (None, _) => ("", KeyHeader::Bearer, String::new()),
        };
        let odd = || PlanError::Environment(format!("{variable} holds a character that no key has"));
        Ok(Auth::Fixed(Arc::new(Credentials::new(header, key, scope).ok_or_else(odd)?)))
    }

    fn location(&self) -> Result<String, PlanError> {
        let (variables, usual, example): (&[&str], _, _) = match self.kind {
            ProviderKind::Bedrock => (&["AWS_REGION", "AWS_DEFAULT_REGION"], None, "us-east-1"),
            _ => (&["GOOGLE_CLOUD_LOCATION"], Some("global".into()), "us-central1"),
        };
        let location = self.table.location.clone().or_else(|| variables.iter().find_map(|name| (self.env)(name)));
        let missing = || PlanError::Environment(format!("set `location` or {}", variables[0]));
        let location = location.or(usual).ok_or_else(missing)?.to_lowercase();
        // It becomes part of the host to which the token is sent.
        if location.is_empty() || !location.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            let unfit = if self.table.location.is_some() { PlanError::Settings } else { PlanError::Environment };
            return Err(unfit(format!("`{location}` is not a location such as \"{example}\"")));
        }
        Ok(location)
    }

    /// An access token from `api_key_env`, or else Google's default credentials.
    fn vertex_auth(&self) -> Result<Auth, PlanError> {
        let project = self.table.project.clone().or_else(|| (self.env)("GOOGLE_CLOUD_PROJECT"));
        let location = self.location()?;
        if self.table.api_key_env.is_some() {
            let project =
                project.ok_or_else(|| PlanError::Environment("set `project` or GOOGLE_CLOUD_PROJECT".into()))?;
            return self.key(vertex_scope(&project, &location));
        }
        #[cfg(feature = "vertex")]
        {
            let file = (self.env)("GOOGLE_APPLICATION_CREDENTIALS").map(Into::into);
            Ok(Auth::Google(crate::auth::Google::new(file, project, location)))
        }
        #[cfg(not(feature = "vertex"))]
        Err(PlanError::Environment("Google's default credentials need a build with the `vertex` feature".into()))
    }
}

/// Refuses a key that would change nothing for this kind, and a value that could not work.
fn check_keys(kind: ProviderKind, table: &ProviderSettings) -> Result<(), String> {
    let is_stub = kind == ProviderKind::Stub;
    let is_vertex = kind == ProviderKind::Vertex;
    let misplaced = [
        ("script", table.script.is_some() && !is_stub),
        ("project", table.project.is_some() && !is_vertex),
        ("location", table.location.is_some() && !is_vertex && kind != ProviderKind::Bedrock),
        ("headers", !table.headers.by_name().is_empty() && is_stub),
        ("body", !table.body.by_name().is_empty() && is_stub),
        ("base_url", table.base_url.is_some() && is_stub),
        ("api_key_env", table.api_key_env.is_some() && is_stub),
    ];
    if let Some((key, _)) = misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
        return Err(format!("`{key}` means nothing to a provider of kind {kind}"));
    }
    // A key pasted here by mistake must not be echoed as the name of a missing variable.
    if table.api_key_env.as_deref().is_some_and(|name| !extras::is_variable_name(name)) {
        return Err("`api_key_env` takes the name of an environment variable, not the key itself".into());
    }
    let timeouts = [("idle_timeout", table.idle_timeout), ("request_timeout", table.request_timeout)];
    if let Some((key, _)) = timeouts.iter().find(|(_, timeout)| *timeout == Some(Duration::ZERO)) {
        return Err(format!("`{key}` must be longer than zero"));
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
