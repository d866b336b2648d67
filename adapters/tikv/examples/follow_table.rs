//! Follows the last minute of a table, and checks that its changes lead from one snapshot to the other.
//!
//! Usage: `follow_table PD_URL [TABLE_ID]`. The default is the first table with rows. It is read whole, into memory.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{
    ChangeConsumer, KeyRange, RawChange, Span, Subscription, SubscriptionId, TableId, Ts, async_trait,
};
use tiderace_tikv::{Options, TikvCluster};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(60);

enum Delivery {
    Change(RawChange),
    Resolved(Ts),
    Failed(tiderace_common::Error),
}

/// Passes the feed on to `main`. A send fails only once that has seen enough.
struct Forwarder(mpsc::Sender<Delivery>);

#[async_trait]
impl ChangeConsumer for Forwarder {
    async fn changes(&self, changes: Vec<(SubscriptionId, RawChange)>) {
        for (_, change) in changes {
            let _ = self.0.send(Delivery::Change(change)).await;
        }
    }

    async fn resolved(&self, progress: Vec<(SubscriptionId, Ts)>) {
        for (_, ts) in progress {
            let _ = self.0.send(Delivery::Resolved(ts)).await;
        }
    }

    async fn failed(&self, _: SubscriptionId, error: tiderace_common::Error) {
        let _ = self.0.send(Delivery::Failed(error)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let pd_url = arguments.next().ok_or("usage: follow_table PD_URL [TABLE_ID]")?;
    let cluster = TikvCluster::connect(Options::new([pd_url])).await?;
    let table = match arguments.next() {
        Some(id) => TableId(id.parse()?),
        None => timeout(PATIENCE, first_table(&cluster)).await.or(Err("the cluster has no rows"))??,
    };
    let (pd, reader, span) = (cluster.pd(), cluster.snapshot_reader(), Span::whole(table));
    let until = pd.now().await?;
    let from = Ts::from_parts(until.physical_ms() - 60_000, 0);
    // TiKV does not refuse a read behind GC, so hold it first. The hold expires by itself.
    if pd.update_service_safe_point("follow-table-example", 2 * PATIENCE, from).await? > from {
        return Err("the last minute has been garbage-collected".into());
    }

    let (sender, mut deliveries) = mpsc::channel(1024);
    let feed = cluster.change_source().open(Arc::new(Forwarder(sender)));
    feed.subscribe(vec![Subscription::new(SubscriptionId(1), span.clone(), from)]).await?;
    // Changes come in no order and may be repeated. A resolved ts says that all up to it have come.
    let mut changes = BTreeMap::new();
    loop {
        match timeout(PATIENCE, deliveries.recv()).await?.ok_or("the feed has ended")? {
            Delivery::Change(change) if change.commit_ts <= until => _ = changes.insert(change.sort_key(), change),
            Delivery::Resolved(ts) if ts >= until => break,
            Delivery::Failed(error) => return Err(error.into()),
            _ => {}
        }
    }

    let mut rows = BTreeMap::from_iter(reader.scan(span.range(), from, usize::MAX).await?);
    println!("table {table} had {} rows at {from}", rows.len());
    for change in changes.into_values() {
        println!("{}: {:?} {}", change.commit_ts, change.kind(), change.key.escape_ascii());
        match change.value.is_empty() {
            true => rows.remove(&change.key),
            false => rows.insert(change.key, change.value),
        };
    }
    assert_eq!(rows, BTreeMap::from_iter(reader.scan(span.range(), until, usize::MAX).await?));
    println!("that leaves the {} rows of the snapshot at {until}", rows.len());
    Ok(())
}

/// A table's keys begin with `t` and its id, whose sign bit is flipped.
async fn first_table(cluster: &TikvCluster) -> Result<TableId> {
    loop {
        let first = cluster.snapshot_reader().scan(KeyRange::new("t", "u"), cluster.pd().now().await?, 1).await?;
        match first.first().and_then(|(key, _)| key[1..].first_chunk()) {
            Some(id) => return Ok(TableId(i64::from_be_bytes(*id) ^ i64::MIN)),
            None => sleep(Duration::from_millis(100)).await,
        }
    }
}
