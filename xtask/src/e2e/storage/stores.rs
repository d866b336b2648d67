//! A directory, SeaweedFS for S3, Azurite for Azure and a mock of GCS, with a client that is not the product's.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::json;
use tempfile::TempDir;

use crate::e2e::process::{Deadline, Process};
use crate::e2e::rebuild::{Reader, Readers};
use crate::e2e::sql::destination::Outage;
use crate::e2e::{install, ports};

const SEAWEEDFS: &str = "seaweedfs=4.18";
const AZURITE: &str = "azurite@3.37.0";
/// Those of SeaweedFS's parts. Each also has one for gRPC.
const SEAWEEDFS_PARTS: [&str; 4] = ["s3", "master", "volume", "filer"];
const START_LIMIT: Duration = Duration::from_secs(120);
const BUCKET: &str = "changes";
const ACCOUNT: &str = "tiderace";
/// Base64, as Azure wants it, with the characters that a URI could lose.
pub(super) const SECRET: &str = "only+for/these+tests";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    File,
    S3,
    Azure,
    Gcs,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::File, Self::S3, Self::Azure, Self::Gcs];
    pub(super) const SERVED: [Self; 3] = [Self::S3, Self::Azure, Self::Gcs];

    /// The scheme of its URIs.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::S3 => "s3",
            Self::Azure => "azure",
            Self::Gcs => "gcs",
        }
    }
}

/// Servers take seconds to start, so one set serves case after case.
pub(super) struct Pool<'a> {
    readers: &'a Readers,
    /// At most one for each job.
    idle: RefCell<Vec<Stores>>,
}

impl<'a> Pool<'a> {
    pub(super) fn new(readers: &'a Readers) -> Self {
        Self { readers, idle: RefCell::default() }
    }

    pub(super) async fn take(&self) -> Result<Stores> {
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some(stores) => Ok(stores),
            None => Stores::start(self.readers).await,
        }
    }

    pub(super) fn put_back(&self, mut stores: Stores) {
        if stores.running.len() == Kind::SERVED.len() && stores.check_alive().is_ok() {
            self.idle.borrow_mut().push(stores);
        }
    }
}

/// One of each kind. Dropping it kills the servers and removes their files.
pub(super) struct Stores {
    running: BTreeMap<Kind, Process>,
    commands: BTreeMap<Kind, Command>,
    /// Azurite's, the mock's, and then SeaweedFS's in pairs.
    ports: Vec<u16>,
    client: Reader,
    prefixes: usize,
    dir: TempDir,
}

impl Stores {
    async fn start(readers: &Readers) -> Result<Self> {
        let weed = install::conda("seaweedfs", &[SEAWEEDFS]).await?.join("weed");
        let azurite = install::npm("azurite", &[AZURITE]).await?.join("azurite-blob");
        let ports = (0..2 + 2 * SEAWEEDFS_PARTS.len()).map(|_| ports::unused()).collect::<Result<Vec<_>>>()?;
        let dir = TempDir::with_prefix("tiderace-stores-")?;

        let mut mock = readers.python();
        mock.arg("gcs.py").arg(ports[1].to_string()).arg(dir.path().join("gcs.db"));
        let account = json!({"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true});
        fs::write(dir.path().join("gcs.json"), account.to_string())?;
        let commands = BTreeMap::from([
            (Kind::S3, seaweedfs(&weed, &ports[2..], &dir.path().join("s3"))?),
            (Kind::Azure, azurite_blob(&azurite, ports[0], &dir.path().join("azure"))?),
            (Kind::Gcs, mock),
        ]);
        let client = readers.start_program("buckets.py")?;
        let mut stores = Self { running: BTreeMap::new(), commands, ports, client, prefixes: 0, dir };
        stores.resume().await?;
        Ok(stores)
    }

    /// Starts the servers that are down, and waits until every store takes writes.
    pub(super) async fn resume(&mut self) -> Result<()> {
        for (&kind, command) in &mut self.commands {
            if !self.running.contains_key(&kind) {
                let log = self.dir.path().join(format!("{}.log", kind.name()));
                self.running.insert(kind, Process::spawn(kind.name(), command, &log)?);
            }
        }
        let deadline = Deadline::after(START_LIMIT);
        for kind in Kind::ALL {
            let bucket = format!("{}/{BUCKET}", self.endpoint(kind));
            let place = json!({"place": {"kind": kind.name(), "bucket": bucket, "account": ACCOUNT, "secret": SECRET}});
            while let Err(error) = self.client.call::<()>("connect", place.clone()).await {
                self.check_alive()?;
                deadline.tick(|| format!("the server of {} to start: {error:#}", kind.name())).await?;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// Takes a server down until [`Self::resume`].
    pub(super) async fn interrupt(&mut self, kind: Kind) -> Result<Outage> {
        match self.running.remove(&kind) {
            // Azurite acknowledges a write seconds before it saves it, so a crash would lose it.
            Some(process) if kind == Kind::Azure => process.terminate(START_LIMIT).await.map(|()| Outage::Shutdown),
            _ => Ok(Outage::Crash),
        }
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        self.running.values_mut().try_for_each(Process::check_alive)
    }

    pub(super) fn copy_logs(&self, dir: &Path) -> Result<()> {
        let mut logs = Kind::SERVED.iter().map(|kind| format!("{}.log", kind.name()));
        Ok(logs.try_for_each(|log| fs::copy(self.dir.path().join(&log), dir.join(&log)).map(drop))?)
    }

    /// A place in the bucket of `kind` that nothing has been written to.
    pub(super) fn new_place(&mut self, kind: Kind) -> Place {
        self.prefixes += 1;
        let prefix = format!("feeds/{}", self.prefixes);
        let (scheme, endpoint) = (kind.name(), self.endpoint(kind));
        let credentials = match kind {
            Kind::File => return Place { kind, uri: format!("file://{endpoint}/{BUCKET}/{prefix}?"), prefix },
            Kind::S3 => format!("access-key={ACCOUNT}&secret-access-key={SECRET}"),
            Kind::Azure => format!("account-name={ACCOUNT}&account-key={SECRET}"),
            Kind::Gcs => format!("credentials-file={}", self.dir.path().join("gcs.json").display()),
        };
        Place { kind, uri: format!("{scheme}://{BUCKET}/{prefix}?endpoint={endpoint}&{credentials}&"), prefix }
    }

    /// Calls a method of `buckets.py` that takes nothing but a place.
    pub(super) async fn ask<T: DeserializeOwned>(&mut self, method: &str, place: &Place) -> Result<T> {
        self.client.call(method, json!({"kind": place.kind.name(), "prefix": place.prefix})).await
    }

    pub(super) async fn put(&mut self, place: &Place, key: &str, content: &str) -> Result<()> {
        let arguments = json!({"kind": place.kind.name(), "prefix": place.prefix, "key": key, "content": content});
        self.client.call("put", arguments).await
    }

    fn endpoint(&self, kind: Kind) -> String {
        match kind {
            Kind::File => self.dir.path().display().to_string(),
            Kind::Azure => format!("http://127.0.0.1:{}/{ACCOUNT}", self.ports[0]),
            Kind::Gcs => format!("http://127.0.0.1:{}", self.ports[1]),
            Kind::S3 => format!("http://127.0.0.1:{}", self.ports[2]),
        }
    }
}

impl Drop for Stores {
    /// SeaweedFS puts these in one fixed place, and leaves them there when it is killed.
    fn drop(&mut self) {
        self.running.clear();
        for (part, ports) in SEAWEEDFS_PARTS.iter().zip(self.ports[2..].chunks(2)) {
            _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{}.sock", ports[1]));
        }
    }
}

/// A prefix in one store.
pub(super) struct Place {
    pub(super) kind: Kind,
    prefix: String,
    /// Ends where the next parameter starts.
    uri: String,
}

impl Place {
    pub(super) fn sink_uri(&self, parameters: &str) -> String {
        format!("{}{parameters}", self.uri)
    }
}

/// A server that sees nothing of the environment but PATH, and so no cloud's credentials and no proxy.
fn isolated(program: &Path, dir: &Path) -> Result<Command> {
    fs::create_dir(dir)?;
    let mut command = Command::new(program);
    command.current_dir(dir).env_clear().env("HOME", dir).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    Ok(command)
}

fn seaweedfs(weed: &Path, ports: &[u16], dir: &Path) -> Result<Command> {
    let mut command = isolated(weed, dir)?;
    let (keys, actions) = ([json!({"accessKey": ACCOUNT, "secretKey": SECRET})], ["Admin", "Read", "Write", "List"]);
    let identities = json!({"identities": [{"name": ACCOUNT, "credentials": keys, "actions": actions}]});
    fs::write(dir.join("identities.json"), identities.to_string())?;
    command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
    command.args(["-master.peers=none", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=1024"]);
    command.args(["-volume.max=64", "-volume.minFreeSpace=0", "-filer", "-filer.localSocket=filer.sock"]);
    command.args(["-s3", "-s3.config=identities.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"]);
    for (part, ports) in SEAWEEDFS_PARTS.iter().zip(ports.chunks(2)) {
        command.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
    }
    Ok(command)
}

fn azurite_blob(azurite: &Path, port: u16, dir: &Path) -> Result<Command> {
    let mut command = isolated(azurite, dir)?;
    command.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{SECRET}"));
    command.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string(), "--disableTelemetry", "--silent"]);
    Ok(command)
}
