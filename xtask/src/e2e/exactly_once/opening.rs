//! The sink as a library, with a predecessor that sleeps while it opens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableBuilder;
use tiderace_common::value::Value;
use tiderace_common::{ErrorKind, MaintainerEpoch, RowWrite, Sink, TableId, Ts};
use tiderace_sink::{SinkConfig, SinkContext, SinkSettings};
use tokio_util::task::AbortOnDropHandle;

use super::rig::Ground;
use super::source::{Change, History};
use crate::e2e::process::Deadline;

const WAIT_LIMIT: Duration = Duration::from_secs(120);
const CHANGEFEED: &str = "opening";
const SLEEPER: &str = "sleeper";
/// Far more than opening takes, also with some requests repeated.
const MOST_REQUESTS: usize = 200;

pub(super) async fn open(uri: String, changefeed: &str, epoch: u64) -> tiderace_common::Result<Arc<dyn Sink>> {
    let mut context = SinkContext::new("default", changefeed.parse()?);
    context.epoch = Some(MaintainerEpoch(epoch));
    SinkConfig::parse(&uri, &SinkSettings::default())?.open(context).await
}

/// Inserts the row 0 of `t`.
fn insert(ts: u64, note: &str) -> Result<[RowWrite; 1]> {
    let table = TableBuilder::new(1, "d", "t").columns(&["id int", "note varchar(40)"]).primary_key(&["id"]).build();
    let mut rows = RowBatch::new(table, TableId(1));
    rows.push_values(Ts(ts), Ts(ts - 1), b"key", None, Some(&[Value::Int(0), Value::Text(note.as_bytes())]))?;
    Ok([RowWrite::new(Arc::new(rows), true)])
}

/// Each request of its opening is held in turn, until the next term has opened and written. It never writes.
pub(super) async fn predecessor_sleeps_at_each_request_of_its_opening(ground: Ground<'_>) -> Result<String> {
    let (mut judge, mut expected) = (ground.judge().await?, Vec::new());
    let (mut successor, mut outcomes) = (open(ground.uri(""), CHANGEFEED, 1).await?, [0; 2]);
    for passed in 0..MOST_REQUESTS {
        let (epoch, trap) = (2 + 2 * passed as u64, ground.relay.trap_request(SLEEPER, passed));
        let uri = ground.uri(&format!("kafka-client-id={SLEEPER}&read-timeout=60s"));
        let (sleeper, deadline) =
            (AbortOnDropHandle::new(tokio::spawn(open(uri, CHANGEFEED, epoch))), Deadline::after(WAIT_LIMIT));
        while !trap.has_sprung() && !sleeper.is_finished() {
            deadline.tick(|| format!("request {passed}")).await?;
        }
        let has_slept = trap.has_sprung();
        successor = open(ground.uri(""), CHANGEFEED, epoch + 1).await?;
        successor.write_rows(&insert(epoch, "successor")?).await?;
        expected.push(Change { commit_ts: epoch, kind: "INSERT".to_owned(), note: "successor".to_owned() });
        trap.release();
        match sleeper.await? {
            Err(error) if error.kind() == ErrorKind::Fenced => outcomes[0] += 1,
            opened => {
                let written = opened?.write_rows(&insert(epoch + 1, SLEEPER)?).await;
                ensure!(written.as_ref().is_err_and(|it| it.to_string().contains("fenced")), "{passed}: {written:?}");
                outcomes[1] += 1;
            }
        }
        if !has_slept {
            break;
        }
    }
    let [turned_away, fenced] = outcomes;
    ensure!(turned_away > 0 && fenced > 0 && turned_away + fenced < MOST_REQUESTS, "the outcomes are {outcomes:?}");
    let (end, deadline) = (Ts(4 * MOST_REQUESTS as u64), Deadline::after(WAIT_LIMIT));
    successor.write_checkpoint(end).await?;
    while judge.watermark() < end.0 {
        judge.read()?;
        deadline.tick(|| "the watermark".to_owned()).await?;
    }
    judge.verdict(&History { changes: [(("t".to_owned(), 0), expected)].into(), ddls: Vec::new() }, &[])?;
    Ok(format!("{turned_away} turned away, {fenced} fenced"))
}
