//! Column types, as TiDB's catalog describes them.

use super::{Error, Result};
use crate::encode::{Datum, Decimal, Duration, InvalidValue, Time, TimeKind};

/// A column type's family. The numbers are TiDB's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// TINYINT.
    TinyInt = 1,
    /// SMALLINT.
    SmallInt = 2,
    /// INT.
    Int = 3,
    /// FLOAT.
    Float = 4,
    /// DOUBLE.
    Double = 5,
    /// TIMESTAMP.
    Timestamp = 7,
    /// BIGINT.
    BigInt = 8,
    /// MEDIUMINT.
    MediumInt = 9,
    /// DATE.
    Date = 10,
    /// TIME.
    Time = 11,
    /// DATETIME.
    DateTime = 12,
    /// YEAR.
    Year = 13,
    /// VARCHAR and VARBINARY.
    Varchar = 15,
    /// BIT.
    Bit = 16,
    /// VECTOR.
    Vector = 225,
    /// JSON.
    Json = 245,
    /// DECIMAL.
    Decimal = 246,
    /// ENUM.
    Enum = 247,
    /// SET.
    Set = 248,
    /// TINYTEXT and TINYBLOB.
    TinyBlob = 249,
    /// MEDIUMTEXT and MEDIUMBLOB.
    MediumBlob = 250,
    /// LONGTEXT and LONGBLOB.
    LongBlob = 251,
    /// TEXT and BLOB.
    Blob = 252,
    /// CHAR and BINARY.
    Char = 254,
}

impl Kind {
    /// The width in bytes, for the integer types.
    pub fn integer_bytes(self) -> Option<usize> {
        match self {
            Self::TinyInt => Some(1),
            Self::SmallInt => Some(2),
            Self::MediumInt => Some(3),
            Self::Int => Some(4),
            Self::BigInt => Some(8),
            _ => None,
        }
    }

    /// Whether values are text or binary data of varying length.
    fn is_varying(self) -> bool {
        use Kind::{Blob, LongBlob, MediumBlob, TinyBlob, Varchar};
        matches!(self, Varchar | TinyBlob | Blob | MediumBlob | LongBlob)
    }
}

/// A column's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnType {
    /// The family.
    pub kind: Kind,
    /// The length, precision or display width; -1 if unspecified.
    pub length: i64,
    /// The digits after the point; -1 if unspecified.
    pub scale: i64,
    /// UNSIGNED.
    pub unsigned: bool,
    /// ZEROFILL.
    pub zerofill: bool,
    /// The collation, which is `binary` for everything but text.
    pub collation: String,
    /// The members of an ENUM or SET.
    pub members: Vec<String>,
}

impl ColumnType {
    /// Reads a type as `information_schema` spells it, such as `decimal(10,2) unsigned`. Text is `utf8mb4_bin`.
    pub fn parse(text: &str) -> Result<Self> {
        let unknown = || Error::Refused(format!("TiDB has no column type {text}"));
        let (name, rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let (arguments, attributes) = rest.rsplit_once(')').unwrap_or(("", rest));
        let arguments = arguments.trim_start_matches('(');
        let unsigned = attributes.contains("unsigned");
        let sign = i64::from(!unsigned);
        let (kind, mut length, mut scale) = match name {
            "tinyint" => (Kind::TinyInt, 3 + sign, 0),
            "smallint" => (Kind::SmallInt, 5 + sign, 0),
            "mediumint" => (Kind::MediumInt, 8 + sign, 0),
            "int" => (Kind::Int, 10 + sign, 0),
            "bigint" => (Kind::BigInt, 20, 0),
            "float" => (Kind::Float, 12, -1),
            "double" => (Kind::Double, 22, -1),
            "decimal" => (Kind::Decimal, 10, 0),
            "date" => (Kind::Date, 10, 0),
            "datetime" => (Kind::DateTime, 19, 0),
            "timestamp" => (Kind::Timestamp, 19, 0),
            "time" => (Kind::Time, 10, 0),
            "year" => (Kind::Year, 4, 0),
            "bit" => (Kind::Bit, 1, 0),
            "char" | "binary" => (Kind::Char, 1, 0),
            "varchar" | "varbinary" => (Kind::Varchar, 1, 0),
            "tinytext" | "tinyblob" => (Kind::TinyBlob, 0xff, 0),
            "text" | "blob" => (Kind::Blob, 0xffff, 0),
            "mediumtext" | "mediumblob" => (Kind::MediumBlob, 0xff_ffff, 0),
            "longtext" | "longblob" => (Kind::LongBlob, 0xffff_ffff, 0),
            "enum" => (Kind::Enum, 0, 0),
            "set" => (Kind::Set, 0, 0),
            "json" => (Kind::Json, 0xffff_ffff, 0),
            "vector" => (Kind::Vector, -1, 0),
            _ => return Err(unknown()),
        };
        let mut members = Vec::new();
        let number = |text: &str| text.trim().parse::<u32>().map(i64::from).map_err(|_| unknown());
        match (kind, arguments.split_once(',')) {
            (Kind::Enum | Kind::Set, _) => {
                members = parse_members(arguments);
                let lengths = members.iter().map(|member| member.len() as i64);
                length = match kind {
                    Kind::Enum => lengths.max().unwrap_or(0),
                    _ => lengths.map(|length| length + 1).sum::<i64>() - 1,
                };
            }
            _ if arguments.is_empty() => {}
            (Kind::DateTime | Kind::Timestamp | Kind::Time, _) => {
                scale = number(arguments)?;
                length += scale + scale.signum();
            }
            (_, Some((first, second))) => (length, scale) = (number(first)?, number(second)?),
            (_, None) => length = number(arguments)?,
        }
        let is_text = name.ends_with("char") || name.ends_with("text") || !members.is_empty();
        Ok(Self {
            kind,
            length,
            scale,
            unsigned,
            zerofill: attributes.contains("zerofill"),
            collation: if is_text { "utf8mb4_bin" } else { "binary" }.to_owned(),
            members,
        })
    }

    /// The character set.
    pub fn charset(&self) -> &str {
        charset_of(&self.collation)
    }

    /// Reads a value as MySQL prints it. ENUM, SET and BIT are given as numbers, and a TIMESTAMP in UTC.
    pub fn value(&self, bytes: &[u8]) -> Result<Datum, InvalidValue> {
        let text = String::from_utf8_lossy(bytes);
        let invalid = || InvalidValue::new("number", &*text);
        let scale = self.scale.max(0) as u8;
        let time = |kind| Time::parse(kind, &text, scale).map(Datum::Time);
        let unsigned = || text.parse().map(Datum::Uint).map_err(|_| invalid());
        let signed = || text.parse().map(Datum::Int).map_err(|_| invalid());
        match self.kind {
            Kind::Year => signed(),
            Kind::Bit | Kind::Enum | Kind::Set => unsigned(),
            kind if kind.integer_bytes().is_some() && self.unsigned => unsigned(),
            kind if kind.integer_bytes().is_some() => signed(),
            Kind::Float => text.parse::<f32>().map(|v| Datum::Float(v.into())).or(Err(invalid())),
            Kind::Double => text.parse().map(Datum::Float).map_err(|_| invalid()),
            Kind::Decimal => Decimal::new(&text, self.length as u8, scale).map(Datum::Decimal),
            Kind::Date => time(TimeKind::Date),
            Kind::DateTime => time(TimeKind::DateTime),
            Kind::Timestamp => time(TimeKind::Timestamp),
            Kind::Time => Duration::parse(&text, scale).map(Datum::Duration),
            Kind::Json => text.parse().map(Datum::Json),
            Kind::Vector => {
                let items = bytes.as_chunks().0.iter();
                Ok(Datum::Vector(items.map(|item| f32::from_le_bytes(*item)).collect()))
            }
            _ => Ok(Datum::Bytes(bytes.to_vec())),
        }
    }

    /// Whether TiDB changes a column from this type to `new` without rewriting its rows.
    pub fn widens_to(&self, new: &Self) -> bool {
        let is_binary = |column_type: &Self| column_type.collation == "binary";
        if self.unsigned != new.unsigned || is_binary(self) != is_binary(new) {
            return false;
        }
        if let (Some(old), Some(new)) = (self.kind.integer_bytes(), new.kind.integer_bytes()) {
            return old <= new;
        }
        if self.kind != new.kind && !(self.kind.is_varying() && new.kind.is_varying()) {
            return false;
        }
        match self.kind {
            Kind::Enum | Kind::Set => new.members.starts_with(&self.members),
            Kind::Char if is_binary(self) => self.length == new.length,
            Kind::Decimal | Kind::Float | Kind::Double => (self.length, self.scale) == (new.length, new.scale),
            _ => self.length <= new.length && self.scale <= new.scale,
        }
    }
}

pub(super) fn charset_of(collation: &str) -> &str {
    collation.split('_').next().unwrap_or(collation)
}

/// Reads `'a','it''s'`.
fn parse_members(list: &str) -> Vec<String> {
    let mut members = Vec::new();
    let mut letters = list.chars().peekable();
    while letters.any(|letter| letter == '\'') {
        let mut member = String::new();
        while let Some(letter) = letters.next() {
            member.push(match letter {
                '\'' if letters.next_if_eq(&'\'').is_none() => break,
                '\\' => match letters.next() {
                    Some('0') => '\0',
                    Some('n') => '\n',
                    Some('r') => '\r',
                    other => other.unwrap_or('\\'),
                },
                letter => letter,
            });
        }
        members.push(member);
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ColumnType {
        ColumnType::parse(text).unwrap()
    }

    #[test]
    fn lengths_default_as_in_tidb() {
        let shape = |text| (parse(text).length, parse(text).scale);
        assert_eq!([shape("int"), shape("int unsigned")], [(11, 0), (10, 0)]);
        assert_eq!([shape("datetime(3)"), shape("float")], [(23, 3), (12, -1)]);
        assert_eq!(shape("decimal(8,4) unsigned zerofill"), (8, 4));
        assert!(ColumnType::parse("geometry").is_err());
    }

    #[test]
    fn members_may_hold_quotes_commas_and_brackets() {
        assert_eq!(parse(r"enum('it''s','a,b)','\\','')").members, ["it's", "a,b)", "\\", ""]);
    }

    #[test]
    fn only_a_change_that_keeps_stored_values_valid_is_a_widening() {
        for (old, new, expected) in [
            ("tinyint", "bigint", true),
            ("int", "int unsigned", false),
            ("varchar(10)", "text", true),
            ("varchar(10)", "char(10)", false),
            ("binary(4)", "binary(8)", false),
            ("decimal(8,2)", "decimal(9,2)", false),
            ("enum('a')", "enum('a','b')", true),
            ("enum('a')", "enum('b','a')", false),
        ] {
            assert_eq!(parse(old).widens_to(&parse(new)), expected, "{old} to {new}");
        }
    }
}
