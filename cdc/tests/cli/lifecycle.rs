//! Starting, stopping and resuming.

use rcgen::CertifiedKey;
use rustix::process::Signal;
use tiderace_testbed::unstable::cluster::{ClusterOptions, TlsOptions};
use tiderace_testbed::unstable::tidb::{Column, Ddl, Table, TableName, Transaction};

use crate::rig::{Rig, STDOUT};

#[tokio::test]
async fn signal_stops_it_cleanly_and_the_next_run_goes_on_from_there() {
    let rig = Rig::new().await;
    let start = rig.insert(0).await.to_string();
    for (id, signal) in (1..).zip([Signal::TERM, Signal::INT, Signal::HUP]) {
        rig.insert(id).await;
        // The saved checkpoint wins over the start ts, so one command line serves every restart.
        let mut cdc = rig.run(STDOUT, &["--start-ts", &start]);
        rig.catch_up(&mut cdc).await;
        assert!(cdc.end_with(signal).await.success(), "{}", cdc.log());
        assert_eq!(cdc.ids(), [id]);
    }
}

#[tokio::test]
async fn killed_run_loses_nothing_that_was_committed_while_it_was_down() {
    let rig = Rig::new().await;
    let mut killed = rig.run(STDOUT, &[]);
    rig.catch_up(&mut killed).await;
    killed.end_with(Signal::KILL).await;
    rig.insert(1).await;
    rig.cluster().advance_gc(rig.cluster().now());
    rig.run(STDOUT, &[]).until(|cdc| cdc.ids() == [1]).await;
}

#[tokio::test]
async fn it_ends_at_the_target_ts_and_lets_gc_go() {
    let rig = Rig::new().await;
    let [start, _, target, _] = [rig.insert(1).await, rig.insert(2).await, rig.insert(3).await, rig.insert(4).await];
    for expected in [&[2, 3][..], &[]] {
        let mut cdc = rig.run(STDOUT, &["--start-ts", &start.to_string(), "--target-ts", &target.to_string()]);
        cdc.succeeds().await;
        assert_eq!((cdc.ids().as_slice(), rig.checkpoint()), (expected, Some(target)));
        assert_eq!(rig.cluster().service_safe_points(), rig.services("gc_worker"));
        // A finished run stays finished, although what it read is gone.
        rig.cluster().advance_gc(rig.cluster().now());
    }
}

#[tokio::test]
async fn each_sink_uri_is_a_changefeed_and_they_share_their_subscriptions() {
    let rig = Rig::new().await;
    let mut single = rig.run(STDOUT, &[]);
    rig.catch_up(&mut single).await;
    let subscriptions = rig.cluster().subscriptions();

    let rig = Rig::new().await;
    let mut double = rig.run(STDOUT, &["--sink-uri", STDOUT]);
    rig.catch_up(&mut double).await;
    rig.insert(1).await;
    double.until(|cdc| cdc.ids() == [1, 1]).await;
    assert_eq!(rig.cluster().subscriptions(), subscriptions);
}

#[tokio::test]
async fn sink_that_takes_nothing_is_named_and_holds_back_no_other_changefeed() {
    const ROWS: i64 = 120;
    let rig = Rig::new().await;
    let (notes, columns) = (TableName::new("shop", "notes"), [("id", "int"), ("text", "longtext")]);
    let table = Table::new(columns.map(|(name, kind)| Column::new(name, kind).unwrap()).into());
    let create = Ddl::CreateTable(notes.clone(), table.with_primary_key(&["id"]));
    rig.tidb.execute("CREATE TABLE notes (id INT PRIMARY KEY, text LONGTEXT)", create).await.unwrap();
    let mut cdc = rig.run(STDOUT, &["--sink-uri", "blackhole://", "--memory-budget", "16"]);
    rig.catch_up(&mut cdc).await;
    cdc.is_read.send_replace(false);

    // More than the whole budget.
    let text = "x".repeat(200_000);
    for id in 0..ROWS {
        rig.tidb.commit(Transaction::default().insert(&notes, vec![id.into(), text.as_str().into()])).await.unwrap();
    }
    let end = rig.cluster().now();
    cdc.until(|_| rig.checkpoints()["blackhole"] >= end).await;
    cdc.until(|cdc| cdc.log().contains("the sink to write rows of `shop`.`notes`")).await;
    let segments = || rig.data_dir().join("events").read_dir().unwrap().count();
    assert!(rig.checkpoints()["stdout"] < end && segments() > 0);

    cdc.is_read.send_replace(true);
    rig.catch_up(&mut cdc).await;
    cdc.until(|_| segments() == 0).await;
    assert!(cdc.end_with(Signal::TERM).await.success());
    assert_eq!(cdc.ids(), Vec::from_iter(0..ROWS));
}

#[tokio::test]
async fn filter_rules_choose_the_tables() {
    let rig = Rig::new().await;
    let start = rig.insert(1).await.to_string();
    let target = rig.insert(2).await.to_string();
    let config = rig.file("feed.toml", "[filter]\nrules = ['*.*', '!shop.item?']\n");
    let mut cdc = rig.run(STDOUT, &["--config", &config, "--start-ts", &start, "--target-ts", &target]);
    cdc.succeeds().await;
    assert!(cdc.messages().is_empty());
}

#[tokio::test]
async fn stall_names_the_region_and_ends_by_itself() {
    let rig = Rig::new().await;
    let mut cdc = rig.run(STDOUT, &[]);
    rig.catch_up(&mut cdc).await;
    rig.cluster().hold_scans(true);
    (1..=3).for_each(|store| _ = rig.cluster().drop_streams(store));
    cdc.until(|cdc| cdc.log().lines().any(|line| line.contains("stalled: waiting") && line.contains("region"))).await;
    assert!(!cdc.log().contains("(the DDL stream) (the DDL stream)"), "{}", cdc.log());
    rig.cluster().hold_scans(false);
    rig.insert(1).await;
    cdc.until(|cdc| cdc.ids() == [1]).await;
}

#[tokio::test]
async fn upstream_is_reached_over_mutual_tls() {
    let CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (cert.pem(), signing_key.serialize_pem());
    let tls = TlsOptions { certificate: certificate.clone(), key: key.clone(), client_ca: Some(certificate.clone()) };
    let rig = Rig::with(ClusterOptions { tls: Some(tls), ..ClusterOptions::default() }).await;
    let (certificate, key) = (rig.file("certificate.pem", &certificate), rig.file("key.pem", &key));
    let start = rig.insert(1).await.to_string();
    rig.insert(2).await;
    let mut cdc = rig.run(STDOUT, &["--ca", &certificate, "--cert", &certificate, "--key", &key, "--start-ts", &start]);
    cdc.until(|cdc| cdc.ids() == [2]).await;
}
