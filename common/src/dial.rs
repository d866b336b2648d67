//! Reading TLS files and URLs. It names no gRPC or TLS type, so that the core crates build without one.

use std::path::Path;

use crate::{Error, Result, Tls};

/// The text of a [`Tls`]'s files. It has no `Debug`, since it holds a private key.
pub struct Pem {
    /// The authorities' certificates.
    pub ca: String,
    /// The client's certificate and its key.
    pub identity: Option<(String, String)>,
}

impl Pem {
    /// Reads the files, and blocks meanwhile. An error names the one that is unusable.
    pub fn read(tls: &Tls) -> Result<Self> {
        let identity = tls.identity.as_ref().map(|(certificate, key)| -> Result<_> {
            let certificate = read_pem(certificate, "client certificate", "CERTIFICATE")?;
            Ok((certificate, read_pem(key, "client key", "PRIVATE KEY")?))
        });
        Ok(Self { ca: read_pem(&tls.ca, "CA certificate", "CERTIFICATE")?, identity: identity.transpose()? })
    }
}

/// Reads one file, which has to have a section whose label ends with `label`. An error calls the file `what`.
pub fn read_pem(path: &Path, what: &str, label: &str) -> Result<String> {
    if path.to_string_lossy().contains("-----") {
        // Not echoed: it may be a private key.
        return Err(Error::invalid(format_args!("{what}: expected the path of a file, and got PEM text")));
    }
    let bad = |why: String| Error::invalid(format_args!("{what} {}: {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| bad(error.to_string()))?;
    // The TLS library takes a file without any PEM section for an empty list.
    if !text.contains(&format!("{label}-----")) {
        return Err(bad(format!("holds no {label} in PEM form")));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads `host:port`, with or without the scheme that `has_tls` implies.
///
/// `parse` gets it with that scheme, and answers `None` unless the rest is a host and a port.
pub fn parse_url<T>(url: &str, has_tls: bool, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
    if url.contains(['@', '?']) {
        // Not echoed: it may hold a password.
        return Err(Error::invalid("a URL cannot hold a user, password or query"));
    }
    let wanted = if has_tls { "https" } else { "http" };
    let parsed = match url.split_once("://").unwrap_or((wanted, url)) {
        (scheme, address) if scheme == wanted => parse(&format!("{scheme}://{address}")).ok_or("expected host:port"),
        ("https", _) => Err("https needs a CA certificate, and none is set"),
        ("http", _) => Err("TLS is set up, so the scheme must be https"),
        _ => Err("the scheme must be http or https"),
    };
    parsed.map_err(|why| Error::invalid(format_args!("bad URL {url:?}: {why}")))
}

/// The innermost message. The outer layers of a transport error say only "transport error".
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
