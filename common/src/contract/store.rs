//! A scenario for each clause of [`EventStore`](crate::EventStore).

mod rig;
mod upstream;

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;

pub(super) use self::rig::Rig;
pub(super) use self::upstream::Upstream;
use super::Clause;
use super::verdict::{Verdict, require, same};
use crate::codec::{Handle, record_key};
use crate::{
    Blocker, BlockerKind, ChangeKey, ChangeKind, Error, ErrorKind, KeyRange, RawChange, Reader, ReaderId, Span,
    StoreListener, Subscription, TableId, Ts,
};

const TABLE: TableId = TableId(101);
const OTHER_TABLE: TableId = TableId(102);
const ONE: ReaderId = ReaderId(1);
const OTHER: ReaderId = ReaderId(2);
const UNKNOWN: ReaderId = ReaderId(99);
/// Where readers start.
const FROM: Ts = Ts(10);
/// Above every commit.
const END: Ts = Ts(10_000);

type Scenario = for<'a> fn(&'a Rig<'_>) -> Pin<Box<dyn Future<Output = Verdict> + Send + 'a>>;

/// Each relies only on the clauses before it, so the first to fail is the one that is broken.
pub(super) const SCENARIOS: [(Clause, Scenario); 11] = [
    (Clause::Register, |rig| Box::pin(register(rig))),
    (Clause::Progress, |rig| Box::pin(progress(rig))),
    (Clause::ScanOrder, |rig| Box::pin(scan_order(rig))),
    (Clause::ScanBounds, |rig| Box::pin(scan_bounds(rig))),
    (Clause::Paging, |rig| Box::pin(paging(rig))),
    (Clause::Release, |rig| Box::pin(release(rig))),
    (Clause::Unregister, |rig| Box::pin(unregister(rig))),
    (Clause::RefusedRegister, |rig| Box::pin(refused_register(rig))),
    (Clause::LostUpstream, |rig| Box::pin(lost_upstream(rig))),
    (Clause::FilterLoop, |rig| Box::pin(filter_loop(rig))),
    (Clause::Blocker, |rig| Box::pin(blocker(rig))),
];

fn reader(id: ReaderId) -> Reader {
    Reader::new(id, Span::whole(TABLE), FROM)
}

fn key(table: TableId, row: i64) -> Bytes {
    record_key(table, Handle::Int(row)).into()
}

fn change(commit_ts: u64, start_ts: u64, kind: ChangeKind, row: i64) -> RawChange {
    let image = |exists, side| if exists { format!("{side} {row} at {commit_ts}").into() } else { Bytes::new() };
    let (value, old_value) = (image(kind != ChangeKind::Delete, "new"), image(kind != ChangeKind::Insert, "old"));
    RawChange::new(Ts(commit_ts), Ts(start_ts), key(TABLE, row), value, old_value)
}

fn insert(commit_ts: u64, row: i64) -> RawChange {
    change(commit_ts, commit_ts - 1, ChangeKind::Insert, row)
}

async fn register(rig: &Rig<'_>) -> Verdict {
    let readers = [(3, OTHER_TABLE, 30), (1, TABLE, 10), (2, TABLE, 20)];
    let readers = readers.map(|(id, table, from)| Reader::new(ReaderId(id), Span::whole(table), Ts(from)));
    let progress = rig.register(&readers).await?;
    let ids = progress.iter().map(|it| it.reader).collect();
    same("the readers of the answer", ids, readers.iter().map(|reader| reader.id).collect::<Vec<_>>())?;
    let is_premature = progress.iter().zip(&readers).any(|(progress, reader)| progress.resolved > reader.from);
    require(!is_premature, || format!("the upstream has resolved nothing, but the answer is {progress:?}"))
}

async fn progress(rig: &Rig<'_>) -> Verdict {
    rig.register(&[reader(ONE)]).await?;
    rig.commit(&[insert(20, 1), insert(40, 2)]).await?;
    rig.resolve(Ts(30)).await?;
    is_told(rig, ONE, Ts(30), Ts(20)).await?;
    // It comes late, so the answer alone may have to tell it.
    rig.register(&[reader(OTHER)]).await?;
    is_told(rig, OTHER, Ts(30), Ts(20)).await?;
    rig.resolve(Ts(50)).await?;
    is_told(rig, ONE, Ts(50), Ts(40)).await?;
    is_told(rig, OTHER, Ts(50), Ts(40)).await
}

async fn is_told(rig: &Rig<'_>, id: ReaderId, resolved: Ts, last_commit: Ts) -> Verdict {
    let heard = rig.progress(id, resolved).await?;
    same(&format!("the resolved ts of reader {id}"), heard.resolved, resolved)?;
    require(heard.last_commit >= last_commit, || {
        format!("reader {id} has a change at {last_commit}, but its last_commit is {}", heard.last_commit)
    })
}

async fn scan_order(rig: &Rig<'_>) -> Verdict {
    use ChangeKind::{Delete, Insert, Update};
    let sorted = [
        change(20, 19, Insert, 9),
        change(30, 15, Insert, 8),
        change(30, 25, Delete, 7),
        change(30, 25, Update, 6),
        change(30, 25, Insert, 1),
        change(30, 25, Insert, 2),
        change(40, 11, Update, 3),
    ];
    let pick = |places: &[usize]| places.iter().map(|&place| sorted[place].clone()).collect::<Vec<_>>();
    rig.commit(&pick(&[1, 5])).await?;
    rig.fill(&[reader(ONE)], &pick(&[6, 4, 3, 4, 0, 2, 1]), Ts(50)).await?;
    // A change can come again after a resolved ts that covers it.
    rig.fill(&[], &pick(&[3]), END).await?;
    rig.progress(ONE, END).await?;
    rig.expect(ONE, FROM, END, &sorted).await
}

async fn scan_bounds(rig: &Rig<'_>) -> Verdict {
    let own = [insert(20, 1), insert(30, 2), insert(30, 3), insert(30, 4), insert(40, 3)];
    let mut foreign = insert(30, 3);
    foreign.key = key(OTHER_TABLE, 3);
    let part = Reader::new(OTHER, Span::part(TABLE, KeyRange::new(key(TABLE, 2), key(TABLE, 4))), FROM);
    rig.fill(&[reader(ONE), part], &[&own[..], &[insert(FROM.0, 9), foreign]].concat(), END).await?;
    rig.expect(ONE, FROM, END, &own).await?;
    rig.expect(ONE, Ts(20), Ts(30), &own[1..4]).await?;
    rig.expect(ONE, Ts(30), Ts(39), &[]).await?;
    rig.expect_pages((ONE, own[1].sort_key(), END), usize::MAX, &own[2..]).await?;
    rig.expect(OTHER, FROM, END, &[&own[1..3], &own[4..]].concat()).await
}

async fn paging(rig: &Rig<'_>) -> Verdict {
    // Enough for a store with little memory to spill, in transactions that pages have to cut.
    let large = |row: i64| {
        let mut change = insert(20 + row as u64 / 7, row);
        change.value = format!("{row:01024}").into();
        change
    };
    let changes: Vec<_> = (0..600).map(large).collect();
    rig.fill(&[reader(ONE)], &changes, END).await?;
    let exact = 3 * changes[0].payload_size();
    for (max_bytes, count) in [(0, 14), (1, 14), (exact, 70), (50_000, changes.len())] {
        let scan = (ONE, ChangeKey::after_commit(FROM), changes[count - 1].commit_ts);
        for page in rig.expect_pages(scan, max_bytes, &changes[..count]).await? {
            let before_last: usize = page.changes.iter().rev().skip(1).map(RawChange::payload_size).sum();
            let is_overfull = page.changes.len() > 1 && before_last >= max_bytes;
            require(!is_overfull, || format!("a page went on at {before_last} bytes, with max_bytes {max_bytes}"))?;
        }
    }
    Ok(())
}

async fn release(rig: &Rig<'_>) -> Verdict {
    let changes = [insert(20, 1), insert(30, 2), insert(31, 3)];
    rig.fill(&[reader(ONE), reader(OTHER)], &changes, END).await?;
    for readers in [vec![(UNKNOWN, END), (ONE, Ts(30))], vec![(ONE, Ts(15))]] {
        rig.deadline.ends("release", rig.store.release(readers)).await?;
    }
    rig.expect(ONE, Ts(30), END, &changes[2..]).await?;
    rig.expect(OTHER, FROM, END, &changes).await?;
    let outcome = rig.try_scan(ONE, Ts(29), END).await?.map(drop).map_err(|error| error.kind());
    same("a scan of what was released", outcome, Err(ErrorKind::Collected))
}

async fn unregister(rig: &Rig<'_>) -> Verdict {
    let changes = [insert(20, 1), insert(40, 2)];
    rig.fill(&[reader(ONE), reader(OTHER)], &changes[..1], Ts(30)).await?;
    for readers in [vec![UNKNOWN, ONE], vec![ONE]] {
        rig.deadline.ends("unregister", rig.store.unregister(readers)).await?;
    }
    is_forgotten(rig, ONE).await?;
    rig.fill(&[], &changes[1..], END).await?;
    rig.progress(OTHER, END).await?;
    rig.expect(OTHER, FROM, END, &changes).await
}

async fn is_forgotten(rig: &Rig<'_>, id: ReaderId) -> Verdict {
    let outcome = rig.try_scan(id, FROM, FROM).await?;
    require(outcome.is_err(), || format!("reader {id} is not registered, but can scan"))
}

async fn refused_register(rig: &Rig<'_>) -> Verdict {
    rig.upstream.refuse_subscriptions();
    let readers = vec![reader(ONE), Reader::new(OTHER, Span::whole(OTHER_TABLE), FROM)];
    let answer = rig.deadline.ends("register", rig.store.register(readers, rig.listener.clone())).await?;
    for id in [ONE, OTHER] {
        match &answer {
            Ok(progress) => {
                rig.listener.advanced(progress);
                let is_failed = rig.outcome(id, FROM.next()).await?.failure.is_some();
                require(is_failed, || format!("reader {id} makes progress without a subscription"))?;
            }
            Err(_) => is_forgotten(rig, id).await?,
        }
    }
    Ok(())
}

async fn lost_upstream(rig: &Rig<'_>) -> Verdict {
    let changes = [insert(20, 1), insert(40, 2)];
    rig.fill(&[reader(ONE)], &changes[..1], Ts(30)).await?;
    let source = &rig.upstream.source;
    let ended = source.subscriptions();
    rig.deadline.ends("taking the upstream's failure", source.fail(Error::unavailable("the feed has ended"))).await?;
    let is_new = |subscription: &Subscription| !ended.contains(subscription);
    tokio::select! {
        failed = rig.outcome(ONE, END) => return failed.map(drop),
        () = source.wait_for(|all| all.iter().any(is_new)) => {}
    }
    rig.fill(&[], &changes[1..], END).await?;
    match rig.outcome(ONE, END).await?.failure {
        Some(_) => Ok(()),
        None => rig.expect(ONE, FROM, END, &changes).await,
    }
}

async fn filter_loop(rig: &Rig<'_>) -> Verdict {
    rig.fill(&[reader(ONE), Reader { filter_loop: true, ..reader(OTHER) }], &[], END).await?;
    let subscriptions = rig.upstream.source.subscriptions();
    let has = |filter_loop| subscriptions.iter().any(|subscription| subscription.filter_loop == filter_loop);
    require(has(false) && has(true), || format!("a reader with it and one without are served by {subscriptions:?}"))
}

async fn blocker(rig: &Rig<'_>) -> Verdict {
    let held = Blocker::new(BlockerKind::Region, "region 7", Duration::from_secs(1));
    rig.upstream.source.set_blocker(Some(held));
    rig.register(&[reader(ONE)]).await?;
    rig.deadline.ends("blocker", rig.store.blocker(ONE)).await?;
    same("the blocker of an unknown reader", rig.deadline.ends("blocker", rig.store.blocker(UNKNOWN)).await?, None)
}
