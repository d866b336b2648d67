//! HTTP clients that bring their own cryptography, so that the process needs no default provider.

use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts a client that trusts the system's roots, and follows no redirect.
pub(crate) fn client() -> Result<reqwest::ClientBuilder, rustls::Error> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the other clients use it too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    // A machine without root certificates can still reach a plain HTTP endpoint.
    let tls = tls.clone().with_platform_verifier().unwrap_or_else(|error| {
        tracing::warn!(%error, "no server can be trusted over HTTPS");
        tls.with_root_certificates(RootCertStore::empty())
    });
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls.with_no_client_auth());
    Ok(builder.user_agent("tiderace").redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT))
}
