//! A changefeed's states.

use std::time::Duration;

use serde_json::json;
use tiderace_common::*;
use tiderace_maintainer::unstable::{ChangefeedInfo, State};

use crate::rig::{Rig, id, pass, until};

fn code<T>(outcome: Result<T>) -> String {
    outcome.err().unwrap().to_string().split(['[', ']']).nth(1).unwrap().to_owned()
}

#[tokio::test(start_paused = true)]
async fn pause_returns_when_nothing_writes_and_only_then_can_it_be_updated_or_resumed() {
    let (rig, feed) = (Rig::with(&["a", "b"]).await, id("feed"));
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    assert_eq!(code(rig.create("feed", |_| {}).await), "CDC:ErrChangeFeedAlreadyExists");
    assert_eq!(code(rig.directory.update(&feed, |_| Ok(())).await), "CDC:ErrChangefeedUpdateRefused");
    assert_eq!(code(rig.directory.resume(&feed, None, pass()).await), "CDC:ErrChangefeedUpdateRefused");

    rig.directory.pause(&feed).await.unwrap();
    assert!(rig.world.lock().writers.is_empty());
    let target = Ts::from_parts(rig.pd.now().await.unwrap().physical_ms() + 5000, 0);
    let set_target = |info: &mut ChangefeedInfo| {
        info.target_ts = target;
        Ok(())
    };
    rig.directory.update(&feed, set_target).await.unwrap();
    rig.directory.resume(&feed, None, pass()).await.unwrap();
    rig.reaches("feed", State::Finished).await;
    assert_eq!((rig.record("feed").await.checkpoint, rig.world.lock().cleared_ledgers), (target, 1));
}

#[tokio::test(start_paused = true)]
async fn overwritten_checkpoint_and_namesake_of_a_removed_changefeed_start_with_an_empty_ledger() {
    let (rig, feed) = (Rig::with(&["a"]).await, id("feed"));
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    rig.directory.pause(&feed).await.unwrap();
    rig.world.lock().is_stuck = true;
    rig.directory.resume(&feed, Some(Ts(1)), pass()).await.unwrap();
    until("it is cleared again", async || rig.world.lock().cleared_ledgers == 2).await;
    assert_eq!(rig.directory.remove(&feed).await.unwrap().unwrap().checkpoint, Ts(1));
    assert!(rig.world.lock().writers.is_empty() && rig.directory.remove(&feed).await.unwrap().is_none());
    assert_eq!(code(rig.directory.pause(&feed).await), "CDC:ErrChangeFeedNotExists");

    rig.create("feed", |_| {}).await.unwrap();
    until("it is cleared once more", async || rig.world.lock().cleared_ledgers == 3).await;
    assert!(rig.world.lock().openings.is_sorted_by(|one, next| one.1 < next.1));
}

#[tokio::test(start_paused = true)]
async fn retries_wait_twice_as_long_each_time_until_the_changefeed_is_given_up() {
    let rig = Rig::with(&["a"]).await;
    rig.world.lock().failure = Some(Error::unavailable("the downstream is away"));
    rig.create("feed", |info| info.config = json!({"changefeed-error-stuck-duration": 100_000_000_000_u64}))
        .await
        .unwrap();
    assert!(rig.reaches("feed", State::Warning).await < Duration::from_secs(1));
    let error = rig.record("feed").await.info.error.unwrap();
    assert_eq!([&error.code, &error.addr], ["CDC:ErrChangefeedRetryable", "a:8300"]);

    rig.reaches("feed", State::Failed).await;
    let pauses: Vec<_> =
        rig.world.lock().openings.windows(2).map(|pair| (pair[1].0 - pair[0].0).as_secs_f64()).collect();
    let is_near = |(pause, usual): (&f64, f64)| (0.9 * usual..=1.1 * usual + 1.0).contains(pause);
    assert!(pauses.len() == 4 && pauses.iter().zip([10.0, 20.0, 40.0, 80.0]).all(is_near), "{pauses:?}");
    assert!(rig.record("feed").await.info.error.unwrap().message.contains("the downstream is away"));
}

#[tokio::test(start_paused = true)]
async fn warning_ends_with_progress_and_a_fatal_error_keeps_the_checkpoint_for_a_resume() {
    let rig = Rig::with(&["a"]).await;
    rig.world.lock().failure = Some(Error::unavailable("away"));
    rig.create("feed", |_| {}).await.unwrap();
    rig.reaches("feed", State::Warning).await;
    rig.world.lock().failure = Some(Error::invalid("wrong"));
    rig.reaches("feed", State::Failed).await;
    let record = rig.record("feed").await;
    assert_eq!(
        (record.checkpoint, &*record.info.error.unwrap().code),
        (record.info.start_ts, "CDC:ErrChangefeedUnretryable")
    );

    rig.world.lock().failure = Some(Error::unavailable("away"));
    rig.directory.resume(&id("feed"), None, pass()).await.unwrap();
    assert!(rig.reaches("feed", State::Warning).await < Duration::from_secs(1));
    rig.world.lock().failure = None;
    rig.reaches("feed", State::Normal).await;
    let record = rig.record("feed").await;
    assert!(record.info.error.is_none() && record.checkpoint > record.info.start_ts);
}

#[tokio::test(start_paused = true)]
async fn stuck_changefeed_has_a_warning_that_names_what_it_waits_for() {
    let rig = Rig::with(&["a"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    rig.world.lock().is_stuck = true;
    assert!((19..=25).contains(&rig.reaches("feed", State::Warning).await.as_secs()));
    let error = rig.record("feed").await.info.error.unwrap();
    assert!(error.code == "CDC:ErrChangefeedStuck" && error.message.contains("the dispatcher of table"), "{error:?}");
    rig.world.lock().is_stuck = false;
    assert!(rig.reaches("feed", State::Normal).await < Duration::from_secs(3));
    assert_eq!(rig.world.lock().openings.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn sink_that_shuts_out_every_term_is_not_retried_in_silence() {
    let rig = Rig::with(&["a"]).await;
    rig.world.lock().failure = Some(Error::new(ErrorKind::Fenced, "another writer has the downstream"));
    rig.create("feed", |_| {}).await.unwrap();
    rig.reaches("feed", State::Warning).await;
    assert!(rig.record("feed").await.info.error.unwrap().message.contains("another writer"));
    assert_eq!(rig.world.lock().openings.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn warning_outlasts_a_change_of_coordinator() {
    let rig = Rig::with(&["a", "b"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    rig.directory.pause(&id("feed")).await.unwrap();
    rig.world.lock().failure = Some(Error::unavailable("away"));
    rig.directory.resume(&id("feed"), None, pass()).await.unwrap();
    rig.reaches("feed", State::Warning).await;

    (rig.world.lock().is_stuck, rig.world.lock().failure) = (true, None);
    rig.directory.resign().await.unwrap();
    until("the successor has begun a term", async || rig.tables_on("b") > 0).await;
    assert_eq!(rig.record("feed").await.info.state, State::Warning);
}

#[tokio::test(start_paused = true)]
async fn panic_counts_against_its_changefeed_and_restarts_no_other() {
    let rig = Rig::with(&["a"]).await;
    rig.create("good", |_| {}).await.unwrap();
    rig.create("bad", |info| info.sink_uri = "panic://".into()).await.unwrap();
    rig.reaches("bad", State::Warning).await;
    rig.moves("good").await;
    assert_eq!(rig.world.lock().openings.len(), 1);
}
