use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{DdlEvent, Result, RowWrite, Sink};

/// A [`Sink`] that keeps what it is given.
#[derive(Clone, Default)]
pub struct FakeSink(Arc<Mutex<Written>>);

#[derive(Default)]
struct Written {
    rows: Vec<RowWrite>,
    ddls: Vec<DdlEvent>,
}

impl FakeSink {
    /// The rows so far, in the order of writing.
    pub fn rows(&self) -> Vec<RowWrite> {
        self.0.lock().rows.clone()
    }

    /// The DDL so far, in the order of writing.
    pub fn ddls(&self) -> Vec<DdlEvent> {
        self.0.lock().ddls.clone()
    }
}

#[async_trait]
impl Sink for FakeSink {
    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        self.0.lock().rows.extend_from_slice(rows);
        Ok(())
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        self.0.lock().ddls.push(ddl.clone());
        Ok(())
    }
}
