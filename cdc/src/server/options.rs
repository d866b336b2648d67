//! What a server is started with, and the rules that its settings have to meet.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use tiderace_common::{ChangefeedId, Error, Result, Tls, Ts};

use super::LogOptions;

const RESERVED_CLUSTER_IDS: [&str; 6] = ["owner", "capture", "task", "changefeed", "job", "meta"];

/// The settings of a [`Server`](super::Server). Start from the default or from [a file](Self::load), and set the
/// fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerOptions {
    /// Where it listens, as `host:port`. No host means every interface, and port 0 any free port.
    pub addr: String,
    /// Where the other nodes reach it. The default is `addr`.
    pub advertise_addr: Option<String>,
    /// PD's client URLs.
    pub pd_urls: Vec<String>,
    /// The nodes that have the same one share their changefeeds.
    pub cluster_id: String,
    /// Holds changes that wait for a sink. Locked while the server lives. The default is a temporary directory.
    pub data_dir: Option<PathBuf>,
    /// How long a checkpoint may hold the upstream's GC.
    pub gc_ttl: Duration,
    /// How long the node keeps its work without being heard from.
    pub lease: Duration,
    /// The zone in which encoders write TIMESTAMP values.
    pub time_zone: TimeZone,
    /// The bytes of rows that may be buffered in memory. The default is given by `memory_fraction`.
    pub memory_budget: Option<usize>,
    /// The part of what the cgroup or the machine allows that is the default budget.
    pub memory_fraction: f64,
    /// Who is admitted.
    pub security: Security,
    /// For the program's log, which the server does not set up.
    pub log: LogOptions,
    /// The commit ts of DDL that no changefeed writes.
    pub(super) ignored_ddls: Vec<Ts>,
    /// About the file's keys, to be logged once there is a log.
    pub(super) notices: Vec<String>,
    /// Whether a request has to name a loopback address, or `localhost`, as its host.
    pub(super) is_for_loopback: bool,
}

/// TLS and user authentication. The default has neither.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Security {
    /// The authorities that sign the certificates of PD, TiKV, the nodes and their clients, in PEM.
    pub ca: Option<PathBuf>,
    /// The node's certificate, as a server and as a client. TLS takes all three files.
    pub cert: Option<PathBuf>,
    /// Its private key.
    pub key: Option<PathBuf>,
    /// Whether every client needs a certificate.
    pub mtls: bool,
    /// If there is any, every client needs a certificate with one of these, or with the node's own.
    pub allowed_common_names: Vec<String>,
    /// Whether the guarded routes need one of `allowed_users`, with a password that an upstream TiDB accepts.
    pub user_required: bool,
    /// See `user_required`.
    pub allowed_users: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct TlsFiles {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            addr: "127.0.0.1:8300".into(),
            advertise_addr: None,
            pd_urls: vec!["http://127.0.0.1:2379".into()],
            cluster_id: "default".into(),
            data_dir: None,
            gc_ttl: Duration::from_secs(24 * 3600),
            lease: Duration::from_secs(10),
            time_zone: TimeZone::system(),
            memory_budget: None,
            memory_fraction: 0.75,
            security: Security::default(),
            log: LogOptions::default(),
            ignored_ddls: Vec::new(),
            notices: Vec::new(),
            is_for_loopback: false,
        }
    }
}

/// Reads a zone's name, such as `Asia/Shanghai`. `System`, `Local` and nothing mean the machine's.
pub fn parse_time_zone(name: &str) -> Result<TimeZone> {
    if ["", "system", "local"].iter().any(|own| name.eq_ignore_ascii_case(own)) {
        return Ok(TimeZone::system());
    }
    TimeZone::get(name).map_err(|_| Error::invalid(format_args!("{name:?} is not a time zone such as Asia/Shanghai")))
}

impl ServerOptions {
    pub(super) fn check(&self) -> Result<()> {
        let (id, security, has_tls) = (self.cluster_id.as_str(), &self.security, self.security.files().is_some());
        require(
            id.parse::<ChangefeedId>().is_ok() && !RESERVED_CLUSTER_IDS.contains(&id),
            format_args!(
                "cluster-id {id:?} must be at most 128 letters and digits, in groups joined by `-`, and none of {}",
                RESERVED_CLUSTER_IDS.join(", ")
            ),
        )?;
        split_address("addr", &self.addr)?;
        let (host, _) = self.advertised()?;
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        require(
            !host.is_empty() && !ip.is_ok_and(|ip| ip.is_unspecified()),
            format_args!("advertise-addr must name a host that the other nodes can reach, which {host:?} is not"),
        )?;
        require(self.gc_ttl.as_secs() > 0, "gc-ttl must be at least one second")?;
        require(
            (1..=86_400).contains(&self.lease.as_secs()),
            "capture-session-ttl must be between a second and a day",
        )?;
        let fraction = self.memory_fraction;
        require(fraction > 0.0 && fraction <= 1.0, "memory-limit-percentage must be above 0 and at most 1")?;
        require(
            !security.user_required || !security.allowed_users.is_empty(),
            "client-allowed-user should not be empty when client-user-required is true",
        )?;
        require(
            has_tls || [&security.ca, &security.cert, &security.key].iter().all(|file| file.is_none()),
            "TLS takes all of --ca, --cert and --key",
        )?;
        require(!self.pd_urls.is_empty(), "--pd is empty")?;
        let (wrong, why) = if has_tls { ("http://", "TLS is on") } else { ("https://", "TLS is off") };
        require(
            !self.pd_urls.iter().any(|url| url.trim().to_ascii_lowercase().starts_with(wrong)),
            format_args!("--pd has a URL with {wrong}, though {why}; --ca, --cert and --key switch it on"),
        )
    }

    pub(super) fn advertised(&self) -> Result<(&str, u16)> {
        split_address("advertise-addr", self.advertise_addr.as_ref().unwrap_or(&self.addr))
    }

    pub(super) fn log_notices(&self) {
        self.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
        let security = &self.security;
        if security.files().is_none() && (security.mtls || !security.allowed_common_names.is_empty()) {
            tracing::warn!("mtls and cert-allowed-cn have no effect without --ca, --cert and --key");
        }
        if security.files().is_none() && security.user_required {
            tracing::warn!("client-user-required is on without TLS, so passwords cross the network in the clear");
        }
    }
}

impl Security {
    pub(super) fn files(&self) -> Option<TlsFiles> {
        Some(TlsFiles { ca: self.ca.clone()?, cert: self.cert.clone()?, key: self.key.clone()? })
    }

    /// For the node as a client of PD, TiKV and the other nodes.
    pub(super) fn tls(&self) -> Option<Tls> {
        self.files().map(|files| Tls::new(files.ca).with_identity(files.cert, files.key))
    }
}

pub(super) fn split_address<'a>(name: &str, address: &'a str) -> Result<(&'a str, u16)> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let parts = parts.filter(|(host, _)| !host.contains(['/', '@', '?', '#', ' ']));
    parts.ok_or_else(|| invalid(format_args!("{name} {address:?} must be a host and a port, as in 127.0.0.1:8300")))
}

fn require(holds: bool, rule: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(rule)) }
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("[CDC:ErrInvalidServerOption]{cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(edit: impl FnOnce(&mut ServerOptions)) -> Result<()> {
        let mut options = ServerOptions::default();
        edit(&mut options);
        options.check()
    }

    #[test]
    fn each_rule_is_named() {
        type Edit = fn(&mut ServerOptions);
        let cases: [(Edit, &str); 14] = [
            (|it| it.cluster_id = "owner".into(), "cluster-id"),
            (|it| it.cluster_id = "a--b".into(), "cluster-id"),
            (|it| it.cluster_id = "a".repeat(129), "cluster-id"),
            (|it| it.addr = "127.0.0.1".into(), "a host and a port"),
            (|it| it.addr = "0.0.0.0:8300".into(), "advertise-addr"),
            (|it| it.addr = ":8300".into(), "advertise-addr"),
            (|it| it.advertise_addr = Some("[::]:8300".into()), "advertise-addr"),
            (|it| it.advertise_addr = Some("http://a:8300".into()), "a host and a port"),
            (|it| it.gc_ttl = Duration::ZERO, "gc-ttl"),
            (|it| it.lease = Duration::MAX, "capture-session-ttl"),
            (|it| it.memory_fraction = f64::NAN, "memory-limit-percentage"),
            (|it| it.security.user_required = true, "client-allowed-user"),
            (|it| it.security.ca = Some("ca.pem".into()), "all of --ca"),
            (|it| it.pd_urls = vec!["https://pd:2379".into()], "TLS is off"),
        ];
        for (edit, named) in cases {
            let error = checked(edit).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
        checked(|it| (it.addr, it.advertise_addr) = ("0.0.0.0:8301".into(), Some("[::1]:8301".into()))).unwrap();
    }
}
