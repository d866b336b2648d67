//! The contract suite on a directory, which is read as a consumer would.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tiderace_common::MaintainerEpoch;
use tiderace_common::contract::{Clause, Contract, Durable, Record, SinkHarness};
use tiderace_common::schema::TableName;

use super::*;
use crate::fixtures::open;

struct Directory {
    parent: tempfile::TempDir,
    protocol: &'static str,
}

impl Directory {
    fn root(&self) -> PathBuf {
        self.parent.path().join("out")
    }
}

/// The numbers in these names have a fixed length, so they sort as text.
fn sorted(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension() == Some(extension.as_ref())).collect();
    paths.sort();
    paths
}

fn csv_record(line: &str) -> Record {
    match line.split(',').collect::<Vec<_>>()[..] {
        ["D", _table, _schema, id, ..] => Record::Delete(id.to_owned()),
        ["I" | "U", _table, _schema, ref values @ ..] => Record::Put(values.iter().map(ToString::to_string).collect()),
        _ => panic!("{line}"),
    }
}

#[async_trait]
impl SinkHarness for Directory {
    async fn open(&self, epoch: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
        let settings = json!({ "protocol": self.protocol, "date-separator": "none", "csv": { "quote": "" } });
        let uri = url::Url::from_file_path(self.root()).unwrap();
        open(uri.as_str(), &serde_json::from_value(settings).unwrap(), epoch).await
    }

    async fn durable(&self, table: &TableName) -> Result<Durable> {
        let (directory, mut log) = (self.root().join(&*table.schema).join(&*table.table), Vec::new());
        for schema in sorted(&directory.join("meta"), "json") {
            let schema: Json = serde_json::from_slice(&fs::read(schema).unwrap()).unwrap();
            log.push(Record::Ddl(schema["Query"].as_str().unwrap().to_owned()));
            let files = |extension| sorted(&directory.join(schema["TableVersion"].to_string()), extension);
            for file in files("csv") {
                log.extend(fs::read_to_string(file).unwrap().lines().map(csv_record));
            }
            for file in files("json") {
                log.extend(Record::from_canal_json(fs::read_to_string(file).unwrap().lines(), table).unwrap());
            }
        }
        Ok(Durable::Log(log))
    }

    /// A file takes the directory's place.
    async fn set_outage(&self, is_out: bool) -> Result<()> {
        let (root, aside) = (self.root(), self.parent.path().join("aside"));
        let moved = match is_out {
            true => fs::rename(&root, aside).and_then(|()| fs::write(root, "")),
            false => fs::remove_file(&root).and_then(|()| fs::rename(aside, root)),
        };
        moved.map_err(Error::invalid)
    }
}

/// The clock skips the pauses between retries. It stands still while a file is being written.
#[tokio::test(start_paused = true)]
async fn directory_keeps_the_contract_in_both_protocols() {
    for protocol in ["csv", "canal-json"] {
        let directory = Directory { parent: tempfile::tempdir().unwrap(), protocol };
        let contract = Contract::new().with(Clause::Outage).with_deadline(Duration::from_secs(600));
        contract.check_sink(&directory).await.expect(protocol);
    }
}
