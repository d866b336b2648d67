//! Writes that fail, and writers that are killed.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::store::Fault;
use super::*;

/// Rows by table and id.
type Contents = BTreeMap<(String, String), String>;

enum Step {
    Rows(Vec<RowWrite>),
    Ddl(DdlEvent),
}

/// Random changes to two tables, with TRUNCATE as the DDL, since rows on the wrong side of one show.
fn history(random: &mut Rng) -> (Vec<Step>, Contents) {
    let (mut steps, mut contents) = (Vec::new(), Contents::new());
    let mut tables = [table(1, "a", 1).build(), table(2, "b", 1).build()];
    for ts in (10..130).step_by(10) {
        if random.u8(..4) == 0 {
            let slot = &mut tables[random.usize(..2)];
            *slot = table(ts as i64, &slot.name().table, ts).build();
            contents.retain(|(name, _), _| **name != *slot.name().table);
            steps.push(Step::Ddl(ddl(ActionType::TRUNCATE_TABLE, slot, "truncate")));
            continue;
        }
        let writes = tables.iter().map(|table| {
            let change = |ts| {
                let (id, value) = (random.u8(..4).to_string(), format!("{ts}{}", "x".repeat(random.usize(..700))));
                let key = (table.name().table.to_string(), id.clone());
                match contents.remove(&key) {
                    Some(old) if random.bool() => format!("{ts} -{id}|{old}"),
                    old => {
                        contents.insert(key, value.clone());
                        old.map_or(format!("{ts} +{id}|{value}"), |old| format!("{ts} {id}|{old}>{id}|{value}"))
                    }
                }
            };
            write(table, &(ts..ts + 4).map(change).collect::<Vec<_>>())
        });
        steps.push(Step::Rows(writes.collect()));
    }
    (steps, contents)
}

/// Reads as TiCDC's storage consumer does: by version, through the indexes, up to the checkpoint in `metadata`, and
/// past no version or commit ts that is older than one it has applied.
#[derive(Default)]
struct Consumer {
    contents: Contents,
    /// By table: its last DDL, and its last commit ts.
    applied: BTreeMap<String, (u64, u64)>,
    /// By index.
    files_read: BTreeMap<String, u64>,
}

impl Consumer {
    fn poll(&mut self, objects: &BTreeMap<String, String>, checkpoint: u64) {
        let mut found = Vec::new();
        for (key, content) in objects {
            match key.split('/').collect::<Vec<_>>()[..] {
                [_, table, "meta", name] => {
                    found.push((layout::parse_schema_name(name).unwrap().0.0, None, table, content));
                }
                [_, table, version, "meta", _] => found.push((version.parse().unwrap(), Some(key), table, content)),
                _ => {}
            }
        }
        found.sort();
        for &(version, index, table, content) in found.iter().filter(|(version, ..)| *version <= checkpoint) {
            let (ddl_ts, row_ts) = self.applied.entry(table.to_owned()).or_default();
            let Some(index) = index else {
                if content.contains("truncate") && version > std::mem::replace(ddl_ts, version.max(*ddl_ts)) {
                    self.contents.retain(|(name, _), _| name != table);
                }
                continue;
            };
            assert!(found.iter().any(|it| (it.0, it.1, it.2) == (version, None, table)), "{index} has no schema file");
            let last = content[3..9].parse().unwrap();
            let first = self.files_read.insert(index.clone(), last).unwrap_or(0) + 1;
            assert!(first <= last + 1, "{index} has gone back");
            let files = (first..=last).map(|number| &objects[&format!("d/{table}/{version}/CDC{number:06}.csv")]);
            for line in files.flat_map(|file| file.lines()).filter(|_| version >= *ddl_ts) {
                let [operation, _, _, ts, id, value] = line.split(',').collect::<Vec<_>>()[..] else {
                    panic!("{line}")
                };
                let (ts, key) = (ts.parse::<u64>().unwrap(), (table.to_owned(), id.to_owned()));
                if ts >= std::mem::replace(row_ts, ts.max(*row_ts)) {
                    self.contents.remove(&key);
                    self.contents.extend((operation != "D").then(|| (key, value.to_owned())));
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn writer_that_fails_or_is_killed_between_any_two_writes_recovers() {
    let mut kills = 0;
    for seed in 0..150 {
        let (mut random, store) = (Rng::with_seed(seed), Store::default());
        let (steps, expected) = history(&mut random);
        let mut dice = random.fork();
        let faults = [Fault::Refuse, Fault::LoseAnswer, Fault::KillBefore, Fault::KillAfter];
        store.plan(move |_| faults.get(dice.usize(..40)).copied().unwrap_or(Fault::None));

        // The steps that a restart does not repeat.
        let (mut saved, mut follower) = (0, Consumer::default());
        while saved < steps.len() {
            let sink = sink(&store, json!({ "cloud-storage-config": { "file-size": 1024 } }));
            let run = async {
                for (done, step) in (1..).zip(&steps).skip(saved) {
                    match step {
                        Step::Rows(rows) => sink.write_rows(rows).await.unwrap(),
                        Step::Ddl(ddl) => sink.write_ddl(ddl).await.unwrap(),
                    }
                    if done == steps.len() || random.u8(..3) == 0 {
                        saved = done;
                    }
                }
            };
            tokio::select! {
                biased;
                () = store.killed.notified() => kills += 1,
                () = run => {}
            }
            follower.poll(&store.objects(), 10 * saved as u64 + 9);
        }
        let mut latecomer = Consumer::default();
        latecomer.poll(&store.objects(), u64::MAX);
        assert!(follower.contents == expected && latecomer.contents == expected, "seed {seed}");
    }
    assert!(kills > 300, "{kills}");
}

#[tokio::test(start_paused = true)]
async fn short_outage_or_lost_answer_leaves_one_copy_and_a_long_one_is_reported() {
    let (store, table) = (Store::default(), table(1, "t", 5).build());
    let sink = sink(&store, json!({}));
    let mut faults = [Fault::None, Fault::LoseAnswer].into_iter().chain([Fault::Refuse; 15]);
    store.plan(move |_| faults.next().unwrap_or(Fault::None));
    sink.write_rows(&[write(&table, &["7 +1|a"])]).await.unwrap();
    assert_eq!(data(&store), ["d/t/5/CDC000001.csv: I,t,d,7,1,a"]);

    store.plan(|_| Fault::Refuse);
    let error = sink.write_rows(&[write(&table, &["8 +2|b"])]).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("d/t/5/CDC000002.csv"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn upload_whose_last_step_fails_is_not_counted_as_written() {
    let (store, table) = (Store::default(), table(1, "t", 5).build());
    let long = "x".repeat(60_000);
    let rows = [write(&table, &(0..100).map(|id| format!("7 +{id}|{long}")).collect::<Vec<_>>())];
    let settings = json!({ "cloud-storage-config": { "flush-concurrency": 4 } });
    store.plan(|key| if key.ends_with(".csv") { Fault::Refuse } else { Fault::None });
    assert!(sink(&store, settings.clone()).write_rows(&rows).await.unwrap_err().is_retryable());
    assert_eq!(store.objects().len(), 1, "only the schema file");

    store.plan(|_| Fault::None);
    store.log.lock().clear();
    sink(&store, settings).write_rows(&rows).await.unwrap();
    let expected: String = (0..100).map(|id| format!("I,t,d,7,{id},{long}\n")).collect();
    assert!(store.objects()["d/t/5/CDC000001.csv"] == expected);
    let parts = [5 << 20, expected.len() - (5 << 20)].map(|bytes| format!("part of {bytes} bytes"));
    assert_eq!(store.log.lock()[..2], parts);
}

#[tokio::test]
async fn table_that_moves_away_and_back_replaces_no_file_and_indexes_each_after_it() {
    let (store, table) = (Store::default(), table(1, "t", 5).build());
    let (here, there) = (sink(&store, json!({})), sink(&store, json!({})));
    for (id, sink) in [(1, &here), (2, &there), (3, &there), (4, &here), (5, &there)] {
        sink.write_rows(&[write(&table, &[format!("7 +{id}|a")])]).await.unwrap();
    }
    assert_eq!(data(&store), [1, 2, 3, 4, 5].map(|id| format!("d/t/5/CDC00000{id}.csv: I,t,d,7,{id},a")));

    // A consumer that deletes what it has read frees the number that is remembered here.
    store.remove("d/t/5/CDC000005.csv");
    here.resume_positions(&[table.id()]).await.unwrap();
    here.write_rows(&[write(&table, &["8 +6|a"])]).await.unwrap();
    assert!(store.log.lock().ends_with(&["d/t/5/CDC000006.csv".into(), "d/t/5/meta/CDC.index".into()]));
}

#[tokio::test]
async fn files_past_a_missing_stale_or_damaged_index_are_kept() {
    for index in [None, Some("CDC000001.csv\n"), Some("CDC0")] {
        let store = Store::default();
        store.plant("d/t/5/CDC000001.csv", "one");
        store.plant("d/t/5/CDC000002.csv", "two");
        index.iter().for_each(|index| store.plant("d/t/5/meta/CDC.index", index));
        sink(&store, json!({})).write_rows(&[write(&table(1, "t", 5).build(), &["7 +3|c"])]).await.unwrap();
        let expected = ["d/t/5/CDC000001.csv: one", "d/t/5/CDC000002.csv: two", "d/t/5/CDC000003.csv: I,t,d,7,3,c"];
        assert_eq!(data(&store), expected);
        assert_eq!(store.objects()["d/t/5/meta/CDC.index"], "CDC000003.csv\n");
    }
}

/// The sample is a bucket's objects by key, after a consumer has deleted its two data files. It never changes.
#[tokio::test]
async fn frozen_bucket_is_continued_under_its_version_and_number() {
    let mut objects: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../../../samples/storage-v1.json")).unwrap();
    let store = Store::default();
    objects.iter().for_each(|(key, content)| store.plant(key, content));
    // Only the checksum in the schema file's name tells that version 5 has these columns.
    let table = TableBuilder::new(1, "d", "t").columns(&["id int", "a varchar(9)"]).primary_key(&["id"]);
    sink(&store, json!({})).write_rows(&[write(&table.version(Ts(7)).build(), &["8 +3|c"])]).await.unwrap();
    objects.insert("d/t/5/CDC000003.csv".into(), "I,t,d,8,3,c\n".into());
    objects.insert("d/t/5/meta/CDC.index".into(), "CDC000003.csv\n".into());
    assert_eq!(store.objects(), objects);
}
