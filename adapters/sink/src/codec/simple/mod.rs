//! TiCDC's simple protocol.
//!
//! A row carries no types. A consumer finds them in the DDL or bootstrap message that has the same database, table and
//! version. The version is [`TableSchema::updated_at`], which does not depend on when the changefeed started.

mod avro;
mod definition;
mod json;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use tiderace_common::job::ActionType;
use tiderace_common::rows::RowChange;
use tiderace_common::schema::TableSchema;
use tiderace_common::sql::{SqlMode, quote_identifier, tokenize};
use tiderace_common::{DdlEvent, DdlStatement, Result, Ts};

use self::definition::Definition;
use super::canal::shape::Shapes;
use super::canal::{DdlType, Latin1, ddl_type};
use super::{Codec, Form, Message, Opener, RowEncoder};
use crate::uri::Params;
use crate::{Selection, SinkSettings};

#[derive(Clone, Copy)]
struct Options {
    latin1: Latin1,
    has_checksums: bool,
}

pub(crate) fn configure(params: &mut Params, settings: &SinkSettings) -> Result<Opener> {
    let options = Options { latin1: Latin1::read(params)?, has_checksums: settings.row_checksums };
    let setting = settings.kafka_config.codec_config.encoding_format.as_ref();
    let opener = params.read("encoding-format", setting, "json or avro", |format| match format {
        "json" => Some(SimpleCodec::<json::Json>::opener(options)),
        "avro" => Some(SimpleCodec::<avro::Avro>::opener(options)),
        _ => None,
    })?;
    Ok(opener.unwrap_or_else(|| SimpleCodec::<json::Json>::opener(options)))
}

/// One of the two ways of writing the messages.
trait Encoding: Send + Sync + 'static {
    /// Appends a string.
    fn string(text: &str, out: &mut Vec<u8>);
    /// Appends a row's message from its start to the value of `tableID`.
    fn head(table: &TableSchema, out: &mut Vec<u8>);
    /// Appends the rest of it.
    fn row(row: &RowMessage<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>);
    fn ddl(ddl: &DdlMessage<'_>, out: &mut Vec<u8>);
    fn bootstrap(table: &Definition<'_>, now_ms: i64, out: &mut Vec<u8>);
    fn watermark(ts: Ts, now_ms: i64, out: &mut Vec<u8>);
}

struct RowMessage<'a> {
    change: RowChange<'a>,
    form: Form<'a>,
    now_ms: i64,
    schema_version: Ts,
    /// Sorted by name.
    fields: &'a [Field],
    zone: &'a TimeZone,
    /// The zone's name, encoded.
    location: &'a [u8],
}

/// In the order in which the Avro schema numbers them.
#[derive(Clone, Copy)]
enum RowType {
    Insert,
    Update,
    Delete,
}

impl RowMessage<'_> {
    fn row_type(&self) -> RowType {
        match (self.change.before(), self.change.after()) {
            (None, _) => RowType::Insert,
            (Some(_), Some(_)) => RowType::Update,
            (Some(_), None) => RowType::Delete,
        }
    }
}

struct Field {
    position: usize,
    /// Encoded.
    name: Vec<u8>,
    is_binary: bool,
}

struct DdlMessage<'a> {
    ddl_type: DdlType,
    sql: &'a str,
    commit_ts: Ts,
    now_ms: i64,
    table: Option<Definition<'a>>,
    previous: Option<Definition<'a>>,
}

struct SimpleCodec<E> {
    options: Options,
    zone: TimeZone,
    encoding: PhantomData<E>,
}

impl<E: Encoding> SimpleCodec<E> {
    fn opener(options: Options) -> Opener {
        Arc::new(move |context| Ok(Arc::new(Self { options, zone: context.time_zone.clone(), encoding: PhantomData })))
    }
}

#[async_trait]
impl<E: Encoding> Codec for SimpleCodec<E> {
    async fn table(&self, table: &Selection, _topic: &str) -> Result<Arc<dyn RowEncoder>> {
        let (schema, columns) = (table.schema(), table.schema().columns());
        let field = |position: usize| {
            let mut name = Vec::new();
            E::string(columns[position].name(), &mut name);
            Field { position, name, is_binary: self.options.latin1.has_binary_values(&columns[position]) }
        };
        let render = |positions: &[usize]| {
            let mut fields: Vec<_> = positions.iter().copied().map(field).collect();
            fields.sort_unstable_by_key(|field| columns[field.position].name());
            fields
        };
        let (mut head, mut location) = (Vec::new(), Vec::new());
        E::head(schema, &mut head);
        E::string(&zone_name(&self.zone), &mut location);
        Ok(Arc::new(SimpleTable::<E> {
            schema: schema.clone(),
            options: self.options,
            zone: self.zone.clone(),
            head,
            location,
            shapes: Shapes::of(table, false, render),
            encoding: PhantomData,
        }))
    }

    async fn ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, now_ms: i64, out: &mut Message) -> Result<bool> {
        let (before, after) = (statement.before.as_deref(), statement.after.as_deref());
        let message = DdlMessage {
            ddl_type: if ddl.action == ActionType::EXCHANGE_PARTITION { DdlType::Alter } else { ddl_type(ddl.action) },
            sql: &self_contained(ddl, statement),
            commit_ts: ddl.commit_ts,
            now_ms,
            // Only the definition names the table, so a drop needs one too.
            table: after.or(before).map(|table| Definition::new(table, self.options)),
            previous: before.map(|table| Definition::new(table, self.options)),
        };
        E::ddl(&message, &mut out.value);
        Ok(true)
    }

    async fn watermark(&self, ts: Ts, now_ms: i64, out: &mut Message) -> Result<bool> {
        E::watermark(ts, now_ms, &mut out.value);
        Ok(true)
    }

    fn has_watermarks(&self) -> bool {
        true
    }
}

/// Only its text says which database a statement alters, so one that relies on the current database is given its name.
fn self_contained<'a>(ddl: &DdlEvent, statement: &'a DdlStatement) -> Cow<'a, str> {
    const OPTIONS: [&str; 5] = ["DEFAULT", "CHARACTER", "CHAR", "CHARSET", "COLLATE"];
    // CHARSET is not reserved.
    let (query, is_name) = (&statement.query, |word: &str| word.eq_ignore_ascii_case(&statement.name.schema));
    let after_alter_database = tokenize(query, SqlMode(ddl.sql_mode)).filter(|token| !token.is_trivia()).nth(2);
    match after_alter_database.filter(|_| ddl.action == ActionType::MODIFY_SCHEMA_CHARSET) {
        Some(token) if OPTIONS.iter().any(|option| token.is_keyword(option)) && !is_name(token.text) => {
            let (head, options) = query.split_at(token.start);
            format!("{head}{} {options}", quote_identifier(&statement.name.schema)).into()
        }
        _ => query.into(),
    }
}

fn zone_name(zone: &TimeZone) -> String {
    match (zone.iana_name(), zone.to_fixed_offset()) {
        (Some(name), _) => name.to_owned(),
        (None, Ok(offset)) => {
            let minutes = offset.seconds().abs() / 60;
            format!("{}{:02}:{:02}", if offset.is_negative() { '-' } else { '+' }, minutes / 60, minutes % 60)
        }
        (None, Err(_)) => "Local".to_owned(),
    }
}

struct SimpleTable<E> {
    schema: Arc<TableSchema>,
    options: Options,
    zone: TimeZone,
    head: Vec<u8>,
    location: Vec<u8>,
    shapes: Shapes<Vec<Field>>,
    encoding: PhantomData<E>,
}

impl<E: Encoding> RowEncoder for SimpleTable<E> {
    fn row(&self, change: RowChange<'_>, form: Form<'_>, now_ms: i64, out: &mut Message) -> Result<()> {
        let (fields, form) = self.shapes.pick(change, form);
        let (schema_version, zone, location) = (self.schema.updated_at(), &self.zone, &self.location);
        out.value.extend_from_slice(&self.head);
        let row = RowMessage { change, form, now_ms, schema_version, fields, zone, location };
        E::row(&row, &mut out.scratch, &mut out.value);
        Ok(())
    }

    fn bootstrap(&self, now_ms: i64, out: &mut Message) -> bool {
        E::bootstrap(&Definition::new(&self.schema, self.options), now_ms, &mut out.value);
        true
    }

    fn memory_size(&self) -> usize {
        let size = |fields: &Vec<Field>| fields.iter().map(|field| size_of::<Field>() + field.name.capacity()).sum();
        size_of::<Self>() + self.head.capacity() + self.location.capacity() + self.shapes.size(size)
    }
}
