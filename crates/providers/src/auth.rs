//! How a request proves who sends it. Nothing here implements `Debug`, so no key can be printed.

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "vertex")]
mod google;

use std::sync::Arc;

use bytes::Bytes;
use depute_http::reqwest::{
    Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use depute_llm::LlmError;

#[cfg(feature = "aws")]
pub(crate) use self::aws::Aws;
#[cfg(feature = "vertex")]
pub(crate) use self::google::Google;

/// Where a provider's credentials come from.
pub(crate) enum Auth {
    /// A key, or none, that is known from the start.
    Fixed(Arc<Credentials>),
    /// Google's default credentials.
    #[cfg(feature = "vertex")]
    Google(Google),
    /// AWS's default credentials.
    #[cfg(feature = "aws")]
    Aws(Aws),
}

/// The header that carries a key.
#[derive(Clone, Copy)]
pub(crate) enum KeyHeader {
    /// `authorization`, after `Bearer`.
    Bearer,
    /// The header of this name, which holds the key alone.
    Named(&'static str),
}

/// The credentials of one request.
pub(crate) struct Credentials {
    /// The key or token, if there is one.
    secret: Option<String>,
    headers: HeaderMap,
    scope: String,
}

impl Credentials {
    /// `scope` stands between the base URL and the wire format's path. `None` if `secret` cannot stand in a header.
    pub(crate) fn new(header: KeyHeader, secret: String, scope: String) -> Option<Self> {
        if secret.is_empty() {
            return Some(Self::without_key(None, scope));
        }
        let (name, value) = match header {
            KeyHeader::Bearer => (AUTHORIZATION, sensitive(&format!("Bearer {secret}"))?),
            KeyHeader::Named(name) => (HeaderName::from_static(name), sensitive(&secret)?),
        };
        let mut credentials = Self::without_key(Some(secret), scope);
        credentials.headers.insert(name, value);
        Some(credentials)
    }

    fn without_key(secret: Option<String>, scope: String) -> Self {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        Self { secret, headers, scope }
    }

    pub(crate) fn secrets(&self) -> &[String] {
        self.secret.as_slice()
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub(crate) fn scope(&self) -> &str {
        &self.scope
    }
}

/// A header's value that no log shows. `None` unless `text` is printable ASCII.
pub(crate) fn sensitive(text: &str) -> Option<HeaderValue> {
    if !text.is_ascii() {
        return None;
    }
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Auth {
    pub(crate) async fn credentials(&self) -> Result<Arc<Credentials>, LlmError> {
        match self {
            Self::Fixed(credentials) => Ok(credentials.clone()),
            #[cfg(feature = "vertex")]
            Self::Google(google) => Box::pin(google.credentials()).await.map(Arc::new),
            #[cfg(feature = "aws")]
            Self::Aws(aws) => Box::pin(aws.credentials()).await.map(Arc::new),
        }
    }

    /// `headers`, with a signature of the whole request where the credentials call for one.
    #[cfg_attr(not(feature = "aws"), allow(unused_variables, reason = "only AWS signs"))]
    pub(crate) async fn sign(&self, url: &Url, headers: HeaderMap, body: &[Bytes]) -> Result<HeaderMap, LlmError> {
        #[cfg(feature = "aws")]
        if let Self::Aws(aws) = self {
            return Box::pin(aws.sign(url, headers, body)).await;
        }
        Ok(headers)
    }
}
