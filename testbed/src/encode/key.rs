//! Raw keys: records, index entries and the catalog.

use tiderace_common::TableId;

use super::Datum;
use super::primitive::{comparable_bytes, comparable_int, comparable_uint};

/// What identifies a row within its physical table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle(Vec<u8>);

impl Handle {
    /// An integer primary key or a hidden row id. An unsigned key is reinterpreted as signed.
    pub fn int(value: i64) -> Self {
        let mut out = Vec::with_capacity(8);
        comparable_int(&mut out, value);
        Self(out)
    }

    /// Any other clustered key. Text must already be a [`sort_key`](super::sort_key).
    pub fn common(columns: &[Datum]) -> Self {
        let mut out = Vec::new();
        columns.iter().for_each(|column| column.write_comparable(&mut out));
        // Padded, so that it is never as long as an integer handle.
        out.resize(out.len().max(9), 0);
        Self(out)
    }

    /// The part of a record key that follows `_r`.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// What every key of a physical table starts with.
pub fn table_prefix(table: TableId) -> Vec<u8> {
    let mut key = Vec::with_capacity(19);
    key.push(b't');
    comparable_int(&mut key, table.0);
    key
}

/// The key of a row.
pub fn record_key(table: TableId, handle: &Handle) -> Vec<u8> {
    let mut key = table_prefix(table);
    key.extend(b"_r");
    key.extend(handle.as_bytes());
    key
}

/// The key of an index entry. With a handle it has the form of a non-unique index.
pub fn index_key(table: TableId, index: i64, columns: &[Datum], handle: Option<&Handle>) -> Vec<u8> {
    let mut key = table_prefix(table);
    key.extend(b"_i");
    comparable_int(&mut key, index);
    columns.iter().for_each(|column| column.write_comparable(&mut key));
    if let Some(handle) = handle.map(Handle::as_bytes) {
        // An integer handle gets the flag that makes it a datum.
        key.extend((handle.len() == 8).then_some(3));
        key.extend(handle);
    }
    key
}

/// The key of a single catalog value, such as `SchemaVersionKey`.
pub fn meta_string_key(name: &str) -> Vec<u8> {
    meta_key(name, b's')
}

/// The key of one field of a catalog hash, such as `Table:7` in `DB:2`.
pub fn meta_hash_key(name: &str, field: &str) -> Vec<u8> {
    let mut key = meta_key(name, b'h');
    comparable_bytes(&mut key, field.as_bytes());
    key
}

fn meta_key(name: &str, kind: u8) -> Vec<u8> {
    let mut key = vec![b'm'];
    comparable_bytes(&mut key, name.as_bytes());
    comparable_uint(&mut key, kind.into());
    key
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encode::Decimal;

    #[test]
    fn keys_are_tidbs() {
        let record = record_key(TableId(100), &Handle::int(1));
        assert_eq!(hex::encode(record), "7480000000000000645f728000000000000001");
        assert_eq!(
            hex::encode(meta_hash_key("DB:1", "IID:2")),
            "6d44423a3100000000fb00000000000000684949443a32000000fc"
        );
    }

    #[test]
    fn short_common_handle_is_padded_past_an_integer_handle() {
        let handle = Handle::common(&[Datum::Decimal(Decimal::new("1", 2, 0).unwrap())]);
        assert_eq!(hex::encode(handle.as_bytes()), "060200810000000000");
    }
}
