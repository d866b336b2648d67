//! Three brokers, whose partitions change their leaders.

use std::cell::Cell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::rig::{Rig, logs, never_restarted, noise, text};
use crate::e2e::cases::same;
use crate::e2e::cdc::Cdc;
use crate::e2e::kafka::broker::{Broker, Listener};

const ROWS_PER_TRANSACTION: i64 = 30;

/// Each broker leads one partition at first, and the sink URI names only the one that is killed.
pub(super) async fn rows_arrive_once_and_in_order_while_leaders_go(rig: &mut Rig<'_>) -> Result<()> {
    let (mut second, mut third) = tokio::try_join!(rig.broker.add_peer(2), rig.broker.add_peer(3))?;
    let uri = format!(
        "kafka://{}/{}?protocol=canal-json&partition-num=3&replication-factor=3&max-message-bytes=2000\
         &read-timeout=4s&write-timeout=1s",
        second.address(Listener::Plain),
        rig.topic("all")
    );
    let mut cdc = rig.start(&uri, "[[sink.dispatchers]]\nmatcher = ['d.*']\npartition = 'index-value'").await?;
    let mut rows = 0;
    disturb(rig, &mut cdc, &mut rows, &mut second, Signal::KILL).await?;
    second.restart().await?;
    disturb(rig, &mut cdc, &mut rows, &mut third, Signal::STOP).await?;
    third.signal(Signal::CONT)?;
    rig.insert("t", rows..rows + ROWS_PER_TRANSACTION, "").await?;
    rig.catch_up(&mut cdc).await?;
    never_restarted(&cdc)?;

    let mut partitions = BTreeMap::<_, Vec<i64>>::new();
    for (partition, message) in rig.messages("all").await? {
        partitions.entry(partition).or_default().push(text(&message["data"][0]["id"]).parse()?);
    }
    ensure!(partitions.len() == 3 && partitions.values().all(|ids| ids.is_sorted()), "{partitions:?}");
    let mut ids = partitions.into_values().flatten().collect::<Vec<_>>();
    ids.sort_unstable();
    same(ids, (0..rows + ROWS_PER_TRANSACTION).collect::<Vec<_>>())
}

/// Signals `broker` while rows flow, and returns once those have arrived without it.
async fn disturb(rig: &Rig<'_>, cdc: &mut Cdc, rows: &mut i64, broker: &mut Broker, signal: Signal) -> Result<()> {
    let is_over = Cell::new(false);
    let writing = async {
        while !is_over.get() {
            rig.insert("t", *rows..*rows + ROWS_PER_TRANSACTION, &noise(100)).await?;
            *rows += ROWS_PER_TRANSACTION;
            // Paces the load.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        Ok(())
    };
    let fault = async {
        rig.catch_up(cdc).await?;
        broker.signal(signal)?;
        logs(cdc, &format!("Kafka: {}: ", broker.address(Listener::Plain)), 1).await?;
        rig.catch_up(cdc).await?;
        is_over.set(true);
        anyhow::Ok(())
    };
    tokio::try_join!(writing, fault).with_context(|| format!("{signal:?}")).map(drop)
}
