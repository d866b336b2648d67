//! Checks the testbed, and the puller with it, against a client that was written by others.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{ChangeConsumer, Error, RawChange, Span, Subscription, SubscriptionId, TableId, Ts};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_tikv::{Options, TikvCluster, Timeouts};

use super::Args;
use super::cases::limited;
use super::process::{Deadline, stdout_of};
use crate::report::Report;
use crate::workspace;

const NAME: &str = "official-client/puller_sees_exactly_what_it_commits";
const PROJECT: &str = "testbed/official-client";
const LIMIT: Duration = Duration::from_secs(120);

pub(super) async fn run(args: &Args, report: &mut Report) {
    if args.selects(NAME) {
        let outcome = async { limited(check(build().await?)).await };
        report.record(NAME, outcome.await);
    }
}

async fn check(program: PathBuf) -> Result<()> {
    let options = ClusterOptions { resolved_ts_interval: Duration::from_millis(25), ..ClusterOptions::default() };
    let cluster = Cluster::start(options).await?;
    let span = Span::whole(TableId(100));
    let prefix = span.range().start;
    // Most of the client's transactions then span regions and stores.
    for number in [30, 50] {
        let key = [&prefix[..], &[number]].concat();
        cluster.split_at(&key);
        cluster.move_leader(&key);
    }

    // The puller leaves the locks alone, so it reaches the end only if the client has resolved them.
    let mut timeouts = Timeouts::default();
    timeouts.stuck_lock = 10 * LIMIT;
    let client = TikvCluster::connect(Options::new([cluster.pd_url()]).with_timeouts(timeouts)).await?;
    let recorder = Arc::new(Recorder::default());
    let feed = client.change_source().open(recorder.clone());
    feed.subscribe(vec![Subscription::new(SubscriptionId(1), span, cluster.now())]).await?;
    recorder.catch_up(cluster.now()).await?;

    let mut command = Command::new(program);
    command.args([cluster.pd_url().trim_start_matches("http://"), &hex::encode(prefix)]);
    let printed = stdout_of("the client", &mut command, LIMIT).await?;
    recorder.catch_up(cluster.now()).await?;

    let committed: BTreeSet<_> = printed.lines().map(str::to_owned).collect();
    ensure!(!committed.is_empty(), "the client committed nothing");
    let pulled = &recorder.0.lock().changes;
    if let Some(change) = committed.symmetric_difference(pulled).next() {
        bail!("only the {} has {change}", if pulled.contains(change) { "puller" } else { "client" });
    }
    Ok(())
}

/// Builds the client's project under the workspace's target directory.
async fn build() -> Result<PathBuf> {
    let root = workspace::root().await?;
    let target = std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| root.join("target"), PathBuf::from);
    let mut cargo = workspace::cargo();
    cargo.args(["build", "--locked", "--manifest-path"]).arg(root.join(PROJECT).join("Cargo.toml"));
    cargo.arg("--target-dir").arg(target.join("official-client"));
    workspace::build_one(&mut cargo).await.with_context(|| format!("cannot build {PROJECT}"))
}

#[derive(Default)]
struct Recorder(Mutex<Pulled>);

#[derive(Default)]
struct Pulled {
    /// As the client prints them.
    changes: BTreeSet<String>,
    resolved: Ts,
    fault: Option<String>,
}

impl Recorder {
    async fn catch_up(&self, ts: Ts) -> Result<()> {
        let deadline = Deadline::after(LIMIT);
        while self.0.lock().resolved < ts && self.0.lock().fault.is_none() {
            deadline.tick(|| format!("the puller to get from {} to {ts}", self.0.lock().resolved)).await?;
        }
        self.0.lock().fault.take().map_or(Ok(()), |fault| bail!(fault))
    }
}

#[async_trait]
impl ChangeConsumer for Recorder {
    async fn changes(&self, changes: Vec<(SubscriptionId, RawChange)>) {
        let mut pulled = self.0.lock();
        for (_, change) in changes {
            let fields = [&change.key, &change.value, &change.old_value].map(hex::encode);
            let line = format!("{},{}", change.commit_ts, fields.join(","));
            if change.commit_ts <= pulled.resolved || !pulled.changes.insert(line.clone()) {
                pulled.fault = Some(format!("this came twice or after its resolved ts: {line}"));
            }
        }
    }

    async fn resolved(&self, progress: Vec<(SubscriptionId, Ts)>) {
        let mut pulled = self.0.lock();
        pulled.resolved = progress.into_iter().map(|(_, ts)| ts).fold(pulled.resolved, Ts::max);
    }

    async fn failed(&self, _: SubscriptionId, error: Error) {
        self.0.lock().fault = Some(format!("the subscription failed: {error}"));
    }
}
