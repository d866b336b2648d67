//! TiCDC's open protocol.
//!
//! The codec writes one event: its key and its value, each as bare JSON. [`append_event`] frames events into a record.

mod columns;
mod quote;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use tiderace_common::rows::{Row, RowChange};
use tiderace_common::schema::TableName;
use tiderace_common::{DdlEvent, DdlStatement, Result, Ts};

use self::columns::Field;
use super::announced;
use super::canal::Latin1;
use super::canal::shape::Shapes;
use super::json::{write_integer, write_lean_string};
use super::{Codec, Form, Message, Opener, RowEncoder};
use crate::uri::Params;
use crate::{Selection, SinkSettings};

/// The bytes that a record has besides its events.
pub(crate) const RECORD_OVERHEAD: usize = size_of::<u64>();
/// The bytes that an event has in a record besides its key and its value.
pub(crate) const EVENT_OVERHEAD: usize = 2 * size_of::<u64>();

const VERSION: u64 = 1;

/// Adds an event to `record`, which is empty or holds events already.
pub(crate) fn append_event(record: &mut Message, key: &[u8], value: &[u8]) {
    if record.key.is_empty() {
        record.key.extend_from_slice(&VERSION.to_be_bytes());
    }
    for (out, part) in [(&mut record.key, key), (&mut record.value, value)] {
        out.extend_from_slice(&(part.len() as u64).to_be_bytes());
        out.extend_from_slice(part);
    }
}

#[derive(Clone, Copy)]
struct Options {
    old_value: bool,
    only_updated_columns: bool,
    delete_only_handle: bool,
    latin1: Latin1,
}

pub(crate) fn configure(params: &mut Params, settings: &SinkSettings) -> Result<Opener> {
    let only_updated_columns = params.flag("only-output-updated-columns", settings.only_output_updated_columns)?;
    let options = Options {
        old_value: settings.open.output_old_value.unwrap_or(true),
        only_updated_columns: only_updated_columns.unwrap_or(settings.content_compatible == Some(true)),
        delete_only_handle: settings.delete_only_output_handle_key_columns == Some(true),
        latin1: Latin1::read(params)?,
    };
    Ok(Arc::new(move |context| Ok(Arc::new(OpenCodec { options, zone: context.time_zone.clone() }))))
}

struct OpenCodec {
    options: Options,
    zone: TimeZone,
}

#[async_trait]
impl Codec for OpenCodec {
    async fn table(&self, table: &Selection, _topic: &str) -> Result<Arc<dyn RowEncoder>> {
        let (Self { options, zone }, schema) = (self, table.schema());
        let render = |positions: &[usize]| {
            positions.iter().map(|&position| Field::new(schema.layout(), position, options.latin1)).collect()
        };
        let mut names = Vec::new();
        write_names(schema.name(), &mut names);
        Ok(Arc::new(OpenTable {
            options: *options,
            zone: zone.clone(),
            names,
            is_partitioned: schema.is_partitioned(),
            shapes: Shapes::of(table, options.delete_only_handle, render),
        }))
    }

    async fn ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, _now_ms: i64, out: &mut Message) -> Result<bool> {
        let (action, name) = announced(ddl, statement);
        start_key(ddl.commit_ts, &mut out.key);
        write_names(name, &mut out.key);
        out.key.extend_from_slice(br#","t":2}"#);
        out.value.extend_from_slice(br#"{"q":"#);
        write_lean_string(statement.query.as_bytes(), &mut out.value);
        out.value.extend_from_slice(br#","t":"#);
        write_integer(action.0, &mut out.value);
        out.value.push(b'}');
        Ok(true)
    }

    async fn watermark(&self, ts: Ts, _now_ms: i64, out: &mut Message) -> Result<bool> {
        start_key(ts, &mut out.key);
        out.key.extend_from_slice(br#","t":3}"#);
        Ok(true)
    }

    fn has_watermarks(&self) -> bool {
        true
    }
}

struct OpenTable {
    options: Options,
    zone: TimeZone,
    /// The members `scm` and `tbl`.
    names: Vec<u8>,
    is_partitioned: bool,
    shapes: Shapes<Vec<Field>>,
}

impl RowEncoder for OpenTable {
    fn row(&self, change: RowChange<'_>, form: Form<'_>, _now_ms: i64, out: &mut Message) -> Result<()> {
        let (fields, form) = self.shapes.pick(change, form);
        self.write_key(change, form, &mut out.key);
        match (change.before(), change.after()) {
            (before, Some(after)) => {
                self.write_image(br#"{"u":{"#, fields, after, None, out);
                if let Some(before) = before.filter(|_| self.options.old_value) {
                    let except = self.options.only_updated_columns.then_some(after);
                    self.write_image(br#","p":{"#, fields, before, except, out);
                }
            }
            (Some(before), None) => self.write_image(br#"{"d":{"#, fields, before, None, out),
            (None, None) => out.value.push(b'{'),
        }
        out.value.push(b'}');
        Ok(())
    }

    fn memory_size(&self) -> usize {
        size_of::<Self>() + self.names.len() + self.shapes.size(|fields| fields.iter().map(Field::size).sum())
    }
}

impl OpenTable {
    fn write_key(&self, change: RowChange<'_>, form: Form<'_>, out: &mut Vec<u8>) {
        start_key(change.commit_ts(), out);
        out.extend_from_slice(&self.names);
        out.extend_from_slice(br#","t":1"#);
        if form != Form::Whole {
            out.extend_from_slice(br#","ohk":true"#);
        }
        if let Form::ClaimCheck(location) = form {
            // TiCDC repeats the member, and a consumer's parser may keep either.
            out.extend_from_slice(br#","ohk":false,"ccl":"#);
            write_lean_string(location.as_bytes(), out);
        }
        if self.is_partitioned {
            out.extend_from_slice(br#","ptn":"#);
            write_integer(change.table().0, out);
        }
        out.push(b'}');
    }

    /// Appends `opening` and `row`, without the columns that are the same in `except`.
    fn write_image(&self, opening: &[u8], fields: &[Field], row: Row<'_>, except: Option<Row<'_>>, out: &mut Message) {
        let Message { value: out, scratch, .. } = out;
        out.extend_from_slice(opening);
        let differs = |field: &&Field| except.is_none_or(|other| other.get(field.position) != row.get(field.position));
        for (nth, field) in fields.iter().filter(differs).enumerate() {
            if nth > 0 {
                out.push(b',');
            }
            field.write(row, &self.zone, scratch, out);
        }
        out.push(b'}');
    }
}

fn start_key(ts: Ts, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"ts":"#);
    write_integer(ts.0, out);
}

fn write_names(name: &TableName, out: &mut Vec<u8>) {
    out.extend_from_slice(br#","scm":"#);
    write_lean_string(name.schema.as_bytes(), out);
    out.extend_from_slice(br#","tbl":"#);
    write_lean_string(name.table.as_bytes(), out);
}
