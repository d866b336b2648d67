//! Rows, DDL and syncpoints come in one order, wherever the stream is cut.

use std::time::Duration;

use tiderace_common::rows::{Row, RowBatch};
use tiderace_common::value::Value;
use tiderace_common::*;

use crate::world::{Client, World, change, changefeed};

/// A syncpoint, a DDL and two transactions share this ts.
const T: u64 = 1 << 18;

fn world() -> World {
    let changes = vec![
        change((2, 3), 1, None, Some((10, 0))),
        // Swaps the unique codes of rows 1 and 2, among other changes.
        change((5, T), 1, Some((10, 0)), Some((20, 0))),
        change((5, T), 2, Some((20, 0)), Some((10, 0))),
        change((5, T), 3, Some((30, 0)), Some((30, 1))),
        change((5, T), 0, None, Some((40, 0))),
        change((5, T), 4, Some((40, 0)), None),
        change((5, T), 5, None, None),
        change((6, T), 6, Some((60, 0)), Some((61, 0))),
        change((T, T + 1), 7, None, Some((70, 0))),
        change((T, T + 9), 8, None, Some((80, 0))),
    ];
    let mut world = World::new(changes, T + 20);
    world.ddls = vec![Ts(T), Ts(T + 8)];
    world
}

const EXPECTED: [&str; 14] =
    ["+10", "-40", "-10", "-20", "~30", "+40", "+20", "+10", "-60", "+61", "ddl", "syncpoint", "+70 new", "resolved"];

fn describe(rows: &RowBatch) -> Vec<String> {
    let code = |row: Row<'_>| match row.get(1) {
        Value::Int(code) => code,
        other => panic!("{other:?}"),
    };
    let version = if rows.schema().version() == Ts(T) { " new" } else { "" };
    let describe = |change: tiderace_common::rows::RowChange<'_>| match (change.before(), change.after()) {
        (Some(before), None) => format!("-{}{version}", code(before)),
        (before, after) => format!("{}{}{version}", if before.is_some() { "~" } else { "+" }, code(after.unwrap())),
    };
    rows.iter().map(describe).collect()
}

/// Reads up to the target ts as a dispatcher would. Returns each event's lines.
async fn read(scan_bytes: usize, atomicity: Atomicity, reset_after_each: bool) -> Vec<Vec<String>> {
    let (_, broker) = world().broker(2, scan_bytes);
    let mut feed = changefeed("a");
    (feed.syncpoint_interval, feed.target_ts) = (Some(Duration::from_millis(1)), Some(Ts(T + 5)));
    feed.atomicity = atomicity;
    let mut client = Client::open(&broker, feed).await;
    let (mut events, mut epoch, mut sequence, mut promised) = (Vec::new(), 1, 1, Ts::ZERO);
    while let Some(next) = client.try_next().await {
        let (lines, cursor): (_, Cursor) = match &next.event {
            Event::Resolved(ts) => {
                assert_eq!(next.sequence, sequence);
                promised = *ts;
                continue;
            }
            Event::Rows(rows) => {
                assert!(rows.rows.iter().all(|row| row.commit_ts() > promised));
                (describe(&rows.rows), rows.cursor.clone())
            }
            Event::Ddl(ddl) => {
                assert!(ddl.commit_ts > promised);
                (vec!["ddl".into()], ddl.position().into())
            }
            Event::Syncpoint(ts) => (vec!["syncpoint".into()], Position::syncpoint(*ts).into()),
            other => panic!("{other:?}"),
        };
        sequence += 1;
        assert_eq!(next.sequence, sequence);
        promised = cursor.position.checkpoint();
        events.push(lines);
        assert!(events.len() < EXPECTED.len(), "the stream repeats itself: {events:?}");
        if !matches!(next.event, Event::Rows(_)) {
            while let Some(StreamEvent { event, .. }) = client.try_next().await {
                let is_repeat = matches!(event, Event::Resolved(ts) if ts == promised);
                assert!(is_repeat, "{event:?} was sent past a barrier");
            }
        }
        if reset_after_each {
            (epoch, sequence) = (epoch + 1, 1);
            client.reset(epoch, cursor).await;
        } else {
            client.send(Request::heartbeat(StreamEpoch(epoch), cursor.position)).await;
        }
    }
    assert_eq!(promised, Ts(T + 5));
    events.push(vec!["resolved".into()]);
    events
}

#[tokio::test(start_paused = true)]
async fn output_is_the_same_for_every_scan_size_and_across_resets() {
    for scan_bytes in (1..500).step_by(7).chain([1 << 20]) {
        for reset_after_each in [false, true] {
            assert_eq!(read(scan_bytes, Atomicity::None, reset_after_each).await.concat(), EXPECTED, "{scan_bytes}");
        }
    }
    assert_eq!(read(1, Atomicity::None, false).await.len(), EXPECTED.len(), "a small scan cuts between all rows");
}

#[tokio::test(start_paused = true)]
async fn cursor_inside_a_transaction_keeps_no_buffer_of_the_store() {
    let changes = [1, 2].map(|id| change((10, 11), id, None, Some((id, 0))));
    let (world, broker) = World::new(changes.into(), 50).broker(2, 1);
    let mut client = Client::open(&broker, changefeed("a")).await;
    let rows = loop {
        match client.next().await.event {
            Event::Resolved(_) => {}
            Event::Rows(rows) => break rows,
            other => panic!("{other:?}"),
        }
    };
    let (kept, stored) = (&rows.cursor.partial.as_ref().unwrap().after.key, &world.changes[0].key);
    assert_eq!(kept, stored);
    assert_ne!(kept.as_ptr(), stored.as_ptr());
}

#[tokio::test(start_paused = true)]
async fn table_atomicity_never_cuts_a_transaction() {
    let events = read(1, Atomicity::Table, true).await;
    assert_eq!(events.concat(), EXPECTED);
    assert_eq!(
        (&events[1][..], &events[2][..]),
        (&EXPECTED.map(String::from)[1..8], &EXPECTED.map(String::from)[8..10])
    );
}

#[tokio::test(start_paused = true)]
async fn rows_wait_in_the_store_while_the_quota_is_held_and_hold_up_no_other_changefeed() {
    let changes = (0..1000).map(|id| change((2, 3 + id as u64), id, None, Some((id, 0)))).collect();
    let (_, broker) = World::new(changes, 2000).broker(2, 1 << 20);
    let mut small = changefeed("small");
    small.memory_quota = 8192;
    let mut client = Client::open(&broker, small).await;
    let mut held = Vec::new();
    while let Some(next) = client.try_next().await {
        held.extend(if let Event::Rows(rows) = next.event { Some(rows) } else { None });
    }
    assert!((4096..=2 * 8192).contains(&held.iter().map(|rows| rows.memory.bytes()).sum::<usize>()));
    client.send(Request::Explain).await;
    assert!(matches!(client.next().await.event, Event::Blocked(blocker) if blocker.kind == BlockerKind::Memory));

    let held_rows: usize = held.iter().map(|rows| rows.rows.len()).sum();
    assert_eq!(count_rows(&mut Client::open(&broker, changefeed("other")).await).await, 1000);
    drop(held);
    assert_eq!(held_rows + count_rows(&mut client).await, 1000);
}

async fn count_rows(client: &mut Client) -> usize {
    let mut count = 0;
    while let Some(next) = client.try_next().await {
        count += if let Event::Rows(rows) = next.event { rows.rows.len() } else { 0 };
    }
    count
}
