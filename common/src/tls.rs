//! How a client secures its connections to the cluster.

use std::path::PathBuf;

/// The PEM files of a TLS client. It holds their paths, and whoever connects reads them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Tls {
    /// The certificates of the authorities to trust.
    pub ca: PathBuf,
    /// The client's certificate and its private key, if it presents one.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// Trusts the authorities in `ca`, and no others.
    pub fn new(ca: impl Into<PathBuf>) -> Self {
        Self { ca: ca.into(), identity: None }
    }

    /// Presents a client certificate.
    pub fn with_identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }
}
