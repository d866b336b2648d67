//! Raw keys: those of tables, and the meta keys under which TiDB keeps its schema.

use super::{DecodeError, Reader, decode_comparable_prefix, encode_comparable};
use crate::{KeyRange, SchemaId, TableId};

const MALFORMED: DecodeError = DecodeError::Malformed("key");
const STRING_TYPE: [u8; 8] = (b's' as u64).to_be_bytes();
const HASH_TYPE: [u8; 8] = (b'h' as u64).to_be_bytes();
const DATABASES: &str = "DBs";
const DATABASE: &str = "DB:";
const TABLE: &str = "Table:";

/// What tells a row from the others of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handle<'a> {
    /// An integer primary key, or a hidden row id. An unsigned key is these bits as a `u64`.
    Int(i64),
    /// The datums of a clustered primary key, padded with zeros to at least nine bytes.
    Common(&'a [u8]),
}

/// A raw key, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key<'a> {
    /// The start of everything under a physical table.
    TablePrefix(TableId),
    /// The start of its rows.
    RecordPrefix(TableId),
    /// The end of its rows.
    RecordEnd(TableId),
    /// A row.
    Record(TableId, Handle<'a>),
    /// An entry of the index with this id, or the start of that index.
    Index(TableId, i64),
    /// Part of TiDB's own data.
    Meta(MetaKey),
}

/// A key in TiDB's meta range, which holds named strings and named hashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MetaKey {
    /// A string.
    String {
        /// Its name.
        name: Vec<u8>,
    },
    /// The start of a hash.
    HashPrefix {
        /// The hash.
        name: Vec<u8>,
    },
    /// One field of a hash.
    Hash {
        /// The hash.
        name: Vec<u8>,
        /// The field.
        field: Vec<u8>,
    },
}

/// TiDB never sees the keyspace prefix, which its client adds.
pub(super) fn without_keyspace(key: &[u8]) -> &[u8] {
    match key {
        [b'x', _, _, _, rest @ ..] => rest,
        _ => key,
    }
}

/// The bytes of the handle in a record key.
#[inline]
pub(super) fn handle_bytes(key: &[u8]) -> Result<&[u8], DecodeError> {
    match without_keyspace(key).split_first_chunk::<11>() {
        Some(([b't', .., b'_', b'r'], handle)) if handle.len() >= 8 => Ok(handle),
        _ => Err(DecodeError::Malformed("record key")),
    }
}

impl<'a> Key<'a> {
    /// Reads a raw key, with or without a keyspace prefix.
    pub fn decode(raw: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader(without_keyspace(raw));
        match reader.byte() {
            Some(b't') => Self::of_table(reader),
            Some(b'm') => MetaKey::read(reader.0).map(Self::Meta),
            _ => None,
        }
        .ok_or(MALFORMED)
    }

    fn of_table(mut reader: Reader<'a>) -> Option<Self> {
        let table = TableId(reader.comparable_int()?);
        Some(match reader.0 {
            [] => Self::TablePrefix(table),
            b"_r" => Self::RecordPrefix(table),
            b"_s" => Self::RecordEnd(table),
            [b'_', b'r', handle @ ..] if handle.len() > 8 => Self::Record(table, Handle::Common(handle)),
            [b'_', b'r', id @ ..] => Self::Record(table, Handle::Int(Reader(id).comparable_int()?)),
            [b'_', b'i', id @ ..] => Self::Index(table, Reader(id).comparable_int()?),
            _ => return None,
        })
    }

    /// The database whose `DbInfo` is stored under this key.
    pub fn as_database(&self) -> Option<SchemaId> {
        let Self::Meta(MetaKey::Hash { name, field }) = self else { return None };
        id_after(DATABASE, field).filter(|_| name == DATABASES.as_bytes()).map(SchemaId)
    }

    /// The table whose `TableInfo` is stored under this key. A database's counters give `None`.
    pub fn as_table(&self) -> Option<(SchemaId, TableId)> {
        let Self::Meta(MetaKey::Hash { name, field }) = self else { return None };
        Some((SchemaId(id_after(DATABASE, name)?), TableId(id_after(TABLE, field)?)))
    }
}

fn id_after(prefix: &str, text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.strip_prefix(prefix)?.parse().ok()
}

impl MetaKey {
    fn read(bytes: &[u8]) -> Option<Self> {
        let (name, rest) = decode_comparable_prefix(bytes).ok()?;
        match rest.split_first_chunk()? {
            (&STRING_TYPE, []) => Some(Self::String { name }),
            (&HASH_TYPE, []) => Some(Self::HashPrefix { name }),
            (&HASH_TYPE, field) => Some(Self::Hash { name, field: super::decode_comparable(field).ok()? }),
            _ => None,
        }
    }

    /// The raw key.
    pub fn encode(&self) -> Vec<u8> {
        let (name, kind, field) = match self {
            Self::String { name } => (name, STRING_TYPE, Vec::new()),
            Self::HashPrefix { name } => (name, HASH_TYPE, Vec::new()),
            Self::Hash { name, field } => (name, HASH_TYPE, encode_comparable(field)),
        };
        [b"m", &encode_comparable(name)[..], &kind, &field].concat()
    }
}

/// The raw key of a row.
pub fn record_key(table: TableId, handle: Handle<'_>) -> Vec<u8> {
    let comparable = |number: i64| (number ^ i64::MIN).to_be_bytes();
    let mut key = [b"t", &comparable(table.0)[..], b"_r"].concat();
    match handle {
        Handle::Int(number) => key.extend(comparable(number)),
        Handle::Common(datums) => {
            key.extend(datums);
            key.extend(std::iter::repeat_n(0, 9_usize.saturating_sub(datums.len())));
        }
    }
    key
}

/// The raw key of a database's `DbInfo`.
pub fn database_key(schema: SchemaId) -> Vec<u8> {
    MetaKey::Hash { name: DATABASES.into(), field: format!("{DATABASE}{schema}").into() }.encode()
}

/// The raw key of a table's `TableInfo`.
pub fn table_key(schema: SchemaId, table: TableId) -> Vec<u8> {
    let (name, field) = (format!("{DATABASE}{schema}"), format!("{TABLE}{table}"));
    MetaKey::Hash { name: name.into(), field: field.into() }.encode()
}

/// The raw keys of every `DbInfo`.
pub fn databases_range() -> KeyRange {
    let start = MetaKey::HashPrefix { name: DATABASES.into() }.encode();
    keys_starting_with(start)
}

/// The raw keys of every `TableInfo` of a database, and not those of its counters.
pub fn tables_range(schema: SchemaId) -> KeyRange {
    let mut start = MetaKey::HashPrefix { name: format!("{DATABASE}{schema}").into() }.encode();
    // The word is shorter than a memcomparable group, so it starts every such field unchanged.
    start.extend(TABLE.as_bytes());
    keys_starting_with(start)
}

/// `prefix` must not end in 0xff.
fn keys_starting_with(prefix: Vec<u8>) -> KeyRange {
    let mut end = prefix.clone();
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    KeyRange::new(prefix, end)
}
