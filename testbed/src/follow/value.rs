//! Decodes the values in a row image. The driver's own decoder gets MEDIUMINT, TIME and YEAR wrong.

use std::borrow::Cow;
use std::fmt::Write;

use encoding_rs::{GB18030, WINDOWS_1252};

use super::{Error, Result};
use crate::encode::{Datum, Decimal, Duration, Json, Time, TimeKind};
use crate::tidb::{ColumnType, Kind};

/// MySQL refuses documents that nest deeper.
const MAX_JSON_DEPTH: usize = 100;

/// What is left of an event.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(length).ok_or(Error::Malformed)?;
        self.0 = rest;
        Ok(taken)
    }

    pub(super) fn little(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    fn big(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    fn signed(&mut self, width: usize) -> Result<i64> {
        let unused = 64 - 8 * width;
        Ok(self.little(width)?.cast_signed() << unused >> unused)
    }

    fn sized(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.little(width)?;
        self.take(length as usize)
    }

    fn leb128_sized(&mut self) -> Result<&'a [u8]> {
        let width = 1 + self.0.iter().take(4).take_while(|byte| **byte >= 0x80).count();
        let groups = self.take(width)?.iter().rev();
        self.take(groups.fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)))
    }

    fn at(self, offset: u64) -> Result<Self> {
        self.0.get(offset as usize..).map(Self).ok_or(Error::Malformed)
    }
}

/// Text as TiDB stores it, which is UTF-8 whatever the character set.
pub(super) fn to_utf8<'a>(charset: &str, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let encoding = match charset {
        "binary" | "ascii" | "utf8" | "utf8mb3" | "utf8mb4" => return Ok(bytes.into()),
        "gbk" | "gb18030" => GB18030,
        "latin1" => WINDOWS_1252,
        _ => {
            return Err(Error::untranslatable(format_args!("TiDB has no character set {charset}")));
        }
    };
    Ok(encoding.decode_without_bom_handling(bytes).0.into_owned().into_bytes().into())
}

/// The bytes that a value's length takes, or those of an ENUM or SET itself, from the table map's metadata.
pub(super) fn width(kind: Kind, metadata: &[u8]) -> usize {
    match (kind, metadata) {
        (Kind::Varchar, [_, high]) => 1 + usize::from(*high > 0),
        // The length's two high bits are folded, inverted, into the type byte.
        (Kind::Char, [type_byte, _]) => 1 + usize::from(type_byte & 0x30 != 0x30),
        (_, [.., width]) => usize::from(*width),
        (_, []) => 0,
    }
}

/// Reads a value that is not NULL.
pub(super) fn read(reader: &mut Reader<'_>, of: &ColumnType, width: usize) -> Result<Datum> {
    let digits = of.scale.max(0) as u8;
    let fraction_bytes = usize::from(digits).div_ceil(2).min(3);
    let to_micros = 100_u64.pow(3 - fraction_bytes as u32);
    if let Some(bytes) = of.kind.integer_bytes() {
        return if of.unsigned { reader.little(bytes).map(Datum::Uint) } else { reader.signed(bytes).map(Datum::Int) };
    }
    Ok(match of.kind {
        Kind::Year => Datum::Int(match reader.little(1)? {
            0 => 0,
            year => 1900 + year.cast_signed(),
        }),
        Kind::Float => Datum::Float(f32::from_bits(reader.little(4)? as u32).into()),
        Kind::Double => Datum::Float(f64::from_bits(reader.little(8)?)),
        Kind::Decimal => {
            let precision = of.length as u8;
            Datum::Decimal(Decimal::new(&decimal(reader, precision, digits)?, precision, digits)?)
        }
        Kind::Bit => Datum::Uint(reader.big((of.length as usize).div_ceil(8))?),
        Kind::Enum | Kind::Set => Datum::Uint(reader.little(width)?),
        Kind::Date => {
            let date = reader.little(3)? as u32;
            let fields = [date >> 9, date >> 5 & 15, date & 31, 0, 0, 0, 0];
            Datum::Time(Time::from_fields(TimeKind::Date, fields, 0))
        }
        Kind::DateTime => {
            let whole = reader.big(5)? & !(1 << 39);
            let packed = whole << 24 | (reader.big(fraction_bytes)? * to_micros);
            Datum::Time(Time::from_packed(TimeKind::DateTime, packed, digits))
        }
        Kind::Timestamp => {
            let (seconds, micros) = (reader.big(4)?, reader.big(fraction_bytes)? * to_micros);
            Datum::Time(timestamp(seconds, micros as u32, digits)?)
        }
        Kind::Time => {
            let shift = 8 * fraction_bytes;
            let signed = reader.big(3 + fraction_bytes)?.cast_signed() - (0x80_0000 << shift);
            let magnitude = signed.unsigned_abs();
            let micros = (magnitude & ((1 << shift) - 1)) * to_micros;
            Datum::Duration(duration(signed < 0, magnitude >> shift, micros, digits))
        }
        Kind::Json => Datum::Json(match reader.sized(width)? {
            // What a NOT NULL column holds when it was given nothing.
            [] => Json::Null,
            [type_byte, body @ ..] => json(*type_byte, Reader(body), 0)?,
        }),
        Kind::Vector => of.value(reader.sized(width)?)?,
        _ => {
            let mut bytes = to_utf8(of.charset(), reader.sized(width)?)?.into_owned();
            if of.kind == Kind::Char && of.collation == "binary" {
                bytes.resize(of.length as usize, 0);
            }
            Datum::Bytes(bytes)
        }
    })
}

fn timestamp(seconds: u64, micros: u32, digits: u8) -> Result<Time> {
    if seconds == 0 {
        return Ok(Time::from_packed(TimeKind::Timestamp, 0, digits));
    }
    let instant = jiff::Timestamp::from_second(seconds.cast_signed()).or(Err(Error::Malformed))?;
    let utc = jiff::tz::Offset::UTC.to_datetime(instant);
    let [month, day, hour, minute, second] =
        [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(|field| field as u32);
    let fields = [utc.year() as u32, month, day, hour, minute, second, micros];
    Ok(Time::from_fields(TimeKind::Timestamp, fields, digits))
}

/// `clock` holds hours, then six bits each of minutes and seconds.
fn duration(is_negative: bool, clock: u64, micros: u64, fraction_digits: u8) -> Duration {
    let seconds = (clock >> 12 & 0x3ff) * 3600 + (clock >> 6 & 63) * 60 + (clock & 63);
    let nanos = ((seconds * 1_000_000 + micros) * 1000).cast_signed();
    Duration { nanos: if is_negative { -nanos } else { nanos }, fraction_digits }
}

fn decimal(reader: &mut Reader<'_>, precision: u8, scale: u8) -> Result<String> {
    let whole = usize::from(precision.checked_sub(scale).ok_or(Error::Malformed)?);
    let scale = usize::from(scale);
    let nines = |digits: usize| std::iter::repeat_n(9, digits / 9);
    let groups = [whole % 9].into_iter().chain(nines(whole)).chain(nines(scale)).chain([scale % 9]);
    let is_negative = reader.0.first().is_some_and(|byte| *byte < 0x80);
    let mut text = String::new();
    for digits in groups.filter(|digits| *digits > 0) {
        let bits = 8 * digits.div_ceil(2).min(4);
        let sign_bit = if text.is_empty() { 1 << (bits - 1) } else { 0 };
        let inversion = if is_negative { (1 << bits) - 1 } else { 0 };
        let group = reader.big(bits / 8)? ^ sign_bit ^ inversion;
        write!(text, "{group:0digits$}").or(Err(Error::Malformed))?;
    }
    text.insert(whole, '.');
    Ok(if is_negative { format!("-{text}") } else { text })
}

fn json(type_byte: u8, mut body: Reader<'_>, depth: usize) -> Result<Json> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(match type_byte {
        0..=3 if depth < MAX_JSON_DEPTH => {
            let (container, width) = (body, if type_byte & 1 == 0 { 2 } else { 4 });
            let (count, _size) = (body.little(width)?, body.little(width)?);
            let is_object = type_byte < 2;
            let mut keys = Vec::new();
            for _ in 0..if is_object { count } else { 0 } {
                let (offset, length) = (body.little(width)?, body.little(2)?);
                keys.push(text(container.at(offset)?.take(length as usize)?));
            }
            let mut values = Vec::new();
            for _ in 0..count {
                let (type_byte, mut entry) = (body.little(1)? as u8, Reader(body.take(width)?));
                let is_inline = matches!((type_byte, width), (4..=6, _) | (7 | 8, 4));
                let value = if is_inline { entry } else { container.at(entry.little(width)?)? };
                values.push(json(type_byte, value, depth + 1)?);
            }
            if is_object { Json::Object(keys.into_iter().zip(values).collect()) } else { Json::Array(values) }
        }
        4 => match body.little(1)? {
            0 => Json::Null,
            literal => Json::Bool(literal == 1),
        },
        5 | 7 | 9 => Json::Int(body.signed(1 << ((type_byte - 3) / 2))?),
        6 | 8 | 10 => Json::Uint(body.little(1 << ((type_byte - 4) / 2))?),
        11 => Json::Double(f64::from_bits(body.little(8)?)),
        12 => Json::String(text(body.leb128_sized()?)),
        15 => opaque(body.little(1)? as u8, Reader(body.leb128_sized()?))?,
        _ => return Err(Error::Malformed),
    })
}

/// MySQL wraps every SQL type that JSON lacks. TiDB has types for times, and turns a decimal into a double.
fn opaque(column_type: u8, mut body: Reader<'_>) -> Result<Json> {
    let mut time = |kind| body.little(8).map(|packed| Json::Time(Time::from_packed(kind, packed, 6)));
    Ok(match column_type {
        7 => time(TimeKind::Timestamp)?,
        10 => time(TimeKind::Date)?,
        12 => time(TimeKind::DateTime)?,
        11 => {
            let packed = body.signed(8)?;
            let magnitude = packed.unsigned_abs();
            Json::Duration(duration(packed < 0, magnitude >> 24, magnitude & 0xff_ffff, 6))
        }
        246 => {
            let (precision, scale) = (body.little(1)? as u8, body.little(1)? as u8);
            Json::Double(decimal(&mut body, precision, scale)?.parse().or(Err(Error::Malformed))?)
        }
        _ => Json::Opaque(column_type, body.0.to_vec()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn image_holds_the_value_that_mysql_prints() {
        for (of, width, image, text) in [
            ("mediumint", 0, "ffffff", "-1"),
            ("mediumint unsigned", 0, "ffffff", "16777215"),
            ("year", 0, "00", "0000"),
            ("time(2)", 0, "7ffffece", "-00:00:01.50"),
            ("time", 0, "b46efb", "838:59:59"),
            ("timestamp(3)", 0, "000000010064", "1970-01-01 00:00:01.010"),
            ("decimal(14,4)", 0, "7ef204c72dfb2d", "-1234567890.1234"),
            ("binary(3)", 1, "0161", "a\0\0"),
            ("json", 1, "0d0001000c000b00010005ffff61", r#"{"a": -1}"#),
        ] {
            let (of, image) = (ColumnType::parse(of).unwrap(), hex::decode(image).unwrap());
            let mut reader = Reader(&image);
            assert_eq!(read(&mut reader, &of, width).unwrap(), of.value(text.as_bytes()).unwrap());
            assert!(reader.0.is_empty(), "{text}");
            assert!(read(&mut Reader(&image[..image.len() - 1]), &of, width).is_err(), "{text}");
        }
    }

    #[test]
    fn text_is_stored_as_utf8() {
        assert_eq!(to_utf8("gbk", b"\xd6\xd0").unwrap(), "中".as_bytes());
        assert_eq!(to_utf8("latin1", b"\x80\xe9").unwrap(), "€é".as_bytes());
        assert!(to_utf8("utf16", b"\0a").is_err());
    }
}
