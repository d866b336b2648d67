//! Columns and their values, from the text that a user gives.

use tiderace_common::sql::quote_identifier;
use tiderace_common::{Error, Result};

use super::Value;
use crate::encode::Datum;
use crate::tidb::{Column, ColumnType, Kind};

/// A column, and the SQL that declares exactly that one.
pub(super) struct Declared {
    pub(super) column: Column,
    pub(super) sql: String,
}

impl Declared {
    pub(super) fn new(name: &str, column_type: &str) -> Result<Self> {
        let unknown = || Error::invalid(format_args!("column {name:?}: {column_type:?} is not a known column type"));
        let text = column_type.trim();
        let (family, rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let (arguments, attribute) = rest.split_at(rest.rfind(')').map_or(0, |end| end + 1));
        let (family, arguments) = (family.to_ascii_lowercase(), arguments.trim());
        let unsigned = match attribute.trim().to_ascii_lowercase().as_str() {
            "" => "",
            "unsigned" => " unsigned",
            _ => return Err(unknown()),
        };
        let column = Column::new(name, &format!("{family}{arguments}{unsigned}")).map_err(|_| unknown())?;
        // The parser passes over what lies between members, so they are written afresh.
        let arguments = match column.column_type.members.as_slice() {
            [] if arguments.matches('(').count() == arguments.matches(')').count() => arguments.to_owned(),
            [] => return Err(unknown()),
            members => format!("({})", members.iter().map(|member| quote(member)).collect::<Vec<_>>().join(",")),
        };
        if !is_within_limits(&column.column_type) {
            return Err(unknown());
        }
        Ok(Self { column, sql: format!("{} {family}{arguments}{unsigned}", quote_identifier(name)) })
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// The limits that TiDB's encodings rest on.
fn is_within_limits(ColumnType { kind, length, scale, members, .. }: &ColumnType) -> bool {
    match kind {
        Kind::Decimal => (1..=65).contains(length) && *scale <= 30 && scale <= length,
        Kind::DateTime | Kind::Timestamp | Kind::Time => *scale <= 6,
        Kind::Bit => (1..=64).contains(length),
        Kind::Enum => !members.is_empty(),
        Kind::Set => (1..=64).contains(&members.len()),
        _ => true,
    }
}

/// `value` as `column` stores it.
pub(super) fn datum(column: &Column, value: &Value) -> Result<Datum> {
    let refused = |why: String| Error::invalid(format_args!("column {:?}: {why}", column.name));
    let Some(bytes) = &value.0 else {
        return column.nullable.then_some(Datum::Null).ok_or_else(|| refused("it cannot be NULL".into()));
    };
    let position = |name: &[u8]| {
        let found = column.column_type.members.iter().position(|member| member.as_bytes() == name);
        found.ok_or_else(|| refused(format!("{:?} is not one of its members", String::from_utf8_lossy(name))))
    };
    match column.column_type.kind {
        Kind::Enum => Ok(Datum::Uint(position(bytes)? as u64 + 1)),
        Kind::Set => {
            let mut names = bytes.split(|byte| *byte == b',').filter(|name| !name.is_empty());
            names.try_fold(0, |bits, name| Ok(bits | 1 << position(name)?)).map(Datum::Uint)
        }
        Kind::Vector => serde_json::from_slice(bytes).map(Datum::Vector).map_err(|error| refused(error.to_string())),
        _ => column.column_type.value(bytes).map_err(|error| refused(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_declares_the_column_that_was_understood_and_nothing_else() {
        for (typed, sql) in [
            (" BIGINT  Unsigned ", "bigint unsigned"),
            ("Decimal (8, 2)", "decimal(8, 2)"),
            (r"enum('it''s', 'A\\')", r"enum('it''s','A\\')"),
            ("set('a'); DROP TABLE t; -- ('b')", "set('a','b')"),
        ] {
            assert_eq!(Declared::new("a`b", typed).unwrap().sql, format!("`a``b` {sql}"));
        }
        let numbers =
            ["int((3)", "int 3)", "int(3); DROP TABLE t", "decimal(300,2)", "decimal(2,3)", "time(7)", "bit(65)"];
        for typed in numbers.into_iter().chain(["", "point", "int not null", "enum", "set(1)"]) {
            assert!(Declared::new("c", typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn values_are_read_as_mysql_prints_them() {
        let read = |of, value: Value| datum(&Declared::new("c", of).unwrap().column, &value).ok();
        assert_eq!(read("enum('a','b')", "b".into()), Some(Datum::Uint(2)));
        assert_eq!(read("enum('a','b')", "c".into()), None);
        assert_eq!(read("set('a','b','c')", "c,a".into()), Some(Datum::Uint(5)));
        assert_eq!(read("set('a')", "".into()), Some(Datum::Uint(0)));
        assert_eq!(read("vector(2)", "[1,0.5]".into()), Some(Datum::Vector(vec![1.0, 0.5])));
        assert_eq!(read("tinyint(1)", true.into()), Some(Datum::Int(1)));
        assert_eq!(read("bigint unsigned", u64::MAX.into()), Some(Datum::Uint(u64::MAX)));
        assert_eq!(read("bigint unsigned", (-1).into()), None);
        assert_eq!(read("text", None::<&str>.into()), Some(Datum::Null));
    }
}
