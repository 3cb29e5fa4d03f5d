//! TLS on ring, with the platform's verifier made only when a certificate first needs it.

use std::sync::{Arc, LazyLock};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use rustls_platform_verifier::Verifier;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with far less than aws-lc")]
static RING: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    use rustls::crypto::ring::{default_provider, kx_group};
    // A client makes a key for the first of these. The default puts P-384 there, which costs ten times the CPU.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..default_provider() }.into()
});

/// Reading the platform's certificates takes longer than all the rest of a start, and plain HTTP needs none.
static PLATFORM: LazyLock<Result<Verifier, Error>> = LazyLock::new(|| Verifier::new(RING.clone()));

static CONFIG: LazyLock<ClientConfig> = LazyLock::new(|| {
    #[allow(clippy::expect_used, reason = "it depends on no input, and a test makes a client")]
    let builder = ClientConfig::builder_with_provider(RING.clone())
        .with_safe_default_protocol_versions()
        .expect("ring has cipher suites for the default versions of TLS");
    let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(Lazy)).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config
});

/// The process's TLS set-up. Its clones share the sessions that can be resumed.
pub(crate) fn config() -> ClientConfig {
    CONFIG.clone()
}

/// Leaves every decision to the platform's verifier.
#[derive(Debug)]
struct Lazy;

fn platform() -> Result<&'static Verifier, Error> {
    PLATFORM.as_ref().map_err(Error::clone)
}

impl ServerCertVerifier for Lazy {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        platform()?.verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        platform()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        platform()?.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        RING.signature_verification_algorithms.supported_schemes()
    }
}
