//! The clauses about failures, and about what follows them.

use std::future::poll_fn;
use std::task::Poll;

use super::feed::{Event, Feed, Term};
use super::table::Change::{Delete, Insert, InsertNamedAs, Update};
use super::table::Table;
use crate::contract::verdict::{Verdict, require, same};
use crate::{ErrorKind, Position, Result};

/// A call is dropped when it has waited so many times.
const DROPPED_AT: [usize; 4] = [1, 2, 4, 8];

pub(super) async fn resume_positions(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut one, other]) = feed.begin().await?;
    term.rows(&[one.commit(feed.tick(), &[Insert(1)])]).await?;
    drop(term);
    let tables = [&one, &other];
    let term = feed.open(&tables).await?;
    for (table, position) in tables.into_iter().zip(term.positions(tables).await?) {
        let last = table.creation().position();
        require(position <= Some(last), || format!("{} is to resume at {position:?}, past {last:?}", table.name()))?;
    }
    term.close().await
}

pub(super) async fn repeated_rows(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    // When the first comes again, the downstream has given the name of row 3 to another.
    let events = [
        table.commit(feed.tick(), &[Insert(1), Insert(2), Insert(3)]),
        table.commit(feed.tick(), &[Delete(3), Update(1), InsertNamedAs(4, 3)]),
        table.swap_names(feed.tick(), [1, 2]),
        table.commit(feed.tick(), &[Update(2), Insert(5)]),
    ];
    let events = events.map(Event::Rows);
    term.events(&events[..3]).await?;
    drop(term);
    let term = feed.resume(&table, &events).await?;
    feed.finish(term, &[&table]).await
}

pub(super) async fn repeated_ddl(feed: &mut Feed<'_>) -> Verdict {
    let (term, table) = crash_after_ddl(feed).await?;
    feed.finish(term, &[&table]).await
}

pub(super) async fn exactly_once(feed: &mut Feed<'_>) -> Verdict {
    let (term, table) = crash_after_ddl(feed).await?;
    table.check_once(feed.durable(&table).await?)?;
    feed.finish(term, &[&table]).await
}

/// Writes rows, a DDL and rows, and resumes from before them all.
async fn crash_after_ddl(feed: &mut Feed<'_>) -> Verdict<(Term, Table)> {
    let (term, [mut table]) = feed.begin().await?;
    let at_checkpoint = table.clone();
    let events = [
        Event::Rows(table.commit(feed.tick(), &[Insert(1), Insert(2)])),
        Event::Ddl(table.add_column(feed.tick())),
        Event::Rows(table.commit(feed.tick(), &[Update(1), Update(2)])),
        Event::Rows(table.commit(feed.tick(), &[Insert(3)])),
    ];
    term.events(&events[..3]).await?;
    drop(term);
    Ok((feed.resume(&at_checkpoint, &events).await?, table))
}

pub(super) async fn syncpoints(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    let (checkpoint, deadline) = (feed.tick(), feed.deadline);
    let events = [
        Event::Rows(table.commit(feed.tick(), &[Insert(1)])),
        Event::Syncpoint(feed.tick()),
        Event::Rows(table.commit(feed.tick(), &[Update(1)])),
    ];
    term.events(&events[..2]).await?;
    deadline.succeeds("write_checkpoint", term.sink.write_checkpoint(checkpoint)).await?;
    term.close().await?;
    let term = feed.resume(&table, &events).await?;
    deadline.succeeds("the second write_checkpoint", term.sink.write_checkpoint(checkpoint)).await?;
    feed.finish(term, &[&table]).await
}

pub(super) async fn dropped_call(feed: &mut Feed<'_>) -> Verdict {
    let (mut term, [mut table]) = feed.begin().await?;
    for (id, mut waits_left) in (1..).zip(DROPPED_AT) {
        // Only inserts, since without a fence the dropped call may still land after its successor's.
        let rows = [table.commit(feed.tick(), &[Insert(2 * id), Insert(2 * id + 1)])];
        let mut call = term.sink.write_rows(&rows);
        let part = poll_fn(move |context| {
            waits_left -= 1;
            match call.as_mut().poll(context) {
                Poll::Pending if waits_left == 0 => Poll::Ready(Ok(())),
                outcome => outcome,
            }
        });
        feed.deadline.succeeds("write_rows", part).await?;
        drop(term);
        term = feed.resume(&table, &rows.map(Event::Rows)).await?;
    }
    feed.finish(term, &[&table]).await
}

pub(super) async fn clear_ledger(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    let (earlier, later) = (feed.tick(), feed.tick());
    term.rows(&[table.commit(later, &[Insert(1)])]).await?;
    term.close().await?;

    let term = feed.connect().await?;
    feed.deadline.succeeds("clear_ledger", term.sink.clear_ledger()).await?;
    term.tables(&[&table]).await?;
    same("the resume position", term.positions([&table]).await?, [None])?;
    term.rows(&[table.commit(earlier, &[Insert(2)])]).await?;
    feed.finish(term, &[&table]).await
}

pub(super) async fn ledger(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut altered, created]) = feed.begin().await?;
    let ddl = altered.add_column(feed.tick());
    term.ddl(&ddl).await?;
    drop(term);

    let tables = [&altered, &created];
    let term = feed.open(&tables).await?;
    let expected = [ddl.position(), created.creation().position()].map(Some);
    same("the resume positions after DDL", term.positions(tables).await?, expected)?;
    let ts = feed.tick();
    term.events(&[Event::Syncpoint(ts)]).await?;
    drop(term);

    let term = feed.open(&tables).await?;
    same("the resume positions after a syncpoint", term.positions(tables).await?, [Some(Position::syncpoint(ts)); 2])?;
    term.close().await
}

pub(super) async fn fence(feed: &mut Feed<'_>) -> Verdict {
    let (old, [mut table]) = feed.begin().await?;
    let (old_epoch, deadline) = (feed.epoch, feed.deadline);
    old.rows(&[table.commit(feed.tick(), &[Insert(1)])]).await?;
    let term = feed.open(&[&table]).await?;

    let late = [table.clone().commit(feed.tick(), &[Insert(2)])];
    is_fenced("a write of the earlier epoch", deadline.ends("write_rows", old.sink.write_rows(&late)).await?)?;
    let reopened = async { feed.harness.open(old_epoch).await?.write_rows(&late).await };
    is_fenced("a new sink of the earlier epoch", deadline.ends("the earlier epoch's open", reopened).await?)?;
    term.rows(&[table.commit(feed.tick(), &[Update(1)])]).await?;
    feed.finish(term, &[&table]).await
}

fn is_fenced(what: &str, outcome: Result<()>) -> Verdict {
    let is_fenced = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Fenced);
    require(is_fenced, || format!("{what} must fail as Fenced, but gave {outcome:?}"))
}

pub(super) async fn outage(feed: &mut Feed<'_>) -> Verdict {
    let (term, [mut table]) = feed.begin().await?;
    let (rows, deadline) = ([table.commit(feed.tick(), &[Insert(1)])], feed.deadline);
    deadline.succeeds("the harness's set_outage", feed.harness.set_outage(true)).await?;
    let outcome = deadline.ends("write_rows", term.sink.write_rows(&rows)).await;
    drop(term);
    deadline.succeeds("the harness's set_outage", feed.harness.set_outage(false)).await?;
    require(outcome?.is_err(), || "write_rows succeeded while the downstream took nothing".to_owned())?;
    let term = feed.resume(&table, &rows.map(Event::Rows)).await?;
    feed.finish(term, &[&table]).await
}
