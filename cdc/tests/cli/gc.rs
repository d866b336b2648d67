//! What a run keeps in PD, under both of PD's semantics.

use std::time::Duration;

use rustix::process::Signal;
use tiderace_testbed::unstable::cluster::{ClusterOptions, GcSemantics};
use tiderace_tikv::{Options, TikvCluster};

use crate::rig::{INTERVAL, Rig, STDOUT};

const KEEPERS: &str = "cdc_schema_store-keeper";
const OTHER_KEEPER: &str = "cdc_schema_store-keeper-default_node_other_8300_keyspace_0";

async fn rigs() -> [Rig; 2] {
    let rig = |gc_semantics| Rig::with(ClusterOptions { gc_semantics, ..ClusterOptions::default() });
    [rig(GcSemantics::Classic).await, rig(GcSemantics::Barrier).await]
}

#[tokio::test]
async fn keeper_of_a_killed_predecessor_blocks_neither_start_up_nor_gc() {
    for rig in rigs().await {
        let cluster = rig.cluster();
        cluster.advance_gc(cluster.now());
        // At this interval the keeper stays for five seconds where it was installed.
        let slow = [INTERVAL, "1s"];
        let mut killed = rig.run(STDOUT, &slow);
        killed.until(|_| rig.checkpoint().is_some()).await;
        killed.end_with(Signal::KILL).await;
        let [stale] = rig.services(KEEPERS).try_into().unwrap();

        // On classic PD, TiDB's entry now runs ahead, and the stale keeper is the minimum.
        cluster.advance_gc(rig.services("tiderace-run")[0].safe_point);
        let pd = TikvCluster::connect(Options::new([cluster.pd_url()])).await.unwrap().pd();
        pd.update_service_safe_point(OTHER_KEEPER, Duration::from_secs(3600), cluster.now()).await.unwrap();
        let other = rig.services(OTHER_KEEPER);
        assert_eq!(other.len(), 1);

        rig.insert(1).await;
        let mut successor = rig.run(STDOUT, &slow);
        successor.until(|cdc| cdc.ids() == [1]).await;
        let loaded = format!("loaded the schema start={}", rig.services("gc_worker")[0].safe_point);
        successor.until(|cdc| cdc.log().contains("loaded the schema")).await;
        assert!(successor.log().contains(&loaded), "{}", successor.log());
        assert_eq!(rig.services(&stale.service_id).len(), 1);
        assert!(successor.end_with(Signal::TERM).await.success());
        assert_eq!(rig.services(KEEPERS), other);
    }
}

#[tokio::test]
async fn hold_follows_the_checkpoint_and_outlives_the_process_by_the_ttl() {
    for rig in rigs().await {
        let (cluster, hold) = (rig.cluster(), || rig.services("tiderace-run").pop().map(|it| it.safe_point));
        let mut cdc = rig.run(STDOUT, &["--gc-ttl", "1h"]);
        rig.catch_up(&mut cdc).await;
        let inserted = rig.insert(1).await;
        cdc.until(|_| hold() > Some(inserted)).await;
        assert!(cdc.end_with(Signal::TERM).await.success());

        let checkpoint = rig.checkpoint().unwrap();
        cluster.advance_clock(Duration::from_secs(50 * 60));
        assert!((inserted..checkpoint).contains(&cluster.advance_gc(cluster.now())));
        cluster.advance_clock(Duration::from_secs(11 * 60));
        assert!(cluster.advance_gc(cluster.now()) > checkpoint);
        rig.run(STDOUT, &[]).fails_naming(&[&checkpoint.to_string(), "GC safe point"]).await;
        assert_eq!(rig.checkpoint(), Some(checkpoint));
    }
}

#[tokio::test]
async fn signal_during_the_first_start_leaves_nothing_in_pd() {
    let rig = Rig::new().await;
    rig.cluster().hold_scans(true);
    let mut cdc = rig.run(STDOUT, &[]);
    cdc.until(|_| !rig.services(KEEPERS).is_empty()).await;
    assert!(cdc.end_with(Signal::TERM).await.success(), "{}", cdc.log());
    assert_eq!((rig.cluster().service_safe_points(), rig.checkpoint()), (rig.services("gc_worker"), None));
}
