//! Opens connections to one server: TCP, a proxy's tunnel, and TLS.

use std::{
    error::Error,
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{Uri, uri::Authority};
use hyper_util::client::{
    legacy::connect::HttpConnector,
    proxy::matcher::{Intercept, Matcher},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::timeout;
use tokio_rustls::{
    TlsConnector,
    rustls::{self, ClientConfig, pki_types::ServerName},
};
use tower_service::Service;

use super::{
    response::read_head,
    socket::{Socket, Stream},
};
use crate::Env;

/// For each of a host's addresses, so that one dead address does not hide the others.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Trusts the platform's certificates, which are read when the first `https` connection is made.
static TLS: LazyLock<Result<TlsConnector, rustls::Error>> = LazyLock::new(|| {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with far less than aws-lc")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = builder.with_safe_default_protocol_versions()?.with_platform_verifier()?.with_no_client_auth();
    Ok(Arc::new(config).into())
});

/// What `HTTPS_PROXY` and `NO_PROXY` say. Plain HTTP always goes direct, where no proxy can read its key.
pub(crate) struct Proxies(Matcher);

impl Proxies {
    pub(crate) fn from_env(env: Env<'_>) -> Self {
        let read = |name: &str| env(name).or_else(|| env(&name.to_lowercase())).unwrap_or_default();
        Self(Matcher::builder().https(read("HTTPS_PROXY")).no(read("NO_PROXY")).build_lossy())
    }
}

/// A server, and the way to it.
pub(super) struct Origin {
    authority: Authority,
    port: u16,
    /// The name that the certificate must bear, if the scheme is `https`.
    tls: Option<ServerName<'static>>,
    proxy: Option<Intercept>,
}

impl Origin {
    pub(super) fn new(url: &Uri, proxies: &Proxies) -> Result<Self, &'static str> {
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err("it must start with http:// or https://");
        };
        if authority.as_str().contains('@') {
            return Err("it must hold no password; name the key's variable in `api_key_env`");
        }
        if authority.port().is_none() && authority.as_str() != authority.host() {
            return Err("its port is not a number below 65536");
        }
        let name = ServerName::try_from(bare(authority.host()).to_owned());
        let tls = (scheme == "https").then_some(name).transpose().map_err(|_| "its host is not a valid name")?;
        let port = authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
        Ok(Self { authority: authority.clone(), port, tls, proxy: proxies.0.intercept(url) })
    }

    pub(super) fn authority(&self) -> &str {
        self.authority.as_str()
    }

    /// Opens a connection. An error of kind `InvalidData` will not go away by itself.
    pub(super) async fn connect(&self, idle_timeout: Duration) -> io::Result<Stream> {
        let patience = idle_timeout.min(CONNECT_TIMEOUT);
        let stream = match &self.proxy {
            Some(proxy) => Box::pin(self.tunnel(proxy, patience))
                .await
                .map_err(|error| io::Error::new(error.kind(), format!("through HTTPS_PROXY: {error}")))?,
            None => tcp(self.authority.host(), self.port, patience).await?,
        };
        let Some(name) = self.tls.clone() else { return Ok(stream) };
        let connector = TLS.as_ref().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.clone()))?;
        Ok(Box::pin(timeout(patience, Box::pin(connector.connect(name, stream))).await??))
    }

    async fn tunnel(&self, proxy: &Intercept, patience: Duration) -> io::Result<Stream> {
        let (Some("http"), Some(host)) = (proxy.uri().scheme_str(), proxy.uri().host()) else {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "only an http:// proxy is supported"));
        };
        let mut socket = Socket::new(tcp(host, proxy.uri().port_u16().unwrap_or(80), patience).await?, patience);
        let target = format!("{}:{}", self.authority.host(), self.port);
        let login = proxy.basic_auth().and_then(|value| value.to_str().ok());
        let login = login.map(|value| format!("proxy-authorization: {value}\r\n")).unwrap_or_default();
        socket.send([format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{login}\r\n").as_bytes()]).await?;
        match read_head(&mut socket).await?.0.status() {
            status if status.is_success() => Ok(socket.stream),
            status => {
                let kind = if status.is_server_error() { io::ErrorKind::Other } else { io::ErrorKind::InvalidData };
                Err(io::Error::new(kind, format!("the proxy answered {status}")))
            }
        }
    }
}

/// The connector races IPv6 against IPv4, so that a broken route of one kind stalls nothing.
async fn tcp(host: &str, port: u16, patience: Duration) -> io::Result<Stream> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let address = format!("http://{host}:{port}").parse().map_err(io::Error::other)?;
    let connected = timeout(patience, Box::pin(connector.call(address))).await?;
    let cause = |error: &dyn Error| io::Error::other(error.source().unwrap_or(error).to_string());
    Ok(Box::pin(connected.map_err(|error| cause(&error))?.into_inner()))
}

/// A host without the brackets that a URL puts round an IPv6 address.
fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}
