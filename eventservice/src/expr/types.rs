//! The static types of expressions, which decide how operators treat their operands.

use tiderace_common::schema::{Column, ColumnType};
use tiderace_common::{Error, Result};

use super::collation::{Coercibility, Collated, Collation};
use super::decimal::{MAX_DIGITS, MAX_SCALE};
use super::unsupported;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Null,
    /// An integer, except that in JSON it is `true` or `false`.
    Bool,
    Int {
        unsigned: bool,
    },
    Year,
    Bit,
    Decimal {
        scale: u32,
    },
    Float,
    Double,
    Text(Collated),
    /// An ENUM or a SET.
    Member(Collated),
    /// A hexadecimal or bit literal.
    Hex,
    Date,
    DateTime {
        digits: u8,
    },
    Time {
        digits: u8,
    },
    Json,
}

/// What a type is in arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Numeric {
    Int { unsigned: bool },
    Decimal { scale: u32 },
    Double,
}

/// What a value can be cast to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Int {
        unsigned: bool,
    },
    Decimal {
        precision: u32,
        scale: u32,
    },
    Float,
    Double,
    /// With the most characters.
    Char(Option<u32>, Collation),
    /// With the exact number of bytes.
    Binary(Option<u32>),
    Collate(Collation),
    Date,
    /// With the fraction digits.
    DateTime(u8),
    Time(u8),
    Json,
}

impl Type {
    pub(super) const INT: Self = Self::Int { unsigned: false };
    pub(super) const UNSIGNED: Self = Self::Int { unsigned: true };
    /// Text that a function makes up.
    pub(super) const TEXT: Self = Self::Text(Collated { coercibility: Coercibility::Literal, ..Collated::NUMBER });

    pub(super) fn of(column: &Column) -> Result<Self> {
        use ColumnType as C;
        let digits = column.scale().unwrap_or(0).min(6);
        let collated = || match column.collation() {
            _ if column.is_binary() => Ok(Collated::implicit(Collation::BINARY)),
            "" => Collation::of_charset(column.charset()).map(Collated::implicit),
            name => Collation::named(name).map(Collated::implicit),
        };
        Ok(match column.column_type() {
            C::TinyInt | C::SmallInt | C::MediumInt | C::Int | C::BigInt => {
                Self::Int { unsigned: column.is_unsigned() }
            }
            C::Year => Self::Year,
            C::Bit => Self::Bit,
            C::Decimal => Self::Decimal { scale: u32::from(column.scale().unwrap_or(0)).min(MAX_SCALE) },
            C::Float => Self::Float,
            C::Double => Self::Double,
            C::Char | C::VarChar | C::TinyBlob | C::Blob | C::MediumBlob | C::LongBlob => Self::Text(collated()?),
            C::Enum | C::Set => Self::Member(collated()?),
            C::Date => Self::Date,
            C::DateTime | C::Timestamp => Self::DateTime { digits },
            C::Time => Self::Time { digits },
            C::Json => Self::Json,
            C::Vector => return Err(unsupported("the type VECTOR")),
            _ => return Err(unsupported(format_args!("the type with code {}", column.type_code()))),
        })
    }

    pub(super) fn numeric(self) -> Numeric {
        match self {
            Self::Int { unsigned } => Numeric::Int { unsigned },
            Self::Year | Self::Bit | Self::Hex => Numeric::Int { unsigned: true },
            Self::Bool | Self::Date | Self::DateTime { digits: 0 } | Self::Time { digits: 0 } => {
                Numeric::Int { unsigned: false }
            }
            Self::DateTime { digits } | Self::Time { digits } => Numeric::Decimal { scale: digits.into() },
            Self::Decimal { scale } => Numeric::Decimal { scale },
            Self::Null | Self::Float | Self::Double | Self::Text(_) | Self::Member(_) | Self::Json => Numeric::Double,
        }
    }

    pub(super) fn is_integer(self) -> bool {
        matches!(self, Self::Bool | Self::Int { .. } | Self::Year | Self::Bit)
    }

    pub(super) fn is_exact(self) -> bool {
        self.is_integer() || matches!(self, Self::Decimal { .. })
    }

    pub(super) fn is_number(self) -> bool {
        self.is_exact() || matches!(self, Self::Float | Self::Double)
    }

    pub(super) fn is_string(self) -> bool {
        matches!(self, Self::Text(_) | Self::Member(_) | Self::Hex)
    }

    pub(super) fn is_date(self) -> bool {
        matches!(self, Self::Date | Self::DateTime { .. })
    }

    pub(super) fn is_time(self) -> bool {
        matches!(self, Self::Time { .. })
    }

    /// The fraction digits that it has as a time.
    pub(super) fn digits(self) -> u8 {
        match self.numeric() {
            Numeric::Int { .. } => 0,
            Numeric::Decimal { scale } => scale.min(6) as u8,
            Numeric::Double => 6,
        }
    }

    /// Its collation as a string.
    pub(super) fn collated(self) -> Collated {
        match self {
            Self::Text(collated) | Self::Member(collated) => collated,
            Self::Hex => Collated::literal(Collation::BINARY),
            Self::Bit => Collated::implicit(Collation::BINARY),
            Self::Json => Collated::implicit(Collation::DEFAULT),
            _ => Collated::NUMBER,
        }
    }

    /// The collation of an operation on strings of these types.
    pub(super) fn collate(types: impl IntoIterator<Item = Self>) -> Result<Collated> {
        types.into_iter().map(Self::collated).try_fold(Collated::NUMBER, Collated::merge)
    }

    /// The type of a result that can be a value of any of these.
    pub(super) fn common(types: impl IntoIterator<Item = Self>) -> Result<Self> {
        let types = types.into_iter().filter(|ty| *ty != Self::Null);
        let types: Vec<_> = types.map(|ty| if ty == Self::Bool { Self::INT } else { ty }).collect();
        let all = |test: fn(Self) -> bool| types.iter().copied().all(test);
        let digits = types.iter().map(|ty| ty.digits()).max().unwrap_or(0);
        Ok(match types.first() {
            None => Self::Null,
            Some(first) if !first.is_string() && types.iter().all(|ty| ty == first) => *first,
            _ if all(|ty| ty.is_integer() && ty != Self::INT) => Self::UNSIGNED,
            _ if all(Self::is_exact) => {
                Self::Decimal { scale: types.iter().map(|ty| ty.numeric().scale()).max().unwrap_or(0) }
            }
            _ if all(Self::is_number) => Self::Double,
            _ if all(Self::is_date) => Self::DateTime { digits },
            _ if all(Self::is_time) => Self::Time { digits },
            _ if all(|ty| ty.is_date() || ty.is_time()) => return Err(time_as_date()),
            _ => Self::Text(Self::collate(types)?),
        })
    }
}

pub(super) fn time_as_date() -> Error {
    unsupported("a TIME in the place of a date, which depends on the clock,")
}

impl Numeric {
    pub(super) fn scale(self) -> u32 {
        if let Self::Decimal { scale } = self { scale } else { 0 }
    }
}

impl From<Numeric> for Type {
    fn from(numeric: Numeric) -> Self {
        match numeric {
            Numeric::Int { unsigned } => Self::Int { unsigned },
            Numeric::Decimal { scale } => Self::Decimal { scale: scale.min(MAX_SCALE) },
            Numeric::Double => Self::Double,
        }
    }
}

impl Target {
    /// What a virtual column of this type makes of its expression's value, if a cast can do that.
    pub(super) fn of(column: &Column, ty: Type) -> Option<Self> {
        Some(match ty {
            Type::Decimal { scale } => {
                Self::Decimal { precision: column.length().unwrap_or(10).clamp(1, MAX_DIGITS), scale }
            }
            Type::Float => Self::Float,
            Type::Double => Self::Double,

            Type::DateTime { digits } => Self::DateTime(digits),
            Type::Time { digits } => Self::Time(digits),
            Type::Json => Self::Json,
            _ => return None,
        })
    }
}
