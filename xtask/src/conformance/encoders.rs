//! Has the testbed's encoders write a line's expected values, and compares the result with the line's input.

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;
use tiderace_common::TableId;
use tiderace_common::codec::RowFormat;
use tiderace_common::schema::Column;
use tiderace_common::value::{OwnedValue, Value};
use tiderace_testbed::unstable::encode::{self, Datum, Handle, TimeKind};

use super::Encoded;

/// A value as a line spells it. `decoded` only supplies its type and a decimal's stored precision.
pub(super) struct Cell<'a> {
    pub(super) column: &'a Column,
    pub(super) spelled: &'a Json,
    pub(super) decoded: Value<'a>,
}

pub(super) fn cells<'a>(columns: &'a [Column], values: &[Value<'a>], spelled: &'a Json) -> Vec<Cell<'a>> {
    let cell = |(nth, (column, &decoded))| Cell { column, spelled: &spelled[nth], decoded };
    columns.iter().zip(values).enumerate().map(cell).collect()
}

impl Cell<'_> {
    /// The text of a document does not say whether `3` is a double, or a string is a date.
    fn is_determined(&self) -> bool {
        let (Value::Json(_), Some(text)) = (self.decoded, self.spelled.as_str()) else {
            return true;
        };
        OwnedValue::parse(self.column, text).is_some_and(|plain| plain.as_value() == self.decoded)
    }

    fn datum(&self) -> Result<Datum> {
        let text = self.spelled.as_str().unwrap_or_default();
        let digits = self.column.scale().unwrap_or(if text.contains('.') { 6 } else { 0 });
        let time = |kind| encode::Time::parse(kind, text, digits).map(Datum::Time);
        let place = |name: &str| self.column.elements().iter().position(|member| **member == *name);
        Ok(match self.decoded {
            Value::Null => Datum::Null,
            Value::Int(_) => Datum::Int(text.parse()?),
            Value::UInt(_) | Value::Bit(_) => Datum::Uint(text.parse()?),
            Value::Float(_) => Datum::Float(text.parse::<f32>()?.into()),
            Value::Double(_) => Datum::Float(text.parse()?),
            Value::Decimal(stored) => Datum::Decimal(encode::Decimal::new(text, stored.precision(), stored.scale())?),
            Value::Text(_) => Datum::Bytes(text.into()),
            Value::Binary(_) => Datum::Bytes(hex::decode(text.trim_start_matches("0x"))?),
            Value::Date(_) => time(TimeKind::Date)?,
            Value::DateTime(_) => time(TimeKind::DateTime)?,
            Value::Timestamp(_) => time(TimeKind::Timestamp)?,
            Value::Time(_) => Datum::Duration(encode::Duration::parse(text, digits)?),
            Value::Enum(_) => Datum::Uint(place(text).map_or(0, |index| index as u64 + 1)),
            Value::Set(_) => Datum::Uint(text.split(',').filter_map(place).map(|bit| 1 << bit).sum()),
            Value::Json(_) => Datum::Json(document(text.parse()?)),
            Value::Vector(_) => Datum::Vector(serde_json::from_str(text)?),
            other => anyhow::bail!("the testbed cannot encode {other:?}"),
        })
    }
}

fn document(json: Json) -> encode::Json {
    match json {
        Json::Null => encode::Json::Null,
        Json::Bool(truth) => encode::Json::Bool(truth),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => encode::Json::Int(signed),
            (None, Some(unsigned)) => encode::Json::Uint(unsigned),
            (None, None) => encode::Json::Double(number.as_f64().unwrap_or_default()),
        },
        Json::String(text) => encode::Json::String(text),
        Json::Array(items) => encode::Json::Array(items.into_iter().map(document).collect()),
        Json::Object(members) => {
            encode::Json::Object(members.into_iter().map(|(key, it)| (key, document(it))).collect())
        }
    }
}

/// Calls `compare` with each cell's column id and datum, if all are determined.
fn with_datums(cells: &[Cell<'_>], compare: impl FnOnce(&[(i64, &Datum)]) -> Result<()>) -> Encoded {
    cells.iter().all(Cell::is_determined).then(|| {
        let datums = cells.iter().map(Cell::datum).collect::<Result<Vec<_>>>()?;
        compare(&cells.iter().map(|cell| cell.column.id()).zip(&datums).collect::<Vec<_>>())
    })
}

fn same(written: &[u8], input: &[u8]) -> Result<()> {
    ensure!(written == input, "wrote {}, not {}", hex::encode(written), hex::encode(input));
    Ok(())
}

/// `cells` are the stored columns, in stored order.
pub(super) fn row(format: RowFormat, cells: &[Cell<'_>], input: &[u8]) -> Encoded {
    let format = match format {
        RowFormat::V1 => encode::RowFormat::V1,
        RowFormat::V2 => encode::RowFormat::V2,
    };
    with_datums(cells, |columns| same(&encode::row_value(format, columns, None), input))
}

/// A line does not say which of its two forms a datum has, so either will do.
pub(super) fn datums(cells: &[Cell<'_>], mut input: &[u8]) -> Encoded {
    with_datums(cells, |columns| {
        for (_, datum) in columns {
            let (mut comparable, mut compact) = (Vec::new(), Vec::new());
            datum.write_comparable(&mut comparable);
            datum.write_compact(&mut compact);
            let rest = input.strip_prefix(&*comparable).or(input.strip_prefix(&*compact));
            input = rest.with_context(|| format!("{datum:?} is not written as {}", hex::encode(input)))?;
        }
        same(&[], input)
    })
}

pub(super) fn checksum(cells: &[Cell<'_>], expected: u32) -> Encoded {
    with_datums(cells, |columns| same(&encode::column_checksum(columns).to_be_bytes(), &expected.to_be_bytes()))
}

/// `common_handle` is empty for any other key.
pub(super) fn key(expected: &Json, common_handle: &[Cell<'_>], raw: &[u8]) -> Encoded {
    // A line does not name the keyspace.
    let raw = Some(raw).filter(|raw| !raw.starts_with(b"x"))?;
    let table = || expected["table_id"].as_i64().map(TableId);
    let text = |field: &str| expected[field].as_str();
    let written = match text("kind")? {
        "record" if !common_handle.is_empty() => {
            let table = table()?;
            return with_datums(common_handle, |columns| {
                let datums: Vec<_> = columns.iter().map(|&(_, datum)| datum.clone()).collect();
                same(&encode::record_key(table, &Handle::common(&datums)), raw)
            });
        }
        "record" => {
            let handle = text("handle")?.parse::<i128>().ok()?;
            encode::record_key(table()?, &Handle::int(handle as i64))
        }
        "index" => {
            let prefix = encode::index_key(table()?, expected["index_id"].as_i64()?, &[], None);
            return Some(same(&prefix, raw.get(..prefix.len()).unwrap_or(raw)));
        }
        "table_prefix" => encode::table_prefix(table()?),
        "meta_string" => encode::meta_string_key(text("name")?),
        "meta_hash" => encode::meta_hash_key(text("name")?, text("field")?),
        _ => return None,
    };
    Some(same(&written, raw))
}
