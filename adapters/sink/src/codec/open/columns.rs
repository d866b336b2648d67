//! One column of a row event: its type, flags and value.

use jiff::tz::TimeZone;
use tiderace_common::rows::Row;
use tiderace_common::schema::{Column, ColumnType, HandleKind, Index, Layout};
use tiderace_common::value::Value;

use super::quote::escape_as_go;
use crate::codec::canal::Latin1;
use crate::codec::canal::shape::{is_handle, write_scalar};
use crate::codec::json::{write_base64, write_float, write_integer, write_lean_string};

pub(super) struct Field {
    pub(super) position: usize,
    /// From the column's name to the value of `v`.
    label: Vec<u8>,
    strings: Strings,
}

#[derive(Clone, Copy)]
enum Strings {
    Text,
    Escaped,
    Base64,
}

impl Field {
    pub(super) fn new(layout: &Layout, position: usize, latin1: Latin1) -> Self {
        let (column, mut label) = (&layout.columns()[position], Vec::new());
        write_lean_string(column.name().as_bytes(), &mut label);
        let handle = if is_handle(layout, position) { r#","h":true"# } else { "" };
        let (code, flags) = (column.type_code(), flags(layout, position, latin1));
        label.extend_from_slice(format!(r#":{{"t":{code}{handle},"f":{flags},"v":"#).as_bytes());
        let strings = match column.column_type() {
            ColumnType::Char | ColumnType::VarChar if latin1.has_binary_values(column) => Strings::Escaped,
            ColumnType::Char | ColumnType::VarChar => Strings::Text,
            _ => Strings::Base64,
        };
        Self { position, label, strings }
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.label.capacity()
    }

    pub(super) fn write(&self, row: Row<'_>, zone: &TimeZone, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.label);
        scratch.clear();
        match row.get(self.position) {
            Value::Null => out.extend_from_slice(b"null"),
            Value::Int(number) => write_integer(number, out),
            Value::UInt(number) | Value::Enum(number) | Value::Set(number) | Value::Bit(number) => {
                write_integer(number, out);
            }
            Value::Float(number) => write_float(number, out),
            Value::Double(number) => write_float(number, out),
            Value::Text(bytes) | Value::Binary(bytes) => match self.strings {
                Strings::Text => write_lean_string(bytes, out),
                Strings::Base64 => write_base64(bytes, out),
                Strings::Escaped => {
                    escape_as_go(bytes, scratch);
                    write_lean_string(scratch, out);
                }
            },
            other => {
                write_scalar(other, row.layout(), self.position, zone, scratch);
                write_lean_string(scratch, out);
            }
        }
        out.push(b'}');
    }
}

/// The value of `f`. Unlike MySQL's flags, these mark every column of an index, unless it is generated.
fn flags(layout: &Layout, position: usize, latin1: Latin1) -> u32 {
    let column = &layout.columns()[position];
    let is_marked = |flag: u32| column.flags() & flag != 0;
    let is_in = |kind: fn(&Index) -> bool| {
        let mut indexes = layout.indexes().iter().filter(|index| kind(index));
        !column.is_generated() && indexes.any(|index| index.positions().any(|part| part == position))
    };
    let from_lowest_bit = [
        latin1.has_binary_type(column),
        is_handle(layout, position) && (!column.is_generated() || layout.handle_kind() == HandleKind::Int),
        column.is_generated(),
        is_marked(Column::PRIMARY_KEY) || is_in(Index::is_primary),
        is_marked(Column::UNIQUE_KEY) || is_in(|index| index.is_unique() && !index.is_primary()),
        is_marked(Column::MULTIPLE_KEY) || is_in(|index| index.parts().len() > 1),
        column.is_nullable(),
        column.is_unsigned(),
    ];
    from_lowest_bit.into_iter().rev().fold(0, |flags, is_set| flags << 1 | u32::from(is_set))
}
