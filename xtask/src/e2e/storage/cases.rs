//! Runs each SQL case through one `cdc run` with a changefeed for each store, half of them in each protocol.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::stores::{Kind, Place, Pool, Stores};
use crate::e2e::Args;
use crate::e2e::cdc::EVERY_TABLE;
use crate::e2e::mysql::Mysql;
use crate::e2e::rebuild::{Check, Readers, Rebuild, Record};
use crate::e2e::sql::case::{run_file, zone_of};
use crate::e2e::sql::destination::{Destination, Outage};
use crate::e2e::sql::pipeline::Setup;
use crate::e2e::sql::runner::{Case, Outcome, case_files, case_name, run_cases};
use crate::e2e::sql::servers::Servers;
use crate::report::Report;

/// Each with its decoder in `xtask/readers/protocols`.
const PROTOCOLS: [(&str, &str); 2] = [("csv", "csv_files"), ("canal-json", "canal_files")];
/// Small, so that a case has many files and a kill can fall between them.
const TUNING: &str = "flush-interval=100ms&file-size=16384";
const NULL: &str = "NULL-that-is-no-value";

pub(super) async fn run(
    args: &Args,
    mysql: &Mysql,
    (readers, pool): (&Readers, &Pool<'_>),
    report: &mut Report,
) -> Result<()> {
    args.check_protocols(&PROTOCOLS.map(|(name, _)| name))?;
    let protocols: Vec<_> = PROTOCOLS.into_iter().filter(|(name, _)| args.selects_protocol(name)).collect();
    let mut files: Vec<_> = case_files(args).await?.into_iter().map(|file| (file, Check::Equality)).collect();
    if args.cases.is_none() && !args.kills {
        files.insert(0, (readers.planted_case(), Check::PlantedFaults));
    }
    let protocols = &protocols;
    let case = |(number, (file, check))| StorageCase { number, file, check, protocols, readers, pool };
    run_cases("storage", files.into_iter().enumerate().map(case), args, mysql, report).await
}

struct StorageCase<'a> {
    /// Decides which store has which protocol.
    number: usize,
    file: PathBuf,
    check: Check,
    protocols: &'a [(&'static str, &'static str)],
    readers: &'a Readers,
    pool: &'a Pool<'a>,
}

impl Case for StorageCase<'_> {
    fn name(&self) -> String {
        case_name(&self.file)
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        let mut stores = self.pool.take().await?;
        let outcome = self.run_on(&mut stores, servers, setup).await;
        if outcome.is_err() {
            stores.copy_logs(setup.dir)?;
        }
        self.pool.put_back(stores);
        outcome
    }
}

impl StorageCase<'_> {
    async fn run_on(&self, stores: &mut Stores, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        let mut reader = self.readers.start()?;
        let mut rebuild = Rebuild::begin(&mut reader, servers, &zone_of(&self.file)?, setup.kills).await?;
        // Without the old values, only a table with a key can be rebuilt. With kills there is no other.
        let method = if setup.kills { "hex" } else { "base64" };
        let options = BTreeMap::from([
            ("null", NULL.to_owned()),
            ("binary-encoding-method", method.to_owned()),
            ("output-old-value", (!setup.kills).to_string()),
        ]);
        let csv = format!("null = '{NULL}'\nbinary-encoding-method = '{method}'\noutput-old-value = {}", !setup.kills);
        let settings = format!("{EVERY_TABLE}[sink.csv]\ninclude-commit-ts = true\n{csv}\n");

        let mut feeds = Vec::new();
        for (kind, &(protocol, decoder)) in Kind::ALL.into_iter().zip(self.protocols.iter().cycle().skip(self.number)) {
            let name = format!("{protocol} in {}", kind.name());
            rebuild.open(&name, decoder, &options).await?;
            feeds.push(Feed { name, protocol, place: stores.new_place(kind) });
        }
        let victim = Kind::SERVED[self.number % Kind::SERVED.len()];
        let mut buckets = Buckets { feeds, settings, victim, stores, rebuild };
        let outcome = run_file(&self.file, servers, &mut buckets, setup).await?;
        buckets.read().await?;
        for feed in &buckets.feeds {
            buckets.stores.ask::<()>("finish", &feed.place).await.map_err(|error| error.context(feed.name.clone()))?;
        }
        buckets.rebuild.finish(outcome, self.check).await
    }
}

struct Feed {
    name: String,
    protocol: &'static str,
    place: Place,
}

/// The destination of one case.
struct Buckets<'a> {
    feeds: Vec<Feed>,
    settings: String,
    /// The server that a strike takes down.
    victim: Kind,
    stores: &'a mut Stores,
    rebuild: Rebuild<'a>,
}

impl Buckets<'_> {
    async fn read(&mut self) -> Result<()> {
        for Feed { name, place, .. } in &self.feeds {
            let files: Vec<(String, String)> =
                self.stores.ask("news", place).await.map_err(|it| it.context(name.clone()))?;
            let record = |(key, content): (String, String)| {
                let directory = key.rsplit_once('/').map_or("", |(directory, _)| directory).to_owned();
                Ok(Record {
                    partition: directory,
                    key: Some(key.into()),
                    value: Some(BASE64_STANDARD.decode(content)?),
                })
            };
            self.rebuild.append(name, files.into_iter().map(record).collect::<Result<Vec<_>>>()?).await?;
        }
        Ok(())
    }
}

impl Destination for Buckets<'_> {
    const OUTAGES: &'static [Outage] = &[Outage::Crash, Outage::Shutdown];
    const NEEDS_CLOCKS: bool = true;

    fn sink_uris(&self, _: &Servers, _: &Setup<'_>) -> Vec<String> {
        let extension = |feed: &Feed| if feed.protocol == "csv" { "" } else { "&enable-tidb-extension=true" };
        let uri = |feed: &Feed| feed.place.sink_uri(&format!("protocol={}{}&{TUNING}", feed.protocol, extension(feed)));
        self.feeds.iter().map(uri).collect()
    }

    fn settings(&self) -> String {
        self.settings.clone()
    }

    fn check(&mut self) -> Result<()> {
        self.stores.check_alive()
    }

    async fn note_clock(&mut self, ts: u64, clock: &str) -> Result<()> {
        self.rebuild.note_clock(ts, clock).await
    }

    async fn expect_snapshot(&mut self) -> Result<()> {
        self.rebuild.expect_snapshot().await
    }

    async fn verify(&mut self, _: &Servers) -> Result<usize> {
        self.read().await?;
        self.rebuild.mark().await
    }

    async fn has_announced(&mut self, ts: u64) -> Result<bool> {
        for feed in &self.feeds {
            if self.stores.ask::<u64>("checkpoint", &feed.place).await? < ts {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn interrupt(&mut self, _: &mut Servers, _: Outage) -> Result<Option<Outage>> {
        self.stores.interrupt(self.victim).await.map(Some)
    }

    async fn resume(&mut self, _: &mut Servers) -> Result<()> {
        self.stores.resume().await
    }
}
