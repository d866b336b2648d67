//! The table set is a pure function of the schema and the filter, whatever DDL led there.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};
use tiderace_common::job::ActionType as A;
use tiderace_common::schema::TableBuilder;
use tiderace_common::{SchemaStore, TableFilter, TableId, Ts};

use crate::upstream::*;

const NAMES: [&str; 6] = ["a.x", "a.y", "a.z", "b.x", "b.y", "b.z"];

#[derive(Clone)]
struct Table {
    id: i64,
    partitions: Vec<i64>,
    has_key: bool,
}

/// What the upstream holds, kept with no help from the store.
#[derive(Clone, Default)]
struct Model {
    tables: BTreeMap<&'static str, Table>,
    last_id: i64,
}

impl Table {
    fn define(&self, name: &str) -> TableBuilder {
        let define = if self.has_key { table } else { keyless };
        define(self.id, name).partitions(&self.partitions)
    }
}

impl Model {
    fn id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id + 10
    }

    /// The name of each replicated physical table.
    fn replicated(&self, filter: &TableFilter) -> BTreeMap<i64, &'static str> {
        let mut replicated = BTreeMap::new();
        for (name, table) in &self.tables {
            if filter.selects_name(&name[..1], &name[2..]) && (table.has_key || filter.force_replicate) {
                let ids = if table.partitions.is_empty() { &vec![table.id] } else { &table.partitions };
                replicated.extend(ids.iter().map(|id| (*id, *name)));
            }
        }
        replicated
    }

    /// Runs whichever DDL `choice` stands for in the present state.
    fn step(&mut self, choice: u8, name: &'static str, other: &'static str) -> Vec<Json> {
        let Some(mut table) = self.tables.remove(name) else {
            let partitions = (0..choice % 3).map(|_| self.id()).collect();
            let table = Table { id: self.id(), partitions, has_key: !choice.is_multiple_of(4) };
            self.tables.insert(name, table.clone());
            return vec![job(A::CREATE_TABLE, &format!("create table {name} (id int)"), &table.define(name))];
        };
        let old_id = table.id;
        let action = match choice {
            0 => return vec![job(A::DROP_TABLE, "drop", &table.define(name))],
            1 => return self.recreate_schema(&name[..1]),
            2 | 3 if name != other => return vec![self.rename(table, name, other)],
            4 | 5
                if !table.partitions.is_empty()
                    && self.tables.get(other).is_some_and(|plain| plain.partitions.is_empty()) =>
            {
                return vec![self.exchange(table, name, other)];
            }
            6 | 7 => {
                table.has_key = !table.has_key;
                if choice == 6 { A::MULTI_SCHEMA_CHANGE } else { A::REPAIR_TABLE }
            }
            8 if !table.partitions.is_empty() => {
                table.partitions[0] = self.id();
                A::TRUNCATE_PARTITION
            }
            _ => {
                table.id = self.id();
                table.partitions = (0..choice % 3).map(|_| self.id()).collect();
                if table.partitions.is_empty() { A::REMOVE_PARTITIONING } else { A::PARTITION_BY }
            }
        };
        self.tables.insert(name, table.clone());
        vec![with(job(action, &format!("alter table {name} force"), &table.define(name)), "table_id", json!(old_id))]
    }

    fn recreate_schema(&mut self, schema: &str) -> Vec<Json> {
        self.tables.retain(|name, _| !name.starts_with(schema));
        let id = if schema == "a" { 1 } else { 2 };
        let jobs = [(A::DROP_SCHEMA, "drop"), (A::CREATE_SCHEMA, "create")];
        jobs.map(|(action, verb)| schema_job(action, &format!("{verb} schema {schema}"), id, schema)).into()
    }

    /// A swap, if `to` is taken.
    fn rename(&mut self, table: Table, from: &'static str, to: &'static str) -> Json {
        let moved = table.define(to);
        let Some(displaced) = self.tables.insert(to, table) else {
            return job(A::RENAME_TABLE, &format!("rename table {from} to {to}"), &moved);
        };
        let back = displaced.define(from);
        self.tables.insert(from, displaced);
        let steps = [(moved.build(), "tmp"), (back.build(), &from[2..]), (moved.build(), &to[2..])];
        let steps = steps.map(
            |(table, name)| json!({"table_id": table.id(), "new_schema_id": table.schema_id(), "new_table_name": name}),
        );
        let via = format!("{}.tmp", &to[..1]);
        let job =
            job(A::RENAME_TABLES, &format!("rename table {from} to {via}, {to} to {from}, {via} to {to}"), &moved);
        let job = with(job, "binlog/MultipleTableInfos", json!([moved.json(), back.json(), moved.json()]));
        with(job, "raw_args", json!({"rename_table_infos": steps}))
    }

    fn exchange(&mut self, mut table: Table, name: &'static str, other: &'static str) -> Json {
        let plain = self.tables.get_mut(other).unwrap();
        let before = plain.define(other);
        std::mem::swap(&mut plain.id, &mut table.partitions[0]);
        let query = format!("alter table {name} exchange partition p0 with table {other}");
        let job = exchange(&query, &table.define(name), &before);
        self.tables.insert(name, table);
        job
    }
}

type Steps = Vec<(u8, usize, usize)>;

fn steps() -> impl Strategy<Value = Steps> {
    prop::collection::vec((0..12_u8, 0..NAMES.len(), 0..NAMES.len()), 0..50)
}

fn block_on(check: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(check);
}

/// A store that has followed `steps`, and what the upstream held after each job.
async fn play(steps: Steps) -> (Running, Vec<(Ts, Model)>) {
    let mut running = Running::with(&[]).await;
    let mut states = vec![(START, Model::default())];
    let mut model = Model::default();
    for (choice, name, other) in steps {
        for job in model.step(choice, NAMES[name], NAMES[other]) {
            running.run(job).await;
            states.push((running.now, model.clone()));
        }
    }
    (running, states)
}

async fn start_afresh(model: &Model) -> Running {
    Running::with(&Vec::from_iter(model.tables.iter().map(|(name, table)| table.define(name)))).await
}

async fn check(steps: Steps, filter: TableFilter) {
    let (running, states) = play(steps).await;
    let mut followed = BTreeSet::new();
    for pair in states.windows(2) {
        let [(after, old), (at, new)] = pair else { unreachable!() };
        let (old, new) = (old.replicated(&filter), new.replicated(&filter));
        for event in running.store.table_changes(&filter, *after, *at).await.unwrap() {
            assert!(event.scope.includes(TableId::TRIGGER));
            assert!(event.dropped.iter().all(|id| event.scope.includes(*id) && followed.remove(&id.0)));
            assert!(event.added.iter().all(|id| !event.scope.includes(*id) && followed.insert(id.0)));
        }
        assert_eq!(Vec::from_iter(followed.clone()), running.replicated(&filter, *at).await);
        assert!(followed.iter().eq(new.keys()));
        for (id, name) in &old {
            assert_eq!(running.name(*id, at.prev()).await.as_deref(), Some(*name));
            if new.get(id) != Some(name) {
                let next = running.store.next_ddls(&filter, &[(TableId(*id), *after)]).await.unwrap().next.remove(0);
                assert_eq!(next.map(|event| event.commit_ts), Some(*at));
            }
        }
    }

    let fresh = start_afresh(&states.last().unwrap().1).await;
    assert_eq!(fresh.replicated(&filter, START).await, Vec::from_iter(followed));
}

/// `target` says in the model's terms what `filter` routes a name to. Jobs are asked about in a shuffled order.
async fn check_conflicts(steps: Steps, filter: TableFilter, target: fn(&str) -> &str, shuffle: u64) {
    let (running, states) = play(steps).await;
    let has_conflict = |model: &Model| {
        let names: BTreeSet<_> = model.replicated(&filter).into_values().collect();
        names.iter().map(|name| target(name)).collect::<BTreeSet<_>>().len() < names.len()
    };
    let mut pairs: Vec<_> = states.windows(2).collect();
    pairs.sort_by_key(|pair| pair[0].0.0.wrapping_mul(shuffle));
    for pair in pairs {
        let [(after, old), (at, new)] = pair else { unreachable!() };
        let followed = running.store.tables(&filter, *at).await.err();
        assert_eq!(followed, start_afresh(new).await.store.tables(&filter, START).await.err());
        assert_eq!(followed.is_some(), has_conflict(new));

        let event = running.store.next_ddls(&filter, &[(TableId::TRIGGER, *after)]).await.unwrap().next.remove(0);
        let refusal = event.filter(|event| event.commit_ts == *at).and_then(|event| event.refusal.clone());
        let is_refused = refusal.is_some_and(|refusal| refusal.to_string().contains("ErrTableRouteConflict"));
        if !has_conflict(old) {
            assert_eq!(is_refused, has_conflict(new), "at {at}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..Default::default() })]

    #[test]
    fn following_changes_and_asking_afresh_give_the_same_tables(
        steps in steps(),
        rules in prop::sample::select(vec![vec!["*.*"], vec!["a.*"], vec!["*.x", "b.y"], vec!["*.*", "!a.z"]]),
        force_replicate: bool,
        ignore_ineligible: bool,
    ) {
        let mut filter = filter(&rules);
        (filter.force_replicate, filter.ignore_ineligible) = (force_replicate, ignore_ineligible);
        block_on(check(steps, filter));
    }

    #[test]
    fn job_is_refused_exactly_where_a_fresh_start_would_be(steps in steps(), merges_all: bool, shuffle: u64) {
        let (mut filter, target): (_, fn(&str) -> &str) = match merges_all {
            true => (routing(&[("*.*", "m", "")]), |name| &name[2..]),
            false => (routing(&[("a.x", "b", "y")]), |name| if name == "a.x" { "b.y" } else { name }),
        };
        filter.force_replicate = true;
        block_on(check_conflicts(steps, filter, target, shuffle));
    }
}
