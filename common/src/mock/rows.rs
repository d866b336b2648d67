//! Rows from text, and back.

use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::codec::mock::encode_row;
use crate::codec::{Handle, record_key};
use crate::rows::{Row, RowBatch};
use crate::schema::{HandleKind, TableSchema};
use crate::value::{OwnedValue, Value};
use crate::{RawChange, TableId, Ts};

/// A change to one row as TiKV reports it, from a transaction that started just before `commit_ts`.
///
/// An image has one text for each column, as [`row_texts`] gives them. The rows of a partitioned table are in its first
/// partition.
///
/// # Panics
///
/// Unless the table has a clustered integer primary key, there is an image, and every text is a value of its column.
/// Also if the images differ in that key, which TiKV reports as a delete and an insert.
pub fn row_change(table: &TableSchema, commit_ts: Ts, before: Option<&[&str]>, after: Option<&[&str]>) -> RawChange {
    let layout = table.layout();
    let key_position = layout.handle_positions().next().filter(|_| layout.handle_kind() == HandleKind::Int);
    let key_position = key_position.expect("an integer primary key");
    let [before, after] = [before, after].map(|image| image.map(|texts| values(table, texts)));
    if let (Some(before), Some(after)) = (&before, &after) {
        assert_eq!(before[key_position], after[key_position], "a new primary key takes a delete and an insert");
    }
    let handle = match after.as_ref().or(before.as_ref()).expect("an image")[key_position].as_value() {
        Value::Int(id) => id,
        Value::UInt(id) => id.cast_signed(),
        other => panic!("the primary key is {other:?}"),
    };
    let stored = |values: Vec<OwnedValue>| {
        let columns = table.columns().iter().zip(&values).enumerate();
        let columns = columns.filter(|(position, (column, _))| *position != key_position && !column.is_virtual());
        encode_row(&columns.map(|(_, (column, value))| (column.id(), value.as_value())).collect::<Vec<_>>())
    };
    let [before, after] = [before, after].map(|image| image.map(stored).unwrap_or_default());
    RawChange::new(commit_ts, commit_ts.prev(), record_key(physical_id(table), Handle::Int(handle)), after, before)
}

/// `changes` decoded, in the order given.
///
/// # Panics
///
/// If one of them is no change to a row of `table`.
pub fn row_batch(table: &Arc<TableSchema>, changes: &[RawChange]) -> RowBatch {
    let mut batch = RowBatch::new(table.clone(), physical_id(table));
    for change in changes {
        let (before, after) = change.images();
        batch.push_encoded(change.commit_ts, change.start_ts, &change.key, before, after).expect("a sound row");
    }
    batch
}

/// Each value of `row` as text, in UTC. NULL is `NULL`.
pub fn row_texts(row: Row<'_>) -> Vec<String> {
    let text = |(value, column): (Value<'_>, _)| {
        let mut out = if value.is_null() { b"NULL".to_vec() } else { Vec::new() };
        value.write_text(column, &TimeZone::UTC, &mut out);
        String::from_utf8_lossy(&out).into_owned()
    };
    row.iter().zip(row.layout().columns()).map(text).collect()
}

fn values(table: &TableSchema, texts: &[&str]) -> Vec<OwnedValue> {
    assert_eq!(texts.len(), table.columns().len(), "one text for each column");
    let parse = |(column, &text)| match text {
        "NULL" => OwnedValue::null(),
        _ => OwnedValue::parse(column, text).unwrap_or_else(|| panic!("{text:?} is no {}", column.type_name())),
    };
    table.columns().iter().zip(texts).map(parse).collect()
}

fn physical_id(table: &TableSchema) -> TableId {
    *table.physical_ids().first().expect("a table that has rows")
}
