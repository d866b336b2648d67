//! Single values and primitives.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value as Json, json};
use tiderace_common::Ts;
use tiderace_common::codec::{column_checksum, decode_comparable, decode_datums, encode_comparable};
use tiderace_common::rows::RowBatch;
use tiderace_common::value::OwnedValue;

use super::expect::{self, bytes, list, text};
use super::{Encoded, encoders, rows};

pub(super) fn check(line: &Json) -> Result<Encoded> {
    let binary = json!({"id": 1, "tp": 15, "charset": "binary"});
    let of_type = |code: u8| json!({"id": 1, "tp": code});
    // A primitive is the body of a datum, so it is read with that datum's flag in front.
    let (prefix, column) = match text(line, "type")? {
        "tso" => return tso(line).map(|()| None),
        "column_checksum" => return checksum(line),
        "datums" => {
            return datums(list(line, "columns")?, &bytes(line, "input")?, &line["expected"]);
        }
        "comparable_bytes" => {
            let input = bytes(line, "input")?;
            ensure!(encode_comparable(&decode_comparable(&input)?) == input, "encoded differently");
            (vec![1], binary)
        }
        "compact_bytes" => (vec![2], binary),
        "comparable_int" => (vec![3], of_type(8)),
        "comparable_float" => (vec![5], of_type(5)),
        "decimal" => (vec![6], of_type(246)),
        "decimal_body" => (serde_json::from_value(json!([6, line["precision"], line["scale"]]))?, of_type(246)),
        "json" => (vec![10], of_type(245)),
        "vector" => (vec![20], of_type(225)),
        other => bail!("`{other}` is no known type of value"),
    };
    datums(&[column], &[prefix, bytes(line, "input")?].concat(), &json!([line["expected"]]))
}

fn datums(columns: &[Json], input: &[u8], expected: &Json) -> Result<Encoded> {
    let schema = rows::table(columns, &Json::Null)?;
    let decoded = decode_datums(schema.columns(), input)?;
    let values: Vec<_> = decoded.iter().map(OwnedValue::as_value).collect();
    expect::values(schema.columns(), &values, expected)?;
    Ok(encoders::datums(&encoders::cells(schema.columns(), &values, expected), input))
}

fn tso(line: &Json) -> Result<()> {
    let ts = Ts(text(line, "input")?.parse()?);
    let expected = &line["expected"];
    let offset = expected["utc_offset"].as_str().unwrap_or("+00:00");
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(offset)?;
    let time = zone.to_datetime(Timestamp::from_millisecond(ts.physical_ms().try_into()?)?);
    let time = time.strftime("%Y-%m-%d %H:%M:%S%.3f").to_string();
    let observed = json!({
        "physical_ms": ts.physical_ms(), "logical": ts.logical(), "time": time, "utc_offset": offset,
    });
    expect::contains(&observed, expected)
}

fn checksum(line: &Json) -> Result<Encoded> {
    let schema = rows::table(list(line, "columns")?, &Json::Null)?;
    let mut parsed = Vec::new();
    for (column, spelled) in schema.columns().iter().zip(list(line, "input")?) {
        let value = match spelled.as_str() {
            None => Some(OwnedValue::null()),
            Some(text) => match text.strip_prefix("0x").filter(|_| column.is_binary()) {
                Some(digits) => OwnedValue::parse(column, hex::decode(digits)?),
                None => OwnedValue::parse(column, text),
            },
        };
        parsed.push(value.with_context(|| format!("cannot read {spelled}"))?);
    }
    let values: Vec<_> = parsed.iter().map(OwnedValue::as_value).collect();
    let mut batch = RowBatch::new(schema.clone(), schema.id());
    batch.push_values(Ts(2), Ts(1), &rows::any_key(), None, Some(&values))?;
    let row = batch.last().and_then(|change| change.after()).context("the batch has no row")?;
    let checksum = column_checksum(row);
    expect::contains(&json!(checksum.to_string()), &line["expected"])?;
    Ok(encoders::checksum(&encoders::cells(schema.columns(), &values, &line["input"]), checksum))
}
