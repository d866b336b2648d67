//! Apache Kafka in KRaft mode: a throwaway process on loopback that is both broker and controller, and others that join it.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tempfile::TempDir;

use super::client::Client;
use crate::e2e::certificates::Certificates;
use crate::e2e::process::{Deadline, Process};
use crate::e2e::{install, ports};

/// The one account of the SASL listeners, under PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
pub(crate) const SASL_USER: &str = "tiderace";
pub(crate) const SASL_PASSWORD: &str = "test-password";
/// How long a login lasts on [`Listener::Sasl`] under SCRAM-SHA-256.
pub(crate) const SHORT_LOGIN: Duration = Duration::from_secs(4);

const JARS: [&str; 2] = ["org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"];
const START_LIMIT: Duration = Duration::from_secs(180);
const CLUSTER_ID: &str = "VGlkZXJhY2VLYWZrYTAwMA";
const SCRAM_MECHANISMS: [&str; 2] = ["SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Small and quick to start, with no metrics reporter. The session is short because a restarted broker waits for
/// that of its last life to expire.
const PROPERTIES: &str = "
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=HARNESS
metric.reporters=
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
num.network.threads=1
num.io.threads=2
background.threads=2
log.cleaner.dedupe.buffer.size=2097152
log.index.size.max.bytes=1048576
log.segment.delete.delay.ms=1000
log.initial.task.delay.ms=1000
broker.heartbeat.interval.ms=250
broker.session.timeout.ms=3000
controller.quorum.election.timeout.ms=200
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listener {
    Controller,
    /// Plain text, for the suite's own [`Client`].
    Harness,
    /// Plain text, for the program under test.
    Plain,
    Tls,
    /// Demands a client certificate.
    MutualTls,
    Sasl,
    SaslOverTls,
}

impl Listener {
    const OPEN: [Self; 3] = [Self::Controller, Self::Harness, Self::Plain];
    const SECURED: [Self; 4] = [Self::Tls, Self::MutualTls, Self::Sasl, Self::SaslOverTls];

    fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    fn security_protocol(self) -> &'static str {
        match self {
            Self::Controller | Self::Harness | Self::Plain => "PLAINTEXT",
            Self::Tls | Self::MutualTls => "SSL",
            Self::Sasl => "SASL_PLAINTEXT",
            Self::SaslOverTls => "SASL_SSL",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Also open the listeners with TLS or SASL.
    pub(crate) secured: bool,
    /// The port that [`Listener::Plain`] sends its clients to, such as that of a proxy in front of it.
    pub(crate) advertised_port: Option<u16>,
    /// Further `name=value` lines. They override ours.
    pub(crate) properties: Vec<String>,
}

/// Dropping it kills the process and removes its files.
pub(crate) struct Broker {
    // Declared before `dir`, so that it ends before its files go.
    process: Option<Process>,
    was_killed: bool,
    class_path: PathBuf,
    ports: Vec<(Listener, u16)>,
    dir: TempDir,
}

impl Broker {
    /// Installs Kafka if it has to, and starts a broker with no topic.
    pub(crate) async fn start(options: Options) -> Result<Self> {
        let listeners = Listener::OPEN.into_iter().chain(Listener::SECURED.into_iter().filter(|_| options.secured));
        Self::launch(listeners.collect(), options).await
    }

    /// Starts another broker of the same cluster. `id` is 2 or more.
    pub(crate) async fn add_peer(&self, id: u8) -> Result<Self> {
        let properties = vec![
            format!("process.roles=broker\nnode.id={id}"),
            format!("controller.quorum.voters=1@{}", self.address(Listener::Controller)),
            "listener.security.protocol.map=CONTROLLER:PLAINTEXT,HARNESS:PLAINTEXT,PLAIN:PLAINTEXT".to_owned(),
        ];
        Self::launch(vec![Listener::Harness, Listener::Plain], Options { properties, ..Options::default() }).await
    }

    async fn launch(listeners: Vec<Listener>, options: Options) -> Result<Self> {
        let class_path = install::maven("kafka", &JARS).await?;
        let ports = listeners.into_iter().map(|listener| Ok((listener, ports::unused()?)));
        let (ports, dir) = (ports.collect::<Result<_>>()?, TempDir::with_prefix("tiderace-kafka-")?);
        let mut broker = Self { process: None, was_killed: false, class_path, ports, dir };
        fs::write(broker.properties_file(), broker.properties(&options)?)?;

        let mut format = broker.java("kafka.tools.StorageTool")?;
        format.args(["format", "--cluster-id", CLUSTER_ID, "--config"]).arg(broker.properties_file());
        for mechanism in SCRAM_MECHANISMS.into_iter().filter(|_| options.secured) {
            format.arg("--add-scram").arg(format!("{mechanism}=[name={SASL_USER},password={SASL_PASSWORD}]"));
        }
        Process::spawn("Kafka's storage tool", &mut format, &broker.log())?.succeed_within(START_LIMIT).await?;
        broker.restart().await?;
        Ok(broker)
    }

    /// The port that `listener` is bound to. Zero if it is not open.
    pub(crate) fn port(&self, listener: Listener) -> u16 {
        self.ports.iter().find(|(open, _)| *open == listener).map_or(0, |&(_, port)| port)
    }

    /// `127.0.0.1:PORT`
    pub(crate) fn address(&self, listener: Listener) -> String {
        format!("127.0.0.1:{}", self.port(listener))
    }

    /// What a broker with [`Options::secured`] presents and accepts.
    pub(crate) fn certificates(&self) -> Certificates {
        Certificates::in_dir(self.dir.path())
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.address(Listener::Harness))
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.dir.path().join("kafka.log")
    }

    /// Fails with the tail of the log if the broker has ended unasked.
    pub(crate) fn check_alive(&mut self) -> Result<()> {
        self.process.as_mut().map_or(Ok(()), Process::check_alive)
    }

    /// Sends SIGKILL. What the broker has acknowledged is with the operating system, and survives.
    pub(crate) fn kill(&mut self) {
        self.was_killed |= self.process.take().is_some();
    }

    pub(super) fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.as_mut().context("the broker does not run")?.signal(signal)
    }

    pub(super) fn was_killed(&self) -> bool {
        self.was_killed
    }

    pub(super) fn is_running(&mut self) -> bool {
        self.process.is_some() && self.check_alive().is_ok()
    }

    /// Kills the broker if it runs, and starts it on the same ports with the same data. Returns once it serves.
    pub(crate) async fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut process = Process::spawn("Kafka", self.java("kafka.Kafka")?.arg(self.properties_file()), &self.log())?;
        let deadline = Deadline::after(START_LIMIT);
        while TcpStream::connect(self.address(Listener::Harness)).is_err() || !self.client().is_served().await {
            process.check_alive()?;
            deadline.tick(|| format!("Kafka to start\n{}", process.log_tail())).await?;
        }
        self.process = Some(process);
        Ok(())
    }

    fn java(&self, class: &str) -> Result<Command> {
        let mut java = install::tool("java")?;
        java.args(["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
        java.args(["-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        java.arg(format!("-Djava.io.tmpdir={}", self.dir.path().display()));
        java.arg("-cp").arg(&self.class_path).arg(class).current_dir(self.dir.path());
        Ok(java)
    }

    fn properties_file(&self) -> PathBuf {
        self.dir.path().join("server.properties")
    }

    fn properties(&self, options: &Options) -> Result<String> {
        let list = |entry: &dyn Fn(Listener, u16) -> String| {
            let entries = self.ports.iter().map(|&(listener, port)| listener.name() + &entry(listener, port));
            entries.collect::<Vec<_>>().join(",")
        };
        let url = |_, port| format!("://127.0.0.1:{port}");
        let proxy = |listener| options.advertised_port.filter(|_| listener == Listener::Plain);
        let mut lines = vec![
            PROPERTIES.to_owned(),
            format!("log.dirs={}", self.dir.path().join("data").display()),
            format!("controller.quorum.voters=1@{}", self.address(Listener::Controller)),
            format!("listeners={}", list(&url)),
            format!("advertised.listeners={}", list(&|listener, port| url(listener, proxy(listener).unwrap_or(port)))),
            format!("listener.security.protocol.map={}", list(&|open, _| format!(":{}", open.security_protocol()))),
        ];
        if options.secured {
            lines.extend(security_properties(&self.certificates(), self.dir.path()).context("cannot secure Kafka")?);
        }
        lines.extend(options.properties.iter().cloned());
        Ok(lines.join("\n"))
    }
}

fn security_properties(certificates: &Certificates, dir: &Path) -> Result<Vec<String>> {
    certificates.issue()?;
    let key_store = dir.join("key-store.pem");
    fs::write(&key_store, [fs::read(&certificates.key)?, fs::read(&certificates.cert)?].concat())?;
    let mut lines = vec![
        format!("ssl.keystore.type=PEM\nssl.keystore.location={}", key_store.display()),
        format!("ssl.truststore.type=PEM\nssl.truststore.location={}", certificates.ca.display()),
        format!("listener.name.{}.ssl.client.auth=required", Listener::MutualTls.name().to_lowercase()),
        format!("sasl.enabled.mechanisms=PLAIN,{}", SCRAM_MECHANISMS.join(",")),
        format!("listener.name.sasl.scram-sha-256.connections.max.reauth.ms={}", SHORT_LOGIN.as_millis()),
    ];
    for listener in [Listener::Sasl, Listener::SaslOverTls] {
        let login = |mechanism: &str, module: &str| {
            let setting = format!("listener.name.{}.{mechanism}.sasl.jaas.config", listener.name()).to_lowercase();
            format!("{setting}=org.apache.kafka.common.security.{module};")
        };
        lines.push(login("PLAIN", &format!("plain.PlainLoginModule required user_{SASL_USER}=\"{SASL_PASSWORD}\"")));
        lines.extend(SCRAM_MECHANISMS.map(|mechanism| login(mechanism, "scram.ScramLoginModule required")));
    }
    Ok(lines)
}
