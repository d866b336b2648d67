//! The parameters of a MySQL sink.

use std::time::Duration;

use jiff::tz::TimeZone;
use percent_encoding::percent_decode_str;
use tiderace_common::{Atomicity, Error, Result};
use url::Url;

use crate::SinkSettings;
use crate::uri::{self, Params};

const UNSET: Option<&str> = None;

/// Has no `Debug`, because it holds the password.
#[derive(Clone)]
pub(crate) struct MysqlConfig {
    /// In brackets if it is an IPv6 address.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) password: String,
    pub(super) tls: Option<Tls>,
    pub(super) timeouts: Timeouts,
    /// The default depends on the kind of server.
    pub(super) workers: Option<usize>,
    pub(super) max_txn_rows: usize,
    pub(super) txn_mode: &'static str,
    pub(super) time_zone: Option<TimeZone>,
    pub(super) atomicity: Atomicity,
    pub(super) safe_mode: bool,
    pub(super) multi_row: bool,
    pub(super) multi_statement: bool,
    pub(super) row_constructors: bool,
    pub(super) has_vector_type: bool,
    pub(super) ledger: bool,
    pub(super) dry_run: bool,
}

/// Paths of PEM files.
#[derive(Clone)]
pub(super) struct Tls {
    pub(super) ca: Option<String>,
    pub(super) cert_and_key: Option<(String, String)>,
}

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub(super) connect: Duration,
    pub(super) read: Duration,
    pub(super) write: Duration,
    pub(super) async_ddl: Duration,
}

impl MysqlConfig {
    pub(crate) fn parse(url: &Url, params: &mut Params, settings: &SinkSettings, atomicity: Atomicity) -> Result<Self> {
        let file = &settings.mysql_config;
        if params.text("protocol", settings.protocol.as_ref()).is_some() {
            return Err(uri::invalid("a MySQL sink takes no protocol"));
        }
        let host = url.host_str().filter(|host| !host.is_empty());
        let host = host.ok_or_else(|| Error::invalid("the sink URI names no host"))?;

        // Accepted so that TiCDC's configurations work. They tune statements that this sink does not write.
        params.count("max-multi-update-row", file.max_multi_update_row, 1, 256)?;
        params.count("max-multi-update-row-size", file.max_multi_update_row_size, 0, 8192)?;
        params.flag("cache-prep-stmts", file.enable_cache_prepared_statement)?;

        let txn_mode =
            params.read("tidb-txn-mode", file.tidb_txn_mode.as_ref(), "optimistic or pessimistic", |value| {
                ["optimistic", "pessimistic"].into_iter().find(|m| m.eq_ignore_ascii_case(value))
            })?;
        let time_zone = params.read("time-zone", file.time_zone.as_ref(), "a known time zone", |name| {
            TimeZone::get(name.trim_matches('"')).ok()
        })?;
        Ok(Self {
            host: host.to_ascii_lowercase(),
            port: url.port().unwrap_or(4000),
            user: if url.username().is_empty() { "root".into() } else { decode(url.username())? },
            password: decode(url.password().unwrap_or_default())?,
            tls: tls(url, params, settings)?,
            timeouts: Timeouts {
                connect: params.duration("timeout", &file.timeout, 5)?,
                read: params.duration("read-timeout", &file.read_timeout, 120)?,
                write: params.duration("write-timeout", &file.write_timeout, 120)?,
                async_ddl: params.duration("async-ddl-timeout", &file.async_ddl_timeout, 120)?,
            },
            workers: params.count("worker-count", file.worker_count, 1, 1024)?,
            max_txn_rows: params.count("max-txn-row", file.max_txn_row, 1, 2048)?.unwrap_or(1024),
            txn_mode: txn_mode.unwrap_or("optimistic"),
            time_zone,
            atomicity,
            safe_mode: params.flag("safe-mode", settings.safe_mode)?.unwrap_or(false),
            multi_row: params.flag("batch-dml-enable", file.enable_batch_dml)?.unwrap_or(true),
            multi_statement: params.flag("multi-stmt-enable", file.enable_multi_statement)?.unwrap_or(true),
            row_constructors: params.text("where-clause", UNSET).is_none_or(|form| form == "v2"),
            has_vector_type: params.flag("has-vector-type", None)?.unwrap_or(false),
            ledger: params.flag("enable-ddl-ts", None)?.unwrap_or(true),
            dry_run: params.flag("dry-run", None)?.unwrap_or(false),
        })
    }

    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

fn decode(credential: &str) -> Result<String> {
    let text = percent_decode_str(credential).decode_utf8();
    text.map(Into::into).map_err(|_| Error::invalid("the sink URI's user or password is not UTF-8"))
}

fn tls(url: &Url, params: &mut Params, settings: &SinkSettings) -> Result<Option<Tls>> {
    let file = &settings.mysql_config;
    let ca = params.path("ssl-ca", file.ssl_ca.as_ref())?;
    let cert = params.path("ssl-cert", file.ssl_cert.as_ref())?;
    let key = params.path("ssl-key", file.ssl_key.as_ref())?;
    if cert.is_some() != key.is_some() {
        return Err(Error::invalid("sink parameters ssl-cert and ssl-key must be given together"));
    }
    let wanted = ca.is_some() || cert.is_some() || url.scheme().ends_with("+ssl");
    Ok(wanted.then(|| Tls { ca, cert_and_key: cert.zip(key) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_decoded_clamped_and_laid_over_the_file() {
        let url = "mysql+ssl://a%40b:p%2Fw@db/?worker-count=5000&read-timeout=1m30s&timeout=1.5s";
        let url = Url::parse(url).unwrap();
        let settings: SinkSettings =
            serde_json::from_str(r#"{"safe-mode": true, "mysql-config": {"worker-count": 2, "max-txn-row": 7}}"#)
                .unwrap();
        let config = MysqlConfig::parse(&url, &mut Params::new(&url), &settings, Atomicity::None).unwrap();
        assert_eq!((config.user.as_str(), config.password.as_str()), ("a@b", "p/w"));
        assert_eq!((config.workers, config.max_txn_rows), (Some(1024), 7));
        assert_eq!(config.timeouts.read, Duration::from_secs(90));
        assert_eq!(config.timeouts.connect, Duration::from_millis(1500));
        assert!(config.safe_mode && config.tls.is_some());
    }
}
