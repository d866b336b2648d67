//! A key: raw, memcomparable, and as the handle of tables with each kind of primary key.
#![no_main]

use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use tiderace_common::SchemaId;
use tiderace_common::codec::mock::encode_datum;
use tiderace_common::codec::*;
use tiderace_common::mock::Sample;
use tiderace_common::schema::{TableBuilder, TableSchema};
use tiderace_common::value::{OwnedValue, Value};
use tiderace_fuzz::{decode_row, seed_corpus};

static TABLES: LazyLock<Vec<Arc<TableSchema>>> = LazyLock::new(|| {
    let columns = ["n bigint unsigned", "s varchar(9)", "d decimal(9,2)", "t datetime", "f double", "j json"];
    let table = TableBuilder::new(Sample::TABLE.0, "shop", "item").columns(&columns);
    let keys: [&[&str]; 3] = [&["n"], &["s", "n"], &["d", "t", "f", "j"]];
    keys.iter().map(|key| table.clone().primary_key(key).build()).chain([table.build()]).collect()
});

fn seeds() -> Vec<Vec<u8>> {
    let common = |datums: Vec<u8>| record_key(Sample::TABLE, Handle::Common(&datums));
    let columns = TABLES[0].columns()[2..].iter().zip(["-1.25", "2024-02-29 12:34:56", "0.5", "[1]"]);
    let values = columns.map(|(column, text)| OwnedValue::parse(column, text).expect("a valid value"));
    let keys = [
        record_key(Sample::TABLE, Handle::Int(1)),
        common([vec![1], encode_comparable(b"some text"), encode_datum(Value::UInt(7))].concat()),
        common(values.flat_map(|value| encode_datum(value.as_value())).collect()),
        database_key(SchemaId(2)),
        table_key(SchemaId(2), Sample::TABLE),
    ];
    keys.into_iter().flat_map(|key| [encode_comparable(&key), [b"x\0\0\x01", &key[..]].concat(), key]).collect()
}

fuzz_target!(init: seed_corpus(seeds()), |raw: &[u8]| {
    if let Ok(decoded) = decode_comparable(raw) {
        assert_eq!(encode_comparable(&decoded), raw);
    }
    if let Ok(key) = Key::decode(raw) {
        let _ = (key.as_database(), key.as_table());
        match key {
            Key::Record(table, handle) => assert!(raw.ends_with(&record_key(table, handle))),
            Key::Meta(meta) => assert!(raw.ends_with(&meta.encode())),
            _ => {}
        }
    }
    let _ = decode_datums(TABLES[0].columns(), raw);
    TABLES.iter().for_each(|table| decode_row(table, raw, &[0]));
});
