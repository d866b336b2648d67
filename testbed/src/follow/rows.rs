//! Reads the row events of one table into a transaction.

use std::sync::Arc;

use mysql_async::binlog::EventType;
use mysql_async::binlog::events::TableMapEvent;

use super::value::{self, Reader};
use super::{Error, Result};
use crate::encode::Datum;
use crate::tidb::{Row, Table, TableName, Transaction};

/// The tag of the partition numbers in a row event's extra data.
const PARTITION_TAG: u64 = 1;

/// What it takes to read one table's row images.
pub(super) struct Layout {
    pub name: TableName,
    table: Arc<Table>,
    widths: Vec<usize>,
    /// MySQL numbers subpartitions, which TiDB does not have.
    subpartitions: usize,
}

impl Layout {
    pub(super) fn new(
        name: TableName,
        table: Arc<Table>,
        map: &TableMapEvent<'_>,
        subpartitions: usize,
    ) -> Result<Self> {
        let columns = table.columns.iter().filter(|column| !column.hidden).enumerate();
        let widths: Vec<_> = columns
            .map(|(at, column)| value::width(column.column_type.kind, map.get_column_metadata(at).unwrap_or_default()))
            .collect();
        if map.columns_count() != widths.len() as u64 {
            return Err(Error::untranslatable("the binlog and the shadow disagree about its columns"));
        }
        Ok(Self { name, table, widths, subpartitions: subpartitions.max(1) })
    }

    /// `body` is the event without its common header.
    pub(super) fn read(&self, kind: EventType, body: &[u8], into: &mut Transaction) -> Result<()> {
        let is_update = kind == EventType::UPDATE_ROWS_EVENT;
        let mut reader = Reader(body);
        reader.take(8)?;
        let extra_length = (reader.little(2)? as usize).saturating_sub(2);
        let mut extra = Reader(reader.take(extra_length)?);
        let (mut partition, mut source_partition) = (0, 0);
        if !extra.0.is_empty() && extra.little(1)? == PARTITION_TAG {
            partition = extra.little(2)? as usize / self.subpartitions;
            if is_update {
                source_partition = extra.little(2)? as usize / self.subpartitions;
            }
        }
        let columns = self.widths.len();
        reader.take(if columns < 251 { 1 } else { 3 })?;
        for _ in 0..=usize::from(is_update) {
            let present = reader.take(columns.div_ceil(8))?;
            if !(0..columns).all(|at| is_set(present, at)) {
                return Err(Error::untranslatable("the source must have binlog_row_image=FULL"));
            }
        }
        while !reader.0.is_empty() {
            match kind {
                EventType::WRITE_ROWS_EVENT => into.insert(&self.name, self.image(&mut reader, partition)?),
                EventType::DELETE_ROWS_EVENT => into.delete(&self.name, self.image(&mut reader, partition)?),
                _ => {
                    let before = self.image(&mut reader, source_partition)?;
                    into.update(&self.name, before, self.image(&mut reader, partition)?)
                }
            };
        }
        Ok(())
    }

    fn image(&self, reader: &mut Reader<'_>, partition: usize) -> Result<Row> {
        let nulls = reader.take(self.widths.len().div_ceil(8))?;
        let values = self.table.columns.iter().zip(&self.widths).enumerate().map(|(at, (column, width))| {
            if is_set(nulls, at) { Ok(Datum::Null) } else { value::read(reader, &column.column_type, *width) }
        });
        Ok(Row { partition, values: values.collect::<Result<_>>()? })
    }
}

fn is_set(bitmap: &[u8], at: usize) -> bool {
    bitmap.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}
