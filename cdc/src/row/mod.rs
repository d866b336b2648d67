//! Rows as the user's own types.

mod field;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, Error as DeError};
use serde::de::{DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use tiderace_common::schema::TableSchema;
use tiderace_common::{Error, Result, UserData, rows};

use self::field::Field;

/// One row of a table, which can be read into your own `serde` types.
///
/// A column reads as any of these. NULL needs an `Option`, and a virtual column is always NULL.
///
/// | Column | Reads as |
/// |---|---|
/// | Integers, YEAR, BIT | an integer that it fits, a float, or `bool`, which is true unless it is 0 |
/// | FLOAT, DOUBLE | `f32`, `f64` |
/// | DECIMAL | its exact text, as decimal crates read it; a float; an integer, if it is whole |
/// | CHAR, VARCHAR, TEXT | `String`, `&str`, an enum with such a variant, or as the next |
/// | BINARY, VARBINARY, BLOB | `Vec<u8>`, `&[u8]`, `[u8; N]`, or a string if it is UTF-8 |
/// | DATE, DATETIME | `2026-01-02`, `2026-01-02T03:04:05.678`, as `jiff::civil::{Date, DateTime}` read them |
/// | TIMESTAMP | `2026-01-02T03:04:05.678Z`, always in UTC, as `jiff::Timestamp` reads it |
/// | TIME | `-838:59:59.5`, as `jiff::SignedDuration` reads it, and `jiff::civil::Time` within a day |
/// | ENUM | its name, an enum with such a variant, or its place from 1 |
/// | SET | a sequence of names or of an enum, the names joined by commas, or its bits |
/// | JSON | whatever `serde_json` reads the document as. `String` gets the document's text |
/// | VECTOR | `Vec<f32>`, `[f32; N]` |
///
/// Every column also reads as a `String`, unless it holds bytes that are not UTF-8. That is the only way to read a date
/// that MySQL allows and no calendar has, such as `0000-00-00`.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    schema: &'a TableSchema,
    values: rows::Row<'a>,
}

impl<'a> Row<'a> {
    /// For a [`Sink`](crate::Sink) of your own: a row of a [batch](rows::RowBatch), with that batch's schema.
    pub fn new(schema: &'a TableSchema, values: rows::Row<'a>) -> Self {
        Self { schema, values }
    }

    /// Reads the row as a struct or a map, by its columns' names, or as a tuple of its leading columns.
    ///
    /// A struct's fields match columns whatever their ASCII case. Columns that it lacks are passed over, and a field
    /// that has no column needs to be an `Option` or to have a default. An error names the table and the column.
    pub fn deserialize<T: Deserialize<'a>>(&self) -> Result<T> {
        T::deserialize(Columns { row: *self, next: 0, fields: &[] }).map_err(|error| self.unreadable(error))
    }

    /// Reads one column, whose name can be in any ASCII case.
    pub fn get<T: Deserialize<'a>>(&self, column: &str) -> Result<T> {
        let position = self.values.layout().columns().iter().position(|it| it.name().eq_ignore_ascii_case(column));
        let position = position.ok_or_else(|| self.unreadable(format_args!("it has no column `{column}`")))?;
        self.read(position, std::marker::PhantomData).map_err(|error| self.unreadable(error))
    }

    /// Its table's definition when it was written.
    pub fn schema(&self) -> &'a TableSchema {
        self.schema
    }

    /// Its values as they were decoded, in the order of the table's columns.
    pub fn values(&self) -> rows::Row<'a> {
        self.values
    }

    fn read<S: DeserializeSeed<'a>>(&self, position: usize, seed: S) -> Result<S::Value, DeError> {
        let column =
            self.values.layout().columns().get(position).ok_or_else(|| DeError::custom("no column is left"))?;
        let value = self.values.get(position);
        seed.deserialize(Field { column, value }).map_err(|error| {
            let (name, sql_type) = (column.name(), column.type_name());
            DeError::custom(match value.is_null() {
                true => format!("column `{name}` ({sql_type}) is NULL, which only an Option can hold"),
                // The cause may quote the value.
                false => format!("column `{name}` ({sql_type}): {}", UserData(error)),
            })
        })
    }

    fn unreadable(&self, cause: impl fmt::Display) -> Error {
        Error::invalid(format_args!("cannot read a row of {}: {cause}", self.schema.name()))
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (column, value) in self.values.layout().columns().iter().zip(self.values.iter()) {
            match value.is_null() {
                true => map.entry(&column.name(), &format_args!("NULL")),
                false => map.entry(&column.name(), &Field { column, value }.text()),
            };
        }
        map.finish()
    }
}

struct Columns<'a> {
    row: Row<'a>,
    next: usize,
    /// Those of the struct that is being read.
    fields: &'static [&'static str],
}

impl<'de> Deserializer<'de> for Columns<'de> {
    type Error = DeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeError> {
        visitor.visit_map(Self { fields, ..self })
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, DeError> {
        visitor.visit_seq(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct map
        enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Columns<'de> {
    type Error = DeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, DeError> {
        let Some(column) = self.row.values.layout().columns().get(self.next) else { return Ok(None) };
        let field = self.fields.iter().copied().find(|field| field.eq_ignore_ascii_case(column.name()));
        seed.deserialize(BorrowedStrDeserializer::new(field.unwrap_or(column.name()))).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, DeError> {
        self.next += 1;
        self.row.read(self.next - 1, seed)
    }
}

impl<'de> SeqAccess<'de> for Columns<'de> {
    type Error = DeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, DeError> {
        (self.next < self.row.values.layout().columns().len()).then(|| self.next_value_seed(seed)).transpose()
    }
}
