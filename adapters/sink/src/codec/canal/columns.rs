//! The parts of a row's message that depend only on the table's layout, and the text of values.

use jiff::tz::TimeZone;
use tiderace_common::rows::Row;
use tiderace_common::schema::{Column, ColumnType, Layout};
use tiderace_common::value::Value;

use super::CanalOptions;
use super::shape::write_scalar;
use super::type_name::type_name;
use crate::codec::json::{write_binary, write_integer, write_string};

/// Roughly what a cached layout keeps alive for each column.
const COLUMN_BYTES: usize = 400;

pub(super) struct Fragments {
    /// The value of `pkNames`.
    pub(super) key_names: Vec<u8>,
    pub(super) fields: Vec<Field>,
    /// The text from the value of `sql` to that of `old`, cut at each type code that depends on the row.
    cuts: Vec<Cut>,
    tail: Vec<u8>,
}

/// A column that messages show.
pub(super) struct Field {
    pub(super) position: usize,
    /// `,"name":`
    pub(super) label: Vec<u8>,
    is_binary: bool,
}

/// Java has no unsigned types, so a value above the signed maximum takes the next wider type's code.
struct Cut {
    before: Vec<u8>,
    position: usize,
    signed_max: u64,
    code: i16,
    wider_code: i16,
}

impl Fragments {
    pub(super) fn new(layout: &Layout, positions: &[usize], options: CanalOptions) -> Self {
        let mut key_names = b"[".to_vec();
        let (mut fields, mut cuts) = (Vec::new(), Vec::new());
        let mut codes = br#""","sqlType":{"#.to_vec();
        let mut names = br#"},"mysqlType":{"#.to_vec();
        for (position, column) in layout.columns().iter().enumerate() {
            let mut label = b",".to_vec();
            write_string(column.name().as_bytes(), &mut label);
            if column.flags() & Column::PRIMARY_KEY != 0 {
                key_names.extend_from_slice(&label[usize::from(key_names.len() == 1)..]);
            }
            if positions.binary_search(&position).is_err() {
                continue;
            }
            label.push(b':');
            let member = &label[usize::from(fields.is_empty())..];
            names.extend_from_slice(member);
            write_string(type_name(column, options).as_bytes(), &mut names);
            codes.extend_from_slice(member);
            let is_binary = options.latin1.has_binary_values(column);
            let code = java_type(column.column_type(), is_binary);
            match wider_java_type(column) {
                Some((signed_max, wider_code)) => {
                    let before = std::mem::take(&mut codes);
                    cuts.push(Cut { before, position, signed_max, code, wider_code });
                }
                None => write_integer(code, &mut codes),
            }
            fields.push(Field { position, label, is_binary });
        }
        key_names.push(b']');
        let tail = if fields.is_empty() {
            br#""","sqlType":null,"mysqlType":null,"old":"#.to_vec()
        } else {
            [&codes, &names, &br#"},"old":"#[..]].concat()
        };
        Self { key_names, fields, cuts, tail }
    }

    pub(super) fn size(&self) -> usize {
        self.tail.len() + (self.fields.len() + 1) * COLUMN_BYTES
    }

    pub(super) fn write_types(&self, row: Row<'_>, out: &mut Vec<u8>) {
        for cut in &self.cuts {
            out.extend_from_slice(&cut.before);
            let is_wide = matches!(row.get(cut.position), Value::UInt(n) if n > cut.signed_max);
            write_integer(if is_wide { cut.wider_code } else { cut.code }, out);
        }
        out.extend_from_slice(&self.tail);
    }
}

impl Field {
    #[inline]
    pub(super) fn write_value(
        &self,
        value: Value<'_>,
        layout: &Layout,
        zone: &TimeZone,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) {
        match value {
            Value::Null => out.extend_from_slice(b"null"),
            Value::Text(text) if !self.is_binary => write_string(text, out),
            Value::Text(bytes) | Value::Binary(bytes) => write_binary(bytes, out),
            Value::Json(json) => {
                scratch.clear();
                json.write_text(scratch);
                write_string(scratch, out);
            }
            _ => {
                out.push(b'"');
                write_scalar(value, layout, self.position, zone, out);
                out.push(b'"');
            }
        }
    }
}

/// The constant of `java.sql.Types`.
fn java_type(column_type: ColumnType, is_binary: bool) -> i16 {
    use ColumnType as T;
    match column_type {
        T::Char | T::VarChar | T::TinyBlob | T::Blob | T::MediumBlob | T::LongBlob if is_binary => 2004,
        T::TinyBlob | T::Blob | T::MediumBlob | T::LongBlob => 2005,
        T::Char => 1,
        T::TinyInt => -6,
        T::SmallInt => 5,
        T::MediumInt | T::Int | T::Enum => 4,
        T::BigInt => -5,
        T::Float => 7,
        T::Double => 8,
        T::Decimal => 3,
        T::Date => 91,
        T::Time => 92,
        T::DateTime | T::Timestamp => 93,
        T::Set | T::Bit => -7,
        _ => 12,
    }
}

fn wider_java_type(column: &Column) -> Option<(u64, i16)> {
    let (bits, wider) = match column.column_type() {
        ColumnType::TinyInt => (8, ColumnType::SmallInt),
        ColumnType::SmallInt => (16, ColumnType::Int),
        ColumnType::Int => (32, ColumnType::BigInt),
        ColumnType::BigInt => (64, ColumnType::Decimal),
        _ => return None,
    };
    column.is_unsigned().then(|| ((1 << (bits - 1)) - 1, java_type(wider, false)))
}
