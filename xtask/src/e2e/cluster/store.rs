//! The client of etcd against a real one, directly and through the testbed's PD.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tiderace_cluster::unstable::Etcd as Client;
use tiderace_common::{KeyValueStore, MemoryKeyValue, Tls, Write};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, TlsOptions};

use super::contract::{self, next, put, write};
use crate::e2e::cases::same;
use crate::e2e::certificates::Certificates;
use crate::e2e::etcd::Etcd;
use crate::e2e::process::Deadline;

const LEASE: Duration = Duration::from_secs(10);
const WAIT_LIMIT: Duration = Duration::from_secs(60);

async fn pd_in_front_of(etcd: &Etcd, tls: Option<TlsOptions>) -> Result<Cluster> {
    Ok(Cluster::start(ClusterOptions { etcd: Some(etcd.url().to_owned()), tls, ..ClusterOptions::default() }).await?)
}

pub(super) async fn fake_keeps_the_contract(_: &Path) -> Result<()> {
    contract::check(&MemoryKeyValue::default()).await
}

pub(super) async fn etcd_keeps_the_contract(dir: &Path) -> Result<()> {
    let etcd = Etcd::start(dir).await?;
    contract::check(&etcd.client().await?).await
}

pub(super) async fn pd_keeps_the_contract_over_mutual_tls(dir: &Path) -> Result<()> {
    let (etcd, files) = (Etcd::start(dir).await?, Certificates::in_dir(dir));
    files.issue()?;
    let [ca, certificate, key] = [&files.ca, &files.cert, &files.key].map(fs::read_to_string);
    let pd =
        pd_in_front_of(&etcd, Some(TlsOptions { certificate: certificate?, key: key?, client_ca: Some(ca?) })).await?;
    let connect = |tls| Client::connect([pd.pd_url()], Some(tls));
    ensure!(connect(Tls::new(&files.ca)).await.is_err(), "a client without a certificate was admitted");
    contract::check(&connect(Tls::new(&files.ca).with_identity(&files.cert, &files.key)).await?).await
}

pub(super) async fn etcdctl_and_the_client_agree_through_pd(dir: &Path) -> Result<()> {
    let etcd = Etcd::start(dir).await?;
    let pd = pd_in_front_of(&etcd, None).await?;
    let (client, url) = (Client::connect([pd.pd_url()], None).await?, &pd.pd_urls()[1]);
    let revision = write(&client, [put("ours", "1")]).await?;
    let read: serde_json::Value = serde_json::from_str(&etcd.etcdctl(url, &["get", "ours", "-w", "json"]).await?)?;
    same(read["header"]["cluster_id"].as_u64(), Some(client.cluster_id()))?;
    same((&read["kvs"][0]["value"], &read["kvs"][0]["mod_revision"]), (&"MQ==".into(), &revision.0.into()))?;

    let lease = client.grant(Duration::from_secs(600)).await?;
    let hex = format!("{:x}", lease.0);
    etcd.etcdctl(url, &["put", "theirs", "2", "--lease", &hex]).await?;
    // Its request stream stays open, unlike ours.
    ensure!(etcd.etcdctl(url, &["lease", "keep-alive", "--once", &hex]).await?.contains("TTL(600)"), "not renewed");
    same(client.get("theirs").await?.map(|entry| (entry.value, entry.lease)), Some(("2".into(), Some(lease))))
}

pub(super) async fn compaction_closes_a_watch_that_would_miss_a_change(dir: &Path) -> Result<()> {
    let etcd = Etcd::start(dir).await?;
    let client = etcd.client().await?;
    let (first, second) = (write(&client, [put("k", "1")]).await?, write(&client, [put("k", "2")]).await?);
    let deleted = write(&client, [Write::Delete("k".into())]).await?;
    etcd.etcdctl(etcd.url(), &["compaction", "--physical", &deleted.to_string()]).await?;
    let last = write(&client, [put("k", "3")]).await?;
    for after in [first, second] {
        same(next(&mut client.watch("k", after).await?).await?, None)?;
    }
    let changes = next(&mut client.watch("k", deleted).await?).await?.context("a watch that misses nothing closed")?;
    same(changes.iter().map(|change| change.revision()).collect::<Vec<_>>(), [last])
}

pub(super) async fn watches_close_and_calls_resume_when_etcd_dies_or_hangs(dir: &Path) -> Result<()> {
    let mut etcd = Etcd::start(dir).await?;
    let pd = pd_in_front_of(&etcd, None).await?;
    // Each knows one way to etcd, apart from the direct one that etcd itself names.
    let clients = [etcd.client().await?, Client::connect([pd.pd_url()], None).await?];
    for hangs in [false, true] {
        let revision = write(&clients[0], [put("k", "")]).await?;
        let mut watches = [clients[0].watch("k", revision).await?, clients[1].watch("k", revision).await?];
        if hangs {
            etcd.freeze()?
        } else {
            etcd.kill()
        }
        for watch in &mut watches {
            same(next(watch).await?, None)?;
        }
        let asked = Instant::now();
        let error = clients[1].get("k").await.err().context("etcd answered while it was away")?;
        ensure!(error.is_retryable() && asked.elapsed() < LEASE, "after {:?}: {error:?}", asked.elapsed());
        if hangs {
            etcd.thaw()?
        } else {
            etcd.restart().await?
        }
        for client in &clients {
            same(client.get("k").await?.map(|entry| entry.modified), Some(revision))?;
        }
        ensure!(etcd.etcdctl(&pd.pd_url(), &["get", "k"]).await?.starts_with('k'), "PD has not found etcd again");
    }
    Ok(())
}

/// Every member takes its turn, so the leader does too.
pub(super) async fn lease_outlasts_the_loss_of_any_one_member(dir: &Path) -> Result<()> {
    let mut members = Etcd::start_cluster(dir, 3).await?;
    for turn in 0..6 {
        let member = &mut members[turn % 3];
        // It is told of that member alone.
        let client = member.client().await?;
        let lease = client.grant(LEASE).await?;
        let revision = write(&client, [Write::Put("k".into(), "".into(), Some(lease))]).await?;
        let (mut watch, lost) = (client.watch("k", revision).await?, Instant::now());
        if turn < 3 {
            member.freeze()?
        } else {
            member.kill()
        }
        while !client.renew(lease).await.unwrap_or(false) {
            ensure!(lost.elapsed() < LEASE, "turn {turn}: the lease was not renewed in time");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        ensure!(lost.elapsed() < LEASE, "turn {turn}: the renewal took {:?}", lost.elapsed());
        same(next(&mut watch).await?, None)?;
        // An election may still be under way.
        let deadline = Deadline::after(WAIT_LIMIT);
        while let Err(error) = write(&client, [Write::Put("k".into(), "".into(), Some(lease))]).await {
            deadline.tick(|| format!("a commit: {error}")).await?;
        }
        client.revoke(lease).await?;
        member.restart().await?;
    }
    Ok(())
}

pub(super) async fn commit_goes_round_a_member_that_has_died(dir: &Path) -> Result<()> {
    let etcd = Etcd::start(dir).await?;
    let (first, second) = (pd_in_front_of(&etcd, None).await?, pd_in_front_of(&etcd, None).await?);
    let client = Client::connect([first.pd_url(), second.pd_url()], None).await?;
    let mut watch = client.watch("k", write(&client, [put("k", "1")]).await?).await?;
    first.shutdown().await;
    // By now the client knows that its connection is gone, so the commit cannot be lost on it.
    same(next(&mut watch).await?, None)?;
    write(&client, [put("k", "2")]).await.map(drop)
}
