//! How the brokers are reached: addresses, TLS, SASL and deadlines.

use std::time::Duration;

use rdkafka::ClientConfig;
use tiderace_common::{ChangefeedId, Result};

use super::invalid;
use crate::settings::{KafkaSettings, Secret};
use crate::uri::Params;

/// librdkafka's bounds on its two deadlines.
const CONNECT_LIMITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3600));
const REQUEST_LIMITS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(300));

/// It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Connection {
    /// Sorted.
    pub(super) brokers: Vec<String>,
    pub(super) dial_timeout: Duration,
    pub(super) read_timeout: Duration,
    write_timeout: Duration,
    client_id: Option<String>,
    security: Vec<(&'static str, String)>,
}

impl Connection {
    pub(super) fn parse(brokers: &str, wants_tls: bool, params: &mut Params, file: &KafkaSettings) -> Result<Self> {
        let mut brokers: Vec<_> = brokers.split(',').map(str::to_ascii_lowercase).collect();
        brokers.sort();
        let is_legal = |id: &str| id.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        let client_id = params.read(
            "kafka-client-id",
            file.kafka_client_id.as_ref(),
            "made of letters, digits, `.`, `_` and `-`",
            |id| is_legal(id).then(|| id.to_owned()),
        )?;
        let (tls, sasl) = (tls(wants_tls, params, file)?, sasl(params, file)?);
        let protocol = match (&tls, &sasl) {
            (None, None) => "plaintext",
            (Some(_), None) => "ssl",
            (None, Some(_)) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut security = vec![("security.protocol", protocol.to_owned())];
        security.extend(tls.into_iter().chain(sasl).flatten());
        if let Some((name, _)) = security.iter().find(|(_, value)| value.contains('\0')) {
            return Err(invalid(format_args!("the value for {name} holds a NUL")));
        }
        Ok(Self {
            brokers,
            dial_timeout: params.duration("dial-timeout", &file.dial_timeout, 10)?,
            read_timeout: params.duration("read-timeout", &file.read_timeout, 10)?,
            write_timeout: params.duration("write-timeout", &file.write_timeout, 10)?,
            client_id,
            security,
        })
    }

    /// What the producers and the admin client share.
    pub(super) fn client_config(&self, changefeed: &ChangefeedId) -> ClientConfig {
        let millis = |time: Duration, (least, most)| time.clamp(least, most).as_millis().to_string();
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.brokers.join(","))
            .set("client.id", self.client_id.clone().unwrap_or_else(|| format!("TiCDC_producer_default_{changefeed}")))
            .set("socket.connection.setup.timeout.ms", millis(self.dial_timeout, CONNECT_LIMITS))
            .set("socket.timeout.ms", millis(self.read_timeout + self.write_timeout, REQUEST_LIMITS))
            .set("reconnect.backoff.max.ms", "1000")
            // A topic that the broker made would have the broker's partitions and replicas, not the configured ones.
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false");
        for (name, value) in &self.security {
            config.set(*name, value);
        }
        config
    }
}

type Properties = Vec<(&'static str, String)>;

fn tls(is_implied: bool, params: &mut Params, file: &KafkaSettings) -> Result<Option<Properties>> {
    let ca = params.text("ca", file.ca.as_ref());
    let (cert, key) = (params.text("cert", file.cert.as_ref()), params.text("key", file.key.as_ref()));
    let skips_checks = params.flag("insecure-skip-verify", file.insecure_skip_verify)? == Some(true);
    if cert.is_some() != key.is_some() {
        return Err(invalid("sink parameters cert and key must be given together"));
    }
    let has_files = ca.is_some() || cert.is_some();
    match params.flag("enable-tls", file.enable_tls)? {
        Some(false) if has_files => return Err(invalid("ca, cert or key is given, but enable-tls is false")),
        Some(false) => return Ok(None),
        None if !has_files && !is_implied => return Ok(None),
        _ => {}
    }
    // The OpenSSL that is built in does not know where this system keeps its roots.
    let mut properties = vec![("ssl.ca.location", ca.unwrap_or_else(|| "probe".to_owned()))];
    if let Some((cert, key)) = cert.zip(key) {
        properties.extend([("ssl.certificate.location", cert), ("ssl.key.location", key)]);
    }
    if skips_checks {
        properties.push(("enable.ssl.certificate.verification", "false".to_owned()));
        properties.push(("ssl.endpoint.identification.algorithm", "none".to_owned()));
    }
    Ok(Some(properties))
}

fn sasl(params: &mut Params, file: &KafkaSettings) -> Result<Option<Properties>> {
    let user = params.text("sasl-user", file.sasl_user.as_ref());
    let password = params.text("sasl-password", file.sasl_password.as_ref().map(Secret::expose));
    let known = |name: &str| {
        ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].into_iter().find(|known| known.eq_ignore_ascii_case(name))
    };
    let expected = "plain, scram-sha-256 or scram-sha-512";
    match (params.read("sasl-mechanism", file.sasl_mechanism.as_ref(), expected, known)?, user, password) {
        (Some(mechanism), Some(user), Some(password)) => Ok(Some(vec![
            ("sasl.mechanism", mechanism.to_owned()),
            ("sasl.username", user),
            ("sasl.password", password),
        ])),
        (Some(_), ..) => Err(invalid("sasl-mechanism needs sasl-user and sasl-password")),
        (None, None, None) => Ok(None),
        (None, ..) => {
            tracing::warn!("sasl-user and sasl-password have no effect without sasl-mechanism");
            Ok(None)
        }
    }
}
