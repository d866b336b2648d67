//! Whom to trust, and what to show.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;
use tiderace_common::{Error, Result};
use tokio_rustls::TlsConnector;

use crate::kafka::invalid;

/// The paths of PEM files.
#[derive(Clone)]
pub(in crate::kafka) struct Tls {
    /// Without it, the system's roots are trusted.
    pub(in crate::kafka) ca: Option<String>,
    /// The client's certificate and its key.
    pub(in crate::kafka) identity: Option<(String, String)>,
    pub(in crate::kafka) skips_checks: bool,
}

impl Tls {
    pub(super) fn connector(&self) -> Result<TlsConnector> {
        let builder = crate::https::tls().map_err(invalid)?;
        let provider = builder.crypto_provider().clone();
        let builder = match &self.ca {
            _ if self.skips_checks => {
                let schemes = provider.signature_verification_algorithms.supported_schemes();
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(schemes)))
            }
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for root in certificates("ca", path)? {
                    roots.add(root).map_err(|error| unusable("ca", path, error))?;
                }
                builder.with_root_certificates(roots)
            }
            None => builder.with_platform_verifier().map_err(invalid)?,
        };
        let Some((cert, key_path)) = &self.identity else { return Ok(Arc::new(builder.with_no_client_auth()).into()) };
        let key = PrivateKeyDer::from_pem_file(key_path).map_err(|error| unusable("key", key_path, error))?;
        let key = provider.key_provider.load_private_key(key).map_err(|error| unusable("key", key_path, error))?;
        // Left for the broker to judge: rustls refuses a certificate of version 1, which `openssl x509 -req` makes.
        let identity = SingleCertAndKey::from(CertifiedKey::new(certificates("cert", cert)?, key));
        Ok(Arc::new(builder.with_client_cert_resolver(Arc::new(identity))).into())
    }
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(parameter, path, "it holds no certificate in PEM")),
        found => found.map_err(|error| unusable(parameter, path, error)),
    }
}

fn unusable(parameter: &str, path: &str, cause: impl std::fmt::Display) -> Error {
    invalid(format_args!("cannot use the {parameter} file {path}: {cause}"))
}

#[derive(Debug)]
struct AnyServer(Vec<SignatureScheme>);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
