//! The sink behind the stream, and the end of it that the reader polls.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use jiff::tz::TimeZone;
use tiderace_common::{DdlEvent, Result, RowWrite, Sink, SnapshotTargets, Ts};
use tokio::sync::{mpsc, oneshot};

use super::acks::Acks;
use super::change::{Change, Subject};

/// A call returns once the reader has taken its last change, so rows count against the memory quota until then.
#[derive(Clone)]
pub(super) struct Sender {
    calls: mpsc::Sender<Call>,
    acks: Arc<Acks>,
    zone: TimeZone,
}

pub(super) struct Receiver {
    calls: mpsc::Receiver<Call>,
    current: Option<Call>,
    acks: Arc<Acks>,
}

struct Call {
    numbers: Range<u64>,
    subjects: Box<dyn Iterator<Item = Subject> + Send + Sync>,
    /// Dropping it lets the call return.
    _waiting: oneshot::Sender<()>,
}

/// `zone` is that of the times in a snapshot's CREATE statements.
pub(super) fn channel(acks: Arc<Acks>, zone: TimeZone) -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::channel(1);
    (Sender { calls: sender, acks: acks.clone(), zone }, Receiver { calls: receiver, current: None, acks })
}

impl Sender {
    /// Changes that find the reader gone are numbered too. They stay unacknowledged, and so hold the checkpoint.
    async fn send(
        &self,
        commits: impl Iterator<Item = (Ts, bool)>,
        subjects: Box<dyn Iterator<Item = Subject> + Send + Sync>,
    ) {
        let (room, (waiting, taken)) = (self.calls.reserve().await, oneshot::channel());
        self.acks.number(commits, |numbers| {
            if let Ok(room) = room {
                room.send(Call { numbers, subjects, _waiting: waiting });
            }
        });
        // A call that is sent while the reader leaves is never dropped.
        tokio::select! {
            _ = taken => {}
            () = self.calls.closed() => {}
        }
    }
}

#[async_trait]
impl Sink for Sender {
    async fn write_rows(&self, writes: &[RowWrite]) -> Result<()> {
        let commits: Vec<_> = writes.iter().map(commits_of).collect();
        let batches: Vec<_> = writes.iter().map(|write| write.rows.clone()).collect();
        let subjects =
            batches.into_iter().flat_map(|batch| (0..batch.len()).map(move |nth| Subject::Row(batch.clone(), nth)));
        self.send(commits.into_iter().flatten(), Box::new(subjects)).await;
        Ok(())
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        let (count, shared) = (ddl.statements.len(), Arc::new(ddl.clone()));
        if count > 0 {
            let subjects = (0..count).map(move |nth| Subject::Statement(shared.clone(), nth));
            self.send(std::iter::repeat_n((ddl.commit_ts, ddl.is_snapshot), count), Box::new(subjects)).await;
        }
        Ok(())
    }

    async fn prepare_snapshot(&self, snapshot: &SnapshotTargets) -> Result<()> {
        for ddl in snapshot.ddl(&self.zone) {
            self.write_ddl(&ddl).await?;
        }
        Ok(())
    }
}

fn commits_of(write: &RowWrite) -> impl Iterator<Item = (Ts, bool)> + Send {
    write.rows.iter().map(|change| (change.commit_ts(), change.is_snapshot()))
}

impl Receiver {
    /// `None` once every sender has gone.
    pub(super) fn poll_change(&mut self, cx: &mut Context<'_>) -> Poll<Option<Change>> {
        loop {
            let next = self.current.as_mut().and_then(|call| call.numbers.next().zip(call.subjects.next()));
            self.current.take_if(|call| call.numbers.is_empty());
            if let Some((number, subject)) = next {
                return Poll::Ready(Some(Change { subject, number, acks: self.acks.clone() }));
            }
            self.current = ready!(self.calls.poll_recv(cx));
            if self.current.is_none() {
                return Poll::Ready(None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures::FutureExt;
    use parking_lot::Mutex;
    use tiderace_common::MaintainerEpoch;
    use tiderace_common::contract::{Clause, Contract, Durable, Record, SinkHarness};
    use tiderace_common::mock::{Sample, row_texts};
    use tiderace_common::schema::TableName;

    use super::*;
    use crate::Operation;

    /// What a reader has taken stands for what is durable.
    struct Harness {
        sender: Sender,
        taken: Mutex<Vec<Change>>,
    }

    #[async_trait]
    impl SinkHarness for Harness {
        async fn open(&self, _: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
            Ok(Arc::new(self.sender.clone()))
        }

        async fn durable(&self, table: &TableName) -> Result<Durable> {
            let record = |change: &Change| match change.operation() {
                Operation::Ddl { statement, .. } => Record::Ddl(statement.query.clone()),
                Operation::Delete(row) => Record::Delete(row.get("id").unwrap()),
                _ => Record::Put(row_texts(change.after().unwrap().values())),
            };
            Ok(Durable::Log(self.taken.lock().iter().filter(|change| change.table() == table).map(record).collect()))
        }
    }

    #[tokio::test]
    async fn sink_keeps_the_contract() {
        let (sender, mut receiver) = channel(Arc::new(Acks::new()), TimeZone::UTC);
        let (harness, contract) = (Harness { sender, taken: Mutex::default() }, Contract::new());
        let read = async {
            while let Some(change) = poll_fn(|cx| receiver.poll_change(cx)).await {
                harness.taken.lock().push(change);
            }
        };
        tokio::select! {
            checked = contract.check_sink(&harness) => assert!(checked.unwrap().contains(&Clause::Ddl)),
            () = read => panic!("the harness has a sender"),
        }
    }

    #[tokio::test]
    async fn rows_hold_their_quota_until_the_last_is_taken_and_the_checkpoint_if_it_never_is() {
        let acks = Arc::new(Acks::new());
        let (sender, mut receiver) = channel(acks.clone(), TimeZone::UTC);
        let writes = [RowWrite::new(Arc::new(Sample::sysbench().batch(3)), false)];
        let mut call = sender.write_rows(&writes);
        for _ in 0..3 {
            assert_eq!((&mut call).now_or_never(), None);
            poll_fn(|cx| receiver.poll_change(cx)).await.unwrap().ack();
        }
        assert_eq!((call.await, acks.owed()), (Ok(()), None));

        drop(receiver);
        sender.write_rows(&writes).await.unwrap();
        assert_eq!(acks.owed().unwrap().0, writes[0].rows.get(0).unwrap().commit_ts());
    }
}
