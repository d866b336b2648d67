//! Runs each SQL case through one `cdc run` with a changefeed for each protocol.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::broker::{Broker, Options};
use super::protocols::{PROTOCOLS, Protocol, Tables};
use super::registry::Registry;
use super::topics::{Plan, Topics};
use crate::e2e::Args;
use crate::e2e::mysql::Mysql;
use crate::e2e::rebuild::{Check, Reader, Readers, Rebuild};
use crate::e2e::sql::case::{run_file, zone_of};
use crate::e2e::sql::pipeline::Setup;
use crate::e2e::sql::runner::{Case, Outcome, case_files, case_name, run_cases};
use crate::e2e::sql::servers::Servers;
use crate::report::Report;

/// A broker takes seconds to start, so once it has been killed, only one case in so many kills it again.
const CASES_PER_BROKER_KILL: u64 = 4;
const GAINS_A_KEY: &str = "keyless";

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let known: Vec<_> = PROTOCOLS.iter().map(|protocol| protocol.name).collect();
    args.check_protocols(&known)?;
    let shared = Shared {
        readers: Readers::install().await?,
        connect_class_path: Readers::connect_class_path().await?.display().to_string(),
        registry: OnceCell::new(),
        idle: RefCell::default(),
        cases_begun: Cell::new(0),
    };
    let mut files: Vec<_> = case_files(args).await?.into_iter().map(|file| (file, Check::Equality)).collect();
    if args.cases.is_none() && !args.kills {
        files.insert(0, (shared.readers.planted_case(), Check::PlantedFaults));
    }
    let mut cases = Vec::new();
    for (tables, folder) in [(Tables::All, ""), (Tables::WithKey, "keyed/"), (Tables::WithChecksums, "checksums/")] {
        let is_wanted = |protocol: &&Protocol| protocol.tables == tables && args.selects_protocol(protocol.name);
        let protocols: Vec<_> = PROTOCOLS.iter().filter(is_wanted).collect();
        for (file, check) in files.iter().filter(|_| !protocols.is_empty()).cloned() {
            let name = format!("{folder}{}", case_name(&file));
            cases.push(KafkaCase { name, file, check, protocols: protocols.clone(), shared: &shared });
        }
    }
    run_cases("kafka", cases, args, mysql, report).await
}

struct Shared {
    readers: Readers,
    connect_class_path: String,
    registry: OnceCell<Registry>,
    /// At most one for each job.
    idle: RefCell<Vec<(Broker, Reader)>>,
    cases_begun: Cell<u64>,
}

struct KafkaCase<'a> {
    name: String,
    file: PathBuf,
    check: Check,
    protocols: Vec<&'static Protocol>,
    shared: &'a Shared,
}

impl Case for KafkaCase<'_> {
    fn name(&self) -> String {
        self.name.clone()
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        let sees_it_keyless = case_name(&self.file) == GAINS_A_KEY && !setup.initial_snapshot;
        if sees_it_keyless && self.protocols.iter().any(|it| it.tables != Tables::All) {
            return Ok(Outcome::Skipped("a table gains its key late, so its start needs force-replicate".to_owned()));
        }
        let idle = self.shared.idle.borrow_mut().pop();
        let (mut broker, mut reader) = match idle {
            Some(idle) => idle,
            None => (Broker::start(Options::default()).await?, self.shared.readers.start()?),
        };
        let outcome = self.run_on(&mut broker, &mut reader, servers, setup).await;
        if outcome.is_err() {
            std::fs::copy(broker.log(), setup.dir.join("kafka.log"))?;
            reader = self.shared.readers.start()?;
        }
        if broker.is_running() {
            self.shared.idle.borrow_mut().push((broker, reader));
        }
        outcome
    }
}

impl KafkaCase<'_> {
    async fn run_on(
        &self,
        broker: &mut Broker,
        reader: &mut Reader,
        servers: &mut Servers,
        setup: Setup<'_>,
    ) -> Result<Outcome> {
        let Shared { readers, connect_class_path, registry, cases_begun, .. } = self.shared;
        let number = cases_begun.replace(cases_begun.get() + 1);
        let plan = Plan {
            protocols: &self.protocols,
            prefix: format!("case{number}"),
            // Each case meets one dispatcher without kills, and the other with them.
            dispatcher: if setup.seed.is_multiple_of(2) == setup.kills { "table" } else { "index-value" },
            may_kill_broker: !broker.was_killed() || (setup.seed / 2).is_multiple_of(CASES_PER_BROKER_KILL),
            registry_url: registry.get_or_try_init(|| Registry::start(readers)).await?.url(),
            connect_class_path,
        };
        let rebuild = Rebuild::begin(reader, servers, &zone_of(&self.file)?, setup.kills).await?;
        let mut topics = Topics::create(plan, broker, rebuild).await?;
        let outcome = run_file(&self.file, servers, &mut topics, setup).await?;
        topics.finish(outcome, self.check).await
    }
}
