//! Logging in to the downstream, and finding out what it is.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use mysql_async::{ClientIdentity, Conn, Opts, OptsBuilder, SslOpts};
use tiderace_common::{Error, Result};

use super::config::{MysqlConfig, Timeouts, Tls};
use super::failure::{Attempt, Failure, code};
use super::fence::Fence;
use super::identity;
use super::session::{SERVER_IDLE_LIMIT, Session};
use crate::{SinkContext, uri};

/// Not strict, so that every value that TiDB can hold is taken: ENUM 0, zero and invalid dates, an id of 0.
pub(super) const SQL_MODE: &str = "NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES";

/// The protocol's own limit on a request.
const LARGEST_PACKET: usize = 1 << 30;

/// The downstream, and how to open a session on it.
#[derive(Clone)]
pub(super) struct Server {
    opts: Opts,
    /// The statement that sets a new session's variables.
    setup: String,
    pub(super) timeouts: Timeouts,
    /// TiDB's major and minor version, or `None` for MySQL.
    pub(super) tidb: Option<(u32, u32)>,
    pub(super) max_packet: usize,
    multi_statement: bool,
    pub(super) is_upstream: bool,
    /// Once it is set, it admits every new session.
    pub(super) fence: Option<Arc<Fence>>,
}

/// What a server's sessions are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

impl Server {
    /// Logs in, in a single attempt, and asks the server about itself.
    pub(super) async fn probe(config: &MysqlConfig, context: &SinkContext, access: Access) -> Attempt<Self> {
        let opts = OptsBuilder::default()
            .ip_or_hostname(config.host.trim_matches(['[', ']']))
            .tcp_port(config.port)
            .user(Some(&config.user))
            .pass(Some(&config.password))
            .ssl_opts(config.tls.as_ref().map(ssl_opts).transpose()?)
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            // Given, the driver asks for neither. Requests are sized before they reach it.
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(0));
        let mut server = Self {
            opts: opts.clone().into(),
            setup: format!(
                "SET NAMES utf8mb4, sql_mode='{SQL_MODE}', time_zone='+00:00', \
                 foreign_key_checks=0, autocommit=1, wait_timeout={}",
                SERVER_IDLE_LIMIT.as_secs()
            ),
            timeouts: config.timeouts,
            tidb: None,
            max_packet: LARGEST_PACKET,
            multi_statement: config.multi_statement,
            is_upstream: false,
            fence: None,
        };
        let mut session = match (server.connect().await, base64_text(&config.password)) {
            (Err(denied), Some(decoded)) if denied.code() == Some(code::ACCESS_DENIED) => {
                server.opts = opts.pass(Some(decoded)).into();
                server.connect().await?
            }
            (session, _) => session?,
        };
        within(config.timeouts.connect, server.inspect(&mut session, config, context, access)).await?;
        if access == Access::Read {
            server.only_read();
        }
        session.close().await;
        Ok(server)
    }

    async fn inspect(
        &mut self,
        session: &mut Session,
        config: &MysqlConfig,
        context: &SinkContext,
        access: Access,
    ) -> Attempt<()> {
        self.tidb = match session.value("SELECT tidb_version()").await {
            Ok(version) => Some(release(&version.unwrap_or_default())),
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(_) => None,
        };
        if let Some(upstream) = context.upstream_id.filter(|_| self.tidb.is_some()) {
            self.is_upstream = identity::is_cluster(session, upstream).await?;
        }
        let max_packet = session.value("SELECT @@max_allowed_packet").await?;
        self.max_packet = max_packet.and_then(|bytes| bytes.parse().ok()).unwrap_or(4 << 20);

        let for_reading = [
            ("transaction_isolation", "'READ-COMMITTED'"),
            ("tx_isolation", "'READ-COMMITTED'"),
            ("tidb_enable_external_ts_read", "'OFF'"),
        ];
        // Some take privileges that a reader need not have.
        let for_writing = [
            // Otherwise the server would add defaults and keys that the upstream's tables lack.
            ("explicit_defaults_for_timestamp", "1"),
            ("sql_generate_invisible_primary_key", "0"),
            // TiDB lets a foreign key refer to any index.
            ("restrict_fk_on_non_standard_key", "0"),
            ("allow_auto_random_explicit_insert", "1"),
            ("tidb_txn_mode", &format!("'{}'", config.txn_mode)),
            ("tidb_placement_mode", "'ignore'"),
            // Marks our writes, so that a changefeed in BDR mode does not send them back. 0 is no mark.
            ("tidb_cdc_write_source", &context.source_id.max(1).to_string()),
        ];
        for (name, value) in for_reading.into_iter().chain(for_writing.into_iter().filter(|_| access == Access::Write))
        {
            match session.run(format!("SET {name}={value}")).await {
                Ok(()) => self.setup.push_str(&format!(", {name}={value}")),
                Err(failure) if failure.is_transient() => return Err(failure),
                Err(failure) if failure.code() == Some(code::UNKNOWN_VARIABLE) => {}
                Err(failure) if name == "tidb_cdc_write_source" => return Err(failure),
                Err(failure) => tracing::warn!(name, %failure, "cannot set a session variable"),
            }
        }
        Ok(())
    }

    /// Has MySQL refuse any write of the sessions that are opened from now on. TiDB has no such setting.
    fn only_read(&mut self) {
        if self.tidb.is_none() {
            // A long result is fetched at the pace at which it is sorted.
            self.setup.push_str(", transaction_read_only=1, net_write_timeout=3600");
        }
        self.setup.push_str(", sql_select_limit=18446744073709551615, max_execution_time=0");
    }

    pub(super) async fn connect(&self) -> Attempt<Session> {
        within(self.timeouts.connect, async {
            let conn = Conn::new(self.opts.clone()).await?;
            let mut session = Session::new(conn, self.timeouts.read, self.multi_statement);
            session.run(&self.setup).await?;
            if let Some(fence) = &self.fence {
                session.pass = Some(fence.admit(&mut session).await?);
            }
            Ok(session)
        })
        .await
    }
}

/// Gives `request` a deadline.
pub(super) async fn within<T>(limit: Duration, request: impl Future<Output = Attempt<T>>) -> Attempt<T> {
    let late = |_| Err(Failure::Lost(format!("no answer within {limit:?}")));
    tokio::time::timeout(limit, request).await.unwrap_or_else(late)
}

fn ssl_opts(tls: &Tls) -> Result<SslOpts> {
    let read = |name: &str, path: &str| {
        let shown = uri::shown(name, path);
        std::fs::read(path).map_err(|error| Error::invalid(format_args!("cannot read {name} {shown}: {error}")))
    };
    let mut opts = SslOpts::default();
    if let Some(ca) = &tls.ca {
        opts = opts.with_root_certs(vec![read("ssl-ca", ca)?.into()]).with_disable_built_in_roots(true);
    }
    if let Some((cert, key)) = &tls.cert_and_key {
        let (cert, key) = (read("ssl-cert", cert)?, read("ssl-key", key)?);
        opts = opts.with_client_identity(Some(ClientIdentity::new(cert.into(), key.into())));
    }
    Ok(opts)
}

/// TiCDC lets a password be given in base64.
fn base64_text(password: &str) -> Option<String> {
    let bytes = base64::engine::general_purpose::STANDARD.decode(password).ok()?;
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
}

/// Reads `Release Version: v8.5.1`. A build without a version number counts as the newest.
fn release(description: &str) -> (u32, u32) {
    let parse = || {
        let mut numbers = description.split_once("Release Version: v")?.1.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    };
    parse().unwrap_or((u32::MAX, 0))
}
