//! The document of a database or a table, and then sound rows under whatever it describes.
#![no_main]

use std::sync::{Arc, LazyLock};

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use tiderace_common::codec::{Handle, RowFormat, record_key};
use tiderace_common::mock::Sample;
use tiderace_common::schema::{DbInfo, LayoutCache, TableSchema};
use tiderace_common::{SchemaId, Ts};
use tiderace_fuzz::{decode_row, mutate_json, seed_corpus};

static ROWS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let sample = Sample::every_type();
    [sample.stored(1, 0, RowFormat::V1), sample.stored(1, 0, RowFormat::V2), vec![0]]
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let database = serde_json::json!({"id": 2, "db_name": {"O": "Shop", "L": "shop"}, "state": 5});
    Sample::documents().into_iter().chain([database]).map(|document| document.to_string().into())
}

fuzz_target!(init: seed_corpus(seeds()), |document: &[u8]| {
    let _ = serde_json::from_slice::<DbInfo>(document);
    let Ok(info) = serde_json::from_slice(document) else { return };
    let Ok(schema) = TableSchema::new(SchemaId(1), "shop", &info, Ts(1), &mut LayoutCache::new()) else { return };
    let schema = Arc::new(schema);
    for handle in [Handle::Int(1), Handle::Common(b"\x02\x02a\x08\x02")] {
        ROWS.iter().for_each(|row| decode_row(&schema, &record_key(schema.id(), handle), row));
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| { mutate_json(data, size, max_size, seed) });
