//! canal-json for the sinks that keep an encoder for each table.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use tiderace_common::rows::RowChange;
use tiderace_common::{DdlEvent, DdlStatement, Error, Result, Ts};

use super::columns::Fragments;
use super::shape::Shapes;
use super::{CanalEncoder, CanalOptions, TableEncoder, write_head};
use crate::codec::{Codec, Form, Message, Opener, RowEncoder};
use crate::uri::Params;
use crate::{Selection, SinkSettings};

pub(crate) fn configure(params: &mut Params, settings: &SinkSettings) -> Result<Opener> {
    let options = CanalOptions::read(params, settings)?;
    let handling = settings.kafka_config.large_message_handle.large_message_handle_option.as_deref();
    if let Some(handling @ ("handle-key-only" | "claim-check")) = handling
        && !options.tidb_extension
    {
        return Err(Error::invalid(format_args!(
            "[CDC:ErrInvalidReplicaConfig] with canal-json, large-message-handle-option = {handling:?} needs \
             enable-tidb-extension, since only `_tidb` can say that a row is not whole"
        )));
    }
    Ok(Arc::new(move |context| Ok(Arc::new(CanalEncoder::new(options, context.time_zone.clone())))))
}

#[async_trait]
impl Codec for CanalEncoder {
    async fn table(&self, table: &Selection, _topic: &str) -> Result<Arc<dyn RowEncoder>> {
        Ok(Arc::new(CanalTable::new(self.options, self.zone.clone(), table)))
    }

    async fn ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, now_ms: i64, out: &mut Message) -> Result<bool> {
        CanalEncoder::ddl(self, ddl, statement, now_ms, &mut out.value);
        Ok(true)
    }

    async fn watermark(&self, ts: Ts, now_ms: i64, out: &mut Message) -> Result<bool> {
        Ok(CanalEncoder::watermark(self, ts, now_ms, &mut out.value))
    }

    fn has_watermarks(&self) -> bool {
        self.options.tidb_extension
    }
}

/// Encodes the chosen columns of one table version.
pub struct CanalTable {
    options: CanalOptions,
    zone: TimeZone,
    head: Vec<u8>,
    shapes: Shapes<Fragments>,
}

impl CanalTable {
    /// An encoder that shows TIMESTAMP values in `zone`.
    pub fn new(options: CanalOptions, zone: TimeZone, table: &Selection) -> Self {
        let render = |positions: &[usize]| Fragments::new(table.schema().layout(), positions, options);
        let (shapes, mut head) = (Shapes::of(table, options.delete_only_handle, render), Vec::new());
        write_head(table.schema().name(), shapes.whole(), &mut head);
        Self { options, zone, head, shapes }
    }

    /// Something that appends the messages of rows to a buffer, and overwrites `scratch` meanwhile.
    pub fn encoder<'a>(&'a self, scratch: &'a mut Vec<u8>) -> TableEncoder<'a> {
        TableEncoder { options: self.options, zone: &self.zone, head: &self.head, shapes: &self.shapes, scratch }
    }
}

impl RowEncoder for CanalTable {
    fn row(&self, change: RowChange<'_>, form: Form<'_>, now_ms: i64, out: &mut Message) -> Result<()> {
        self.encoder(&mut out.scratch).row_as(change, form, now_ms, &mut out.value);
        Ok(())
    }

    fn memory_size(&self) -> usize {
        size_of::<Self>() + self.head.len() + self.shapes.size(Fragments::size)
    }
}
