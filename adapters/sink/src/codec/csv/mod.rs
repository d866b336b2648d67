//! TiCDC's CSV records.

#[cfg(test)]
mod tests;

use std::fmt::{Display, LowerExp};
use std::io::Write;
use std::sync::Arc;

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use jiff::tz::TimeZone;
use tiderace_common::rows::{Row, RowChange};
use tiderace_common::schema::{Column, TableSchema};
use tiderace_common::value::Value;
use tiderace_common::{Error, Result, Ts};

use super::json::write_integer;
use crate::{Selection, SinkSettings};

/// A checked `[sink.csv]` table, with the terminator of `[sink]`.
#[derive(Clone, Debug)]
pub struct CsvFormat {
    delimiter: Box<[u8]>,
    quote: Option<u8>,
    null: Box<[u8]>,
    terminator: Box<[u8]>,
    is_hex: bool,
    has_commit_ts: bool,
    has_old_value: bool,
    has_header: bool,
}

/// Writes the records of one table version without allocating.
pub struct CsvEncoder {
    format: CsvFormat,
    zone: TimeZone,
    schema: Arc<TableSchema>,
    positions: Box<[usize]>,
    /// The operation and the names that start the record of an insert, an update and a delete.
    heads: [Vec<u8>; 3],
    scratch: Vec<u8>,
}

/// What ends a record in a file of any protocol.
pub(crate) fn terminator(settings: &SinkSettings) -> Box<[u8]> {
    settings.terminator.as_deref().unwrap_or("\r\n").as_bytes().into()
}

impl CsvFormat {
    /// Checks the keys of `settings` that shape CSV.
    pub fn parse(settings: &SinkSettings) -> Result<Self> {
        let csv = &settings.csv;
        let delimiter = csv.delimiter.as_deref().unwrap_or(",");
        let quote = csv.quote.as_deref().unwrap_or("\"");
        let method = csv.binary_encoding_method.as_deref().unwrap_or("base64");
        let breaks_line = |text: &str| text.contains(['\r', '\n']);
        for (is_wrong, rule) in [
            (quote.len() > 1 || breaks_line(quote), "sink.csv.quote must be empty or one byte other than CR and LF"),
            (
                !(1..=3).contains(&delimiter.len()) || breaks_line(delimiter),
                "sink.csv.delimiter must be 1 to 3 bytes other than CR and LF",
            ),
            (!quote.is_empty() && delimiter.contains(quote), "sink.csv.delimiter must not contain sink.csv.quote"),
            (!["base64", "hex"].contains(&method), "sink.csv.binary-encoding-method must be base64 or hex"),
            (
                settings.delete_only_output_handle_key_columns == Some(true),
                "a CSV record has every column, so sink.delete-only-output-handle-key-columns cannot be set",
            ),
        ] {
            if is_wrong {
                return Err(Error::invalid(format_args!("[CDC:ErrSinkInvalidConfig] {rule}")));
            }
        }
        Ok(Self {
            delimiter: delimiter.as_bytes().into(),
            quote: quote.bytes().next(),
            null: csv.null.as_deref().unwrap_or(r"\N").as_bytes().into(),
            terminator: terminator(settings),
            is_hex: method == "hex",
            has_commit_ts: csv.include_commit_ts == Some(true),
            has_old_value: csv.output_old_value == Some(true),
            has_header: csv.output_field_header == Some(true),
        })
    }

    /// Prepares for the rows of `table`, with TIMESTAMP values shown in `zone`.
    pub fn table(&self, table: &Selection, zone: TimeZone) -> CsvEncoder {
        let schema = table.schema().clone();
        let heads = ["I", "U", "D"].map(|operation| {
            let mut head = Vec::new();
            self.write_string(operation.as_bytes(), &mut head);
            for name in [&schema.name().table, &schema.name().schema] {
                head.extend_from_slice(&self.delimiter);
                self.write_string(name.as_bytes(), &mut head);
            }
            head
        });
        let positions = table.columns().filter(|(_, column)| !column.is_virtual()).map(|(at, _)| at).collect();
        CsvEncoder { format: self.clone(), zone, schema, positions, heads, scratch: Vec::new() }
    }

    /// Appends `text` as one field: in quotes, or else with its special bytes escaped.
    pub fn write_string(&self, text: &[u8], out: &mut Vec<u8>) {
        let Some(quote) = self.quote else { return self.write_escaped(text, out) };
        out.push(quote);
        if text.contains(&quote) {
            text.iter().for_each(|&byte| out.extend_from_slice(&[byte; 2][..1 + usize::from(byte == quote)]));
        } else {
            out.extend_from_slice(text);
        }
        out.push(quote);
    }

    fn write_escaped(&self, mut text: &[u8], out: &mut Vec<u8>) {
        let first = self.delimiter[0];
        while let Some(at) = text.iter().position(|&byte| matches!(byte, b'\\' | b'\r' | b'\n') || byte == first) {
            out.extend_from_slice(&text[..at]);
            if let Some(rest) = text[at..].strip_prefix(&*self.delimiter) {
                self.delimiter.iter().for_each(|&byte| out.extend_from_slice(&[b'\\', byte]));
                text = rest;
                continue;
            }
            match text[at] {
                b'\\' => out.extend_from_slice(br"\\"),
                b'\r' => out.extend_from_slice(br"\r"),
                b'\n' => out.extend_from_slice(br"\n"),
                other => out.push(other),
            }
            text = &text[at + 1..];
        }
        out.extend_from_slice(text);
    }

    fn write_value(
        &self,
        value: Value<'_>,
        column: &Column,
        zone: &TimeZone,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) {
        scratch.clear();
        match value {
            Value::Null => return out.extend_from_slice(&self.null),
            Value::Int(number) => return write_integer(number, out),
            Value::UInt(number) | Value::Bit(number) => return write_integer(number, out),
            Value::Float(number) => return write_float(number, scratch, out),
            Value::Double(number) => return write_float(number, scratch, out),
            Value::Text(text) => return self.write_string(text, out),
            // Neither can fail: the buffer has the size, or grows.
            Value::Binary(bytes) if self.is_hex => {
                scratch.resize(2 * bytes.len(), 0);
                _ = hex::encode_to_slice(bytes, scratch);
            }
            Value::Binary(bytes) => _ = EncoderWriter::new(&mut *scratch, &BASE64_STANDARD).write_all(bytes),
            other => other.write_text(column, zone, scratch),
        }
        self.write_string(scratch, out);
    }
}

impl CsvEncoder {
    /// Appends the line that starts a file, if the format has one.
    pub fn header(&self, out: &mut Vec<u8>) {
        let format = &self.format;
        if !format.has_header {
            return;
        }
        let meta = [
            (true, "ticdc-meta$table"),
            (true, "ticdc-meta$schema"),
            (format.has_commit_ts, "ticdc-meta$commit-ts"),
            (format.has_old_value, "ticdc-meta$is-update"),
        ];
        let meta = meta.into_iter().filter_map(|(is_shown, name)| is_shown.then_some(name));
        out.extend_from_slice(b"ticdc-meta$operation");
        for name in meta.chain(self.positions.iter().map(|&at| self.schema.columns()[at].name())) {
            out.extend_from_slice(&format.delimiter);
            out.extend_from_slice(name.as_bytes());
        }
        out.extend_from_slice(&format.terminator);
    }

    /// Appends the record of `change` with its terminator, or the two of an update under `output-old-value`.
    pub fn row(&mut self, change: RowChange<'_>, out: &mut Vec<u8>) {
        const INSERT: usize = 0;
        const UPDATE: usize = 1;
        const DELETE: usize = 2;
        let ts = change.commit_ts();
        match (change.before(), change.after()) {
            (Some(old), Some(new)) if self.format.has_old_value => {
                self.record(DELETE, ts, true, old, out);
                self.record(INSERT, ts, true, new, out);
            }
            (Some(_), Some(new)) => self.record(UPDATE, ts, true, new, out),
            (None, Some(new)) => self.record(INSERT, ts, false, new, out),
            (Some(old), None) => self.record(DELETE, ts, false, old, out),
            (None, None) => {}
        }
    }

    fn record(&mut self, head: usize, ts: Ts, is_update: bool, row: Row<'_>, out: &mut Vec<u8>) {
        let format = &self.format;
        out.extend_from_slice(&self.heads[head]);
        if format.has_commit_ts {
            out.extend_from_slice(&format.delimiter);
            write_integer(ts.0, out);
        }
        if format.has_old_value {
            out.extend_from_slice(&format.delimiter);
            out.extend_from_slice(if is_update { b"true" } else { b"false" });
        }
        for &at in &self.positions {
            out.extend_from_slice(&format.delimiter);
            format.write_value(row.get(at), &self.schema.columns()[at], &self.zone, &mut self.scratch, out);
        }
        out.extend_from_slice(&format.terminator);
    }
}

/// Go's default form: the shortest digits that read back, with a signed exponent of at least two digits if that is
/// below -4 or above 5. `scratch` is empty.
fn write_float(number: impl Display + LowerExp, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    _ = write!(scratch, "{number:e}");
    let parts = str::from_utf8(scratch).ok().and_then(|text| text.split_once('e'));
    _ = match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => write!(out, "{digits}e{exponent:+03}"),
        _ => write!(out, "{number}"),
    };
}
