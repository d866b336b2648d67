//! TiCDC's avro messages: a flat record for each row, under a schema that a registry holds.

pub(crate) mod binary;
mod confluent;
mod field;
pub(super) mod names;
pub(super) mod options;
pub(super) mod registry;
pub(super) mod rows;
pub(super) mod scalar;
#[cfg(test)]
pub(super) mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use tiderace_common::{DdlEvent, DdlStatement, Result, Ts};

pub use self::names::{namespace, sanitize_name};
use self::options::Options;
pub use self::registry::SchemaRegistry;
use self::rows::Rows;
use super::json::{write_integer, write_standard_string};
use super::{Codec, Message, Opener, RowEncoder, announced};
use crate::uri::Params;
use crate::{Selection, SinkContext, SinkSettings};

/// The first bytes of the values that have no schema. A record's is zero.
const DDL_MARK: u8 = 1;
const WATERMARK_MARK: u8 = 2;
const DELETE_MARK: u8 = 3;

pub(crate) fn configure(params: &mut Params, settings: &SinkSettings) -> Result<Opener> {
    let options = Options::read(params, settings)?;
    registry::opener(params, settings, move |context, registry| Avro::open(options, context, registry))
}

/// The avro codec under the query of a sink URI and `settings`, with a registry of the caller's own.
pub fn with_registry(
    query: &str,
    settings: &SinkSettings,
    context: &SinkContext,
    registry: Arc<dyn SchemaRegistry>,
) -> Result<Arc<dyn Codec>> {
    Ok(Avro::open(Options::read(&mut Params::from_query(query), settings)?, context, registry))
}

struct Avro {
    options: Options,
    zone: TimeZone,
    registry: Arc<dyn SchemaRegistry>,
}

impl Avro {
    fn open(options: Options, context: &SinkContext, registry: Arc<dyn SchemaRegistry>) -> Arc<dyn Codec> {
        Arc::new(Self { options, zone: context.time_zone.clone(), registry })
    }
}

#[async_trait]
impl Codec for Avro {
    async fn check(&self) -> Result<()> {
        self.registry.check().await
    }

    async fn table(&self, table: &Selection, topic: &str) -> Result<Arc<dyn RowEncoder>> {
        Ok(Arc::new(Rows::register(table, topic, self.options, self.zone.clone(), &*self.registry).await?))
    }

    async fn ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, _: i64, out: &mut Message) -> Result<bool> {
        if !self.has_watermarks() {
            return Ok(false);
        }
        let ((action, name), out) = (announced(ddl, statement), &mut out.value);
        out.push(DDL_MARK);
        out.extend_from_slice(br#"{"query":"#);
        write_standard_string(statement.query.as_bytes(), out);
        out.extend_from_slice(br#","type":"#);
        write_integer(action.0, out);
        out.extend_from_slice(br#","schema":"#);
        write_standard_string(name.schema.as_bytes(), out);
        out.extend_from_slice(br#","table":"#);
        write_standard_string(name.table.as_bytes(), out);
        out.extend_from_slice(br#","commitTs":"#);
        write_integer(ddl.commit_ts.0, out);
        out.push(b'}');
        Ok(true)
    }

    async fn watermark(&self, ts: Ts, _: i64, out: &mut Message) -> Result<bool> {
        if self.has_watermarks() {
            write_marked_ts(WATERMARK_MARK, ts, &mut out.value);
        }
        Ok(self.has_watermarks())
    }

    fn has_watermarks(&self) -> bool {
        self.options.shared.control_messages
    }
}

fn write_marked_ts(mark: u8, ts: Ts, out: &mut Vec<u8>) {
    out.push(mark);
    out.extend_from_slice(&ts.0.to_be_bytes());
}
