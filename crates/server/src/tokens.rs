//! The bearer tokens, and whose they are.

use std::{collections::HashMap, env, sync::Arc};

use depute::config::text::digest;

use crate::{account::Account, error::Error, service::Service};

/// A token shorter than this could be guessed.
const SAFE_LENGTH: usize = 16;

/// Tokens are kept and looked up by their hashes, so the time that a look-up takes says nothing about them.
pub(crate) struct Tokens(HashMap<String, Arc<Account>>);

impl Tokens {
    /// Reads each tenant's token from its variable.
    pub(crate) fn read(service: &Service) -> Result<Self, Error> {
        let metrics = metrics_hash(service)?;
        let mut accounts = HashMap::new();
        for account in service.accounts() {
            let name = account.name();
            let hash = hash_of_variable(account.token_env(), &format!("tenants.{name}.token_env"))?;
            if metrics.as_ref() == Some(&hash) {
                return Err(Error::Setup(format!(
                    "the token of `{name}` is also the one for metrics: give each its own"
                )));
            }
            if let Some(other) = accounts.insert(hash, account.clone()) {
                let other = other.name();
                return Err(Error::Setup(format!("`{other}` and `{name}` have the same token: give each its own")));
            }
        }
        Ok(Self(accounts))
    }

    /// The tenant whose token is in this `Authorization` header.
    pub(crate) fn owner(&self, authorization: &str) -> Option<&Arc<Account>> {
        self.0.get(&hash_of_bearer(authorization)?)
    }
}

/// The hash of the token for `/metrics`, if the settings name one.
pub(crate) fn metrics_hash(service: &Service) -> Result<Option<String>, Error> {
    let variable = service.config().server.metrics_token_env.as_ref();
    variable.map(|variable| hash_of_variable(variable, "server.metrics_token_env")).transpose()
}

/// The hash of the token in an `Authorization` header, if that has the scheme `Bearer`.
pub(crate) fn hash_of_bearer(authorization: &str) -> Option<String> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| digest(token.trim()))
}

/// An error names the setting and not its value, which may be a token that was pasted in place of its variable's name.
fn hash_of_variable(variable: &str, setting: &str) -> Result<String, Error> {
    let value = env::var(variable).unwrap_or_default();
    let token = value.trim();
    if token.is_empty() {
        return Err(Error::Setup(format!("the environment variable that `{setting}` names is not set, or is empty")));
    }
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::Setup(format!("the token in {variable} must be ASCII with no spaces, to fit in a header")));
    }
    if token.len() < SAFE_LENGTH {
        tracing::warn!(
            "the token in {variable} is short enough to be guessed; `openssl rand -hex 32` makes a good one"
        );
    }
    Ok(digest(token))
}
