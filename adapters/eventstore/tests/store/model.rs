//! Random histories against a sorted map, with so little memory that everything spills and merges all the time.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use tiderace_common::{ChangeKey, EventStore, RawChange, ReaderId, Ts};

use crate::rig::{KIB, Rig, eventually, row};

struct Model {
    seed: u64,
    rng: Rng,
    rig: Rig,
    tables: Vec<BTreeMap<ChangeKey, RawChange>>,
    resolved: u64,
    readers: Vec<ModelReader>,
    registered: u64,
}

#[derive(Clone, Copy)]
struct ModelReader {
    id: u64,
    table: usize,
    released: u64,
}

impl Model {
    async fn step(&mut self) {
        let reader = self.rng.choice(0..self.readers.len());
        match (self.rng.u8(..100), reader) {
            (0..35, _) => self.commit().await,
            (35..50, _) => {
                self.resolved += self.rng.u64(..4);
                self.rig.source.resolve(Ts(self.resolved)).await;
            }
            (50..53, _) => tokio::time::sleep(Duration::from_millis(self.rng.u64(..6000))).await,
            (53..60, _) | (_, None) => self.register().await,
            (60..63, Some(index)) => {
                let id = self.readers.swap_remove(index).id;
                self.rig.store.unregister(vec![ReaderId(id)]).await;
            }
            (63..78, Some(index)) => {
                let reader = &mut self.readers[index];
                let ts = self.rng.u64(..=self.resolved);
                reader.released = reader.released.max(ts);
                self.rig.release(reader.id, ts).await;
            }
            (_, Some(index)) => self.check(self.readers[index]).await,
        }
    }

    async fn register(&mut self) {
        self.registered += 1;
        let (table, from) = (self.rng.usize(..self.tables.len()), self.rng.u64(..self.resolved + 3));
        let progress = self.rig.register(self.registered, table as i64, from).await;
        self.rig.heard.calls.lock().push(vec![progress]);
        self.readers.push(ModelReader { id: self.registered, table, released: from });
    }

    async fn commit(&mut self) {
        let mut batch = Vec::new();
        for _ in 0..self.rng.usize(..40) {
            let rng = &mut self.rng;
            let table = rng.usize(..self.tables.len());
            let mut change = row(table as i64, self.resolved + rng.u64(2..10), rng.u64(..30));
            change.start_ts = Ts(rng.u64(..2));
            change.old_value = change.value.slice(..rng.usize(..2) * 20);
            change.value = Bytes::from(vec![rng.u8(..); rng.usize(..4).pow(5)]);
            let history = &mut self.tables[table];
            batch.push(history.entry(change.sort_key()).or_insert(change).clone());
            if rng.u8(..5) == 0 {
                batch.extend(history.values().nth(rng.usize(..history.len())).cloned());
            }
        }
        self.rig.source.commit(batch).await;
    }

    async fn check(&mut self, reader: ModelReader) {
        let calls = self.rig.heard.calls.lock().concat();
        let heard = || calls.iter().filter(|progress| progress.reader.0 == reader.id);
        let resolved = heard().map(|progress| progress.resolved.0).max().unwrap();
        let last_commit = heard().map(|progress| progress.last_commit.0).max().unwrap();
        assert!(resolved >= self.resolved, "seed {}", self.seed);
        let between = |from, until| -> Vec<_> {
            let is_within = |it: &&RawChange| from < it.commit_ts.0 && it.commit_ts.0 <= until;
            self.tables[reader.table].values().filter(is_within).cloned().collect()
        };
        assert_eq!(between(last_commit.max(reader.released), resolved), [], "seed {}", self.seed);

        let from = self.rng.u64(reader.released..=resolved);
        let until = self.rng.u64(from..=resolved);
        let page_size = self.rng.choice([0, 500, 5000, usize::MAX]).unwrap();
        let read = self.rig.read(reader.id, from, until, page_size).await;
        assert!(read == Ok(between(from, until)), "seed {}: {:?}", self.seed, read.err());
    }
}

#[tokio::test(start_paused = true)]
async fn every_read_matches_the_model() {
    let mut read_from_disk = 0;
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let rig = Rig::new(rng.choice([2 * KIB, 16 * KIB, 64 * KIB]).unwrap());
        let tables = vec![BTreeMap::new(); rng.choice([1, 3, 12]).unwrap()];
        let mut model = Model { seed, rng, rig, tables, resolved: 0, readers: Vec::new(), registered: 0 };
        for _ in 0..250 {
            model.step().await;
        }
        let Model { rig, readers, .. } = model;
        read_from_disk += rig.store.disk_usage().read;
        rig.store.release(readers.iter().map(|it| (ReaderId(it.id), Ts::MAX)).collect()).await;
        eventually(async || rig.files().is_empty() && rig.budget.used() == 0).await;
        assert!(rig.heard.failures.lock().is_empty(), "seed {seed}");
    }
    assert!(read_from_disk > 0);
}
