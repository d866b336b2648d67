//! Changes to rows, before they are read under their tables' columns.

use tiderace_common::{Error, Result};

use super::column::datum;
use super::{Table, failure};
use crate::encode::Datum;
use crate::tidb::{self, TableName, Tidb};

/// Changes that [commit](crate::Testbed::commit) together. A row is one value for each column, in order.
///
/// No constraint is checked, nor a value's range or length: inserting a key again replaces its row.
#[derive(Clone, Debug, Default)]
pub struct Transaction(Vec<(TableName, Change)>);

#[derive(Clone, Debug)]
enum Change {
    Insert(Vec<Value>),
    Update(Vec<Value>, Vec<Value>),
    Delete(Vec<Value>),
}

impl Transaction {
    /// One with no changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a row.
    pub fn insert(&mut self, table: &Table, row: impl IntoIterator<Item = Value>) -> &mut Self {
        self.push(table, Change::Insert(Vec::from_iter(row)))
    }

    /// Replaces the row `before`. Both are given whole, and the key may change.
    pub fn update(
        &mut self,
        table: &Table,
        before: impl IntoIterator<Item = Value>,
        after: impl IntoIterator<Item = Value>,
    ) -> &mut Self {
        self.push(table, Change::Update(Vec::from_iter(before), Vec::from_iter(after)))
    }

    /// Removes a row, which is given whole.
    pub fn delete(&mut self, table: &Table, row: impl IntoIterator<Item = Value>) -> &mut Self {
        self.push(table, Change::Delete(Vec::from_iter(row)))
    }

    fn push(&mut self, table: &Table, change: Change) -> &mut Self {
        self.0.push((table.name.clone(), change));
        self
    }

    pub(super) async fn typed(&self, tidb: &Tidb) -> Result<tidb::Transaction> {
        let mut typed = tidb::Transaction::default();
        for (name, change) in &self.0 {
            let table = tidb.table(name).await.map_err(failure)?;
            let row = |values| row(&table, values).map_err(|error| error.context(format_args!("in {name}")));
            match change {
                Change::Insert(after) => typed.insert(name, row(after)?),
                Change::Update(before, after) => typed.update(name, row(before)?, row(after)?),
                Change::Delete(before) => typed.delete(name, row(before)?),
            };
        }
        Ok(typed)
    }
}

fn row(table: &tidb::Table, values: &[Value]) -> Result<Vec<Datum>> {
    if values.len() != table.columns.len() {
        return Err(Error::invalid(format_args!("{} values for {} columns", values.len(), table.columns.len())));
    }
    table.columns.iter().zip(values).map(|(column, value)| datum(column, value)).collect()
}

/// A value for a column of any type, made with `into()` from a number, `bool`, text, bytes or an `Option` of those.
///
/// Text is read as MySQL prints the column's type: `"19.90"` for a DECIMAL, `"2030-01-31 12:00:00"` for a DATETIME or,
/// in UTC, a TIMESTAMP, `"red,blue"` for a SET, `"[1,2]"` for JSON or a VECTOR. A BIT is a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value(pub(super) Option<Vec<u8>>);

impl Value {
    /// SQL's NULL.
    pub const NULL: Self = Self(None);
}

macro_rules! value_from {
    ($($type:ty),* => |$value:ident| $bytes:expr) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self {
                Self(Some($bytes.into()))
            }
        }
    )*};
}

value_from!(&str, String, &[u8], Vec<u8> => |bytes| bytes);
value_from!(i8, i16, i32, i64, u8, u16, u32, u64, usize, f32, f64 => |number| number.to_string());
value_from!(bool => |truth| u8::from(truth).to_string());

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NULL, Into::into)
    }
}
