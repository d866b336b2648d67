//! `cdc server`.

use std::path::PathBuf;
use std::time::Duration;

use tiderace::unstable::{Server, ServerOptions, parse_time_zone};
use tokio_util::sync::CancellationToken;

use crate::flags::{Switch, gc_ttl, memory_budget};

/// A flag overrides the file's key, even if it is empty: TiDB Operator passes `--log-file=`.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// PD's client URLs, separated by commas [default: http://127.0.0.1:2379]
    #[arg(long, value_delimiter = ',', value_name = "URL")]
    pd: Vec<String>,
    /// Where to listen, for the API, the metrics and the other nodes [default: 127.0.0.1:8300]
    #[arg(long, value_name = "HOST:PORT")]
    addr: Option<String>,
    /// Where the other nodes reach this one [default: --addr]
    #[arg(long, value_name = "HOST:PORT")]
    advertise_addr: Option<String>,
    /// The nodes that have the same one share their changefeeds [default: default]
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,
    /// A server file in TiCDC's format. Flags override it.
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
    /// Holds changes that wait for a sink [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where to log [default: stderr]
    #[arg(long, value_name = "FILE")]
    log_file: Option<String>,
    /// How long a checkpoint may hold the upstream's GC: seconds, or a duration [default: 24h]
    #[arg(long, value_parser = gc_ttl, value_name = "DURATION")]
    gc_ttl: Option<Duration>,
    /// The time zone of TIMESTAMP values in encoded messages [default: System]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// The memory for buffered rows, in MiB [default: memory-limit-percentage of the cgroup's or the machine's]
    #[arg(long, value_parser = memory_budget(), value_name = "MIB")]
    memory_budget: Option<usize>,
    /// The authorities that sign the certificates of PD, TiKV, the nodes and their clients, in PEM.
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// This node's certificate, in PEM. With --ca and --key it switches TLS on.
    #[arg(long, value_name = "FILE")]
    cert: Option<String>,
    /// The certificate's private key, in PEM.
    #[arg(long, value_name = "FILE")]
    key: Option<String>,
    /// Admit only clients whose certificates have these common names, separated by commas.
    #[arg(long, value_name = "NAMES")]
    cert_allowed_cn: Option<String>,
    /// Accepted for TiCDC's scripts: there is only the new architecture.
    #[arg(long = "newarch", short = 'x', optional_switch())]
    _newarch: Option<bool>,
}

impl Args {
    pub(crate) fn options(self, log_level: Option<tracing::Level>) -> anyhow::Result<ServerOptions> {
        let path = |text: String| (!text.is_empty()).then(|| PathBuf::from(text));
        let mut options =
            self.config.and_then(path).map(|file| ServerOptions::load(&file)).transpose()?.unwrap_or_default();
        if !self.pd.is_empty() {
            options.pd_urls = self.pd.iter().map(|url| url.trim().to_owned()).filter(|url| !url.is_empty()).collect();
        }
        set(&mut options.addr, self.addr);
        set(&mut options.advertise_addr, self.advertise_addr.map(|text| (!text.is_empty()).then_some(text)));
        set(&mut options.cluster_id, self.cluster_id);
        set(&mut options.data_dir, self.data_dir.map(path));
        set(&mut options.log.file, self.log_file.map(path));
        set(&mut options.gc_ttl, self.gc_ttl);
        set(&mut options.time_zone, self.tz.as_deref().map(parse_time_zone).transpose()?);
        options.memory_budget = self.memory_budget;
        let security = &mut options.security;
        set(&mut security.ca, self.ca.map(path));
        set(&mut security.cert, self.cert.map(path));
        set(&mut security.key, self.key.map(path));
        let names = |list: String| list.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
        set(&mut security.allowed_common_names, self.cert_allowed_cn.map(names));
        log_level.inspect(|level| options.log.control.set_level(*level));
        Ok(options)
    }
}

pub(crate) async fn run(options: ServerOptions, stop: CancellationToken) -> anyhow::Result<()> {
    let (control, has_file) = (options.log.control.clone(), options.log.file.is_some());
    crate::log::install(&options.log)?;
    let served = async {
        let server = Server::bind(options).await?;
        #[cfg(target_os = "linux")]
        crate::allocator::fit_pages_to(server.span_counter());
        server.run(stop.cancelled()).await
    };
    let Err(error) = served.await else {
        tracing::info!("stopped");
        return Ok(());
    };
    if has_file {
        tracing::error!("{error}");
    }
    anyhow::bail!("{}", control.redaction().apply(&error.to_string()))
}

fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(flag) = flag {
        *setting = flag;
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn options(flags: &str) -> ServerOptions {
        let cli = crate::Cli::try_parse_from(["cdc", "server"].into_iter().chain(flags.split(' '))).unwrap();
        let crate::Command::Server(args) = cli.command else { panic!("another command") };
        args.options(cli.log_level).unwrap()
    }

    #[test]
    fn flags_as_deployment_tools_pass_them_override_the_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "gc-ttl = 5\nlog-file = 'a.log'\nlog-level = 'debug'\ncluster-id = 'kept'").unwrap();
        let operator = "--addr=0.0.0.0:8301 --advertise-addr=cdc-0.peer.ns.svc:8301 --gc-ttl=86400 --log-file= \
                        --log-level=warning --pd=http://a:2379,http://b:2379 --data-dir= --tz=UTC --newarch=true";
        let given = options(&format!("{operator} --config={}", file.path().display()));
        assert_eq!((given.gc_ttl.as_secs(), given.cluster_id.as_str(), given.pd_urls.len()), (86400, "kept", 2));
        assert_eq!((given.log.file, given.data_dir, given.log.control.level()), (None, None, tracing::Level::WARN));

        let from_file = options(&format!("-x --config {}", file.path().display()));
        assert_eq!((from_file.gc_ttl.as_secs(), from_file.log.control.level()), (5, tracing::Level::DEBUG));
        assert_eq!(options("--newarch --gc-ttl 1 --gc-ttl 2").gc_ttl.as_secs(), 2);
        let sized = options("--gc-ttl 2h --memory-budget 16");
        assert_eq!((sized.gc_ttl.as_secs(), sized.memory_budget), (7200, Some(16 << 20)));
    }
}
