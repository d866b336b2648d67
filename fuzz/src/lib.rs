//! What the fuzz targets share.

mod heap;

use std::fs;
use std::path::PathBuf;

use jiff::tz::{TimeZone, offset};
use tiderace_common::Ts;
use tiderace_common::codec::{column_checksum, verify_checksum};
use tiderace_common::mock::Damage;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableSchema;

/// Writes `seeds` into the corpus, which is the first directory among the arguments, if that is empty.
pub fn seed_corpus(seeds: impl IntoIterator<Item = Vec<u8>>) {
    let Some(corpus) = std::env::args_os().skip(1).map(PathBuf::from).find(|path| path.is_dir()) else { return };
    if corpus.read_dir().expect("a readable corpus").next().is_none() {
        for (nth, seed) in seeds.into_iter().enumerate() {
            fs::write(corpus.join(format!("seed-{nth}")), seed).expect("a writable corpus");
        }
    }
}

/// Changes a JSON document's parts half of the time. libFuzzer's own changes mostly break its syntax.
pub fn mutate_json(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let document = seed.is_multiple_of(2).then(|| serde_json::from_slice(&data[..size]).ok()).flatten();
    match document.map(|document| Damage::new(seed.into()).json(&document).to_string()) {
        Some(text) if text.len() <= max_size => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// Decodes a row. It has to be refused whole, or else be fit to print and to copy.
pub fn decode_row(schema: &std::sync::Arc<TableSchema>, key: &[u8], value: &[u8]) {
    let _ = verify_checksum(schema.layout(), key, value);
    let mut batch = RowBatch::new(schema.clone(), schema.id());
    let pushed = batch.push_encoded(Ts(2), Ts(1), key, Some(value), Some(value));
    assert_eq!(batch.len(), usize::from(pushed.is_ok()));
    let Some(change) = batch.last() else { return };
    let row = change.after().expect("a new image");
    let mut text = Vec::new();
    for (value, column) in row.iter().zip(schema.columns()) {
        value.write_text(column, &TimeZone::fixed(offset(-11)), &mut text);
    }
    batch.last_changes_unique_key();

    let mut copy = RowBatch::new(schema.clone(), schema.id());
    copy.push_change(change).expect("room for one row");
    assert_eq!(copy.last().and_then(|copied| copied.after()).map(column_checksum), Some(column_checksum(row)));
}
