//! How the brokers are reached: addresses, TLS, SASL and deadlines.

use std::time::Duration;

use tiderace_common::Result;

use super::client::{Address, Login, Mechanism, Tls};
use super::invalid;
use crate::settings::{KafkaSettings, Secret};
use crate::uri::{self, Params};

const DEFAULT_PORT: u16 = 9092;

/// It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Connection {
    /// Sorted.
    pub(super) brokers: Vec<Address>,
    pub(super) dial_timeout: Duration,
    pub(super) read_timeout: Duration,
    pub(super) write_timeout: Duration,
    pub(super) client_id: Option<String>,
    pub(super) tls: Option<Tls>,
    pub(super) login: Option<Login>,
}

impl Connection {
    pub(super) fn parse(brokers: &str, wants_tls: bool, params: &mut Params, file: &KafkaSettings) -> Result<Self> {
        let address =
            |(host, port): (String, Option<u16>)| Address { host: host.into(), port: port.unwrap_or(DEFAULT_PORT) };
        let mut brokers: Vec<_> = uri::parse_brokers(brokers)?.into_iter().map(address).collect();
        brokers.sort();
        let is_legal = |id: &str| id.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        let client_id = params.read(
            "kafka-client-id",
            file.kafka_client_id.as_ref(),
            "at most 32767 letters, digits, `.`, `_` and `-`",
            |id| (is_legal(id) && i16::try_from(id.len()).is_ok()).then(|| id.to_owned()),
        )?;
        Ok(Self {
            brokers,
            dial_timeout: params.duration("dial-timeout", &file.dial_timeout, 10)?,
            read_timeout: params.duration("read-timeout", &file.read_timeout, 10)?,
            write_timeout: params.duration("write-timeout", &file.write_timeout, 10)?,
            client_id,
            tls: tls(wants_tls, params, file)?,
            login: sasl(params, file)?,
        })
    }
}

fn tls(is_implied: bool, params: &mut Params, file: &KafkaSettings) -> Result<Option<Tls>> {
    let ca = params.path("ca", file.ca.as_ref())?;
    let (cert, key) = (params.path("cert", file.cert.as_ref())?, params.path("key", file.key.as_ref())?);
    let skips_checks = params.flag("insecure-skip-verify", file.insecure_skip_verify)? == Some(true);
    if cert.is_some() != key.is_some() {
        return Err(invalid("sink parameters cert and key must be given together"));
    }
    let has_files = ca.is_some() || cert.is_some();
    match params.flag("enable-tls", file.enable_tls)? {
        Some(false) if has_files => Err(invalid("ca, cert or key is given, but enable-tls is false")),
        Some(false) => Ok(None),
        None if !has_files && !is_implied => Ok(None),
        _ => Ok(Some(Tls { ca, identity: cert.zip(key), skips_checks })),
    }
}

fn sasl(params: &mut Params, file: &KafkaSettings) -> Result<Option<Login>> {
    let user = params.text("sasl-user", file.sasl_user.as_ref());
    let password = params.text("sasl-password", file.sasl_password.as_ref().map(Secret::expose));
    if user.iter().chain(&password).any(|text| text.contains('\0')) {
        return Err(invalid("sasl-user or sasl-password holds a NUL"));
    }
    let expected = "plain, scram-sha-256 or scram-sha-512";
    match (params.read("sasl-mechanism", file.sasl_mechanism.as_ref(), expected, Mechanism::named)?, user, password) {
        (Some(mechanism), Some(user), Some(password)) => Ok(Some(Login { mechanism, user, password })),
        (Some(_), ..) => Err(invalid("sasl-mechanism needs sasl-user and sasl-password")),
        (None, None, None) => Ok(None),
        (None, ..) => {
            tracing::warn!("sasl-user and sasl-password have no effect without sasl-mechanism");
            Ok(None)
        }
    }
}
