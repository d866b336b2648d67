//! Throwaway MySQL servers on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};
use tempfile::TempDir;

use super::certificates::Certificates;
use super::install;
use super::process::{Deadline, Process};

const START_LIMIT: Duration = Duration::from_secs(180);
const PORT_ATTEMPTS: usize = 5;

/// The named time zones that every server knows.
const ZONES: [&str; 4] = ["UTC", "Asia/Shanghai", "America/New_York", "Europe/Berlin"];

/// Small, fast and not crash-safe against a loss of power.
const COMMON_FLAGS: [&str; 13] = [
    "--bind-address=127.0.0.1",
    "--mysqlx=OFF",
    "--character-set-server=utf8mb4",
    "--collation-server=utf8mb4_bin",
    "--default-time-zone=+00:00",
    "--performance-schema=OFF",
    "--innodb-buffer-pool-size=64M",
    "--innodb-redo-log-capacity=32M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=OFF",
    "--innodb-flush-method=nosync",
    "--innodb-use-native-aio=OFF",
    "--sync-binlog=0",
];

/// How one server differs from the others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Write a row binlog with full metadata.
    pub(crate) binlog: bool,
    /// Offer TLS with a certificate for `127.0.0.1` and `localhost`, signed by [`Server::ca`].
    pub(crate) tls: bool,
    /// Further arguments of `mysqld`. They come last, so they override ours.
    pub(crate) flags: Vec<String>,
}

/// MySQL, with an initialised data directory that each server starts from a copy of.
pub(crate) struct Mysql {
    mysqld: PathBuf,
    template: TempDir,
}

impl Mysql {
    /// Finds or installs MySQL 9.6 and initialises the data directory.
    pub(crate) async fn prepare() -> Result<Self> {
        let mysqld = install::mysqld().await?;
        let template = temporary_dir()?;
        let init_file = template.path().join("zones.sql");
        fs::write(&init_file, zone_statements(&mysqld)?)?;
        let mut command = mysqld_command(&mysqld, template.path());
        command.arg("--initialize-insecure").arg("--skip-log-bin");
        command.arg(path_flag("init-file", &init_file));
        let log = template.path().join("mysqld.log");
        Process::spawn("mysqld --initialize", &mut command, &log)?.succeed_within(START_LIMIT).await?;
        // Without it, each copy draws a server UUID of its own.
        fs::remove_file(template.path().join("data/auto.cnf"))?;
        Ok(Self { mysqld, template })
    }

    /// A client program of the same installation.
    pub(crate) fn program(&self, name: &str) -> PathBuf {
        program_beside(&self.mysqld, name)
    }

    /// Starts an empty server whose `root` has no password. `name` appears in errors.
    pub(crate) async fn start(&self, name: &str, options: Options) -> Result<Server> {
        let dir = temporary_dir()?;
        copy_dir(&self.template.path().join("data"), &dir.path().join("data"))?;
        if options.tls {
            Certificates::in_dir(dir.path()).issue()?;
        }
        let (name, mysqld) = (format!("MySQL ({name})"), self.mysqld.clone());
        let mut server = Server { process: None, name, mysqld, options, port: 0, dir };
        let mut attempts = 0;
        loop {
            server.port = super::ports::unused()?;
            attempts += 1;
            match server.restart().await {
                // Another program took the port before the server had bound it.
                Err(error) if attempts < PORT_ATTEMPTS && error.to_string().contains("already in use") => {}
                started => return started.map(|()| server),
            }
        }
    }
}

/// A place in a server's binlog. File names sort by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BinlogPosition {
    pub(crate) file: String,
    pub(crate) offset: u64,
}

/// One server. Dropping it kills the process and removes its files.
pub(crate) struct Server {
    // Declared before `dir`, so that it ends before its files go.
    process: Option<Process>,
    name: String,
    mysqld: PathBuf,
    options: Options,
    port: u16,
    dir: TempDir,
}

impl Server {
    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// `mysql://root@127.0.0.1:PORT/`
    pub(crate) fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/", self.port)
    }

    /// The PEM file of the authority behind the certificate of a server with [`Options::tls`].
    pub(crate) fn ca(&self) -> PathBuf {
        Certificates::in_dir(self.dir.path()).ca
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.dir.path().join("mysqld.log")
    }

    /// Opens a session as `root`, over the server's socket file so that TLS settings do not matter.
    pub(crate) async fn connect(&self) -> Result<Conn> {
        let socket = self.socket().to_string_lossy().into_owned();
        let options = OptsBuilder::default().socket(Some(socket)).user(Some("root"));
        let conn = tokio::time::timeout(START_LIMIT, Conn::new(options)).await;
        let context = || format!("cannot connect to {}", self.name);
        let mut conn = conn.with_context(context)?.with_context(context)?;
        conn.query_drop("SET NAMES utf8mb4").await?;
        Ok(conn)
    }

    /// Runs statements in a session of their own, and fails at the first that does.
    pub(crate) async fn execute(&self, statements: &str) -> Result<()> {
        let mut session = self.connect().await?;
        session.query_drop(statements).await.with_context(|| format!("{statements:.2000}"))?;
        Ok(session.disconnect().await?)
    }

    /// Where it will log its next commit.
    pub(crate) async fn binlog_end(&self) -> Result<BinlogPosition> {
        let status: Option<Row> = self.connect().await?.query_first("SHOW BINARY LOG STATUS").await?;
        let end = status.and_then(|row| Some(BinlogPosition { file: row.get(0)?, offset: row.get(1)? }));
        end.with_context(|| format!("{} has no binlog", self.name))
    }

    /// Fails with the tail of the log if the server has ended.
    pub(crate) fn check_alive(&mut self) -> Result<()> {
        self.process.as_mut().with_context(|| format!("{} is stopped", self.name))?.check_alive()
    }

    /// Shuts the server down cleanly, which keeps every commit.
    pub(crate) async fn stop(&mut self) -> Result<()> {
        match self.process.take() {
            Some(process) => process.terminate(START_LIMIT).await,
            None => Ok(()),
        }
    }

    /// Sends SIGKILL, which loses the last second's commits unless [`Options::flags`] say otherwise.
    ///
    /// If recovery undoes the rename of a file with an encoded name, MySQL misses that table until its next start
    /// (MySQL bug 113416). So a server with such a file first recovers with its port closed.
    pub(crate) async fn crash(&mut self) -> Result<()> {
        self.process = None;
        if has_encoded_name(&self.dir.path().join("data"))? {
            self.launch(&["--skip-networking"]).await?;
            self.stop().await?;
        }
        Ok(())
    }

    /// Stops the server if it runs, and starts it on the same port with the same data.
    pub(crate) async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.launch(&[]).await
    }

    async fn launch(&mut self, flags: &[&str]) -> Result<()> {
        let mut process = Process::spawn(&self.name, self.command().args(flags), &self.log())?;
        let deadline = Deadline::after(START_LIMIT);
        while self.connect().await.is_err() {
            process.check_alive()?;
            deadline.tick(|| format!("{} to start\n{}", self.name, process.log_tail())).await?;
        }
        self.process = Some(process);
        Ok(())
    }

    /// Restarts the server, and keeps its data for other servers to start from.
    pub(crate) async fn snapshot(&mut self) -> Result<Mysql> {
        self.stop().await?;
        let template = temporary_dir()?;
        copy_dir(&self.dir.path().join("data"), &template.path().join("data"))?;
        fs::remove_file(template.path().join("data/auto.cnf"))?;
        self.restart().await?;
        Ok(Mysql { mysqld: self.mysqld.clone(), template })
    }

    fn socket(&self) -> PathBuf {
        self.dir.path().join("mysqld.sock")
    }

    fn command(&self) -> Command {
        let dir = self.dir.path();
        let mut command = mysqld_command(&self.mysqld, dir);
        command.arg(format!("--port={}", self.port)).arg(path_flag("socket", &self.socket()));
        if self.options.binlog {
            command.args(["--server-id=1", "--log-bin=binlog", "--binlog-row-metadata=FULL"]);
        } else {
            command.arg("--skip-log-bin");
        }
        if self.options.tls {
            let Certificates { ca, cert, key } = Certificates::in_dir(dir);
            command.args([path_flag("ssl-ca", &ca), path_flag("ssl-cert", &cert), path_flag("ssl-key", &key)]);
        } else {
            command.arg("--tls-version=");
        }
        command.args(&self.options.flags);
        command
    }
}

fn temporary_dir() -> Result<TempDir> {
    TempDir::with_prefix("tiderace-mysql-").context("cannot make a temporary directory")
}

fn mysqld_command(mysqld: &Path, dir: &Path) -> Command {
    let mut command = Command::new(mysqld);
    command.arg("--no-defaults").args(COMMON_FLAGS);
    command.arg(path_flag("datadir", &dir.join("data"))).arg(path_flag("tmpdir", dir));
    if rustix::process::geteuid().is_root() {
        command.arg("--user=root");
    }
    command
}

fn path_flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}

/// Or else whichever is on PATH.
fn program_beside(mysqld: &Path, name: &str) -> PathBuf {
    Some(mysqld.with_file_name(name)).filter(|program| program.exists()).unwrap_or_else(|| name.into())
}

/// SQL that loads [`ZONES`] from the system's time zone database.
fn zone_statements(mysqld: &Path) -> Result<Vec<u8>> {
    let converter = program_beside(mysqld, "mysql_tzinfo_to_sql");
    let mut statements = b"USE mysql;\n".to_vec();
    for zone in ZONES {
        let file = Path::new("/usr/share/zoneinfo").join(zone);
        let output = Command::new(&converter).arg(&file).arg(zone).output();
        let output = output.with_context(|| format!("cannot run {}", converter.display()))?;
        ensure!(output.status.success(), "cannot read {}: install tzdata", file.display());
        statements.extend(output.stdout);
    }
    Ok(statements)
}

fn copy_dir(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_dir(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

/// MySQL writes `@` and a code for each character of a name that is not an ASCII letter, a digit or `_`.
fn has_encoded_name(dir: &Path) -> Result<bool> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().contains('@')
            || entry.file_type()?.is_dir() && has_encoded_name(&entry.path())?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
