//! Connections to etcd and to other nodes, with or without TLS.

use std::time::Duration;

use tiderace_common::dial::{Pem, parse_url, root_cause};
use tiderace_common::{Error, Result, Tls};
use tonic::Status;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// etcd hangs up on a client that pings more often than every 5 seconds.
const PING_INTERVAL: Duration = Duration::from_secs(7);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads the files each time, so that they may be replaced while in use.
fn secure(tls: &Tls, endpoint: Endpoint) -> Result<Endpoint> {
    let Pem { ca, identity } = Pem::read(tls)?;
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let mut config = ClientTlsConfig::new().domain_name(host).ca_certificate(Certificate::from_pem(ca));
    if let Some((certificate, key)) = identity {
        config = config.identity(Identity::from_pem(certificate, key));
    }
    endpoint
        .tls_config(config)
        .map_err(|error| Error::invalid(format_args!("unusable TLS certificate or key: {}", root_cause(&error))))
}

/// Fails if a file is unusable.
pub(crate) fn check_tls(tls: &Tls) -> Result<()> {
    secure(tls, Endpoint::from_static("https://localhost")).map(drop)
}

/// Where a server listens, and how to talk to it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) uri: Uri,
    tls: Option<Tls>,
}

impl Target {
    /// `url` is `host:port`, with or without the scheme that `tls` implies.
    pub(crate) fn new(url: &str, tls: Option<&Tls>) -> Result<Self> {
        let is_address = |uri: &Uri| uri.path() == "/" && uri.port().is_some() && uri.host() != Some("");
        let uri = parse_url(url, tls.is_some(), |url| url.parse().ok().filter(is_address))?;
        Ok(Self { uri, tls: tls.cloned() })
    }

    /// A channel with a connection of its own, which the first call opens.
    pub(crate) fn channel(&self) -> Result<Channel> {
        let endpoint = Endpoint::from(self.uri.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        Ok(match &self.tls {
            Some(tls) => secure(tls, endpoint)?.connect_lazy(),
            None => endpoint.connect_lazy(),
        })
    }
}

/// Why a gRPC call failed.
pub(crate) fn cause(status: &Status) -> String {
    match std::error::Error::source(status) {
        Some(source) => root_cause(source),
        None => format!("{} ({:?})", status.message(), status.code()).trim_start().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_urls_are_refused_with_the_reason() {
        for good in ["pd:2379", "http://pd:2379/", "http://[::1]:2379"] {
            assert!(Target::new(good, None).is_ok(), "{good}");
        }
        for (url, reason) in [
            ("https://pd:2379", "needs a CA"),
            ("ftp://pd:2379", "http or https"),
            ("http://pd", "host:port"),
            ("http://pd:2379/path", "host:port"),
            ("", "host:port"),
            ("http://root:hunter2@pd:2379", "password"),
        ] {
            let message = Target::new(url, None).unwrap_err().to_string();
            assert!(message.contains(reason) && !message.contains("hunter2"), "{url}: {message}");
        }
        assert!(Target::new("http://pd:2379", Some(&Tls::new("ca.pem"))).unwrap_err().to_string().contains("https"));
    }
}
