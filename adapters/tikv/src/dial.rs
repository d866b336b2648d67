//! Connections to PD and the stores, with or without TLS.

use std::time::Duration;

use tiderace_common::dial::{Pem, parse_url, root_cause};
use tiderace_common::{Error, Result, Tls};
use tokio::task::spawn_blocking;
use tonic::Status;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri};

use crate::backoff::within;

/// TiKV has no send limit, and one event holds a whole raft command with its old values.
pub(crate) const MAX_MESSAGE: usize = 1 << 30;
/// What a store may send ahead of the reader. HTTP/2's default of 64 KiB costs a fifth of the throughput.
const WINDOW: u32 = 4 << 20;

#[derive(Clone)]
pub(crate) struct Dialer {
    tls: Option<ClientTlsConfig>,
    timeout: Duration,
}

impl Dialer {
    pub(crate) async fn new(tls: Option<&Tls>, timeout: Duration) -> Result<Self> {
        let Some(tls) = tls.cloned() else { return Ok(Self { tls: None, timeout }) };
        let Pem { ca, identity } = spawn_blocking(move || Pem::read(&tls)).await.map_err(Error::unavailable)??;
        let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
        if let Some((certificate, key)) = identity {
            config = config.identity(Identity::from_pem(certificate, key));
        }
        Ok(Self { tls: Some(config), timeout })
    }

    /// Checks `url`, which is `host:port` with or without a scheme.
    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let is_address = |uri: &Uri| uri.path() == "/" && uri.port().is_some() && uri.host() != Some("");
        let uri = parse_url(url, self.tls.is_some(), |url| url.parse().ok().filter(is_address))?;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        // The change feed has no heartbeat, so only pings reveal a dead peer.
        let endpoint = Endpoint::from(uri)
            .connect_timeout(self.timeout)
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(10))
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(2 * WINDOW);
        let Some(tls) = &self.tls else { return Ok(endpoint) };
        endpoint
            .tls_config(tls.clone().domain_name(host))
            .map_err(|error| Error::invalid(format_args!("unusable TLS certificate or key: {}", root_cause(&error))))
    }

    /// A server that disagrees about TLS mostly just hangs up, so the error itself says little.
    pub(crate) fn tls_hint(&self) -> &'static str {
        match self.tls {
            Some(_) => "check too that PD uses TLS, and whether it needs another client certificate",
            None => "if PD uses TLS, a CA certificate must be set",
        }
    }

    /// Opens a connection of its own to `url`.
    pub(crate) async fn connect(&self, url: &str) -> Result<Channel> {
        let endpoint = self.endpoint(url)?;
        let connect = async { endpoint.connect().await.map_err(|error| Error::unavailable(root_cause(&error))) };
        within(self.timeout, connect).await
    }
}

/// A failed gRPC call, as an error that is worth another attempt.
pub(crate) fn call_failed(status: Status) -> Error {
    match std::error::Error::source(&status) {
        Some(source) => Error::unavailable(root_cause(source)),
        None => Error::unavailable(format_args!("{} ({:?})", status.message(), status.code())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn bad_urls_are_refused_with_the_reason() {
        let dialer = Dialer::new(None, Duration::from_secs(1)).await.unwrap();
        for good in ["pd:2379", "http://pd:2379/", "http://[::1]:2379"] {
            assert!(dialer.endpoint(good).is_ok(), "{good}");
        }
        for (url, reason) in [
            ("https://pd:2379", "needs a CA"),
            ("ftp://pd:2379", "http or https"),
            ("http://pd", "host:port"),
            ("http://pd:99999", "host:port"),
            ("http://:2379", "host:port"),
            ("http://pd:2379/path", "host:port"),
            ("", "host:port"),
            ("http://root:hunter2@pd:2379", "password"),
        ] {
            let message = dialer.endpoint(url).unwrap_err().to_string();
            assert!(message.contains(reason) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
