//! The clauses that hold while nothing fails.

use super::feed::{Event, Feed};
use super::table::Change::{Delete, Insert, InsertNamedAs, Update};
use super::table::{DATABASE, Table};
use crate::contract::verdict::Verdict;
use crate::{ActionType, Database, DdlEvent, Scope, SnapshotTargets};

/// The calls that each of the concurrent spans makes.
const ROUNDS: i64 = 5;

pub(super) async fn lifecycle(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    term.rows(&[table.commit(feed.tick(), &[Insert(1), Insert(2)])]).await?;
    term.close().await?;
    feed.verify(&table).await
}

pub(super) async fn durability(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    term.rows(&[table.commit(feed.tick(), &[Insert(1), Insert(2)])]).await?;
    feed.verify(&table).await?;
    term.rows(&[table.commit(feed.tick(), &[Delete(1), Update(2), Insert(3)])]).await?;
    drop(term);
    let term = feed.open(&[&table]).await?;
    feed.finish(term, &[&table]).await
}

pub(super) async fn order(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    let batches = [&[Insert(1), Insert(2), Insert(3)][..], &[Update(1)], &[Delete(3), Update(1)]];
    term.rows(&batches.map(|changes| table.commit(feed.tick(), changes))).await?;
    feed.verify(&table).await?;
    term.rows(&[table.swap_names(feed.tick(), [1, 2])]).await?;
    term.rows(&[table.commit(feed.tick(), &[Update(2), InsertNamedAs(4, 3)])]).await?;
    feed.finish(term, &[&table]).await
}

pub(super) async fn spans(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut one, mut other]) = feed.begin().await?;
    // One span is ahead of the other.
    let [first, second, third, fourth] = [(); 4].map(|()| feed.tick());
    let call = [
        one.commit(third, &[Insert(1), Insert(2)]),
        other.commit(first, &[Insert(1)]),
        one.commit(fourth, &[Delete(1)]),
        other.commit(second, &[Update(1), Insert(3)]),
    ];
    term.rows(&call).await?;
    feed.finish(term, &[&one, &other]).await
}

pub(super) async fn concurrency(feed: &mut Feed<'_>) -> Verdict {
    let (term, mut tables) = feed.begin::<3>().await?;
    let calls = |table: &mut Table| {
        // Each call leaves a row that no later one touches, so that a lost call shows in the final rows.
        let mut calls = vec![Event::Rows(table.commit(feed.tick(), &[Insert(0), Insert(1)]))];
        calls.extend((2..=ROUNDS).map(|id| Event::Rows(table.commit(feed.tick(), &[Update(0), Insert(id)]))));
        calls
    };
    let [first, second, third] = tables.each_mut().map(calls);
    tokio::try_join!(term.events(&first), term.events(&second), term.events(&third))?;
    feed.finish(term, &tables.each_ref()).await
}

pub(super) async fn ddl(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    term.rows(&[table.commit(feed.tick(), &[Insert(1), Insert(2)])]).await?;
    term.ddl(&DdlEvent::new(feed.tick(), ActionType::ADD_INDEX, Scope::of([table.id()]))).await?;
    term.ddl(&table.add_column(feed.tick())).await?;
    feed.verify(&table).await?;
    term.rows(&[table.commit(feed.tick(), &[Update(1), Insert(3)])]).await?;
    feed.finish(term, &[&table]).await
}

pub(super) async fn snapshot(feed: &mut Feed<'_>) -> Verdict {
    let (mut table, mut targets, deadline) = (feed.table(), SnapshotTargets::new(feed.tick()), feed.deadline);
    targets.databases.push(Database::new(DATABASE, "utf8mb4", "utf8mb4_bin"));
    targets.tables.push(table.schema.clone());
    let crashed = feed.open(&[&table]).await?;
    deadline.succeeds("prepare_snapshot", crashed.sink.prepare_snapshot(&targets)).await?;
    drop(crashed);

    let term = feed.open(&[&table]).await?;
    deadline.succeeds("the second prepare_snapshot", term.sink.prepare_snapshot(&targets)).await?;
    let [first, second, third] = [7..10, 4..7, 1..4].map(|ids| [table.copy(targets.ts, ids)]);
    term.rows(&first).await?;
    tokio::try_join!(term.rows(&second), term.rows(&third))?;
    feed.verify(&table).await?;
    term.rows(&[table.commit(feed.tick(), &[Delete(8), Update(1), Insert(10)])]).await?;
    feed.finish(term, &[&table]).await
}
