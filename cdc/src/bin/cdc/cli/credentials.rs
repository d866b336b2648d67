//! Who the user is, and the files for TLS: from the flags, else the environment, else `~/.ticdc/credentials`.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tiderace::Tls;
use tiderace_common::dial::Pem;
use tiderace_sink::unstable::tls_client;

const NOT_FOUND: &str = "[CDC:ErrCredentialNotFound]credential not found";
pub(super) const HOW_TO_GIVE: &str = "give --user and --password, set TICDC_USER and TICDC_PASSWORD, \
    or put ticdc_user and ticdc_password in ~/.ticdc/credentials";

/// What one source says. An empty value is none.
#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Source {
    /// The user, if the server requires one.
    #[arg(long, global = true, default_value = "", hide_default_value = true, value_name = "NAME")]
    #[serde(rename = "ticdc_user")]
    user: String,
    /// The user's password. It is asked for if left out.
    #[arg(long, global = true, allow_hyphen_values = true, value_name = "TEXT")]
    #[serde(rename = "ticdc_password")]
    password: Option<String>,
    /// The authorities that sign the server's certificate, in PEM. Switches TLS on.
    #[arg(long, global = true, default_value = "", hide_default_value = true, value_name = "FILE")]
    #[serde(rename = "ca_path")]
    ca: String,
    /// The client certificate, in PEM.
    #[arg(long, global = true, default_value = "", hide_default_value = true, value_name = "FILE")]
    #[serde(rename = "cert_path")]
    cert: String,
    /// The client certificate's private key, in PEM.
    #[arg(long, global = true, default_value = "", hide_default_value = true, value_name = "FILE")]
    #[serde(rename = "key_path")]
    key: String,
}

pub(super) struct Credentials {
    pub login: Option<Login>,
    pub tls: Option<Tls>,
}

pub(super) struct Login {
    pub user: String,
    pub password: String,
}

impl Credentials {
    /// The login and the TLS files each come whole from the first source that has any part of them.
    pub(super) fn find(mut flags: Source) -> Result<Self> {
        if !flags.user.is_empty() && flags.password.is_none() {
            ensure!(
                io::stdin().is_terminal(),
                "{NOT_FOUND}: there is no terminal to ask for a password; {HOW_TO_GIVE}"
            );
            flags.password = Some(rpassword::prompt_password("Enter password: ").context(NOT_FOUND)?);
        }
        let mut sources = vec![flags, Source::environment()];
        if !(sources.iter().any(Source::has_login) && sources.iter().any(Source::has_tls)) {
            let file = std::env::home_dir().map(|home| Source::file(&home.join(".ticdc/credentials")));
            sources.extend(file.transpose()?);
        }
        Ok(Self {
            login: sources.iter().find(|source| source.has_login()).map(Source::login).transpose()?,
            tls: sources.iter().find(|source| source.has_tls()).map(Source::tls).transpose()?,
        })
    }
}

impl Source {
    fn environment() -> Self {
        let [user, password, ca, cert, key] = ["USER", "PASSWORD", "CA_PATH", "CERT_PATH", "KEY_PATH"]
            .map(|name| std::env::var(format!("TICDC_{name}")).unwrap_or_default());
        Self { user, password: Some(password), ca, cert, key }
    }

    fn file(path: &Path) -> Result<Self> {
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        let text = match std::fs::read_to_string(path) {
            // A service account often has a home that it cannot enter.
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) && !path.exists() => {
                return Ok(Self::default());
            }
            text => text.with_context(|| format!("{NOT_FOUND}: cannot read {}", path.display()))?,
        };
        // The parser's own message could quote the password.
        toml::from_str(&text).map_err(|error| {
            let before = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(before).filter(|byte| *byte == b'\n').count() + 1;
            anyhow!(
                "{NOT_FOUND}: line {line} of {} must set ticdc_user, ticdc_password, ca_path, cert_path or key_path \
                 to a quoted string",
                path.display()
            )
        })
    }

    fn has_login(&self) -> bool {
        !self.user.is_empty() || self.password.as_ref().is_some_and(|password| !password.is_empty())
    }

    fn has_tls(&self) -> bool {
        [&self.ca, &self.cert, &self.key].iter().any(|path| !path.is_empty())
    }

    fn login(&self) -> Result<Login> {
        ensure!(!self.user.is_empty(), "{NOT_FOUND}: there is a password but no user; {HOW_TO_GIVE}");
        Ok(Login { user: self.user.clone(), password: self.password.clone().unwrap_or_default() })
    }

    fn tls(&self) -> Result<Tls> {
        ensure!(!self.ca.is_empty(), "a client certificate needs the authorities too: give --ca");
        match (self.cert.is_empty(), self.key.is_empty()) {
            (true, true) => Ok(Tls::new(&self.ca)),
            (false, false) => Ok(Tls::new(&self.ca).with_identity(&self.cert, &self.key)),
            _ => bail!("--cert and --key go together"),
        }
    }
}

pub(super) fn client_config(files: &Tls) -> Result<ClientConfig> {
    let (Pem { ca, identity }, mut roots) = (Pem::read(files)?, RootCertStore::empty());
    for authority in certificates(&ca, &files.ca)? {
        roots.add(authority).with_context(|| files.ca.display().to_string())?;
    }
    let config = tls_client()?.with_root_certificates(roots);
    let Some(((chain, secret), (certificate, key))) = identity.zip(files.identity.as_ref()) else {
        return Ok(config.with_no_client_auth());
    };
    // The parser's own error can quote a line.
    let secret = PrivateKeyDer::from_pem_slice(secret.as_bytes()).ok();
    let secret = secret.with_context(|| format!("{} holds no private key", key.display()))?;
    let mismatch = || format!("{} and {} cannot be used together", certificate.display(), key.display());
    config.with_client_auth_cert(certificates(&chain, certificate)?, secret).with_context(mismatch)
}

fn certificates(pem: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).with_context(|| format!("{} holds no certificate", path.display()))
}
