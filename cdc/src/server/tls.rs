//! TLS on the server's port, and towards the API of another node.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
};
use tiderace_common::dial::read_pem;
use tiderace_common::{Error, Result};
use tokio_rustls::TlsAcceptor;

use super::Security;
use super::options::TlsFiles;

/// Reads the certificate for each handshake, so that it can be renewed without a restart.
#[derive(Debug)]
struct RenewedCertificate {
    files: TlsFiles,
    /// Serves while the two files are being replaced, and do not match.
    last_good: Mutex<Arc<CertifiedKey>>,
}

/// Admits only some of the certificates that the authorities have signed.
#[derive(Debug)]
struct CommonNames {
    signed: Arc<dyn ClientCertVerifier>,
    allowed: Vec<String>,
}

pub(super) fn acceptor(security: &Security, files: TlsFiles) -> Result<TlsAcceptor> {
    let own = files.certified_key()?;
    let mut allowed: Vec<_> = security.allowed_common_names.iter().map(|name| name.trim().to_owned()).collect();
    allowed.retain(|name| !name.is_empty());
    let mut verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(files.roots()?), provider()?);
    if !security.mtls && allowed.is_empty() {
        // It is still asked for, since another node has to show one.
        verifier = verifier.allow_unauthenticated();
    }
    let mut verifier = verifier.build().map_err(unusable(&files.ca))?;
    if !allowed.is_empty() {
        allowed.extend(own.cert.first().and_then(common_name));
        verifier = Arc::new(CommonNames { signed: verifier, allowed });
    }
    let builder = ServerConfig::builder_with_provider(provider()?).with_safe_default_protocol_versions();
    let certificate = Arc::new(RenewedCertificate { files, last_good: Mutex::new(own) });
    let mut config =
        builder.map_err(Error::invalid)?.with_client_cert_verifier(verifier).with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Without `files` it trusts nobody, which suits a client that speaks plain HTTP.
pub(super) fn client(files: Option<&TlsFiles>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()?).with_safe_default_protocol_versions();
    let builder = builder.map_err(Error::invalid)?;
    let Some(files) = files else {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    };
    let builder = builder.with_root_certificates(files.roots()?);
    builder.with_client_auth_cert(files.chain()?, files.private_key()?).map_err(unusable(&files.key))
}

impl TlsFiles {
    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        let signers = certificates(&self.ca, "CA certificate")?;
        signers.into_iter().try_for_each(|root| roots.add(root)).map_err(unusable(&self.ca))?;
        Ok(roots)
    }

    fn chain(&self) -> Result<Vec<CertificateDer<'static>>> {
        certificates(&self.cert, "certificate")
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        // The parser's own error can quote a line.
        PrivateKeyDer::from_pem_slice(read(&self.key, "key", "PRIVATE KEY")?.as_bytes())
            .map_err(|_| unusable(&self.key)("it has no private key in PEM"))
    }

    fn certified_key(&self) -> Result<Arc<CertifiedKey>> {
        let key = CertifiedKey::from_der(self.chain()?, self.private_key()?, &*provider()?);
        key.map(Arc::new).map_err(unusable(&self.key))
    }
}

impl ResolvesServerCert for RenewedCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match self.files.certified_key() {
            Ok(key) => *self.last_good.lock() = key,
            Err(error) => tracing::warn!(%error, "the certificate that was read last is still used"),
        }
        Some(self.last_good.lock().clone())
    }
}

impl ClientCertVerifier for CommonNames {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.signed.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.signed.verify_client_cert(certificate, intermediates, now)?;
        let name = common_name(certificate).unwrap_or_default();
        if self.allowed.contains(&name) {
            return Ok(verified);
        }
        tracing::warn!(?name, "a client's common name is not in cert-allowed-cn");
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signed.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signed.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.signed.supported_verify_schemes()
    }
}

fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    // Of several, Go takes the last.
    let name = parsed.subject().iter_common_name().last()?.as_str().ok()?;
    (!name.is_empty()).then(|| name.to_owned())
}

fn certificates(path: &Path, what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let text = read(path, what, "CERTIFICATE")?;
    let found = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    if found.is_empty() { Err(unusable(path)("it has no certificate in PEM")) } else { Ok(found) }
}

fn read(path: &Path, what: &str, label: &str) -> Result<String> {
    read_pem(path, what, label).map_err(|error| Error::invalid(format_args!("[CDC:ErrToTLSConfigFailed]{error}")))
}

/// For a file that has been read. Before that, its content may have been given for its path.
fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::invalid(format_args!("[CDC:ErrToTLSConfigFailed]cannot use {}: {cause}", path.display()))
}

/// That of the process's other TLS clients.
fn provider() -> Result<Arc<CryptoProvider>> {
    Ok(tiderace_sink::unstable::tls_client().map_err(Error::invalid)?.crypto_provider().clone())
}
