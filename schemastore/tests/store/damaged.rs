//! Seeded damage to DDL jobs and to the documents of a snapshot.

use std::collections::BTreeSet;

use serde_json::json;
use tiderace_common::codec::{database_key, table_key};
use tiderace_common::mock::Damage;
use tiderace_common::{ErrorKind, SchemaId, TableId, Ts};

use crate::any_job::{Outcome, finish, sound_jobs};
use crate::upstream::*;

#[tokio::test(start_paused = true)]
async fn damaged_job_is_named_or_gives_a_usable_event() {
    let (jobs, mut outcomes) = (sound_jobs(), BTreeSet::new());
    for job in &jobs {
        assert_eq!(finish(job.to_string().as_bytes()).await, Outcome::Event, "{job}");
    }
    for (seed, job) in (0..1500).zip(jobs.iter().cycle()) {
        let mut damage = Damage::new(seed);
        let json = match seed % 5 {
            0 => damage.bytes(job.to_string().as_bytes()),
            1 => with(job.clone(), "query", damage.json(&job["query"])).to_string().into(),
            _ => damage.json(job).to_string().into(),
        };
        outcomes.insert(finish(&json).await);
    }
    assert_eq!(outcomes, [Outcome::Malformed, Outcome::Passed, Outcome::Event].into());
}

#[tokio::test(start_paused = true)]
async fn job_cannot_give_a_table_the_id_of_the_trigger() {
    for id in [0, -1] {
        let job = with(sound_jobs().swap_remove(0), "binlog/TableInfo/id", json!(id));
        assert_eq!(finish(job.to_string().as_bytes()).await, Outcome::Malformed);
    }
}

#[tokio::test(start_paused = true)]
async fn damaged_document_is_named_or_loads() {
    let partitioned = table(5, "a.t").partitions(&[6, 7]).json();
    for (key, sound, name) in [
        (table_key(SchemaId(1), TableId(5)), partitioned, "table 5 in database 1"),
        (database_key(SchemaId(1)), schema(1, "a"), "database 1"),
    ] {
        let hex: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        let (named, mut refused) = (format!("the definition of {name} with key {hex}, read at {START}"), 0);
        for seed in 0..300 {
            let (upstream, mut damage) = (Upstream::with(&[]), Damage::new(seed));
            let document = damage.json(&sound).to_string().into_bytes();
            upstream.snapshot.put(key.clone(), if seed % 4 == 0 { damage.bytes(&document) } else { document }, Ts(2));
            match upstream.open().await {
                Ok(store) => {
                    let tables = Running { upstream, store, now: START }.replicated(&all(), START).await;
                    assert!(tables.iter().all(|id| *id > 0), "seed {seed}");
                }
                Err(error) => {
                    assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains(&named), "{error}");
                    refused += 1;
                }
            }
        }
        assert!((1..300).contains(&refused), "{refused} were refused");
    }
}
