//! Throwaway certificate authorities, and their certificates for `127.0.0.1` and `localhost`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes `NAME.pem` for itself, and `NAME.pem` and `NAME.key` for each certificate that it signs.
pub(super) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: PathBuf,
}

impl Authority {
    pub(super) fn new(dir: &Path, name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        fs::create_dir_all(dir)?;
        fs::write(dir.join(format!("{name}.pem")), issuer.pem())?;
        Ok(Self { issuer, dir: dir.to_owned() })
    }

    pub(super) fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// Returns the certificate and the key.
    pub(super) fn sign(&self, name: &str, common_name: &str) -> Result<(String, String)> {
        let hosts = ["127.0.0.1", "localhost"].map(str::to_owned);
        let (mut params, key) = (CertificateParams::new(hosts)?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, common_name);
        let (certificate, key) = (params.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem());
        fs::write(self.dir.join(format!("{name}.pem")), &certificate)?;
        fs::write(self.dir.join(format!("{name}.key")), &key)?;
        Ok((certificate, key))
    }
}

/// PEM files. The certificate serves a server and a client alike.
pub(crate) struct Certificates {
    pub(crate) ca: PathBuf,
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

impl Certificates {
    pub(crate) fn in_dir(dir: &Path) -> Self {
        Self { ca: dir.join("ca.pem"), cert: dir.join("cert.pem"), key: dir.join("cert.key") }
    }

    /// Writes all three, under a new authority.
    pub(crate) fn issue(&self) -> Result<()> {
        let dir = self.ca.parent().context("the certificates have no directory")?;
        Authority::new(dir, "ca")?.sign("cert", "Tiderace test").map(drop)
    }
}
