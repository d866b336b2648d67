use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::{DdlEvent, Destination, Error, ErrorKind, FeedState, Result, Row, RowWrite, Run, Sink, async_trait};

/// Notes each call, and fails its next write of rows if it has been given an error.
#[derive(Clone, Default)]
struct Notebook {
    notes: Arc<Mutex<Vec<String>>>,
    failure: Arc<Mutex<Option<Error>>>,
}

impl Notebook {
    fn destination(&self, name: &str) -> Destination {
        let sink = self.clone();
        Destination::sink(name, move || std::future::ready(sink.note("open").map(|()| sink.clone())))
    }

    fn note(&self, what: impl ToString) -> Result<()> {
        self.notes.lock().push(what.to_string());
        Ok(())
    }

    fn read(&self) -> String {
        std::mem::take(&mut *self.notes.lock()).join(", ")
    }
}

#[async_trait]
impl Sink for Notebook {
    async fn write_rows(&self, writes: &[RowWrite]) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)?;
        for RowWrite { rows, .. } in writes {
            for row in rows.iter().filter_map(|change| change.after()) {
                self.note(Row::new(rows.schema(), row).get::<i64>("id")?)?;
            }
        }
        Ok(())
    }

    async fn write_ddl(&self, _: &DdlEvent) -> Result<()> {
        self.note("ddl")
    }

    async fn clear_ledger(&self) -> Result<()> {
        self.note("clear")
    }

    async fn close(&self) {
        _ = self.note("close");
    }
}

/// Replicates until every changefeed has passed `end` or failed.
async fn replicate(run: Run, end: Ts) -> Result<()> {
    let statuses = run.monitor();
    let is_over = || statuses().iter().all(|it| it.checkpoint >= end || matches!(it.state, FeedState::Failed(_)));
    run.replicate(until(is_over)).await
}

#[tokio::test]
async fn own_sink_is_opened_again_after_a_passing_failure_and_resumes_under_its_name() {
    let (rig, sink) = (Rig::start().await, Notebook::default());
    *sink.failure.lock() = Some(Error::unavailable("away"));
    let run = Run::start(rig.options(), [sink.destination("mine")]).await.unwrap();
    rig.insert(&rig.item, [1, 2]).await;
    replicate(run, rig.testbed.truncate_table(&rig.item).await.unwrap()).await.unwrap();
    assert_eq!(sink.read(), "open, clear, close, open, 1, 2, ddl, close");

    let end = rig.insert(&rig.item, [3]).await;
    replicate(Run::start(rig.options(), [sink.destination("mine")]).await.unwrap(), end).await.unwrap();
    assert_eq!(sink.read(), "open, 3, close");
}

#[tokio::test]
async fn own_sink_that_fails_for_good_keeps_its_checkpoint_and_stops_no_other() {
    let (rig, [good, bad]) = (Rig::start().await, [(); 2].map(|()| Notebook::default()));
    *bad.failure.lock() = Some(Error::invalid("no"));
    let all = || [good.destination("good"), Destination::uri("blackhole://"), bad.destination("bad")];
    let run = Run::start(rig.options(), all()).await.unwrap();
    let end = rig.insert(&rig.item, [1]).await;
    assert_eq!(replicate(run, end).await, Err(Error::invalid("changefeed bad: no")));
    assert_eq!([good.read(), bad.read()], ["open, clear, 1, close", "open, clear, close"]);

    replicate(Run::start(rig.options(), all()).await.unwrap(), end).await.unwrap();
    assert_eq!([good.read(), bad.read()], ["open, close", "open, 1, close"]);
}

#[tokio::test]
async fn sinks_that_cannot_be_told_apart_or_opened_are_refused() {
    let (rig, sink) = (Rig::start().await, Notebook::default());
    let locked = Destination::sink("locked", || async { Err::<Notebook, _>(Error::invalid("wrong password")) });
    for (destinations, words) in [
        (vec![], "there is no sink"),
        (vec![sink.destination("a"), sink.destination("a")], "two sinks are named a"),
        (vec![sink.destination("blackhole"), Destination::uri("blackhole://")], "two sinks are named blackhole"),
        (vec![sink.destination("my sink")], "my sink"),
        (vec![locked], "sink locked: wrong password"),
    ] {
        let error = Run::start(rig.options(), destinations).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
    assert!(!format!("{:?}", Destination::uri("mysql://ann:secret@db/")).contains("secret"));
}
