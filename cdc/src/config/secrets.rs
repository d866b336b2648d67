//! The keys that hold secrets, and their masks.

use serde_json::Value;
use tiderace_common::{Error, Result};
use tiderace_sink::settings::Secret;
use tiderace_sink::unstable::has_mask;

use super::forms::{get, get_mut};

const MASK: &str = "******";

#[derive(Clone, Copy)]
enum Kind {
    Whole,
    /// Masked whole. It is sent to the brokers that the sink URI names.
    Login,
    /// Only its password and its secret parameters are masked.
    Uri,
    /// The path of a private key, for which the key itself may have been given.
    KeyFile,
}

const SECRETS: [(&str, Kind); 15] = [
    ("consistent.storage", Kind::Uri),
    ("sink.schema-registry", Kind::Uri),
    ("sink.mysql-config.ssl-key", Kind::KeyFile),
    ("sink.kafka-config.key", Kind::Whole),
    ("sink.kafka-config.sasl-password", Kind::Login),
    ("sink.kafka-config.sasl-gssapi-password", Kind::Whole),
    ("sink.kafka-config.sasl-oauth-client-secret", Kind::Whole),
    ("sink.kafka-config.sasl-oauth-token-url", Kind::Uri),
    ("sink.kafka-config.large-message-handle.claim-check-storage-uri", Kind::Uri),
    ("sink.kafka-config.glue-schema-registry-config.access-key", Kind::Whole),
    ("sink.kafka-config.glue-schema-registry-config.secret-access-key", Kind::Whole),
    ("sink.kafka-config.glue-schema-registry-config.token", Kind::Whole),
    ("sink.pulsar-config.authentication-token", Kind::Whole),
    ("sink.pulsar-config.basic-password", Kind::Whole),
    ("sink.pulsar-config.oauth2.oauth2-private-key", Kind::Whole),
];

impl Kind {
    fn mask(self, secret: &Value) -> Value {
        match (self, secret.as_str()) {
            (Self::Uri, Some(uri)) => Secret::from(uri.to_owned()).masked_uri().into(),
            (Self::KeyFile, Some(path)) if !path.contains("-----") => path.into(),
            _ => MASK.into(),
        }
    }

    fn has_mask(self, value: &Value) -> bool {
        match (self, value.as_str()) {
            (Self::Uri, Some(uri)) => has_mask(uri),
            _ => is_mask(value),
        }
    }
}

pub(super) fn is_mask(value: &Value) -> bool {
    value == MASK
}

pub(super) fn mask(tree: &mut Value) {
    for (path, kind) in SECRETS {
        if let Some(secret) = get_mut(tree, path) {
            *secret = kind.mask(secret);
        }
    }
}

/// Fails where a secret would go to another server than before: in a URI that was edited, or as a login.
pub(super) fn unmask(tree: &mut Value, old: &Value, has_new_brokers: bool) -> Result<()> {
    for (path, kind) in SECRETS {
        let is_diverted = matches!(kind, Kind::Login) && has_new_brokers;
        match (get_mut(tree, path), get(old, path)) {
            (Some(shown), Some(secret)) if *shown == kind.mask(secret) && (!is_diverted || is_mask(secret)) => {
                *shown = secret.clone();
            }
            // TiCDC masks even a secret that is not set.
            (Some(shown), None) if is_mask(shown) => *shown = Value::Null,
            (Some(shown), _) if kind.has_mask(shown) => {
                return Err(Error::invalid(format_args!(
                    "the secret of {path} is kept only while it goes to the same place: give it again, or unset it \
                     with an empty string. A request to the API has to send the rest of the config with it"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}
