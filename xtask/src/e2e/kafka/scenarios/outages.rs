//! A broker that cannot be reached for a while.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use tiderace_testbed::unstable::tidb::Transaction;

use super::rig::{Rig, logs, name, never_restarted, wait};
use crate::e2e::cases::same;

const STALL: &str = "stalled: waiting";

fn first_deliveries(mut rows: Vec<(i64, String)>) -> Vec<(i64, String)> {
    let mut seen = HashSet::new();
    rows.retain(|row| seen.insert(row.clone()));
    rows
}

/// The run without idempotence shows that batches really are sent twice.
pub(super) async fn order_survives_lost_answers_and_a_cut_link(rig: &mut Rig<'_>) -> Result<()> {
    for (table, is_idempotent) in [("once", true), ("twice", false)] {
        rig.create(table).await?;
        // Small batches, so that several are in flight when the link breaks.
        let query = format!("protocol=canal-json&max-message-bytes=2000&enable-idempotence={is_idempotent}");
        let mut cdc = rig.start(&rig.uri(table, &query), "").await?;
        rig.insert(table, [0], "0").await?;
        let (mut expected, mut version) = (vec![(0, "0".to_owned())], 0);
        for round in 1..=3 {
            rig.catch_up(&mut cdc).await?;
            let stored = rig.records(table).await?.len();
            rig.link.lose_answers();
            let ids = round * 100..(round + 1) * 100;
            rig.insert(table, ids.clone(), "").await?;
            expected.extend(ids.map(|id| (id, String::new())));
            wait(&mut cdc, "a batch to be stored", async |_| Ok(rig.records(table).await?.len() > stored)).await?;
            let faults = cdc.log()?.matches("Kafka: ").count();
            rig.link.cut();
            for _ in 0..20 {
                let row = |version: i32| vec![0.into(), version.to_string().as_str().into()];
                rig.tidb.commit(Transaction::default().update(&name(table), row(version), row(version + 1))).await?;
                version += 1;
                expected.push((0, version.to_string()));
            }
            if round == 1 {
                logs(&mut cdc, "Kafka: ", faults + 1).await?;
            }
            rig.link.mend();
        }
        rig.catch_up(&mut cdc).await?;
        never_restarted(&cdc)?;
        let rows = rig.rows(table).await?;
        same(rows.len() == expected.len(), is_idempotent)?;
        same(first_deliveries(rows), expected)?;
    }
    Ok(())
}

pub(super) async fn long_outage_restarts_the_changefeed_and_loses_nothing(rig: &mut Rig<'_>) -> Result<()> {
    let query = "protocol=canal-json&max-message-bytes=2000&delivery-timeout=3s&dial-timeout=3s";
    let mut cdc = rig.start(&rig.uri("all", query), "").await?;
    rig.insert("t", [0], "").await?;
    rig.catch_up(&mut cdc).await?;
    rig.link.lose_answers();
    let written = rig.insert("t", 1..500, "").await?;
    logs(&mut cdc, "Kafka has acknowledged nothing for 3s", 1).await?;
    ensure!(cdc.checkpoint() < Some(written.0), "the checkpoint has passed rows that were not acknowledged");
    rig.link.cut();
    logs(&mut cdc, "no Kafka broker answers", 1).await?;
    rig.link.mend();
    rig.catch_up(&mut cdc).await?;
    same(first_deliveries(rig.rows("all").await?), (0..500).map(|id| (id, String::new())).collect::<Vec<_>>())
}

/// The new table needs a topic, which cannot be created meanwhile either.
pub(super) async fn killed_broker_is_named_and_waited_for(rig: &mut Rig<'_>) -> Result<()> {
    let settings = format!("[[sink.dispatchers]]\nmatcher = ['d.new']\ntopic = '{}'", rig.topic("new"));
    let mut cdc = rig.start(&rig.uri("all", "protocol=canal-json"), &settings).await?;
    rig.insert("t", [1], "").await?;
    rig.catch_up(&mut cdc).await?;
    rig.broker.kill();
    let outage = async {
        let written = rig.insert("t", [2, 3], "").await?;
        rig.create("new").await?;
        rig.insert("new", [4], "").await?;
        let is_blamed = |line: &str| line.contains(STALL) && line.contains("rows of `d`.`t`");
        wait(&mut cdc, "the stall to be named", async |cdc| Ok(cdc.log()?.lines().any(is_blamed))).await?;
        ensure!(cdc.checkpoint() < Some(written.0), "the checkpoint has passed rows that are not stored");
        Ok(())
    };
    let outcome = outage.await;
    rig.broker.restart().await?;
    outcome?;
    rig.catch_up(&mut cdc).await?;
    never_restarted(&cdc)?;
    rig.expect_ids("all", 1..=3).await?;
    rig.expect_ids("new", [4]).await
}
