//! One column of the table that users see.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::ColumnInfo;
use crate::value::OwnedValue;

/// A column's SQL type. Text and binary strings share a type; [`Column::is_binary`] tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColumnType {
    /// TINYINT and BOOL.
    TinyInt,
    /// SMALLINT.
    SmallInt,
    /// MEDIUMINT.
    MediumInt,
    /// INT.
    Int,
    /// BIGINT.
    BigInt,
    /// YEAR.
    Year,
    /// FLOAT.
    Float,
    /// DOUBLE.
    Double,
    /// DECIMAL.
    Decimal,
    /// DATE.
    Date,
    /// DATETIME.
    DateTime,
    /// TIMESTAMP.
    Timestamp,
    /// TIME.
    Time,
    /// CHAR and BINARY.
    Char,
    /// VARCHAR and VARBINARY.
    VarChar,
    /// TINYBLOB and TINYTEXT.
    TinyBlob,
    /// BLOB and TEXT.
    Blob,
    /// MEDIUMBLOB and MEDIUMTEXT.
    MediumBlob,
    /// LONGBLOB and LONGTEXT.
    LongBlob,
    /// ENUM.
    Enum,
    /// SET.
    Set,
    /// BIT.
    Bit,
    /// JSON.
    Json,
    /// VECTOR.
    Vector,
    /// A type of which only NULL can be decoded.
    Unknown,
}

impl ColumnType {
    /// The type with this MySQL type code.
    fn from_code(code: u8) -> Self {
        match code {
            1 => Self::TinyInt,
            2 => Self::SmallInt,
            3 => Self::Int,
            4 => Self::Float,
            5 => Self::Double,
            7 => Self::Timestamp,
            8 => Self::BigInt,
            9 => Self::MediumInt,
            10 | 14 => Self::Date,
            11 => Self::Time,
            12 => Self::DateTime,
            13 => Self::Year,
            15 | 253 => Self::VarChar,
            16 => Self::Bit,
            225 => Self::Vector,
            245 => Self::Json,
            246 => Self::Decimal,
            247 => Self::Enum,
            248 => Self::Set,
            249 => Self::TinyBlob,
            250 => Self::MediumBlob,
            251 => Self::LongBlob,
            252 => Self::Blob,
            254 => Self::Char,
            _ => Self::Unknown,
        }
    }
}

/// All that a decoder needs to know of a column's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    Int,
    UInt,
    Float,
    Double,
    Decimal { scale: Option<u8> },
    Text,
    Binary,
    Date,
    DateTime,
    Timestamp,
    Time,
    Enum,
    Set,
    Bit,
    Json,
    Vector,
    Unknown,
}

/// What a column holds in a stored row that lacks it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fill {
    Value(OwnedValue),
    /// TiDB reads the clock whenever it reads such a row.
    Clock,
    /// Fails the rows that need it, rather than every table's schema.
    Unreadable,
}

/// A public column that is not hidden.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    id: i64,
    name: Box<str>,
    code: u8,
    flags: u32,
    length: Option<u32>,
    scale: Option<u8>,
    charset: Box<str>,
    collation: Box<str>,
    elements: Box<[Box<str>]>,
    default: Option<Box<[u8]>>,
    default_is_expression: bool,
    expression: Box<str>,
    is_virtual: bool,
    comment: Box<str>,
    fill: Fill,
}

impl Column {
    /// The bit of [`Column::flags`] for NOT NULL.
    pub const NOT_NULL: u32 = 0x1;
    /// The bit for a column of the primary key.
    pub const PRIMARY_KEY: u32 = 0x2;
    /// The bit for the only column of a unique index.
    pub const UNIQUE_KEY: u32 = 0x4;
    /// The bit for the first column of any other index.
    pub const MULTIPLE_KEY: u32 = 0x8;
    /// The bit for UNSIGNED.
    pub const UNSIGNED: u32 = 0x20;
    /// The bit for ZEROFILL.
    pub const ZEROFILL: u32 = 0x40;
    /// MySQL's binary flag. Text in a binary collation may have it too.
    pub const BINARY: u32 = 0x80;
    /// The bit for AUTO_INCREMENT.
    pub const AUTO_INCREMENT: u32 = 0x200;
    /// The bit for ON UPDATE CURRENT_TIMESTAMP.
    pub const ON_UPDATE_NOW: u32 = 0x2000;

    /// The column that `info` describes.
    #[doc(hidden)]
    pub fn new(info: &ColumnInfo) -> Self {
        let field = &info.field_type;
        let mut column = Self {
            id: info.id,
            name: info.name.as_str().into(),
            code: field.tp,
            flags: field.flag as u32,
            length: field.flen.try_into().ok(),
            scale: field.decimal.try_into().ok(),
            charset: field.charset.as_str().into(),
            collation: field.collate.as_str().into(),
            elements: field.elems.iter().map(|element| element.as_str().into()).collect(),
            default: default_bytes(&info.default, info.default_bit.as_deref()),
            default_is_expression: info.default_is_expr,
            expression: info.generated_expr_string.as_str().into(),
            is_virtual: info.is_virtual(),
            comment: info.comment.as_str().into(),
            fill: Fill::Unreadable,
        };
        let origin = default_bytes(&info.origin_default, info.origin_default_bit.as_deref());
        column.fill = column.fill_from(origin.as_deref());
        column
    }

    fn fill_from(&self, origin_default: Option<&[u8]>) -> Fill {
        let is_temporal = matches!(self.storage(), Storage::Date | Storage::DateTime | Storage::Timestamp);
        let value = match origin_default {
            _ if self.is_virtual => Some(OwnedValue::null()),
            Some(text) if is_temporal && text.to_ascii_uppercase().starts_with(b"CURRENT_") => {
                return Fill::Clock;
            }
            Some(text) => OwnedValue::from_default(self, text),
            None if self.is_nullable() => Some(OwnedValue::null()),
            None => OwnedValue::zero(self),
        };
        value.map_or(Fill::Unreadable, Fill::Value)
    }

    /// The id by which stored rows refer to it.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its SQL type.
    pub fn column_type(&self) -> ColumnType {
        ColumnType::from_code(self.code)
    }

    /// The name of its type in lower case, with no length and no attribute: `int`, `varbinary`, `mediumtext`.
    pub fn type_name(&self) -> &'static str {
        use ColumnType as Type;
        let text_or = |text, binary| if self.is_binary() { binary } else { text };
        match self.column_type() {
            Type::TinyInt => "tinyint",
            Type::SmallInt => "smallint",
            Type::MediumInt => "mediumint",
            Type::Int => "int",
            Type::BigInt => "bigint",
            Type::Year => "year",
            Type::Float => "float",
            Type::Double => "double",
            Type::Decimal => "decimal",
            Type::Date => "date",
            Type::DateTime => "datetime",
            Type::Timestamp => "timestamp",
            Type::Time => "time",
            Type::Char => text_or("char", "binary"),
            Type::VarChar => text_or("varchar", "varbinary"),
            Type::TinyBlob => text_or("tinytext", "tinyblob"),
            Type::Blob => text_or("text", "blob"),
            Type::MediumBlob => text_or("mediumtext", "mediumblob"),
            Type::LongBlob => text_or("longtext", "longblob"),
            Type::Enum => "enum",
            Type::Set => "set",
            Type::Bit => "bit",
            Type::Json => "json",
            Type::Vector => "vector",
            Type::Unknown => "unspecified",
        }
    }

    /// MySQL's code for its type.
    pub fn type_code(&self) -> u8 {
        self.code
    }

    /// MySQL's column flags; see the constants of this type.
    pub fn flags(&self) -> u32 {
        self.flags
    }

    /// Whether it can hold NULL.
    pub fn is_nullable(&self) -> bool {
        self.flags & Self::NOT_NULL == 0
    }

    /// Whether it is marked UNSIGNED. TiDB also marks YEAR and BIT.
    pub fn is_unsigned(&self) -> bool {
        self.flags & Self::UNSIGNED != 0
    }

    /// Whether its character set is `binary`, as that of numbers and times also is.
    pub fn is_binary(&self) -> bool {
        &*self.charset == "binary"
    }

    /// The declared length, display width, precision or dimension.
    pub fn length(&self) -> Option<u32> {
        self.length
    }

    /// The declared number of fraction digits.
    pub fn scale(&self) -> Option<u8> {
        self.scale
    }

    /// Its character set. TiDB stores GBK and GB18030 text as UTF-8, and latin1 as it was given.
    pub fn charset(&self) -> &str {
        &self.charset
    }

    /// Its collation.
    pub fn collation(&self) -> &str {
        &self.collation
    }

    /// The members of an ENUM or a SET.
    pub fn elements(&self) -> &[Box<str>] {
        &self.elements
    }

    /// The text of the default for new rows; for BIT, its big-endian bytes.
    pub fn default(&self) -> Option<&[u8]> {
        self.default.as_deref()
    }

    /// [`Column::default`] as a value of its type, if it is a constant.
    pub fn default_value(&self) -> Option<OwnedValue> {
        OwnedValue::from_default(self, self.default()?)
    }

    /// What it holds in the rows that are older than it, if that is a constant.
    pub fn origin_default(&self) -> Option<crate::value::Value<'_>> {
        match &self.fill {
            Fill::Value(value) => Some(value.as_value()),
            Fill::Clock | Fill::Unreadable => None,
        }
    }

    /// Whether [`Column::default`] is an expression.
    pub fn default_is_expression(&self) -> bool {
        self.default_is_expression
    }

    /// Whether it is a generated column, stored or virtual. A database refuses writes to one.
    pub fn is_generated(&self) -> bool {
        !self.expression.is_empty()
    }

    /// The expression of a generated column.
    pub fn expression(&self) -> Option<&str> {
        self.is_generated().then_some(&self.expression)
    }

    /// Whether it is a generated column that rows do not store. It reads as NULL.
    pub fn is_virtual(&self) -> bool {
        self.is_virtual
    }

    /// The user's comment.
    pub fn comment(&self) -> &str {
        &self.comment
    }

    pub(crate) fn fill(&self) -> &Fill {
        &self.fill
    }

    pub(crate) fn storage(&self) -> Storage {
        use ColumnType as Type;
        match self.column_type() {
            Type::TinyInt | Type::SmallInt | Type::MediumInt | Type::Int | Type::BigInt => {
                if self.is_unsigned() {
                    Storage::UInt
                } else {
                    Storage::Int
                }
            }
            Type::Year => Storage::Int,
            Type::Float => Storage::Float,
            Type::Double => Storage::Double,
            Type::Decimal => Storage::Decimal { scale: self.scale },
            Type::Date => Storage::Date,
            Type::DateTime => Storage::DateTime,
            Type::Timestamp => Storage::Timestamp,
            Type::Time => Storage::Time,
            Type::Char | Type::VarChar | Type::TinyBlob | Type::Blob | Type::MediumBlob | Type::LongBlob => {
                if self.is_binary() { Storage::Binary } else { Storage::Text }
            }
            Type::Enum => Storage::Enum,
            Type::Set => Storage::Set,
            Type::Bit => Storage::Bit,
            Type::Json => Storage::Json,
            Type::Vector => Storage::Vector,
            Type::Unknown => Storage::Unknown,
        }
    }
}

/// JSON damages the bytes of a BIT default, so TiDB keeps a second copy in base64.
fn default_bytes(default: &serde_json::Value, bits: Option<&str>) -> Option<Box<[u8]>> {
    if let Some(bytes) = bits.and_then(|bits| BASE64_STANDARD.decode(bits).ok()) {
        return Some(bytes.into());
    }
    match default {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some(text.as_bytes().into()),
        number => Some(number.to_string().into_bytes().into()),
    }
}
