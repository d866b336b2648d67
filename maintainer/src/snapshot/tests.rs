use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::json;
use tiderace_common::schema::TableBuilder;
use tiderace_common::{BlockerKind, COPIERS_PER_NODE, CopyStatus, CopyTask, DispatcherId, Order, Span};

use super::plan::Cuts;
use super::*;
use crate::Copying;
use crate::nodes::Nodes;

type Given = (NodeId, DispatcherId, CopyTask);

struct Rig {
    plan: Plan,
    nodes: Nodes,
    now: Ts,
}

fn keyless(id: i64) -> TableBuilder {
    TableBuilder::new(id, "d", &format!("t{id}")).column("id int")
}

fn keyed(id: i64) -> TableBuilder {
    keyless(id).primary_key(&["id"])
}

fn key(table: i64, handle: u8) -> Bytes {
    [&Span::whole(TableId(table)).range().start[..], &[handle]].concat().into()
}

fn regions(table: i64, count: u8) -> Cuts {
    Cuts::from_iter([(TableId(table), (1..count).map(|nth| key(table, 10 * nth)).collect())])
}

fn spans(given: &[Given]) -> Vec<(i64, Option<u8>, Option<u8>)> {
    let span = |(.., task): &Given| {
        let KeyRange { start, end } = task.span.range();
        (task.span.table().0, start.get(11).copied(), end.get(11).copied())
    };
    given.iter().map(span).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Rig {
    /// Goes through the saved form.
    fn new(saved: &Snapshot, tables: &[TableBuilder], cuts: Cuts, nodes: &[&str], options: &Copying) -> Self {
        let saved = Snapshot::from_document(&saved.to_document()).unwrap();
        let tables = tables.iter().map(TableBuilder::build).collect();
        let (plan, mut all) =
            (Plan::new(saved, tables, cuts, options.clone(), Ts::ZERO).unwrap(), Nodes::new("a".into()));
        all.open_only(&nodes.iter().map(|node| NodeId::from(*node)).collect::<Vec<_>>());
        Self { plan, nodes: all, now: Ts::ZERO }
    }

    fn fresh(tables: &[TableBuilder], cuts: Cuts, nodes: &[&str], options: &Copying) -> Self {
        Self::new(&Snapshot::initial(Ts(7)), tables, cuts, nodes, options)
    }

    fn orders(&mut self) -> Vec<Given> {
        self.plan.assign(&mut self.nodes);
        let given = |node: &NodeId, (copier, order)| match order {
            Order::Copy(task) => (node.clone(), copier, *task),
            other => panic!("{other:?}"),
        };
        let orders = self.nodes.take_orders().into_iter();
        orders.flat_map(|(node, outbox)| outbox.into_iter().map(move |order| given(&node, order))).collect()
    }

    fn report(&mut self, (node, copier, task): &Given, rest: Option<Bytes>, rows: u64, rows_left: Option<u64>) -> bool {
        let mut status = CopyStatus::new(*copier, task.serial, rest, rows);
        status.rows_left = rows_left;
        self.plan.handle_status(self.nodes.find(node).unwrap(), &self.nodes, status, self.now)
    }

    fn finish(&mut self, given: &Given) -> bool {
        self.report(given, None, 10, Some(0))
    }
}

#[test]
fn successor_copies_exactly_what_was_left() {
    let (tables, options) = ([keyed(1), keyed(2), keyed(3).partitions(&[9, 5])], Copying::default());
    let mut rig = Rig::fresh(&tables, regions(1, 3), &["a"], &options);
    let mut given = rig.orders();
    given.sort_by_key(|(.., task)| task.span.clone());
    assert!(given.iter().all(|(.., task)| task.ts == Ts(7) && !task.may_repeat));
    let [_, middle, last, second, partition, _] = &given[..] else { panic!("{given:?}") };
    assert!([middle, second, partition].iter().all(|given| rig.finish(given)));
    assert!(rig.report(last, Some(key(1, 25)), 4, None));
    let (saved, finished) = rig.plan.checkpoint();
    assert_eq!((finished, saved.rows, saved.ranges_done, saved.tables_done), (vec![TableId(2)], 34, 3, 1));

    let mut rig = Rig::new(&saved, &tables, regions(1, 4), &["a"], &options);
    let given = rig.orders();
    assert_eq!(spans(&given), [(1, None, Some(10)), (1, Some(25), Some(30)), (1, Some(30), None), (9, None, None)]);
    assert!(given.iter().all(|given| given.2.may_repeat && !rig.plan.wants_save() && rig.finish(given)));
    assert!(rig.plan.wants_save() && !rig.plan.progress().is_done(), "it is done only once that is saved");
    let (saved, mut finished) = rig.plan.checkpoint();
    finished.sort_unstable();
    assert_eq!(finished, [1, 5, 9].map(TableId));
    assert!(saved.is_done() && (saved.ranges_done, saved.ranges_total, saved.tables_done) == (7, 7, 3), "{saved:?}");
}

#[test]
fn ranges_that_no_copier_had_are_left_too() {
    let (tables, options) = ([keyed(1)], Copying::default());
    let mut rig = Rig::fresh(&tables, regions(1, 10), &["a"], &options);
    rig.orders().iter().skip(1).for_each(|given| assert!(rig.finish(given)));
    let given = Rig::new(&rig.plan.checkpoint().0, &tables, regions(1, 10), &["a"], &options).orders();
    assert_eq!(spans(&given), [(1, None, Some(10)), (1, Some(80), Some(90)), (1, Some(90), None)]);
}

#[test]
fn late_and_repeated_statuses_count_nothing() {
    let mut rig = Rig::fresh(&[keyed(1)], regions(1, 9), &["a"], &Copying::default());
    let given = rig.orders();
    assert!(rig.report(&given[0], Some(key(1, 5)), 5, None));
    assert!(!rig.report(&given[0], Some(key(1, 5)), 5, None) && !rig.report(&given[0], Some(key(1, 2)), 2, None));
    assert!(rig.finish(&given[0]));
    let [(_, copier, _)] = rig.orders()[..] else { panic!("one copier is free") };
    assert!(copier == given[0].1 && !rig.finish(&given[0]));
    assert_eq!((rig.plan.progress().rows, rig.plan.progress().ranges_done), (10, 1));

    assert!(rig.orders().is_empty());
    rig.plan.handle_tick();
    assert_eq!(rig.orders().len(), COPIERS_PER_NODE);
}

#[test]
fn saved_progress_stays_small_behind_a_range_that_hangs() {
    let tables: Vec<_> = (1..=3000).map(keyed).collect();
    let mut rig = Rig::fresh(&tables, Cuts::default(), &["a", "b"], &Copying::default());
    let (mut given, mut largest) = (rig.orders().split_off(1), 0);
    while !given.is_empty() {
        largest = largest.max(rig.plan.checkpoint().0.to_document().to_string().len());
        given.iter().for_each(|given| assert!(rig.finish(given)));
        given = rig.orders();
    }
    assert!(largest < 2500, "{largest} bytes");
    let given = Rig::new(&rig.plan.checkpoint().0, &tables, Cuts::default(), &["a"], &Copying::default()).orders();
    assert_eq!(spans(&given), [(1, None, None)]);
}

#[test]
fn long_keys_are_saved_so_that_no_row_is_left_out() {
    let long = |fill: u8, last: u8| [&key(1, 3)[..], &[fill; 3000], &[last]].concat();
    let ranges = [KeyRange::new(long(0xff, 1), long(0xff, 2)), KeyRange::new(long(0xff, 5), key(1, 9))];
    let left: Vec<_> = ranges.iter().map(Unfinished::saved).collect();
    assert!(left.iter().flatten().all(|key| key.len() <= 2 * SAVED_KEY_BYTES));
    let [joined] = &Unfinished { table: TableId(1), rows: 0, ranges: 0, left }.ranges().unwrap()[..] else { panic!() };
    assert!(joined.start <= ranges[0].start && joined.start > key(1, 3) && joined.end == key(1, 9));
}

#[test]
fn one_table_is_spread_over_the_nodes_unless_the_sink_forbids_it() {
    let nodes_of = |given: &[Given]| given.iter().map(|(node, ..)| node.to_string()).collect::<BTreeSet<_>>();
    let mut options = Copying::default();
    assert_eq!(nodes_of(&Rig::fresh(&[keyed(1)], regions(1, 3), &["a", "b", "c"], &options).orders()).len(), 3);

    options.spreads_tables = false;
    let mut rig = Rig::fresh(&[keyed(1)], regions(1, 12), &["a", "b"], &options);
    let given = rig.orders();
    assert_eq!((given.len(), nodes_of(&given)), (COPIERS_PER_NODE, ["a".to_owned()].into()));
    rig.nodes.open_only(&["b".into()]);
    for given in &given {
        assert!(rig.orders().is_empty() && rig.finish(given));
    }
    assert_eq!(nodes_of(&rig.orders()), ["b".to_owned()].into());
}

#[test]
fn rate_limit_is_divided_among_the_nodes_that_copy() {
    let options = Copying { rate_limit: 900, ..Copying::default() };
    let mut rig = Rig::fresh(&[keyed(1)], regions(1, 3), &["a", "b"], &options);
    let rates =
        |given: &[Given]| given.iter().map(|(node, _, task)| format!("{node} {}", task.rate_limit)).collect::<Vec<_>>();
    let given = rig.orders();
    assert_eq!(rates(&given), ["a 600", "a 600", "b 300"]);
    rig.finish(&given[2]);
    assert_eq!(rates(&rig.orders()), ["a 900", "a 900"]);
}

#[test]
fn unfinished_table_without_a_key_starts_anew_unless_it_may_hold_other_rows() {
    let (tables, options) = ([keyless(1)], Copying { empties_keyless: true, ..Copying::default() });
    let mut rig = Rig::fresh(&tables, regions(1, 2), &["a"], &options);
    assert!(!rig.plan.starts_anew(&tables[0].build()));
    let given = rig.orders();
    rig.finish(&given[0]);
    let (mut saved, _) = rig.plan.checkpoint();

    let mut rig = Rig::new(&saved, &tables, regions(1, 2), &["a"], &options);
    let given = rig.orders();
    assert!(given.len() == 2 && given.iter().all(|(.., task)| !task.may_repeat));
    assert_eq!((rig.plan.progress().rows, rig.plan.progress().ranges_total), (0, 2));
    assert!(rig.finish(&given[0]) && rig.plan.progress().advanced == saved.advanced);
    assert!(rig.finish(&given[1]) && rig.plan.progress().advanced > saved.advanced);
    saved.keeps_rows = true;
    assert_eq!(spans(&Rig::new(&saved, &tables, regions(1, 2), &["a"], &options).orders()), [(1, Some(10), None)]);
}

#[test]
fn changes_of_a_table_without_a_key_wait_for_the_whole_snapshot() {
    let (tables, options) = ([keyless(1), keyed(2), keyed(3)], Copying { empties_keyless: true, ..Copying::default() });
    let mut rig = Rig::fresh(&tables, Cuts::default(), &["a"], &options);
    rig.orders()[..2].iter().for_each(|given| assert!(rig.finish(given)));
    let (saved, released) = rig.plan.checkpoint();
    assert_eq!(released, [TableId(2)]);

    let mut rig = Rig::new(&saved, &tables, Cuts::default(), &["a"], &options);
    assert_eq!(rig.plan.held().collect::<Vec<_>>(), [3, 1].map(TableId));
    rig.orders().iter().for_each(|given| assert!(rig.finish(given)));
    assert_eq!(rig.plan.checkpoint().1, [3, 1].map(TableId));
}

#[test]
fn estimate_takes_unknown_ranges_for_average_ones() {
    let mut rig = Rig::fresh(&[keyed(1)], regions(1, 4), &["a"], &Copying::default());
    let given = rig.orders();
    rig.report(&given[0], Some(key(1, 1)), 1, None);
    assert_eq!(rig.plan.progress().seconds_left, None);
    rig.now = Ts::from_parts(10_000, 0);
    rig.report(&given[0], Some(key(1, 4)), 400, Some(600));
    assert_eq!((rig.plan.progress().percent, rig.plan.progress().seconds_left), (10, Some(90)));
}

#[test]
fn blocker_names_the_table_and_then_the_node_that_is_silent() {
    let mut rig = Rig::fresh(&[keyed(1)], Cuts::default(), &["a"], &Copying::default());
    rig.orders();
    assert_eq!(rig.plan.blocker(&rig.nodes).what, "TiKV to read the snapshot of `d`.`t1`");
    (0..5).for_each(|_| rig.plan.handle_tick());
    assert_eq!(rig.plan.blocker(&rig.nodes).kind, BlockerKind::Startup);
}

#[test]
fn newer_or_damaged_progress_is_never_taken_for_none() {
    let error = |document| Snapshot::from_document(&document).unwrap_err().to_string();
    assert!(error(json!({"version": 2})).contains("format 2"));
    assert!(error(json!({"version": 1})).contains("damaged") && error(json!([])).contains("damaged"));
}

/// The sample never changes: a new format gets a new one.
#[test]
fn progress_of_format_1_is_read() {
    let sample = include_str!("../../tests/cluster/samples/snapshot.json").parse().unwrap();
    let (ts, left) =
        (449_530_430_827_331_584, ["7480000000000000025f72ff", "7480000000000000025f73"].map(String::from));
    let expected = Snapshot {
        stage: SnapshotStage::Copying,
        ts: Ts(ts),
        table: Some(("shop".into(), "item".into())),
        tables_done: 1,
        tables_total: 2,
        ranges_done: 3,
        ranges_total: 4,
        rows: 500,
        percent: 62,
        seconds_left: Some(7),
        nodes: vec!["node-a".into()],
        advanced: Ts(ts + 9),
        round: 5,
        keeps_rows: true,
        fingerprint: start::fingerprint(&[keyed(1).build(), keyed(2).build()]),
        most_rows: 600,
        next_table: TableId(3),
        unfinished: vec![Unfinished { table: TableId(2), rows: 80, ranges: 6, left: vec![left] }],
    };
    assert_eq!(Snapshot::from_document(&sample).unwrap(), expected);
    assert_eq!(expected.to_document(), sample);
    let whole = Span::whole(TableId(2)).range();
    assert_eq!(
        expected.unfinished[0].ranges().unwrap(),
        [KeyRange::new([&whole.start[..], &[0xff]].concat(), whole.end)]
    );
}
