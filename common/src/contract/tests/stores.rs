use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::contract::store::SCENARIOS;
use crate::contract::{Clause, Contract, Violation};
use crate::mock::FakeEventStore;
use crate::{
    Blocker, BlockerKind, ChangeConsumer, ChangeFeed, ChangeKey, ChangePage, ChangeSource, Error, EventStore,
    RawChange, ReadProgress, Reader, ReaderId, Result, Span, StoreListener, Subscription, SubscriptionId, Ts,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    SortsItsAnswer,
    WaitsForTheUpstream,
    ResolvesAhead,
    HidesTheLastCommit,
    SortsByKey,
    RepeatsAChange,
    IgnoresUntil,
    IgnoresTheRange,
    IgnoresTheLimit,
    HidesThatThereIsMore,
    IgnoresRelease,
    ReleasesForAll,
    IgnoresUnregister,
    KeepsRefusedReaders,
    SwallowsFailure,
    DropsFilterLoop,
    BlocksEveryone,
}

/// The fake, fed by a subscription for each reader.
struct Store {
    flaw: Option<Flaw>,
    intake: Arc<Intake>,
    feed: Box<dyn ChangeFeed>,
}

struct Intake {
    flaw: Option<Flaw>,
    fake: FakeEventStore,
    listener: Mutex<Option<Arc<dyn StoreListener>>>,
}

#[async_trait]
impl ChangeConsumer for Intake {
    async fn changes(&self, changes: Vec<(SubscriptionId, RawChange)>) {
        self.fake.commit(changes.into_iter().map(|(_, change)| change).collect());
    }

    async fn resolved(&self, progress: Vec<(SubscriptionId, Ts)>) {
        let ts = progress[0].1;
        self.fake.resolve(if self.flaw == Some(Flaw::ResolvesAhead) { ts.next() } else { ts });
    }

    async fn failed(&self, id: SubscriptionId, error: Error) {
        if self.flaw != Some(Flaw::SwallowsFailure) {
            self.listener.lock().as_ref().unwrap().failed(ReaderId(id.0), error);
        }
    }
}

struct WithoutLastCommit(Arc<dyn StoreListener>);

impl StoreListener for WithoutLastCommit {
    fn advanced(&self, progress: &[ReadProgress]) {
        self.0.advanced(&Vec::from_iter(progress.iter().map(|it| ReadProgress { last_commit: Ts::ZERO, ..*it })));
    }

    fn failed(&self, reader: ReaderId, error: Error) {
        self.0.failed(reader, error);
    }
}

#[async_trait]
impl EventStore for Store {
    async fn register(&self, mut readers: Vec<Reader>, listener: Arc<dyn StoreListener>) -> Result<Vec<ReadProgress>> {
        let mut listener = listener;
        match self.flaw {
            Some(Flaw::SortsItsAnswer) => readers.sort_by_key(|reader| reader.id),
            Some(Flaw::WaitsForTheUpstream) => std::future::pending().await,
            Some(Flaw::HidesTheLastCommit) => listener = Arc::new(WithoutLastCommit(listener)),
            Some(Flaw::IgnoresTheRange) => readers.iter_mut().for_each(|it| it.span = Span::whole(it.span.table())),
            Some(Flaw::DropsFilterLoop) => readers.iter_mut().for_each(|reader| reader.filter_loop = false),
            Some(Flaw::KeepsRefusedReaders) => _ = self.intake.fake.register(readers.clone(), listener.clone()).await,
            _ => {}
        }
        *self.intake.listener.lock() = Some(listener.clone());
        let subscription =
            |Reader { id, span, from, filter_loop }| Subscription { id: SubscriptionId(id.0), span, from, filter_loop };
        self.feed.subscribe(readers.iter().cloned().map(subscription).collect()).await?;
        self.intake.fake.register(readers, listener).await
    }

    async fn unregister(&self, readers: Vec<ReaderId>) {
        if self.flaw != Some(Flaw::IgnoresUnregister) {
            self.intake.fake.unregister(readers).await;
        }
    }

    async fn release(&self, mut readers: Vec<(ReaderId, Ts)>) {
        match self.flaw {
            Some(Flaw::IgnoresRelease) => readers.clear(),
            Some(Flaw::ReleasesForAll) => readers.push((ReaderId(2), readers.last().unwrap().1)),
            _ => {}
        }
        self.intake.fake.release(readers).await;
    }

    async fn scan(&self, reader: ReaderId, after: ChangeKey, until: Ts, max_bytes: usize) -> Result<ChangePage> {
        let until = if self.flaw == Some(Flaw::IgnoresUntil) { Ts::MAX } else { until };
        let max_bytes = if self.flaw == Some(Flaw::IgnoresTheLimit) { usize::MAX } else { max_bytes };
        let mut page = self.intake.fake.scan(reader, after, until, max_bytes).await?;
        match self.flaw {
            Some(Flaw::SortsByKey) => page.changes.sort_by_key(|change| (change.commit_ts, change.key.clone())),
            Some(Flaw::RepeatsAChange) => page.changes.extend(page.changes.last().cloned()),
            Some(Flaw::HidesThatThereIsMore) => page.more = false,
            _ => {}
        }
        Ok(page)
    }

    async fn blocker(&self, reader: ReaderId) -> Option<Blocker> {
        match self.flaw {
            Some(Flaw::BlocksEveryone) => Some(Blocker::new(BlockerKind::Disk, "the disk", Duration::ZERO)),
            _ => self.intake.fake.blocker(reader).await,
        }
    }
}

async fn check(flaw: Option<Flaw>) -> Result<Vec<Clause>, Violation> {
    let open = async |source: Arc<dyn ChangeSource>| {
        let intake = Arc::new(Intake { flaw, fake: FakeEventStore::default(), listener: Mutex::default() });
        Ok(Store { flaw, feed: source.open(intake.clone()), intake })
    };
    Contract::new().check_event_store(open).await
}

#[tokio::test(start_paused = true)]
async fn fake_event_store_keeps_every_clause() {
    assert_eq!(check(None).await.unwrap(), SCENARIOS.map(|(clause, _)| clause));
}

#[tokio::test(start_paused = true)]
async fn each_flaw_of_a_store_is_found_and_named() {
    let flaws = [
        (Flaw::SortsItsAnswer, Clause::Register),
        (Flaw::WaitsForTheUpstream, Clause::Register),
        (Flaw::ResolvesAhead, Clause::Progress),
        (Flaw::HidesTheLastCommit, Clause::Progress),
        (Flaw::SortsByKey, Clause::ScanOrder),
        (Flaw::RepeatsAChange, Clause::ScanOrder),
        (Flaw::IgnoresUntil, Clause::ScanBounds),
        (Flaw::IgnoresTheRange, Clause::ScanBounds),
        (Flaw::IgnoresTheLimit, Clause::Paging),
        (Flaw::HidesThatThereIsMore, Clause::Paging),
        (Flaw::IgnoresRelease, Clause::Release),
        (Flaw::ReleasesForAll, Clause::Release),
        (Flaw::IgnoresUnregister, Clause::Unregister),
        (Flaw::KeepsRefusedReaders, Clause::RefusedRegister),
        (Flaw::SwallowsFailure, Clause::LostUpstream),
        (Flaw::DropsFilterLoop, Clause::FilterLoop),
        (Flaw::BlocksEveryone, Clause::Blocker),
    ];
    assert!(SCENARIOS.iter().all(|(clause, _)| flaws.iter().any(|(_, broken)| broken == clause)));
    for (flaw, clause) in flaws {
        let outcome = check(Some(flaw)).await;
        assert_eq!(outcome.as_ref().err().map(|violation| violation.clause), Some(clause), "{flaw:?}: {outcome:?}");
    }
}
