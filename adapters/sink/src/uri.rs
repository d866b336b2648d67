//! Sink URIs, and keeping their secrets out of sight.

mod params;

use std::borrow::Cow;
use std::fmt::Display;

use tiderace_common::{Error, Result};
use url::Url;

pub(crate) use self::params::Params;

pub(crate) const INVALID: &str = "ErrSinkURIInvalid";
pub(crate) const MASK: &str = "xxxxx";
const BROKERS: &str = "brokers";

pub(crate) fn invalid(cause: impl Display) -> Error {
    Error::invalid(cause).with_code(INVALID)
}

/// Parses `text`. No error quotes it, since the password cannot be located in a malformed URI.
pub(crate) fn parse(text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| Error::invalid(format_args!("the sink URI is malformed: {error}")))?;
    // In `user:12/34@host` the password would pass for a port and a path, and be shown.
    let takes_no_user = ["kafka", "kafka+ssl", "s3", "gcs", "gs", "azblob", "azure", "file"].contains(&url.scheme());
    if takes_no_user && url.fragment().is_some() {
        return Err(Error::invalid("the sink URI is malformed: write `#` as %23"));
    }
    if url.scheme() != "file"
        && (if takes_no_user { url.path() } else { &url[url::Position::BeforePath..] }).contains('@')
    {
        return Err(Error::invalid(
            "the sink URI is malformed: write it as scheme://user:password@host:port/, and \
             percent-encode `/`, `?` and `#` in the password and `@` after the host",
        ));
    }
    Ok(url)
}

/// The scheme of `text` up to any `+`, in lower case. It need not be a valid URI.
pub(crate) fn family(text: &str) -> String {
    let scheme = text.trim().split_once("://").map_or("", |(scheme, _)| scheme);
    scheme.split('+').next().unwrap_or_default().to_ascii_lowercase()
}

/// A Kafka or Pulsar URI has a list of brokers where a URL has one host. Returns it with a stand-in for them, and the
/// list, which may hold a password unless [`parse_brokers`] accepts it.
pub(crate) fn split_brokers(text: &str) -> (String, Option<&str>) {
    let has_brokers = matches!(family(text).as_str(), "kafka" | "pulsar");
    let Some((scheme, rest)) = text.trim().split_once("://").filter(|_| has_brokers) else {
        return (text.to_owned(), None);
    };
    let (brokers, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    (format!("{scheme}://{BROKERS}{rest}"), Some(brokers))
}

/// Each broker's host, in lower case and without brackets, and its port if it has one.
pub(crate) fn parse_brokers(list: &str) -> Result<Vec<(String, Option<u16>)>> {
    let address = |broker: &str| {
        let is_bare = !broker.contains(['@', '\0']) && !broker.ends_with(':');
        let url = Url::parse(&format!("kafka://{broker}")).ok().filter(|_| is_bare)?;
        Some((url.host_str()?.trim_matches(['[', ']']).to_ascii_lowercase(), url.port()))
    };
    let addresses: Option<_> = list.split(',').map(address).collect();
    addresses.ok_or_else(|| invalid("the sink URI is malformed: write the brokers as host:port,host:port"))
}

/// Any sink URI as it may be shown, with `xxxxx` for its passwords, keys and tokens.
///
/// There need be no sink for its scheme. A malformed URI keeps only that, since its secrets could be anywhere.
pub fn mask_uri(uri: &str) -> String {
    let is_scheme = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    let Some((scheme, _)) = uri.trim().split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
        return if uri.is_empty() { String::new() } else { MASK.to_owned() };
    };
    let (uri, brokers) = split_brokers(uri);
    match (parse(&uri), brokers.map(parse_brokers).transpose()) {
        (Ok(url), Ok(_)) => masked(&url, brokers),
        _ => format!("{scheme}://{MASK}"),
    }
}

/// Whether `uri` has a mask where [`mask_uri`] puts one for a password or a parameter, or for a malformed URI.
pub fn has_mask(uri: &str) -> bool {
    let (head, query) = uri.split_once('?').unwrap_or((uri, ""));
    let is_masked = |pair: &str| pair.rsplit('=').next() == Some(MASK);
    head.contains(&format!(":{MASK}@"))
        || head.ends_with(&format!("//{MASK}"))
        || query.split(['&', '#']).any(is_masked)
}

/// The URI as it may be shown, with the `brokers` that were split off it.
pub(crate) fn masked(url: &Url, brokers: Option<&str>) -> String {
    let mut url = url.clone();
    if url.password().is_some() {
        // Fails only without a host, and then there is no password either.
        let _ = url.set_password(Some(MASK));
    }
    let mask = |pair: &str| match pair.split_once('=') {
        Some((name, value)) if hides(name, &decoded(value)) => format!("{name}={MASK}"),
        // This and the fragment may be the rest of a secret that holds `&` or `#`.
        None if !pair.is_empty() => MASK.to_owned(),
        _ => pair.to_owned(),
    };
    url.set_fragment(url.fragment().and(Some(MASK)));
    let query = url.query().map(|query| query.split('&').map(mask).collect::<Vec<_>>().join("&"));
    url.set_query(query.as_deref());
    brokers.map_or_else(|| url.to_string(), |brokers| url.as_str().replacen(BROKERS, brokers, 1))
}

/// Whether the value of the parameter `name` has to stay out of sight.
pub(crate) fn hides(name: &str, value: &str) -> bool {
    // After a mistyped separator, it holds the next parameter.
    is_secret(name) || is_content(value) || (value.contains('=') && is_secret(value))
}

/// The value of the parameter `name` as an error or a log may quote it.
pub(crate) fn shown<'a>(name: &str, value: &'a str) -> &'a str {
    if hides(name, value) { MASK } else { value }
}

/// Refuses a file's content in place of its path, before it can be stored with the changefeed or quoted.
#[cfg(any(feature = "mysql", feature = "storage"))]
pub(crate) fn check_path(name: &str, path: &str) -> Result<()> {
    match is_content(path) {
        true => Err(Error::invalid(format_args!("{name} must be the path of a file, not its content"))),
        false => Ok(()),
    }
}

/// Whether it is PEM or a JSON object, as it is or in base64, the form in which Kubernetes keeps them.
fn is_content(value: &str) -> bool {
    let is_encoded = value.len() >= 64 && ["LS0tLS", "eyJ", "ewo", "ew0K"].iter().any(|start| value.starts_with(start));
    value.contains("-----") || (value.contains('{') && value.contains('"')) || is_encoded
}

fn decoded(text: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy()
}

fn is_secret(name: &str) -> bool {
    let name = decoded(name).to_lowercase();
    let words = ["pass", "pwd", "secret", "token", "-key", "_key", "external-id", "external_id", "schema-registry"];
    name == "sig" || name.contains("signature") || words.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broker_has_a_host_and_perhaps_a_port() {
        let expected = [("k", Some(1)), ("k", None), ("::1", Some(2)), ("::1", None)];
        assert_eq!(parse_brokers("K:1,k,[::1]:2,[::1]").unwrap(), expected.map(|(host, port)| (host.to_owned(), port)));
        for bad in ["", ":1", "k:", "k:65536", "a,,b", "a, b", "::1", "me@k", "me:password"] {
            assert_eq!(parse_brokers(bad).unwrap_err().code(), Some(INVALID), "{bad}");
            assert_eq!(mask_uri(&format!("kafka://{bad}/t")), "kafka://xxxxx");
        }
    }
}
