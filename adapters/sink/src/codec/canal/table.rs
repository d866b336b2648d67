//! canal-json for the sinks that keep an encoder for each table.

use jiff::tz::TimeZone;

use super::columns::Fragments;
use super::shape::Shapes;
use super::{CanalOptions, TableEncoder, write_head};
use crate::Selection;

/// Encodes the chosen columns of one table version.
pub(crate) struct CanalTable {
    options: CanalOptions,
    zone: TimeZone,
    pub(super) head: Vec<u8>,
    pub(super) shapes: Shapes<Fragments>,
}

impl CanalTable {
    /// An encoder that shows TIMESTAMP values in `zone`.
    pub(crate) fn new(options: CanalOptions, zone: TimeZone, table: &Selection) -> Self {
        let render = |positions: &[usize]| Fragments::new(table.schema().layout(), positions, options);
        let (shapes, mut head) = (Shapes::of(table, options.delete_only_handle, render), Vec::new());
        write_head(table.schema().name(), shapes.whole(), &mut head);
        Self { options, zone, head, shapes }
    }

    /// Something that appends the messages of rows to a buffer, and overwrites `scratch` meanwhile.
    pub(crate) fn encoder<'a>(&'a self, scratch: &'a mut Vec<u8>) -> TableEncoder<'a> {
        TableEncoder { options: self.options, zone: &self.zone, head: &self.head, shapes: &self.shapes, scratch }
    }
}
