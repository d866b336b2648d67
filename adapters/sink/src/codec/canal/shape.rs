//! What canal-json, the open protocol and simple share: which columns a message holds, and how values read as text.

use std::io::Write;

use jiff::tz::TimeZone;
use tiderace_common::rows::RowChange;
use tiderace_common::schema::{Column, ColumnType, Layout};
use tiderace_common::value::Value;

use crate::codec::Form;
use crate::codec::json::write_integer;

/// How latin1 columns are sent. TiDB stores whatever bytes they are given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Latin1 {
    /// As text. In JSON, each byte that is not UTF-8 becomes U+FFFD.
    #[default]
    Text,
    /// As binary strings, which loses nothing.
    Bytes,
}

impl Latin1 {
    /// Whether messages give `column` the character set `binary`.
    pub(crate) fn has_binary_type(self, column: &Column) -> bool {
        let has_members = matches!(column.column_type(), ColumnType::Enum | ColumnType::Set);
        column.is_binary() || (self == Self::Bytes && column.charset() == "latin1" && !has_members)
    }

    /// Whether its strings are encoded as bytes.
    pub(crate) fn has_binary_values(self, column: &Column) -> bool {
        self.has_binary_type(column) || holds_bytes(column)
    }

    /// The same for a column that is known to hold text. Cheap enough for every value.
    #[cfg(feature = "kafka")]
    #[inline]
    pub(crate) fn has_binary_text(self, column: &Column) -> bool {
        column.flags() & Column::BINARY != 0 || (self == Self::Bytes && column.charset() == "latin1")
    }

    /// The bare name that messages give its type.
    pub(crate) fn type_name(self, column: &Column) -> &'static str {
        match column.type_name() {
            name if !self.has_binary_type(column) => name,
            "char" => "binary",
            "varchar" => "varbinary",
            "tinytext" => "tinyblob",
            "text" => "blob",
            "mediumtext" => "mediumblob",
            "longtext" => "longblob",
            name => name,
        }
    }
}

/// Whether TiCDC takes a string column's values for bytes, as it does those of `VARCHAR(n) BINARY` too.
pub(crate) fn holds_bytes(column: &Column) -> bool {
    column.flags() & Column::BINARY != 0 || column.is_binary()
}

/// What an encoder has rendered for whole rows, and for their handles.
pub(crate) struct Shapes<T> {
    whole: T,
    handle: Option<T>,
    /// Whether the table has a handle, and all of it is shown.
    handle_identifies: bool,
    delete_only_handle: bool,
}

impl<T> Shapes<T> {
    /// For whole rows only. `render` is given the ascending positions of the stored columns that `shows` accepts.
    pub(super) fn new(
        layout: &Layout,
        shows: impl Fn(usize) -> bool,
        delete_only_handle: bool,
        render: impl Fn(&[usize]) -> T,
    ) -> Self {
        let stored = layout.columns().iter().enumerate().filter(|(_, column)| !column.is_virtual());
        let mut positions: Vec<_> = stored.map(|(position, _)| position).filter(|&at| shows(at)).collect();
        let whole = render(&positions);
        positions.retain(|&position| is_handle(layout, position));
        let handle_identifies = layout.identity_key().is_some_and(|key| key.positions().all(&shows));
        Self { whole, handle: delete_only_handle.then(|| render(&positions)), handle_identifies, delete_only_handle }
    }

    /// For every form.
    #[cfg(feature = "storage")]
    pub(crate) fn of(table: &crate::Selection, delete_only_handle: bool, render: impl Fn(&[usize]) -> T) -> Self {
        Self { delete_only_handle, ..Self::new(table.schema().layout(), |at| table.shows(at), true, render) }
    }

    pub(super) fn whole(&self) -> &T {
        &self.whole
    }

    /// The columns of the message of `change`, and the form that it declares.
    ///
    /// A row that its handle would not identify stays whole, unless the whole is stored elsewhere.
    #[inline]
    pub(crate) fn pick<'a>(&self, change: RowChange<'_>, form: Form<'a>) -> (&T, Form<'a>) {
        let is_reduced = match form {
            Form::Whole => self.delete_only_handle && self.handle_identifies && change.after().is_none(),
            Form::HandleOnly => self.handle_identifies,
            Form::ClaimCheck(_) => true,
        };
        match &self.handle {
            Some(handle) if is_reduced => (handle, form),
            _ => (&self.whole, Form::Whole),
        }
    }

    pub(crate) fn size(&self, size: impl Fn(&T) -> usize) -> usize {
        size(&self.whole) + self.handle.as_ref().map_or(0, size)
    }
}

/// Whether the column at `position` is one of those that identify a row.
pub(crate) fn is_handle(layout: &Layout, position: usize) -> bool {
    layout.identity_key().is_some_and(|key| key.positions().any(|part| part == position))
}

/// Appends, without quotes, the value of the column at `position`. Only strings and JSON need escaping afterwards.
///
/// ENUM, SET and YEAR are plain numbers, and floats have no exponent.
#[inline]
pub(crate) fn write_scalar(value: Value<'_>, layout: &Layout, position: usize, zone: &TimeZone, out: &mut Vec<u8>) {
    match value {
        Value::Int(number) => write_integer(number, out),
        Value::UInt(number) | Value::Enum(number) | Value::Set(number) => write_integer(number, out),
        // Writing to a vector cannot fail.
        Value::Float(number) => drop(write!(out, "{number}")),
        Value::Double(number) => drop(write!(out, "{number}")),
        _ => {
            if let Some(column) = layout.columns().get(position) {
                value.write_text(column, zone, out);
            }
        }
    }
}
