//! The GC keeper, start-up and the collection of history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mockall::Sequence;
use tiderace_common::job::ActionType as A;
use tiderace_common::mock::{FakeChangeSource, FakePd, FakeSnapshot, MockPdClient, SafePointSemantics};
use tiderace_common::{Error, ErrorKind, PdClient, SchemaStore, TableId, Ts};
use tiderace_schemastore::{Options, SchemaHistory};
use tokio::time::sleep;

use crate::upstream::*;

const KEEPER: &str = "cdc_schema_store-keeper-default_node_127_0_0_1_8300_keyspace_0";
const OTHER_KEEPER: &str = "cdc_schema_store-keeper-default_node_127_0_0_1_8301_keyspace_0";
const HOUR: Duration = Duration::from_secs(3600);
const RENEWAL: Duration = Duration::from_secs(121);
const SEMANTICS: [SafePointSemantics; 2] = [SafePointSemantics::Classic, SafePointSemantics::Barriers];

fn services(entries: &[(&str, u64)]) -> BTreeMap<String, Ts> {
    entries.iter().map(|(id, ts)| (id.to_string(), Ts(*ts))).collect()
}

/// A crashed predecessor holds GC at 10 and another node at 70, while TiDB wants 50 and tries again after each call.
async fn stale_keeper_does_not_hold_the_start(semantics: SafePointSemantics) {
    let fake = FakePd::new(semantics);
    fake.update_service_safe_point(KEEPER, HOUR, Ts(10)).await.unwrap();
    fake.update_service_safe_point(OTHER_KEEPER, HOUR, Ts(70)).await.unwrap();
    assert_eq!(fake.advance_gc(Ts(50)), Ts(10));

    let (mut pd, behind) = (MockPdClient::new(), fake.clone());
    pd.expect_update_service_safe_point().returning(move |id, ttl, ts| {
        let answer = futures::FutureExt::now_or_never(behind.update_service_safe_point(id, ttl, ts)).unwrap();
        behind.advance_gc(Ts(50));
        answer
    });
    let source = FakeChangeSource::default();
    let store = open(pd, &source).await;

    assert_eq!(source.subscriptions()[0].from, Ts(50));
    assert_eq!(fake.services(), services(&[(KEEPER, 50), (OTHER_KEEPER, 70)]));
    store.close().await.unwrap();
    assert_eq!(fake.services(), services(&[(OTHER_KEEPER, 70)]));
}

async fn open(pd: MockPdClient, source: &FakeChangeSource) -> SchemaHistory {
    let (snapshot, source) = (Arc::new(FakeSnapshot::default()), Arc::new(source.clone()));
    SchemaHistory::open(Arc::new(pd), snapshot, source, Options::new(ADDRESS)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn stale_keeper_does_not_hold_the_start_on_classic_pd() {
    stale_keeper_does_not_hold_the_start(SafePointSemantics::Classic).await;
}

#[tokio::test(start_paused = true)]
async fn stale_keeper_does_not_hold_the_start_on_pd_with_barriers() {
    stale_keeper_does_not_hold_the_start(SafePointSemantics::Barriers).await;
}

#[tokio::test(start_paused = true)]
async fn start_removes_then_reads_then_installs_and_starts_over_if_gc_slips_past() {
    let (mut pd, mut order) = (MockPdClient::new(), Sequence::new());
    for (bound, after_install) in [(50, 60), (60, 60)] {
        let calls = [
            (KEEPER, Duration::ZERO, 0, bound),
            ("cdc_schema_store", Duration::ZERO, 0, bound),
            (KEEPER, 2 * HOUR, bound, after_install),
        ];
        for (id, ttl, ts, answer) in calls {
            let call = pd.expect_update_service_safe_point().once().in_sequence(&mut order);
            call.withf(move |a, b, c| (a, *b, c.0) == (id, ttl, ts)).return_const(Ok(Ts(answer)));
        }
    }
    let source = FakeChangeSource::default();
    let _store = open(pd, &source).await;
    assert_eq!(source.subscriptions()[0].from, Ts(60));
}

#[tokio::test(start_paused = true)]
async fn failed_start_names_the_cause_and_leaves_no_keeper() {
    let upstream = Upstream::with(&[]);
    upstream.pd.set_failure(Some(Error::unavailable("PD has no leader")));
    assert!(upstream.open().await.err().unwrap().to_string().contains("PD has no leader"));

    upstream.pd.set_failure(None);
    upstream.snapshot.set_failure(Some(Error::unavailable("store 4 is down")));
    assert!(upstream.open().await.err().unwrap().to_string().contains("store 4 is down"));
    assert_eq!(upstream.pd.services(), services(&[]));
}

#[tokio::test(start_paused = true)]
async fn keeper_follows_the_resolved_ts_until_the_store_is_dropped() {
    for semantics in SEMANTICS {
        let mut running = Upstream { pd: FakePd::new(semantics), ..Default::default() }.start().await;
        assert_eq!(running.replicated(&all(), Ts::ZERO).await, [0; 0]);
        running.resolve(Ts(500)).await;
        sleep(3 * HOUR).await;
        assert_eq!(running.upstream.pd.advance_gc(Ts(900)), Ts(500));

        drop(running.store);
        sleep(3 * HOUR).await;
        assert_eq!(running.upstream.pd.services(), services(&[]));
        assert_eq!(running.upstream.source.subscriptions(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn store_stops_if_gc_passes_its_expired_keeper() {
    for semantics in SEMANTICS {
        let running = Upstream { pd: FakePd::new(semantics), ..Default::default() }.start().await;
        running.upstream.pd.set_failure(Some(Error::unavailable("PD has no leader")));
        sleep(3 * HOUR).await;
        running.upstream.pd.advance_gc(Ts(900));
        running.upstream.pd.set_failure(None);
        assert_eq!(running.store.wait_resolved_above(Ts::ZERO).await.unwrap_err().kind(), ErrorKind::Collected);
    }
}

#[tokio::test(start_paused = true)]
async fn history_is_collected_behind_the_lower_of_pin_and_gc() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    let first = Arc::downgrade(&running.store.table_schemas(&[(TableId(5), START)]).await.unwrap()[0].clone().unwrap());
    let mut pin = running.store.pin(START).await.unwrap();
    running.run(job(A::ADD_COLUMN, "ALTER TABLE t ADD c INT", &table(5, "a.t").column("c int"))).await;
    running.run(job(A::DROP_TABLE, "DROP TABLE t", &table(5, "a.t"))).await;
    let floor_after_a_renewal_is = async |floor: u64| {
        sleep(RENEWAL).await;
        assert_eq!(running.name(5, Ts(floor)).await.as_deref(), Some("a.t"));
        let below = running.store.tables(&all(), Ts(floor - 1)).await.unwrap_err();
        assert_eq!(below.kind(), ErrorKind::Collected);
        assert_eq!(running.store.pin(Ts(floor - 1)).await.err().unwrap().kind(), ErrorKind::Collected);
    };

    running.upstream.pd.advance_gc(Ts(115));
    floor_after_a_renewal_is(100).await;
    pin.advance(Ts(112));
    pin.advance(Ts(101));
    floor_after_a_renewal_is(112).await;
    assert!(first.upgrade().is_none(), "the first version is freed");
    drop(pin);
    floor_after_a_renewal_is(115).await;
    assert_eq!(running.store.tables(&all(), Ts(121)).await.unwrap_err().kind(), ErrorKind::Unavailable);
}
