//! Moves, splits and merges, in the interleavings that chance seldom brings about.

use std::time::Duration;

use tiderace_common::*;

use crate::controller::Controller;
use crate::nodes::NodeIndex;
use crate::{MaintainerOptions, Splitting};

const TABLE: TableId = TableId(1);

/// A controller whose every dispatcher runs, with the test playing them.
struct Script {
    controller: Controller,
    replay_until: Ts,
}

fn at(ts: u64) -> Position {
    Position::ddl(Ts(ts))
}

fn key(last: u8) -> bytes::Bytes {
    [&Span::whole(TABLE).range().start[..], &[last]].concat().into()
}

fn regions(count: u8) -> Vec<KeyRange> {
    (0..count).map(|nth| KeyRange::new(key(nth), key(nth + 1))).collect()
}

impl Script {
    fn new(tables: i64, nodes: &[&str]) -> Self {
        let mut options = MaintainerOptions::default();
        let splitting =
            Splitting { region_threshold: 8, regions_per_span: 4, write_threshold: 1 << 30, ..Splitting::default() };
        (options.splitting, options.balancing.window) = (Some(splitting), Duration::from_secs(2));
        let tables: Vec<_> = (1..=tables).map(TableId).collect();
        let mut script =
            Self { controller: Controller::new("a".into(), Ts(10), &tables, Ts(10), &options), replay_until: Ts(10) };
        script.open(nodes);
        script.obey();
        script
    }

    fn split(nodes: &[&str]) -> (Self, [DispatcherId; 2]) {
        let mut script = Self::new(2, nodes);
        assert!(script.controller.spans.regroup(TABLE, vec![key(5)]));
        script.obey();
        script.controller.handle_definition(TABLE, Ts(10), true);
        script.obey();
        let ids = script.owners(1).try_into().unwrap();
        (script, ids)
    }

    fn open(&mut self, nodes: &[&str]) {
        self.controller.spans.nodes.open_only(&nodes.iter().map(|node| (*node).into()).collect::<Vec<_>>());
    }

    fn owners(&self, table: i64) -> Vec<DispatcherId> {
        self.controller.spans.of(TableId(table)).iter().map(|part| part.status.id).collect()
    }

    /// The tables on each node, once for each of their parts.
    fn layout(&self) -> Vec<Vec<i64>> {
        let on = |(node, _)| {
            let parts = self.controller.spans.parts().filter(|part| part.node == Some(node));
            parts.map(|part| part.span.table().0).collect()
        };
        self.controller.spans.nodes.iter().map(on).collect()
    }

    fn orders(&mut self) -> Vec<(DispatcherId, Order)> {
        let orders = self.controller.poll_orders().into_iter().flat_map(|(_, orders)| orders);
        orders.filter(|(_, order)| *order != Order::Forget).collect()
    }

    fn hear(&mut self, id: DispatcherId, flushed: Position, stage: Stage) {
        let statuses = vec![Status::new(id, flushed, stage)];
        self.controller.handle_reports(&mut Reports::new("a".into(), MaintainerEpoch(1)).with_statuses(statuses));
    }

    fn report(&mut self, id: DispatcherId, flushed: Position, stage: Stage) -> Vec<(DispatcherId, Order)> {
        self.hear(id, flushed, stage);
        self.orders()
    }

    fn waits(&mut self, id: DispatcherId, position: Position, tables: &[i64]) -> Vec<(DispatcherId, Order)> {
        let scope = Scope::of(tables.iter().copied().map(TableId));
        self.report(id, position.prev(), Stage::Waiting(Barrier::new(position, scope)))
    }

    /// Has dispatchers start and stop where they are, until no order is left. Returns where the last one resumed.
    fn obey(&mut self) -> Option<Cursor> {
        let mut resumed = None;
        while let orders @ [_, ..] = &self.orders()[..] {
            for (id, order) in orders {
                let part = self.controller.spans.parts().find(|part| part.status.id == *id).unwrap();
                let stage = if *order == Order::Stop { Stage::Stopped(None) } else { Stage::Running };
                self.hear(*id, part.status.flushed, stage);
                if let Order::Resume { from, replay_until, .. } = order {
                    (resumed, self.replay_until) = (Some(from.clone()), *replay_until);
                }
            }
        }
        resumed
    }

    /// Two windows, since one in which a span has changed hands does not count.
    fn measure(&mut self, rates: &[(i64, u64)]) {
        for _ in 0..4 {
            let traffic = rates.iter().flat_map(|(table, rate)| self.owners(*table).into_iter().map(|id| (id, *rate)));
            let traffic: Vec<_> = traffic.collect();
            self.controller.scheduler.handle_traffic(&traffic);
            self.controller.handle_tick();
            self.obey();
        }
    }

    fn survey(&mut self, count: u8) -> usize {
        self.controller.scheduler.handle_regions(&mut self.controller.spans, TABLE, &regions(count));
        self.obey();
        self.controller.handle_definition(TABLE, Ts(10), true);
        self.obey();
        self.owners(1).len()
    }
}

#[test]
fn busy_table_moves_only_once_it_has_stopped_and_resumes_inside_its_transaction() {
    let mut script = Script::new(1, &["a", "b"]);
    let old = script.owners(1)[0];
    script.controller.spans.relocate(old, NodeIndex(1));
    assert_eq!(script.orders(), [(old, Order::Stop)]);
    assert_eq!(script.report(old, at(20), Stage::Running), []);
    script.controller.handle_tick();
    assert_eq!(script.orders(), [(old, Order::Stop)]);

    let partial = Some(Box::new(PartialScan::new(ChangeKey::before_transaction(Ts(31), Ts(25)), ScanPass::Second)));
    script.hear(old, at(30), Stage::Stopped(partial.clone()));
    let resume = Order::resume(Span::whole(TABLE), Cursor { position: at(30), partial }, Ts(10));
    let orders = script.controller.poll_orders();
    assert_eq!(orders, [("a".into(), vec![(old, Order::Forget)]), ("b".into(), vec![(script.owners(1)[0], resume)])]);
}

#[test]
fn table_that_moves_at_a_barrier_rejoins_it_and_a_writer_that_stopped_short_is_replaced() {
    let mut script = Script::new(2, &["a", "b"]);
    let [one, two] = [1, 2].map(|table| script.owners(table)[0]);
    script.waits(two, at(20), &[1, 2]);
    assert_eq!(script.waits(one, at(20), &[1, 2]), [(one, Order::Write(at(20)))]);
    script.controller.spans.relocate(one, NodeIndex(1));
    assert_eq!(script.obey(), Some(at(20).prev().into()));
    let successor = script.owners(1)[0];
    assert_eq!(script.waits(successor, at(20), &[1, 2]), [(successor, Order::Write(at(20)))]);

    script.controller.spans.relocate(successor, NodeIndex::HOME);
    let orders = script.report(successor, at(20), Stage::Stopped(None));
    assert!(orders.contains(&(two, Order::Pass(at(20)))), "{orders:?}");
    assert_eq!(script.controller.spans.of(TABLE)[0].status.flushed, at(20));
}

#[test]
fn parts_tile_their_table_on_different_nodes_and_all_take_part_in_its_ddl() {
    let (mut script, [low, high]) = Script::split(&["a", "b"]);
    let (whole, parts) = (Span::whole(TABLE).range(), script.controller.spans.of(TABLE));
    let ranges: Vec<_> = parts.iter().map(|part| part.span.range()).collect();
    assert_eq!(ranges, [KeyRange::new(whole.start, key(5)), KeyRange::new(key(5), whole.end)]);
    assert_ne!(parts[0].node, parts[1].node);

    assert_eq!(script.waits(low, at(20), &[1]), []);
    assert_eq!(script.waits(high, at(20), &[1]), [], "the definition after the DDL is not known");
    assert!(script.controller.wanted_definitions().eq([(TABLE, Ts(20))]));
    script.controller.handle_definition(TABLE, Ts(20), true);
    assert_eq!(script.orders(), [(low, Order::Write(at(20)))]);
    assert_eq!(script.report(low, at(20), Stage::Running), [(high, Order::Pass(at(20)))]);
}

#[test]
fn ddl_that_allows_no_parts_is_written_after_a_merge_that_repeats_nothing() {
    let (mut script, [low, high]) = Script::split(&["a"]);
    script.waits(low, at(20), &[1]);
    script.controller.handle_definition(TABLE, Ts(20), false);
    assert_eq!(script.orders(), []);
    assert_eq!(script.waits(high, at(20), &[1]), [(low, Order::Stop), (high, Order::Stop)]);
    script.controller.handle_tick();
    assert_eq!((script.obey(), script.owners(1).len(), script.replay_until), (Some(at(20).prev().into()), 1, Ts(10)));
}

#[test]
fn table_that_passes_such_a_ddl_while_it_stops_stays_whole() {
    let mut script = Script::new(1, &["a"]);
    script.controller.spans.regroup(TABLE, vec![key(5)]);
    script.orders();
    assert_eq!(script.report(script.owners(1)[0], at(20), Stage::Stopped(None)), []);
    script.controller.handle_definition(TABLE, Ts(20), false);
    assert_eq!((script.obey(), script.owners(1).len()), (Some(at(20).into()), 1));
}

#[test]
fn merge_starts_at_the_lowest_part_but_not_before_a_barrier_that_one_has_crossed() {
    for (is_written, from) in [(false, at(20).prev()), (true, at(20))] {
        let (mut script, [low, high]) = Script::split(&["a"]);
        let reached = if is_written { 30 } else { 19 };
        if is_written {
            script.waits(low, at(20), &[1]);
            script.controller.handle_definition(TABLE, Ts(20), true);
        }
        script.waits(high, at(20), &[1]);
        script.report(low, at(reached), Stage::Running);
        script.controller.spans.regroup(TABLE, Vec::new());
        assert_eq!(script.obey(), Some(from.min(at(reached)).into()));
        assert_eq!(script.replay_until, Ts(reached.max(20)), "what the other part has written may be repeated");
    }
}

#[test]
fn table_that_is_dropped_while_it_is_being_split_gets_no_successor() {
    let (mut script, [low, high]) = Script::split(&["a"]);
    script.controller.spans.regroup(TABLE, vec![key(7)]);
    script.report(low, at(10), Stage::Stopped(None));
    let mut drop = DdlEvent::new(Ts(20), job::ActionType::DROP_TABLE, Scope::of([TableId::TRIGGER, TABLE]));
    drop.dropped = vec![TABLE];
    script.controller.handle_changes(&[drop.into()], Ts(20));
    assert_eq!(script.orders(), [(high, Order::Stop)]);
    assert_eq!(script.report(high, at(10), Stage::Stopped(None)), []);
    assert_eq!((script.layout(), script.controller.spans.in_flight()), (vec![vec![2]], 0));
}

#[test]
fn new_node_takes_its_share_of_the_quietest_tables_and_a_closed_one_is_emptied() {
    let mut script = Script::new(6, &["a"]);
    script.measure(&[(1, 9), (2, 9), (3, 9)]);
    script.controller.scheduler.pinned.insert(TableId(6));
    script.open(&["a", "b", "c"]);
    script.measure(&[]);
    let mut layout = script.layout();
    assert_eq!(layout.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2, 2]);
    assert_eq!(layout.swap_remove(0), [3, 6]);

    script.controller.scheduler.pinned.extend((1..=6).map(TableId));
    script.open(&["a", "c"]);
    script.measure(&[]);
    assert_eq!(script.layout().iter().map(Vec::len).collect::<Vec<_>>(), [3, 0, 3]);
}

#[test]
fn hot_tables_on_one_node_are_traded_for_quiet_ones_and_then_stay() {
    let mut script = Script::new(4, &["a", "b"]);
    assert_eq!(script.layout(), [[1, 3], [2, 4]]);
    script.measure(&[(1, 1000), (3, 1000)]);
    assert_eq!(script.controller.spans.handovers(), 0, "that is too little to be worth a move");
    for _ in 0..3 {
        script.measure(&[(1, 9 << 20), (3, 8 << 20)]);
    }
    let layout = script.layout();
    assert!(layout.iter().all(|tables| tables.len() == 2 && tables.contains(&1) != tables.contains(&3)), "{layout:?}");
    assert_eq!(script.controller.spans.handovers(), 2);
}

#[test]
fn table_is_split_for_its_size_or_its_traffic_and_merged_well_below_either() {
    let mut script = Script::new(1, &["a", "b"]);
    assert_eq!([8, 9, 16, 24].map(|regions| script.survey(regions)), [1, 3, 3, 6]);
    script.measure(&[]);
    assert_eq!([5, 4].map(|regions| script.survey(regions)), [6, 1]);

    script.measure(&[(1, 2 << 30)]);
    assert_eq!(script.controller.scheduler.poll_survey(), Some(TABLE));
    assert_eq!(script.survey(4), 4);
    for (rate, parts) in [(200 << 20, 4), (100 << 20, 1)] {
        script.measure(&[(1, rate)]);
        assert_eq!(script.survey(4), parts);
    }
}
