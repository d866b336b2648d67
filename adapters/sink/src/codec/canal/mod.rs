//! TiCDC's canal-json messages.

#[cfg(feature = "kafka")]
mod codec;
mod columns;
#[cfg(any(feature = "stdout", feature = "storage"))]
mod params;
pub(super) mod shape;
#[cfg(feature = "storage")]
mod table;
mod type_name;

use std::sync::Arc;

use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use tiderace_common::job::ActionType;
use tiderace_common::rows::{Row, RowChange};
use tiderace_common::schema::{Layout, TableName, TableSchema};
use tiderace_common::{DdlEvent, DdlStatement, Ts};

#[cfg(feature = "kafka")]
pub(crate) use self::codec::configure;
use self::columns::Fragments;
pub use self::shape::Latin1;
use self::shape::Shapes;
#[cfg(feature = "storage")]
pub(crate) use self::table::CanalTable;
use super::json::{write_base64, write_integer, write_string};
use super::{Form, announced};

/// The bytes of rendered layouts that an encoder keeps. Past that it starts afresh.
const CACHE_BYTES: usize = 4 << 20;

/// The variants of the format. The default is TiCDC's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CanalOptions {
    /// Adds `_tidb` to each message, and watermarks.
    pub tidb_extension: bool,
    /// Spells column types in full, as in `decimal(10,0)`.
    pub content_compatible: bool,
    /// Leaves the columns that an update did not change out of `old`.
    pub only_updated_columns: bool,
    /// Leaves all but the columns that identify the row out of a delete.
    pub delete_only_handle: bool,
    /// Adds the record key to a row's `_tidb`.
    pub row_key: bool,
    /// How latin1 columns are sent.
    pub latin1: Latin1,
}

impl CanalOptions {
    /// Sets [`tidb_extension`](Self::tidb_extension).
    #[must_use]
    pub fn with_tidb_extension(self, tidb_extension: bool) -> Self {
        Self { tidb_extension, ..self }
    }

    /// Sets [`content_compatible`](Self::content_compatible).
    #[must_use]
    pub fn with_content_compatible(self, content_compatible: bool) -> Self {
        Self { content_compatible, ..self }
    }

    /// Sets [`only_updated_columns`](Self::only_updated_columns).
    #[must_use]
    pub fn with_only_updated_columns(self, only_updated_columns: bool) -> Self {
        Self { only_updated_columns, ..self }
    }

    /// Sets [`delete_only_handle`](Self::delete_only_handle).
    #[must_use]
    pub fn with_delete_only_handle(self, delete_only_handle: bool) -> Self {
        Self { delete_only_handle, ..self }
    }

    /// Sets [`row_key`](Self::row_key).
    #[must_use]
    pub fn with_row_key(self, row_key: bool) -> Self {
        Self { row_key, ..self }
    }

    /// Sets [`latin1`](Self::latin1).
    #[must_use]
    pub fn with_latin1(self, latin1: Latin1) -> Self {
        Self { latin1, ..self }
    }
}

/// Appends messages, with no terminator, to a caller's buffer. Keep one for all tables: it caches what rows share.
///
/// `now_ms` is the wall clock in milliseconds since the Unix epoch, and becomes a message's `ts`.
pub struct CanalEncoder {
    options: CanalOptions,
    zone: TimeZone,
    /// By the address of the layout, which the entry keeps from being reused.
    layouts: FxHashMap<usize, (Arc<Layout>, Shapes<Fragments>)>,
    cached_bytes: usize,
    head: Vec<u8>,
    scratch: Vec<u8>,
}

/// Encodes the rows of one table without allocating.
pub struct TableEncoder<'a> {
    options: CanalOptions,
    zone: &'a TimeZone,
    head: &'a [u8],
    shapes: &'a Shapes<Fragments>,
    scratch: &'a mut Vec<u8>,
}

impl CanalEncoder {
    /// An encoder that shows TIMESTAMP values in `zone`.
    pub fn new(options: CanalOptions, zone: TimeZone) -> Self {
        let (head, scratch) = Default::default();
        Self { options, zone, layouts: FxHashMap::default(), cached_bytes: 0, head, scratch }
    }

    /// Prepares for rows of `schema`.
    pub fn table(&mut self, schema: &TableSchema) -> TableEncoder<'_> {
        if self.cached_bytes > CACHE_BYTES {
            self.layouts.clear();
            self.cached_bytes = 0;
        }
        self.scratch.clear();
        self.scratch.shrink_to(1 << 16);
        let layout = schema.layout();
        let (_, shapes) = self.layouts.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
            let render = |positions: &[usize]| Fragments::new(layout, positions, self.options);
            let shapes = Shapes::new(layout, |_| true, self.options.delete_only_handle, render);
            self.cached_bytes += shapes.size(Fragments::size);
            (layout.clone(), shapes)
        });
        self.head.clear();
        write_head(schema.name(), shapes.whole(), &mut self.head);
        let Self { options, zone, head, scratch, .. } = self;
        TableEncoder { options: *options, zone, head, shapes, scratch }
    }

    /// Appends the message of one of `ddl`'s statements.
    pub fn ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, now_ms: i64, out: &mut Vec<u8>) {
        write_names(announced(ddl, statement).1, out);
        out.extend_from_slice(br#"null,"isDdl":true,"type":""#);
        write_type_and_times(ddl_type(ddl.action).name(), ddl.commit_ts, now_ms, out);
        write_string(statement.query.as_bytes(), out);
        out.extend_from_slice(NO_ROWS);
        write_end(self.options, "commitTs", ddl.commit_ts, |_| {}, out);
    }

    /// Appends a watermark and returns true, if the options ask for watermarks.
    pub fn watermark(&self, ts: Ts, now_ms: i64, out: &mut Vec<u8>) -> bool {
        if self.options.tidb_extension {
            out.extend_from_slice(br#"{"id":0,"database":"","table":"","pkNames":null,"isDdl":false,"type":""#);
            write_type_and_times("TIDB_WATERMARK", ts, now_ms, out);
            out.extend_from_slice(br#""""#);
            out.extend_from_slice(NO_ROWS);
            write_end(self.options, "watermarkTs", ts, |_| {}, out);
        }
        self.options.tidb_extension
    }
}

const NO_ROWS: &[u8] = br#","sqlType":null,"mysqlType":null,"data":null,"old":null"#;

impl TableEncoder<'_> {
    /// Appends the message of `change`, which has to be of the definition that this was prepared for.
    pub fn row(&mut self, change: RowChange<'_>, now_ms: i64, out: &mut Vec<u8>) {
        self.row_as(change, Form::Whole, now_ms, out);
    }

    #[inline]
    fn row_as(&mut self, change: RowChange<'_>, form: Form<'_>, now_ms: i64, out: &mut Vec<u8>) {
        let (kind, data, old) = match (change.before(), change.after()) {
            (None, Some(after)) => ("INSERT", after, None),
            (Some(before), Some(after)) => ("UPDATE", after, Some(before)),
            (Some(before), None) => ("DELETE", before, None),
            (None, None) => return,
        };
        let (fragments, form) = self.shapes.pick(change, form);
        out.extend_from_slice(self.head);
        write_type_and_times(kind, change.commit_ts(), now_ms, out);
        fragments.write_types(data, out);
        match old {
            Some(old) => self.image(fragments, old, self.options.only_updated_columns.then_some(data), out),
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(br#","data":"#);
        self.image(fragments, data, None, out);
        let write_rest = |out: &mut Vec<u8>| {
            match form {
                Form::Whole => {}
                Form::HandleOnly => out.extend_from_slice(br#","onlyHandleKey":true"#),
                Form::ClaimCheck(location) => {
                    out.extend_from_slice(br#","claimCheckLocation":"#);
                    write_string(location.as_bytes(), out);
                }
            }
            if self.options.row_key {
                out.extend_from_slice(br#","rowkey":"#);
                write_base64(change.key(), out);
            }
        };
        write_end(self.options, "commitTs", change.commit_ts(), write_rest, out);
    }

    /// Appends `row`, without the columns that are the same in `except`.
    fn image(&mut self, fragments: &Fragments, row: Row<'_>, except: Option<Row<'_>>, out: &mut Vec<u8>) {
        out.extend_from_slice(b"[{");
        let mut skip_comma = 1;
        for field in &fragments.fields {
            let value = row.get(field.position);
            if except.is_some_and(|other| other.get(field.position) == value) {
                continue;
            }
            out.extend_from_slice(&field.label[std::mem::take(&mut skip_comma)..]);
            field.write_value(value, row.layout(), self.zone, self.scratch, out);
        }
        out.extend_from_slice(b"}]");
    }
}

/// From the start of a row's message to within the quotes of `type`.
fn write_head(name: &TableName, fragments: &Fragments, out: &mut Vec<u8>) {
    write_names(name, out);
    out.extend_from_slice(&fragments.key_names);
    out.extend_from_slice(br#","isDdl":false,"type":""#);
}

/// From the start of a message to the value of `pkNames`.
fn write_names(name: &TableName, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"id":0,"database":"#);
    write_string(name.schema.as_bytes(), out);
    out.extend_from_slice(br#","table":"#);
    write_string(name.table.as_bytes(), out);
    out.extend_from_slice(br#","pkNames":"#);
}

/// From within the quotes of `type` to the value of `sql`.
fn write_type_and_times(kind: &str, ts: Ts, now_ms: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(kind.as_bytes());
    out.extend_from_slice(br#"","es":"#);
    write_integer(ts.physical_ms(), out);
    out.extend_from_slice(br#","ts":"#);
    write_integer(now_ms, out);
    out.extend_from_slice(br#","sql":"#);
}

/// Closes a message. With the extension, `_tidb` holds `ts` under `name`, and then what `write_rest` adds.
fn write_end(options: CanalOptions, name: &str, ts: Ts, write_rest: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
    if options.tidb_extension {
        out.extend_from_slice(br#","_tidb":{""#);
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(br#"":"#);
        write_integer(ts.0, out);
        write_rest(out);
        out.push(b'}');
    }
    out.push(b'}');
}

/// Canal's classes of DDL, in the order in which the simple protocol's Avro schema numbers them.
#[derive(Clone, Copy)]
pub(super) enum DdlType {
    Create,
    Alter,
    Erase,
    Rename,
    Truncate,
    CreateIndex,
    DropIndex,
    Query,
}

impl DdlType {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Alter => "ALTER",
            Self::Erase => "ERASE",
            Self::Rename => "RENAME",
            Self::Truncate => "TRUNCATE",
            Self::CreateIndex => "CINDEX",
            Self::DropIndex => "DINDEX",
            Self::Query => "QUERY",
        }
    }
}

pub(super) fn ddl_type(action: ActionType) -> DdlType {
    use ActionType as A;
    match action {
        // TiCDC splits a job that creates several tables into jobs that create one.
        A::CREATE_TABLE | A::CREATE_TABLES => DdlType::Create,
        A::RENAME_TABLE | A::RENAME_TABLES => DdlType::Rename,
        A::DROP_TABLE => DdlType::Erase,
        A::TRUNCATE_TABLE => DdlType::Truncate,
        A::ADD_INDEX | A::ADD_PRIMARY_KEY | A::ADD_FOREIGN_KEY => DdlType::CreateIndex,
        A::DROP_INDEX | A::DROP_PRIMARY_KEY | A::DROP_FOREIGN_KEY => DdlType::DropIndex,
        A::ADD_COLUMN
        | A::DROP_COLUMN
        | A::MODIFY_COLUMN
        | A::SET_DEFAULT_VALUE
        | A::MULTI_SCHEMA_CHANGE
        | A::REBASE_AUTO_ID
        | A::MODIFY_TABLE_COMMENT
        | A::MODIFY_TABLE_CHARSET
        | A::RENAME_INDEX
        | A::ALTER_INDEX_VISIBILITY
        | A::ADD_PARTITION
        | A::DROP_PARTITION
        | A::TRUNCATE_PARTITION
        | A::REORGANIZE_PARTITION
        | A::PARTITION_BY
        | A::REMOVE_PARTITIONING => DdlType::Alter,
        _ => DdlType::Query,
    }
}

#[cfg(test)]
mod tests;
