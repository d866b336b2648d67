//! Keeps secrets out of replies, and in place when a reply is sent back.

use serde_json::Value;
use tiderace_common::Entry;
use tiderace_sink::mask_uri;
use tiderace_sink::unstable::has_mask;

use super::error::{ApiError, Reply};
use crate::ChangefeedConfig;

const MASK: &str = "xxxxx";

/// `given`, with the secrets of `old` where it has their masks.
///
/// They are only put back for the same user and servers, so that nobody can have them sent elsewhere.
pub(super) fn unmask_uri(given: &str, old: &str) -> Reply<String> {
    let shown = mask_uri(old);
    if given == shown {
        return Ok(old.to_owned());
    }
    let [(mut origin, path, mut pairs), (shown_origin, _, shown_pairs), (old_origin, _, old_pairs)] =
        [given, &shown, old].map(split);
    if origin == shown_origin && endpoints(&pairs).eq(endpoints(&shown_pairs)) {
        origin = old_origin;
        for pair in &mut pairs {
            let known = shown_pairs.iter().zip(&old_pairs).find(|(shown, _)| *shown == pair);
            *pair = known.map_or(*pair, |(_, old)| old);
        }
    }
    let uri = if pairs.is_empty() { format!("{origin}{path}") } else { format!("{origin}{path}?{}", pairs.join("&")) };
    if has_mask(&uri) {
        return Err(ApiError::new(
            "ErrSinkURIInvalid",
            format_args!("sink_uri has {MASK} for a secret, which is kept only for the same user and servers"),
        ));
    }
    Ok(uri)
}

/// Whether `given` is Kafka's, with another scheme or list of brokers than `old`.
pub(super) fn has_new_brokers(given: &str, old: &str) -> bool {
    let (given, old) = (mask_uri(given), mask_uri(old));
    given.to_lowercase().starts_with("kafka") && split(&given).0 != split(&old).0
}

/// The scheme with the user and the hosts, the path, and the parameters.
fn split(uri: &str) -> (&str, &str, Vec<&str>) {
    let (head, pairs) =
        uri.split_once('?').map_or((uri, Vec::new()), |(head, query)| (head, query.split('&').collect()));
    let hosts_at = head.find("://").map_or(0, |at| at + 3);
    let (origin, path) = head.split_at(head[hosts_at..].find('/').map_or(head.len(), |at| hosts_at + at));
    (origin, path, pairs)
}

/// An object store's server is named by a parameter.
fn endpoints<'a>(pairs: &'a [&str]) -> impl Iterator<Item = &'a &'a str> {
    let is_endpoint = |(name, _): (std::borrow::Cow<'_, str>, _)| name.to_lowercase().contains("endpoint");
    pairs.iter().filter(move |pair| url::form_urlencoded::parse(pair.as_bytes()).any(is_endpoint))
}

/// An error that TiCDC has stored can quote the sink URI.
pub(in crate::server) fn scrub(message: &str, sink_uri: &str) -> String {
    if sink_uri.is_empty() { message.to_owned() } else { message.replace(sink_uri, &mask_uri(sink_uri)) }
}

/// A value of etcd's as it may be shown. Of an info that cannot be read, nothing is.
pub(super) fn mask_entry(entry: &Entry) -> String {
    if !entry.key.contains("/changefeed/info/") {
        return String::from_utf8_lossy(&entry.value).into_owned();
    }
    let Ok(Value::Object(mut info)) = serde_json::from_slice(&entry.value) else { return MASK.to_owned() };
    let uri = info.get("sink-uri").and_then(Value::as_str).unwrap_or_default().to_owned();
    for (key, value) in &mut info {
        match key.to_ascii_lowercase().as_str() {
            "sink-uri" => *value = value.as_str().map_or_else(|| MASK.to_owned(), mask_uri).into(),
            "config" => *value = ChangefeedConfig::from_stored(value).map_or(MASK.into(), |it| it.masked().to_stored()),
            // Old releases kept the schema registry's URL there.
            "opts" if !value.is_null() => *value = MASK.into(),
            "error" | "warning" => {
                if let Some(Value::String(message)) = value.get_mut("message") {
                    *message = scrub(message, &uri);
                }
            }
            _ => {}
        }
    }
    Value::Object(info).to_string()
}

#[cfg(test)]
mod tests {
    use tiderace_common::Revision;

    use super::*;

    #[test]
    fn secret_comes_back_only_for_the_same_servers() {
        let (mysql, kafka) = ("mysql://me:pw@db:3306/?worker-count=1", "kafka://a:1,b:2/t?sasl-password=pw&x=1");
        let s3 = "s3://b/p?secret-access-key=pw";
        for (given, old, expected) in [
            ("mysql://me:xxxxx@db:3306/?worker-count=1", mysql, Some(mysql)),
            ("mysql://me:xxxxx@db:3306/?worker-count=2", mysql, Some("mysql://me:pw@db:3306/?worker-count=2")),
            ("mysql://me:new@other/", mysql, Some("mysql://me:new@other/")),
            ("mysql://me:xxxxx@other:3306/", mysql, None),
            ("mysql://you:xxxxx@db:3306/", mysql, None),
            ("kafka://a:1,b:2/u?x=2&sasl-password=xxxxx", kafka, Some("kafka://a:1,b:2/u?x=2&sasl-password=pw")),
            ("kafka://c:1/t?sasl-password=xxxxx", kafka, None),
            ("mysql://xxxxx", mysql, None),
            ("s3://b/q?secret-access-key=xxxxx", s3, Some("s3://b/q?secret-access-key=pw")),
            ("s3://b/p?secret-access-key=xxxxx&%65ndpoint=http://other", s3, None),
        ] {
            assert_eq!(unmask_uri(given, old).ok().as_deref(), expected, "{given}");
        }
    }

    #[test]
    fn only_kafka_at_another_address_has_new_brokers() {
        let old = "kafka://a:1,b:2/t?protocol=avro";
        for (given, expected) in [("kafka://a:1,b:2/u", false), ("s3://b/p", false), (" KAFKA://c:1/t", true)] {
            assert_eq!(has_new_brokers(given, old), expected, "{given}");
        }
        assert!(has_new_brokers(old, "s3://b/p"));
    }

    #[test]
    fn stored_info_shows_no_secret_however_it_is_damaged() {
        for info in [
            r#"{"sink-uri":"mysql://a:hunter2@db/","error":{"message":"cannot open mysql://a:hunter2@db/"}}"#,
            r#"{"config":{"sink":{"kafka-config":{"sasl-password":"hunter2"}}},"opts":{"registry":"hunter2"}}"#,
            r#"{"config":{"memory-quota":"much","sink":{"kafka-config":{"sasl-password":"hunter2"}}}}"#,
            r#"{"Sink-URI":["hunter2"]}"#,
            r#"{"sink-uri":"mysql://a:hunter2@d"#,
        ] {
            let key = "/tidb/cdc/default/default/changefeed/info/a".to_owned();
            let entry = Entry::new(key, info.into(), Revision(1), Revision(1), None);
            assert!(!mask_entry(&entry).contains("hunter2"), "{}", mask_entry(&entry));
        }
    }
}
