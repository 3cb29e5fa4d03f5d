//! AWS's default credentials, found on first use and refreshed as they expire, and the signing of requests.

use std::time::Duration;

use bytes::Bytes;
use depute_http::reqwest::{
    Url,
    header::{HeaderMap, HeaderValue},
};
use depute_llm::{LlmError, LlmErrorKind};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner};
use reqsign_core::{Context, Error, HttpSend, Signer, StaticEnv, hash::hex_sha256};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use tokio::time::timeout;

use super::Credentials;
use crate::Env;

const SERVICE: &str = "bedrock-mantle";
const PATIENCE: Duration = Duration::from_secs(60);
/// Off AWS, the metadata address may never answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// What AWS's own clients read to find credentials.
const VARIABLES: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_STS_REGIONAL_ENDPOINTS",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_EC2_METADATA_DISABLED",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
];

/// Signs a Bedrock provider's requests.
pub(crate) struct Aws(Signer<Credential>);

impl Aws {
    pub(crate) fn new(region: &str, env: Env<'_>) -> Self {
        let envs = VARIABLES.iter().filter_map(|&name| Some((name.to_owned(), env(name)?))).collect();
        let context = Context::new()
            .with_env(StaticEnv { home_dir: env("HOME").map(Into::into), envs })
            .with_crypto(RustCryptoProvider::new())
            .with_file_read(reqsign_file_read_tokio::TokioFileRead)
            .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
            .with_http_send(Http);
        Self(Signer::new(context, DefaultCredentialProvider::new(), RequestSigner::new(SERVICE, region)))
    }

    /// The result adds no header. It holds the session's token only so that errors hide it, since AWS echoes a request
    /// whose signature it doubts.
    pub(super) async fn credentials(&self) -> Result<Credentials, LlmError> {
        let late = |_| LlmError::new(LlmErrorKind::Transient, "AWS's credentials did not arrive within a minute");
        let credential = timeout(PATIENCE, self.0.credential_for(None)).await.map_err(late)?.map_err(failed)?;
        Ok(Credentials::without_key(credential.session_token, String::new()))
    }

    pub(super) async fn sign(&self, url: &Url, headers: HeaderMap, body: &[Bytes]) -> Result<HeaderMap, LlmError> {
        let unfit = |error: &dyn std::fmt::Display| failed(Error::request_invalid(error.to_string()));
        let (mut parts, ()) = http::Request::post(url.as_str()).body(()).map_err(|it| unfit(&it))?.into_parts();
        let hash = hex_sha256(&RustCryptoProvider::new(), &body.concat()).map_err(failed)?;
        parts.headers = headers;
        parts.headers.insert("x-amz-content-sha256", HeaderValue::try_from(hash).map_err(|it| unfit(&it))?);
        self.0.sign(&mut parts, None).await.map_err(failed)?;
        // The client writes it again from the URL, as its version of HTTP wants it.
        parts.headers.remove("host");
        Ok(parts.headers)
    }
}

fn failed(error: Error) -> LlmError {
    let kind = if error.is_retryable() { LlmErrorKind::Transient } else { LlmErrorKind::Permanent };
    LlmError::new(kind, format!("no AWS credentials; set AWS_BEARER_TOKEN_BEDROCK, or sign in to AWS: {error}"))
}

/// Fetches credentials through the shared client.
#[derive(Debug)]
struct Http;

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, Error> {
        let exchange = async {
            let builder = depute_http::client_builder().connect_timeout(CONNECT_TIMEOUT);
            // Plain HTTP is for the machine's own metadata, which no proxy may see.
            let builder = if request.uri().scheme_str() == Some("http") { builder.no_proxy() } else { builder };
            let response = builder.build()?.execute(request.try_into()?).await?;
            let status = response.status();
            let headers = response.headers().clone();
            let mut whole = http::Response::new(response.bytes().await?);
            *whole.status_mut() = status;
            *whole.headers_mut() = headers;
            Ok(whole)
        };
        exchange.await.map_err(|error: depute_http::reqwest::Error| Error::unexpected(error.without_url().to_string()))
    }
}
