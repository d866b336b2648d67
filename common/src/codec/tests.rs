use jiff::tz::TimeZone;
use proptest::prelude::*;

use super::mock::{encode_datum, encode_row, with_checksum};
use super::*;
use crate::mock::{Sample, row_texts};
use crate::rows::RowBatch;
use crate::schema::TableBuilder;
use crate::value::{OwnedValue, Value};
use crate::{SchemaId, TableId, Ts, seeded};

const KEY: &str = "7480000000000000645f728000000000000001";

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

fn table(columns: &[&str]) -> TableBuilder {
    TableBuilder::new(100, "d", "t").columns(columns)
}

/// The row's values as text, joined by `|`.
fn decoded(table: &TableBuilder, key: &[u8], value: &[u8]) -> Result<String, DecodeError> {
    let schema = table.build();
    let mut batch = RowBatch::new(schema.clone(), schema.id());
    // 2024-02-29 12:34:56 UTC.
    batch.push_encoded(Ts::from_parts(1_709_210_096_000, 0), Ts(1), key, None, Some(value))?;
    Ok(row_texts(batch.last().unwrap().after().unwrap()).join("|"))
}

#[test]
fn comparable_bytes_end_in_a_padded_group() {
    for (raw, encoded) in [
        ("", "0000000000000000f7"),
        ("010203", "0102030000000000fa"),
        ("0102030405060708", "0102030405060708ff 0000000000000000f7"),
    ] {
        assert_eq!(encode_comparable(&bytes(raw)), bytes(encoded));
        assert_eq!(decode_comparable(&bytes(encoded)), Ok(bytes(raw)));
    }
    for bad in ["", "0102030405060708ff", "0102030000000001fa", "0000000000000000f6", "0000000000000000f700"] {
        assert!(decode_comparable(&bytes(bad)).is_err(), "{bad}");
    }
}

#[test]
fn record_key_reads_the_same_in_a_keyspace() {
    assert_eq!(record_key(TableId(100), Handle::Int(1)), bytes(KEY));
    for key in [bytes(KEY), bytes(&format!("78000001 {KEY}"))] {
        assert_eq!(Key::decode(&key), Ok(Key::Record(TableId(100), Handle::Int(1))));
    }
    assert!(Key::decode(&bytes(KEY)[..18]).is_err());
}

#[test]
fn meta_ranges_hold_the_documents_and_no_counter() {
    let databases = databases_range();
    assert_eq!(databases.start, bytes("6d4442730000000000fa0000000000000068"));
    assert_eq!(databases.end, bytes("6d4442730000000000fa0000000000000069"));
    let key = database_key(SchemaId(2));
    assert!(databases.contains(&key));
    assert_eq!(Key::decode(&key).unwrap().as_database(), Some(SchemaId(2)));

    let tables = tables_range(SchemaId(2));
    assert!(tables.start.starts_with(&bytes("6d44423a3200000000fb0000000000000068")));
    for id in [TableId(9), TableId(1 << 47)] {
        let key = table_key(SchemaId(2), id);
        assert!(tables.contains(&key) && !tables.contains(&table_key(SchemaId(20), id)));
        assert_eq!(Key::decode(&key).unwrap().as_table(), Some((SchemaId(2), id)));
    }
    for counter in ["TID:9", "TARID:9", "IID:9", "SequenceCycle:9"] {
        let key = MetaKey::Hash { name: "DB:2".into(), field: counter.into() }.encode();
        assert!(!tables.contains(&key));
        assert_eq!(Key::decode(&key).unwrap().as_table(), None);
    }
}

#[test]
fn both_formats_give_the_same_row() {
    let table = table(&["id int", "n int", "s text", "z int"]).primary_key(&["id"]);
    for value in [
        "0804 080e 0806 02046869",
        "0808 00 0806 02046869 0812 0802 0804 080e",
        "80 00 0200 0100 020304 0100 0300 07 6869",
        "80 02 0200 0100 020304 0100 0300 07 6869 02 d0c71669",
        "80 01 0300 0000 02000000 03000000 00010000 01000000 03000000 04000000 07 6869 ff",
    ] {
        assert_eq!(decoded(&table, &bytes(KEY), &bytes(value)).unwrap(), "1|7|hi|NULL", "{value}");
    }
}

#[test]
fn only_the_column_says_whether_a_number_is_signed() {
    let table = table(&["id bigint unsigned", "a tinyint", "b tinyint unsigned", "y year unsigned"]);
    let key = record_key(TableId(100), Handle::Int(-1));
    let value = bytes("80 00 0300 0000 020304 0100 0200 0400 ff ff e807");
    assert_eq!(decoded(&table.primary_key(&["id"]), &key, &value).unwrap(), "18446744073709551615|-1|255|2024");
}

fn every_type() -> (TableBuilder, &'static str) {
    let columns = [
        "a float",
        "b decimal(5,1)",
        "c datetime(3)",
        "d time",
        "e enum('x','y')",
        "f set('x','y')",
        "g bit(9)",
        "h json",
        "i vector",
        "j blob",
    ];
    (table(&columns), "1|1.3|2024-02-29 12:34:56.789|-00:00:01|y|x,y|256|true|[1]|hi")
}

/// Its decimal is 1.25, with a digit more than the column has.
const EVERY_TYPE_V1: &str = "0802 05bff0000000000000 0804 0603028119 0806 0419b2bac8b80c0a08 0808 08ffa7d6b907 \
    080a 0902 080c 0903 080e 098002 0810 0a0401 0812 14010000000000803f 0814 016869000000000000f9";

fn every_type_v2() -> Vec<u8> {
    let (table, texts) = every_type();
    let schema = table.build();
    let parse = |(column, text)| OwnedValue::parse(column, text).unwrap();
    let values: Vec<_> = schema.columns().iter().zip(texts.split('|')).map(parse).collect();
    encode_row(&(1..).zip(values.iter().map(OwnedValue::as_value)).collect::<Vec<_>>())
}

#[test]
fn every_type_is_read_from_both_formats() {
    let (table, expected) = every_type();
    assert_eq!(decoded(&table, &bytes(KEY), &bytes(EVERY_TYPE_V1)).unwrap(), expected);
    assert_eq!(decoded(&table, &bytes(KEY), &every_type_v2()).unwrap(), expected);
}

#[test]
fn value_wins_over_a_key_that_holds_only_weights() {
    let table = table(&["n int", "s varchar(9) collate utf8mb4_general_ci"]).primary_key(&["s", "n"]);
    let key = record_key(TableId(100), Handle::Common(&bytes("01 0041000000000000f9 03 8000000000000005")));
    assert_eq!(decoded(&table, &key, &encode_row(&[(2, Value::Text(b"a "))])).unwrap(), "5|a ");
    assert_eq!(decoded(&table, &key, &[0]).unwrap(), "5|\0A");
    assert!(decoded(&table, &bytes(KEY), &[0]).is_err());
}

#[test]
fn missing_column_takes_its_origin_default_or_its_zero() {
    for (column, expected) in [
        ("int", "NULL"),
        ("int default '-3'", "-3"),
        ("int as (x) virtual not null", "NULL"),
        ("year default '69'", "2069"),
        ("decimal(6,2) default '1.5'", "1.50"),
        ("binary(3) default 'a'", "a\0\0"),
        ("enum('2','1') default '1'", "1"),
        ("set('2','1') default '1,2'", "2,1"),
        ("timestamp(2) default '2020-01-02 03:04:05.6'", "2020-01-02 03:04:05.60"),
        ("date default 'CURRENT_DATE'", "2024-02-29"),
        ("double not null", "0"),
        ("decimal(6,2) not null", "0.00"),
        ("varchar(3) not null", ""),
        ("binary(2) not null", "\0\0"),
        ("enum('a','b') not null", "a"),
        ("datetime not null", "0000-00-00 00:00:00"),
        ("time not null", "00:00:00"),
        ("json not null", "null"),
        ("vector not null", "[]"),
    ] {
        let table = table(&[&format!("c {column}")]).set("cols/0/default", "9".into());
        assert_eq!(decoded(&table, &bytes(KEY), &[0]).unwrap(), expected, "{column}");
    }
    let bits = table(&["c bit(16) default 'damaged'"]).set("cols/0/origin_default_bit", "Af8=".into());
    assert_eq!(decoded(&bits, &bytes(KEY), &[0]).unwrap(), "511");
    let stored_null = encode_row(&[(1, Value::Null)]);
    assert_eq!(decoded(&table(&["c int default 4"]), &bytes(KEY), &stored_null).unwrap(), "NULL");
}

#[test]
fn missing_column_takes_its_origin_default_in_both_images() {
    let schema = table(&["v int", "c datetime default '2021-02-03 04:05:06'"]).build();
    let mut batch = RowBatch::new(schema.clone(), schema.id());
    let [before, after] = [1, 2].map(|v| encode_row(&[(1, Value::Int(v))]));
    batch.push_encoded(Ts(2), Ts(1), &bytes(KEY), Some(&before), Some(&after)).unwrap();
    let change = batch.last().unwrap();
    let images = [change.before(), change.after()].map(|row| row_texts(row.unwrap()).join("|"));
    assert_eq!(images, ["1|2021-02-03 04:05:06", "2|2021-02-03 04:05:06"]);
}

#[test]
fn unreadable_default_fails_only_the_rows_that_need_it() {
    let table = table(&["c int default 'x'"]);
    assert_eq!(decoded(&table, &bytes(KEY), &bytes("0802 0802")).unwrap(), "1");
    let error = decoded(&table, &bytes(KEY), &[0]).unwrap_err();
    assert_eq!(error, DecodeError::Column { id: 1, what: "origin default" });
    assert_eq!(Error::from(error).kind(), ErrorKind::Corrupt);
}

#[test]
fn byte_checksums_cover_the_value_and_the_key() {
    let schema = table(&["id int", "n int", "s text"]).primary_key(&["id"]).build();
    let verify = |key: &[u8], value: &[u8]| verify_checksum(schema.layout(), key, value);
    let body = "80 02 0200 0100 020304 0100 0300 07 6869";
    let (key, other_key) = (bytes(KEY), record_key(TableId(100), Handle::Int(2)));
    for (version, trailer) in [(1, "01 24396e2d"), (2, "02 d0c71669")] {
        let mut value = bytes(&format!("{body} {trailer}"));
        assert_eq!(verify(&key, &value), Ok(ChecksumStatus::Valid { version }));
        assert_eq!(verify(&other_key, &value), Ok(ChecksumStatus::Mismatch { version }));
        value[13] ^= 1;
        assert_eq!(verify(&key, &value), Ok(ChecksumStatus::Mismatch { version }));
    }
    let plain = encode_row(&[(2, Value::Int(7)), (3, Value::Text(b"hi")), (4, Value::Null)]);
    assert_eq!(verify(&key, &plain), Ok(ChecksumStatus::Absent));
    assert_eq!(with_checksum(plain, &key), bytes(&format!("{body} 02 d0c71669")));
    assert_eq!(verify(&key, &bytes(&format!("{body} 03 00000000"))), Err(DecodeError::ChecksumVersion(3)));
    assert!(verify(&key, &bytes(body)).is_err());
}

#[test]
fn column_checksum_goes_by_id_and_either_stored_one_may_match() {
    // The columns with ids 2 and 3 have changed places.
    let table = table(&["id int", "j json", "t datetime(1)"]).primary_key(&["id"]);
    let schema = table.set("cols/1/id", 3.into()).set("cols/2/id", 2.into()).build();
    let body = "80 02 0200 0000 0203 0800 1100 080a0cb8c8bab219 0b000000000000f03f";
    let sum = |double: &[u8]| {
        let fields = [&1_u64.to_le_bytes()[..], &[21, 0, 0, 0], b"2024-02-29 12:34:56.7", double];
        crc32fast::hash(&fields.concat())
    };
    let (legacy, current) = (sum(b"\x01\x00\x00\x001"), sum(b"\x03\x00\x00\x001.0"));
    let value = |header: u8, sums: &[u32]| {
        let sums = sums.iter().flat_map(|sum| sum.to_le_bytes());
        bytes(body).into_iter().chain([header]).chain(sums).collect::<Vec<_>>()
    };
    let verify = |value: Vec<u8>| verify_checksum(schema.layout(), &bytes(KEY), &value).unwrap();
    assert_eq!(verify(value(0, &[legacy])), ChecksumStatus::Valid { version: 0 });
    assert_eq!(verify(value(8, &[5, current])), ChecksumStatus::Valid { version: 0 });
    assert_eq!(verify(value(8, &[5, 6])), ChecksumStatus::Mismatch { version: 0 });

    let mut batch = RowBatch::new(schema.clone(), schema.id());
    batch.push_encoded(Ts(2), Ts(1), &bytes(KEY), None, Some(&value(0, &[0]))).unwrap();
    assert_eq!(column_checksum(batch.last().unwrap().after().unwrap()), current);
}

fn damaged_row() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        seeded::damaged(bytes(EVERY_TYPE_V1)),
        seeded::damaged(every_type_v2()),
        seeded::damaged(with_checksum(every_type_v2(), &bytes(KEY))),
        prop::collection::vec(any::<u8>(), 0..40),
    ]
}

fn damaged_key() -> impl Strategy<Value = Vec<u8>> {
    let handle = bytes("0603028119 016869000000000000f9");
    prop_oneof![
        4 => seeded::damaged(record_key(TableId(100), Handle::Common(&handle))),
        1 => seeded::damaged(table_key(SchemaId(2), TableId(100))),
    ]
}

#[test]
fn damaged_row_is_refused_whole_or_can_be_printed() {
    let schemas = [every_type().0.build(), every_type().0.primary_key(&["b", "j"]).build()];
    proptest!(seeded::cases(4000), |(key in damaged_key(), value in damaged_row(), nth in 0..2_usize)| {
        let schema = &schemas[nth];
        let mut batch = RowBatch::new(schema.clone(), schema.id());
        let pushed = batch.push_encoded(Ts(2), Ts(1), &key, None, Some(&value));
        prop_assert_eq!(batch.len(), usize::from(pushed.is_ok()));
        let _ = (verify_checksum(schema.layout(), &key, &value), stored_bytes(&value, 10));
        let _ = (Key::decode(&key), decode_datums(schema.columns(), &value), stored_column_ids(&value));
        if let Some(row) = batch.last().and_then(|change| change.after()) {
            let mut text = Vec::new();
            for (value, column) in row.iter().zip(schema.columns()) {
                value.write_text(column, &TimeZone::fixed(jiff::tz::offset(9)), &mut text);
            }
            prop_assert!(text.len() < 1000);
        }
    });
}

#[test]
fn any_row_reads_back_from_both_formats_and_as_datums() {
    let sample = Sample::every_type();
    proptest!(seeded::cases(200), |(id: i64)| {
        let (key, texts) = (record_key(Sample::TABLE, Handle::Int(id)), sample.texts(id, 0));
        for format in [RowFormat::V1, RowFormat::V2] {
            prop_assert_eq!(decoded(&sample.table, &key, &sample.stored(id, 0, format)), Ok(texts.join("|")));
        }
        let columns = sample.schema.columns();
        let values: Vec<_> = columns.iter().zip(texts).flat_map(|(column, text)| OwnedValue::parse(column, text)).collect();
        let datums: Vec<_> = values.iter().flat_map(|value| encode_datum(value.as_value())).collect();
        prop_assert_eq!(decode_datums(columns, &datums), Ok(values));
    });
}

#[test]
fn damaged_row_never_passes_its_checksum() {
    let (schema, sound) = (every_type().0.build(), with_checksum(every_type_v2(), &bytes(KEY)));
    proptest!(seeded::cases(2000), |(value in seeded::damaged(sound.clone()))| {
        let status = verify_checksum(schema.layout(), &bytes(KEY), &value);
        prop_assert_eq!(matches!(status, Ok(ChecksumStatus::Valid { .. })), value == sound);
    });
}

proptest! {
    #![proptest_config(seeded::cases(500))]

    #[test]
    fn accepted_key_is_the_only_spelling_of_its_parts(raw in damaged_key()) {
        match Key::decode(&raw) {
            Ok(Key::Record(table, handle)) => prop_assert_eq!(record_key(table, handle), raw.as_slice()),
            Ok(Key::Meta(meta)) => prop_assert_eq!(meta.encode(), raw.as_slice()),
            _ => {}
        }
    }

    #[test]
    fn integer_of_any_width_reads_back(number: i64, shift in 0..64_u32) {
        let (table, number) = (table(&["n bigint", "u bigint unsigned"]), number >> shift);
        let columns = [(1, Value::Int(number)), (2, Value::UInt(number as u64 >> shift))];
        for row in [encode_row(&columns), mock::encode_row_v1(&columns)] {
            prop_assert_eq!(decoded(&table, &bytes(KEY), &row), Ok(format!("{number}|{}", number as u64 >> shift)));
        }
    }

    #[test]
    fn comparable_form_keeps_bytes_and_their_order(
        one in prop::collection::vec(0..2_u8, 0..20),
        other in prop::collection::vec(0..2_u8, 0..20),
    ) {
        prop_assert_eq!(encode_comparable(&one).cmp(&encode_comparable(&other)), one.cmp(&other));
        prop_assert_eq!(decode_comparable(&encode_comparable(&one)), Ok(one));
    }
}
