//! Calls a store as the event service does.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::Upstream;
use crate::contract::verdict::{Deadline, Verdict, require, same};
use crate::{
    ChangeKey, ChangePage, Error, EventStore, RawChange, ReadProgress, Reader, ReaderId, Result, StoreListener, Ts,
};

/// One store, with its upstream and its listener.
pub(in crate::contract) struct Rig<'a> {
    pub(super) store: &'a dyn EventStore,
    pub(super) upstream: Upstream,
    pub(super) deadline: Deadline,
    pub(super) listener: Arc<Listener>,
}

#[derive(Default)]
pub(super) struct Listener(watch::Sender<BTreeMap<ReaderId, Heard>>);

/// The maximum of all that has been reported for one reader.
#[derive(Clone, Default)]
pub(super) struct Heard {
    pub(super) resolved: Ts,
    pub(super) last_commit: Ts,
    pub(super) failure: Option<Error>,
}

impl StoreListener for Listener {
    fn advanced(&self, progress: &[ReadProgress]) {
        self.0.send_modify(|readers| {
            for progress in progress {
                let heard = readers.entry(progress.reader).or_default();
                heard.resolved = heard.resolved.max(progress.resolved);
                heard.last_commit = heard.last_commit.max(progress.last_commit);
            }
        });
    }

    fn failed(&self, reader: ReaderId, error: Error) {
        self.0.send_modify(|readers| readers.entry(reader).or_default().failure = Some(error));
    }
}

impl<'a> Rig<'a> {
    pub(in crate::contract) fn new(store: &'a dyn EventStore, upstream: Upstream, deadline: Deadline) -> Self {
        Self { store, upstream, deadline, listener: Arc::default() }
    }

    pub(super) async fn register(&self, readers: &[Reader]) -> Verdict<Vec<ReadProgress>> {
        let call = self.store.register(readers.to_vec(), self.listener.clone());
        let progress = self.deadline.succeeds("register", call).await?;
        self.listener.advanced(&progress);
        Ok(progress)
    }

    pub(super) async fn commit(&self, changes: &[RawChange]) -> Verdict {
        self.deadline.ends("taking the upstream's changes", self.upstream.source.commit(changes.to_vec())).await
    }

    pub(super) async fn resolve(&self, ts: Ts) -> Verdict {
        self.deadline.ends("taking the upstream's resolved ts", self.upstream.resolve(ts)).await
    }

    /// Waits until the reader has been resolved up to `ts`, or has been failed.
    pub(super) async fn outcome(&self, reader: ReaderId, ts: Ts) -> Verdict<Heard> {
        let mut readers = self.listener.0.subscribe();
        let is_settled = |heard: &Heard| heard.resolved >= ts || heard.failure.is_some();
        let settled = async {
            let readers = readers.wait_for(|readers| readers.get(&reader).is_some_and(is_settled)).await;
            readers.map(|readers| readers[&reader].clone()).map_err(Error::unavailable)
        };
        self.deadline.succeeds(&format!("the wait for news of reader {reader}"), settled).await
    }

    /// Waits until the reader can read up to `ts`.
    pub(super) async fn progress(&self, reader: ReaderId, ts: Ts) -> Verdict<Heard> {
        match self.outcome(reader, ts).await? {
            Heard { failure: Some(error), .. } => Err(format!("reader {reader} was failed: {error}")),
            heard => Ok(heard),
        }
    }

    /// Registers `readers`, commits `changes`, and waits until all can be read up to `ts`.
    pub(super) async fn fill(&self, readers: &[Reader], changes: &[RawChange], ts: Ts) -> Verdict {
        self.register(readers).await?;
        self.commit(changes).await?;
        self.resolve(ts).await?;
        for reader in readers {
            self.progress(reader.id, ts).await?;
        }
        Ok(())
    }

    /// The outcome of a scan with no size limit.
    pub(super) async fn try_scan(&self, reader: ReaderId, after: Ts, until: Ts) -> Verdict<Result<ChangePage>> {
        self.deadline.ends("scan", self.store.scan(reader, ChangeKey::after_commit(after), until, usize::MAX)).await
    }

    /// Scans page by page until none is left, and compares with `expected`. Returns the pages.
    pub(super) async fn expect_pages(
        &self,
        (reader, mut after, until): (ReaderId, ChangeKey, Ts),
        max_bytes: usize,
        expected: &[RawChange],
    ) -> Verdict<Vec<ChangePage>> {
        let (mut pages, mut read) = (Vec::new(), 0);
        loop {
            let page = self.deadline.succeeds("scan", self.store.scan(reader, after, until, max_bytes)).await?;
            for change in &page.changes {
                let what = format!("change {read} of reader {reader}");
                same(&what, Some(change.sort_key()), expected.get(read).map(RawChange::sort_key))?;
                require(*change == expected[read], || format!("{what} has other values than were committed"))?;
                read += 1;
            }
            let next = page.changes.last().filter(|_| page.more).map(RawChange::sort_key);
            pages.push(page);
            let Some(next) = next else { break };
            after = next;
        }
        same(&format!("the number of changes for reader {reader}"), read, expected.len()).map(|()| pages)
    }

    /// The same for all that was committed above `after`, with no size limit.
    pub(super) async fn expect(&self, reader: ReaderId, after: Ts, until: Ts, expected: &[RawChange]) -> Verdict {
        self.expect_pages((reader, ChangeKey::after_commit(after), until), usize::MAX, expected).await.map(drop)
    }
}
