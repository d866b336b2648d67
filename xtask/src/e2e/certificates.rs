//! A throwaway certificate authority, and a certificate of its for `127.0.0.1` and `localhost`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// PEM files. The certificate serves a server and a client alike.
pub(crate) struct Certificates {
    pub(crate) ca: PathBuf,
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

impl Certificates {
    pub(crate) fn in_dir(dir: &Path) -> Self {
        Self { ca: dir.join("ca.pem"), cert: dir.join("cert.pem"), key: dir.join("key.pem") }
    }

    /// Writes all three, under a new authority.
    pub(crate) fn issue(&self) -> Result<()> {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "Tiderace test authority");
        let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate()?)?;
        let key = rcgen::KeyPair::generate()?;
        let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
        let certificate = rcgen::CertificateParams::new(names)?.signed_by(&key, &authority)?;
        fs::write(&self.ca, authority.pem())?;
        fs::write(&self.cert, certificate.pem())?;
        Ok(fs::write(&self.key, key.serialize_pem())?)
    }
}
