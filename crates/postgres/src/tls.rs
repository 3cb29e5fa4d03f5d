//! TLS on ring, which always checks the server's certificate and name.

use std::{error::Error, path::Path, sync::Arc};

use depute_subagent::JournalError;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres_rustls::MakeRustlsConnect;

/// Trusts the certificates in the PEM file `roots` alone, or without one, the platform's.
pub(crate) fn connector(roots: Option<&Path>) -> Result<MakeRustlsConnect, JournalError> {
    config(roots).map(MakeRustlsConnect::new).map_err(|error| {
        let source = roots.map_or("the platform".into(), |file| file.display().to_string());
        JournalError::Io(format!("the root certificates of {source} cannot be used: {error}"))
    })
}

fn config(roots: Option<&Path>) -> Result<ClientConfig, Box<dyn Error>> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with far less than aws-lc")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions()?;
    let builder = match roots {
        Some(file) => builder.with_root_certificates(read_roots(file)?),
        None => builder.with_platform_verifier()?,
    };
    let mut config = builder.with_no_client_auth();
    // Postgres demands it under `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(config)
}

fn read_roots(file: &Path) -> Result<RootCertStore, Box<dyn Error>> {
    let bytes = std::fs::read(file)?;
    let without_bom = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let mut store = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(without_bom) {
        store.add(certificate?)?;
    }
    if store.is_empty() { Err("it holds no certificate in PEM form".into()) } else { Ok(store) }
}
