//! canal-json as one of Kafka's protocols.

use std::sync::Arc;

use async_trait::async_trait;
use tiderace_common::rows::RowChange;
use tiderace_common::{DdlEvent, DdlStatement, Error, Result, Ts};

use super::columns::Fragments;
use super::{CanalEncoder, CanalOptions, CanalTable};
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
    Ok(Arc::new(move |context| Ok(Arc::new(Canal(CanalEncoder::new(options, context.time_zone.clone()))))))
}

struct Canal(CanalEncoder);

#[async_trait]
impl Codec for Canal {
    async fn table(&self, table: &Selection, _topic: &str) -> Result<Arc<dyn RowEncoder>> {
        Ok(Arc::new(CanalTable::new(self.0.options, self.0.zone.clone(), table)))
    }

    async fn ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, now_ms: i64, out: &mut Message) -> Result<bool> {
        self.0.ddl(ddl, statement, now_ms, &mut out.value);
        Ok(true)
    }

    async fn watermark(&self, ts: Ts, now_ms: i64, out: &mut Message) -> Result<bool> {
        Ok(self.0.watermark(ts, now_ms, &mut out.value))
    }

    fn has_watermarks(&self) -> bool {
        self.0.options.tidb_extension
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

#[cfg(test)]
mod tests;
