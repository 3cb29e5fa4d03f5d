//! How a request proves who sends it. Nothing here implements `Debug`, so no key can be printed.

#[cfg(feature = "vertex")]
mod google;

use std::sync::Arc;

use depute_llm::LlmError;

#[cfg(feature = "vertex")]
pub(crate) use self::google::Google;
use crate::wire::Wire;

/// Where a provider's credentials come from.
pub(crate) enum Auth {
    /// A key, or none, that is known from the start.
    Fixed(Arc<Pass>),
    /// Google's default credentials.
    #[cfg(feature = "vertex")]
    Google(Google),
}

/// The credentials of one request.
pub(crate) struct Pass {
    /// The key or token; empty if there is none.
    pub(crate) secret: String,
    /// Whole header lines.
    pub(crate) headers: String,
    /// What stands between the base URL and the wire format's path.
    pub(crate) scope: String,
}

impl Pass {
    /// `None` if `secret` cannot stand in a header.
    pub(crate) fn new(wire: &dyn Wire, secret: String, scope: String) -> Option<Self> {
        let key = if secret.is_empty() { String::new() } else { format!("{}{secret}\r\n", wire.key_header()) };
        let is_plain = secret.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        is_plain.then(|| Self { secret, headers: key + wire.headers(), scope })
    }
}

impl Auth {
    pub(crate) async fn pass(&self) -> Result<Arc<Pass>, LlmError> {
        match self {
            Self::Fixed(pass) => Ok(pass.clone()),
            #[cfg(feature = "vertex")]
            Self::Google(google) => Box::pin(google.pass()).await.map(Arc::new),
        }
    }
}
