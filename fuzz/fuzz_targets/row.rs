//! A stored row of either format, under a table that has every type.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tiderace_common::codec::mock::with_checksum;
use tiderace_common::codec::{Handle, RowFormat, record_key, stored_bytes, stored_column_ids};
use tiderace_common::mock::Sample;
use tiderace_fuzz::{decode_row, seed_corpus};

static SAMPLE: LazyLock<Sample> = LazyLock::new(Sample::every_type);

fn key() -> Vec<u8> {
    record_key(Sample::TABLE, Handle::Int(1))
}

fn seeds() -> [Vec<u8>; 4] {
    let [v1, v2] = [RowFormat::V1, RowFormat::V2].map(|format| SAMPLE.stored(1, 0, format));
    [with_checksum(v2.clone(), &key()), v1, v2, vec![0]]
}

fuzz_target!(init: seed_corpus(seeds()), |value: &[u8]| {
    let _ = (stored_column_ids(value), stored_bytes(value, 13));
    decode_row(&SAMPLE.schema, &key(), value);
});
