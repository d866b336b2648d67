//! The hold on the upstream's GC.

use std::time::Duration;

use tiderace_common::*;
use tiderace_maintainer::unstable::State;

use crate::rig::{GC_SERVICE, Rig, id, pass, until};

async fn only_hold_is(rig: &Rig, checkpoint: Option<Ts>) {
    let expected = checkpoint.map(|checkpoint| (GC_SERVICE.to_owned(), checkpoint.prev()));
    until("the holds are right", async || rig.pd.services().into_iter().eq(expected.clone())).await;
}

#[tokio::test(start_paused = true)]
async fn gc_is_held_from_before_the_creation_and_follows_the_lowest_checkpoint() {
    let mut rig = Rig::new();
    rig.pd.advance_gc(Ts(100));
    let refused = rig.create("late", |info| info.start_ts = Ts(100)).await.unwrap_err();
    assert!(refused.to_string().contains("ErrStartTsBeforeGC") && rig.pd.services().is_empty());
    rig.create("paused", |info| info.start_ts = Ts(101)).await.unwrap();
    rig.directory.pause(&id("paused")).await.unwrap();
    assert_eq!(rig.pd.advance_gc(Ts(999)), Ts(100));

    rig.join("a").await;
    rig.create("running", |_| {}).await.unwrap();
    only_hold_is(&rig, Some(Ts(101))).await;
    rig.directory.remove(&id("paused")).await.unwrap();
    rig.moves("running").await;
    rig.directory.pause(&id("running")).await.unwrap();
    only_hold_is(&rig, Some(rig.record("running").await.checkpoint)).await;
    rig.directory.remove(&id("running")).await.unwrap();
    only_hold_is(&rig, None).await;
}

#[tokio::test(start_paused = true)]
async fn pd_that_takes_most_of_the_limit_for_each_call_still_gets_its_renewals() {
    let mut rig = Rig::with_slow_pd(Duration::from_millis(1900));
    rig.create("paused", |info| info.start_ts = Ts(101)).await.unwrap();
    rig.directory.pause(&id("paused")).await.unwrap();
    rig.join("a").await;
    only_hold_is(&rig, Some(Ts(101))).await;
}

#[tokio::test(start_paused = true)]
async fn checkpoint_fails_past_gc_ttl_only_once_it_is_what_holds_gc() {
    let mut rig = Rig::new();
    rig.options.gc_ttl = Duration::from_secs(60);
    rig.join("a").await;
    for name in ["patient", "running"] {
        rig.create(name, |info| info.start_ts = Ts(50)).await.unwrap();
    }
    rig.directory.pause(&id("patient")).await.unwrap();
    until("it is old", async || rig.record("running").await.checkpoint.physical_ms() > 100_000).await;
    assert_eq!(rig.record("patient").await.info.state, State::Stopped);

    let gc = rig.record("running").await.checkpoint;
    rig.pd.advance_gc(gc);
    rig.reaches("patient", State::Failed).await;
    assert_eq!(rig.record("patient").await.info.error.unwrap().code, "CDC:ErrGCTTLExceeded");
    until("GC goes on", async || rig.pd.gc_bound() == gc).await;
    assert_eq!(rig.record("running").await.info.state, State::Normal);
    let refused = rig.directory.resume(&id("patient"), None, pass()).await.unwrap_err();
    assert!(refused.to_string().contains("ErrStartTsBeforeGC"), "{refused}");
}

#[tokio::test(start_paused = true)]
async fn changefeed_that_gc_has_passed_fails_and_leaves_the_others_held() {
    let mut rig = Rig::new();
    for (name, start) in [("lost", 50), ("safe", 500)] {
        rig.create(name, |info| info.start_ts = Ts(start)).await.unwrap();
        rig.directory.pause(&id(name)).await.unwrap();
    }
    tokio::time::advance(Duration::from_secs(3601)).await;
    rig.pd.advance_gc(Ts(100));
    rig.join("a").await;
    rig.reaches("lost", State::Failed).await;
    let record = rig.record("lost").await;
    assert_eq!((record.checkpoint, &*record.info.error.unwrap().code), (Ts(50), "CDC:ErrSnapshotLostByGC"));
    only_hold_is(&rig, Some(Ts(500))).await;
}

#[tokio::test(start_paused = true)]
async fn new_coordinator_leaves_the_hold_of_a_resume_that_is_still_checking() {
    let mut rig = Rig::new();
    rig.create("feed", |info| info.start_ts = Ts(500)).await.unwrap();
    rig.directory.pause(&id("feed")).await.unwrap();
    let (directory, pd) = (rig.directory.clone(), rig.pd.clone());
    let check = async {
        rig.join("a").await;
        until("it has taken over", async || !pd.services().keys().any(|name| name.contains("creating"))).await;
        assert_eq!(pd.advance_gc(Ts(999)), Ts(99));
        Ok(())
    };
    directory.resume(&id("feed"), Some(Ts(100)), check).await.unwrap();
    rig.moves("feed").await;
}
