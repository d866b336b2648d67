//! The messages as JSON.

use tiderace_common::Ts;
use tiderace_common::rows::Row;
use tiderace_common::schema::{ColumnType, TableSchema};
use tiderace_common::value::Value;

use super::definition::{ColumnDefinition, Definition, IndexDefinition};
use super::{DdlMessage, Encoding, Field, RowMessage, RowType};
use crate::codec::Form;
use crate::codec::canal::shape::write_scalar;
use crate::codec::json::{write_base64, write_integer, write_standard_string};

pub(super) struct Json;

impl Encoding for Json {
    fn string(text: &str, out: &mut Vec<u8>) {
        write_standard_string(text.as_bytes(), out);
    }

    fn head(table: &TableSchema, out: &mut Vec<u8>) {
        text(r#"{"version":1,"database":"#, &table.name().schema, out);
        text(r#","table":"#, &table.name().table, out);
        out.extend_from_slice(br#","tableID":"#);
    }

    fn row(row: &RowMessage<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        let change = row.change;
        write_integer(change.table().0, out);
        out.extend_from_slice(match row.row_type() {
            RowType::Insert => br#","type":"INSERT""#,
            RowType::Update => br#","type":"UPDATE""#,
            RowType::Delete => br#","type":"DELETE""#,
        });
        write_times(change.commit_ts(), row.now_ms, out);
        if row.schema_version != Ts::ZERO {
            number(r#","schemaVersion":"#, row.schema_version.0, out);
        }
        if let Form::ClaimCheck(location) = row.form {
            text(r#","claimCheckLocation":"#, location, out);
        }
        if row.form != Form::Whole {
            out.extend_from_slice(br#","handleKeyOnly":true"#);
        }
        if let Some(checksums) = change.checksums() {
            number(r#","checksum":{"version":"#, checksums.version, out);
            flag(r#","corrupted":"#, change.is_corrupt(), out);
            number(r#","current":"#, checksums.current, out);
            number(r#","previous":"#, checksums.previous, out);
            out.push(b'}');
        }
        for (label, image) in [(r#","data":{"#, change.after()), (r#","old":{"#, change.before())] {
            if let Some(image) = image {
                list(label, row.fields, |field, out| write_field(row, image, field, scratch, out), b'}', out);
            }
        }
        out.push(b'}');
    }

    fn ddl(ddl: &DdlMessage<'_>, out: &mut Vec<u8>) {
        start(ddl.ddl_type.name(), out);
        text(r#","sql":"#, ddl.sql, out);
        write_times(ddl.commit_ts, ddl.now_ms, out);
        for (label, table) in [(TABLE_SCHEMA, &ddl.table), (r#","preTableSchema":"#, &ddl.previous)] {
            table.iter().for_each(|table| write_table(label, table, out));
        }
        out.push(b'}');
    }

    fn bootstrap(table: &Definition<'_>, now_ms: i64, out: &mut Vec<u8>) {
        start("BOOTSTRAP", out);
        write_times(Ts::ZERO, now_ms, out);
        write_table(TABLE_SCHEMA, table, out);
        out.push(b'}');
    }

    fn watermark(ts: Ts, now_ms: i64, out: &mut Vec<u8>) {
        start("WATERMARK", out);
        write_times(ts, now_ms, out);
        out.push(b'}');
    }
}

const TABLE_SCHEMA: &str = r#","tableSchema":"#;

fn start(message_type: &str, out: &mut Vec<u8>) {
    text(r#"{"version":1,"type":"#, message_type, out);
}

fn write_times(commit_ts: Ts, now_ms: i64, out: &mut Vec<u8>) {
    number(r#","commitTs":"#, commit_ts.0, out);
    number(r#","buildTs":"#, now_ms, out);
}

fn write_field(message: &RowMessage<'_>, row: Row<'_>, field: &Field, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
    let write_quoted = |value, out: &mut Vec<u8>| {
        out.push(b'"');
        write_scalar(value, row.layout(), field.position, message.zone, out);
        out.push(b'"');
    };
    out.extend_from_slice(&field.name);
    out.push(b':');
    match row.get(field.position) {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Text(text) if !field.is_binary => write_standard_string(text, out),
        Value::Text(bytes) | Value::Binary(bytes) => write_base64(bytes, out),
        Value::Json(json) => {
            scratch.clear();
            json.write_text(scratch);
            write_standard_string(scratch, out);
        }
        value @ Value::Timestamp(_) => {
            out.extend_from_slice(br#"{"location":"#);
            out.extend_from_slice(message.location);
            out.extend_from_slice(br#","value":"#);
            write_quoted(value, out);
            out.push(b'}');
        }
        value => write_quoted(value, out),
    }
}

fn write_table(label: &str, definition: &Definition<'_>, out: &mut Vec<u8>) {
    let table = definition.table;
    out.extend_from_slice(label.as_bytes());
    text(r#"{"schema":"#, &table.name().schema, out);
    text(r#","table":"#, &table.name().table, out);
    number(r#","tableID":"#, table.id().0, out);
    number(r#","version":"#, table.updated_at().0, out);
    list(r#","columns":["#, &definition.columns, write_column, b']', out);
    list(r#","indexes":["#, &definition.indexes, write_index, b']', out);
    out.push(b'}');
}

fn write_column(definition: &ColumnDefinition<'_>, out: &mut Vec<u8>) {
    let column = definition.column;
    text(r#"{"name":"#, column.name(), out);
    text(r#","dataType":{"mysqlType":"#, definition.type_name, out);
    text(r#","charset":"#, definition.charset, out);
    text(r#","collate":"#, definition.collation, out);
    if definition.length != 0 {
        number(r#","length":"#, definition.length, out);
    }
    if definition.scale != 0 && !matches!(column.column_type(), ColumnType::Float | ColumnType::Double) {
        number(r#","decimal":"#, definition.scale, out);
    }
    if !column.elements().is_empty() {
        list(r#","elements":["#, column.elements(), |element, out| Json::string(element, out), b']', out);
    }
    if column.is_unsigned() {
        out.extend_from_slice(br#","unsigned":true"#);
    }
    if definition.is_zerofill {
        out.extend_from_slice(br#","zerofill":true"#);
    }
    flag(r#"},"nullable":"#, column.is_nullable(), out);
    out.extend_from_slice(br#","default":"#);
    match column.default() {
        None => out.extend_from_slice(b"null"),
        Some(bits) if column.column_type() == ColumnType::Bit && !column.default_is_expression() => {
            write_integer(bits.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)), out);
        }
        Some(default) => write_standard_string(default, out),
    }
    out.push(b'}');
}

fn write_index(index: &IndexDefinition<'_>, out: &mut Vec<u8>) {
    text(r#"{"name":"#, index.name, out);
    flag(r#","unique":"#, index.is_unique, out);
    flag(r#","primary":"#, index.is_primary, out);
    flag(r#","nullable":"#, index.is_nullable, out);
    list(r#","columns":["#, &index.columns, |name, out| Json::string(name, out), b']', out);
    out.push(b'}');
}

fn text(label: &str, value: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(label.as_bytes());
    Json::string(value, out);
}

fn number(label: &str, value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(label.as_bytes());
    write_integer(value, out);
}

fn flag(label: &str, value: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(label.as_bytes());
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

fn list<T>(opening: &str, items: &[T], mut write: impl FnMut(&T, &mut Vec<u8>), closing: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(opening.as_bytes());
    for (nth, item) in items.iter().enumerate() {
        if nth > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(closing);
}
