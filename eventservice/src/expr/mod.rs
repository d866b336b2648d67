//! SQL expressions over one row, with MySQL's semantics.
//!
//! Text becomes a [syntax tree](parser), which is [bound](bind) to a table's columns as a tree of typed
//! [nodes](node). Whatever is not supported is refused at one of those two steps, so the only errors that a row can
//! cause are those of its values, such as an overflow.

mod ascii_forms;
mod bind;
mod collation;
mod compare;
mod datum;
mod decimal;
mod functions;
mod general_ci;
mod node;
mod parser;
mod temporal;
#[cfg(test)]
mod tests;
mod types;

use std::fmt;

use jiff::tz::TimeZone;
use tiderace_common::rows::Row;
use tiderace_common::schema::TableSchema;
use tiderace_common::{Error, ErrorKind, Result};

use self::datum::{Datum, Outcome, Stop};
use self::node::{Node, Scope};
use self::types::Type;

/// The most bytes of an expression's text.
const MAX_LENGTH: usize = 64 << 10;
/// How deeply operators, functions, brackets and virtual columns may nest. It bounds every recursion here.
const MAX_DEPTH: usize = 64;
/// The characters of an expression that an error shows.
const SHOWN: usize = 200;

/// An SQL expression that is bound to the columns of one version of a table.
pub struct Expression {
    root: Node,
    zone: TimeZone,
    names_table: bool,
}

impl Expression {
    /// Checks what can be checked without a table: the syntax, the size, the names of functions and the constants.
    pub fn check_syntax(text: &str) -> Result<()> {
        let bind = |tree| bind::Binder::new(None, &TimeZone::UTC).bind(&tree, 0);
        parser::parse(text).and_then(bind).map(drop).map_err(|error| in_expression(error, text))
    }

    /// Binds `text` to the columns of `table`. It sees `TIMESTAMP` values in `zone`.
    pub fn new(text: &str, table: &TableSchema, zone: &TimeZone) -> Result<Self> {
        let mut binder = bind::Binder::new(Some(table), zone);
        let root = parser::parse(text).and_then(|tree| binder.bind(&tree, 0));
        let root = root.map_err(|error| in_expression(error, text))?;
        Ok(Self { root, zone: zone.clone(), names_table: binder.names_table })
    }

    /// Whether it gives the integer 1 for a row of its table. The first member of an `ENUM` or a `SET` counts as that.
    pub fn matches(&self, row: Row<'_>) -> Result<bool> {
        Ok(match or_null(self.root.eval(self.scope(row)))? {
            Some(Datum::Int(number)) => number == 1,
            Some(Datum::Dual(_, number)) => number == 1 && matches!(self.root.ty, Type::Member(_)),
            _ => false,
        })
    }

    /// What `CAST(expression AS BINARY)` gives for a row of its table. `None` is NULL.
    pub fn text(&self, row: Row<'_>) -> Result<Option<Vec<u8>>> {
        Ok(or_null(self.root.text(self.scope(row)))?.map(Into::into))
    }

    /// Whether it qualifies a column, and so does not fit other tables with the same columns.
    pub(crate) fn names_table(&self) -> bool {
        self.names_table
    }

    fn scope<'a>(&'a self, row: Row<'a>) -> Scope<'a> {
        Scope { row: Some(row), zone: &self.zone }
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expression").field("type", &self.root.ty).finish_non_exhaustive()
    }
}

fn or_null<T>(outcome: Outcome<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Null) => Ok(None),
        Err(Stop::Fault(fault)) => Err(Error::new(ErrorKind::Unsupported, fault).with_code("ErrFailedToFilterDML")),
    }
}

fn refusal(cause: impl fmt::Display) -> Error {
    Error::invalid(cause).with_code("ErrInvalidFilterExpression")
}

fn unsupported(what: impl fmt::Display) -> Error {
    refusal(format_args!("{what} is not supported"))
}

fn too_deep() -> Error {
    refusal(format_args!("it nests more than {MAX_DEPTH} levels deep"))
}

fn in_expression(error: Error, text: &str) -> Error {
    let (shown, more) = text.char_indices().nth(SHOWN).map_or((text, ""), |(end, _)| (&text[..end], "..."));
    Error::new(error.kind(), format_args!("{error}, in the expression \"{shown}{more}\""))
}
