//! Holds canal-json output against the trace that it came from.

use std::io::{BufRead, BufReader, Read};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::catalog::{DdlKind, ddls, extra_columns, table_name};
use super::rows::{Image, Rows};
use super::{Error, ROWS_PER_TRANSACTION, Result, Trace, unix_micros};

const READ_BYTES: usize = 1 << 20;

/// An output that holds exactly the trace.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checked {
    /// Its row changes.
    pub rows: u64,
    /// Its DDL statements.
    pub ddls: u64,
    /// Its size.
    pub bytes: u64,
    /// For a paced trace: the commit ts of each row, and when it was read, in [`unix_micros`].
    pub arrivals: Vec<(u64, u64)>,
}

#[derive(Deserialize)]
struct Message<'a> {
    database: &'a str,
    table: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    data: Option<[Columns<'a>; 1]>,
    #[serde(borrow)]
    old: Option<[Columns<'a>; 1]>,
    #[serde(rename = "_tidb")]
    extension: Extension,
}

#[derive(Deserialize)]
struct Extension {
    #[serde(rename = "commitTs")]
    commit_ts: Option<u64>,
}

#[derive(Deserialize, PartialEq)]
struct Columns<'a> {
    id: &'a str,
    k: &'a str,
    c: &'a str,
    pad: &'a str,
}

/// Notes when bytes came, which is before the lines ahead of them are checked.
struct Stamped<R>(R, u64);

impl<R: Read> Read for Stamped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|_| self.1 = unix_micros())
    }
}

struct Checker<'a> {
    trace: &'a Trace,
    rows: Rows,
    /// How often each row and each DDL has yet to come.
    missing_rows: Vec<u8>,
    missing_ddls: FxHashMap<(DdlKind, String), u8>,
    /// The commit ts of each table's last row.
    newest: FxHashMap<u64, u64>,
    /// Copies are interleaved in any way.
    is_ordered: bool,
    /// The ts at which the replay began, as the first row has it.
    base: Option<u64>,
    checked: Checked,
}

/// Reads `output` to its end. It must be canal-json with the TiDB extension, and hold every row and DDL of `trace`
/// `copies` times, each row with its table, values and commit ts. A single copy must have each table in commit order.
pub fn check(trace: &Trace, copies: u8, output: impl Read) -> Result<Checked> {
    trace.validate()?;
    let mut checker = Checker {
        trace,
        rows: Rows::new(trace),
        missing_rows: vec![copies; trace.rows as usize],
        missing_ddls: ddls(trace).map(|(kind, position)| ((kind, table_name(position).table), copies)).collect(),
        newest: FxHashMap::default(),
        is_ordered: copies == 1,
        base: None,
        checked: Checked::default(),
    };
    let (mut output, mut line) = (BufReader::with_capacity(READ_BYTES, Stamped(output, 0)), String::new());
    while output.read_line(&mut line)? > 0 {
        let taken = checker.take(&line, output.get_ref().1);
        taken.map_err(|fault| Error::Mismatch(format!("{fault}: {line:.2000}")))?;
        line.clear();
    }
    let Checked { rows, ddls, .. } = checker.checked;
    let expected = [trace.rows, trace.ddls].map(|count| count * u64::from(copies));
    if [rows, ddls] != expected {
        return Err(Error::Mismatch(format!(
            "the output has {rows} of {} rows and {ddls} of {} DDLs",
            expected[0], expected[1]
        )));
    }
    Ok(checker.checked)
}

impl Checker<'_> {
    fn take(&mut self, line: &str, read_at: u64) -> Result<(), String> {
        self.checked.bytes += line.len() as u64;
        let message: Message<'_> = serde_json::from_str(line).map_err(|error| error.to_string())?;
        let kind = match message.kind {
            "TIDB_WATERMARK" => return Ok(()),
            "CREATE" => DdlKind::Create,
            "ALTER" => DdlKind::Alter,
            "ERASE" => DdlKind::Drop,
            _ => return Ok(self.take_row(line, &message, read_at)?),
        };
        let missing = self.missing_ddls.get_mut(&(kind, message.table.to_owned())).ok_or("an unknown DDL")?;
        *missing = missing.checked_sub(1).ok_or("a repeated DDL")?;
        self.checked.ddls += 1;
        Ok(())
    }

    fn take_row(&mut self, line: &str, message: &Message<'_>, read_at: u64) -> Result<(), &'static str> {
        let ([data], commit_ts) = message.data.as_ref().zip(message.extension.commit_ts).ok_or("not a row")?;
        let id = data.id.parse().map_err(|_| "an unknown id")?;
        let number = self.rows.number(id).ok_or("a row in a trace without any")?;
        let (change, old) = (self.rows.change(number), message.old.as_ref().map(|[old]| old));
        let sides = match message.kind {
            "INSERT" => [old, Some(data)],
            "UPDATE" if old.is_some() => [old, Some(data)],
            "DELETE" => [Some(data), old],
            _ => return Err("an unknown type"),
        };
        let same = |side: Option<&Columns<'_>>, image: Option<&Image>| {
            side == image.map(|Image { k, c, pad, .. }| Columns { id: data.id, k, c, pad }).as_ref()
        };
        let name = table_name(change.table);
        if (message.database, message.table, id) != (&*name.database, &*name.table, change.id) {
            return Err("a row in the wrong place");
        }
        if !same(sides[0], change.before) || !same(sides[1], change.after) {
            return Err("a row with wrong values");
        }
        if !extra_columns(change.table % self.trace.layouts).all(|name| line.contains(&format!("\"{name}\":null"))) {
            return Err("a row with missing columns");
        }
        let base = commit_ts.wrapping_sub(self.trace.commit_offset(number / ROWS_PER_TRANSACTION));
        if *self.base.get_or_insert(base) != base {
            return Err("a row with a wrong commit ts");
        }
        let missing = &mut self.missing_rows[number as usize];
        *missing = missing.checked_sub(1).ok_or("a repeated row")?;
        if self.is_ordered && self.newest.insert(change.table, commit_ts) > Some(commit_ts) {
            return Err("a row out of order");
        }
        self.checked.rows += 1;
        self.checked.arrivals.extend(self.trace.rows_per_second.map(|_| (commit_ts, read_at)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn output(trace: &Trace) -> Vec<String> {
        let rows = Rows::new(trace);
        let line = |number| {
            let change = rows.change(number);
            let columns = |of: &Image| json!([{"id": change.id.to_string(), "k": of.k, "c": of.c, "pad": of.pad}]);
            let (kind, data, old) = match (change.before, change.after) {
                (before @ Some(_), after @ Some(_)) => ("UPDATE", after, before),
                (None, after) => ("INSERT", after, None),
                (before, None) => ("DELETE", before, None),
            };
            let (name, ts) = (table_name(change.table), 7000 + trace.commit_offset(number / 4));
            let (data, old) = (data.map(columns), old.map(columns));
            json!({"database": name.database, "table": name.table, "type": kind, "data": data, "old": old,
                "_tidb": {"commitTs": ts}})
            .to_string()
        };
        (0..trace.rows).map(line).collect()
    }

    #[test]
    fn rows_out_of_order_or_without_the_columns_of_their_layout_fail() {
        let fault = |trace: &Trace, lines: Vec<String>| check(trace, 1, lines.join("\n").as_bytes()).unwrap_err();
        let one_table = Trace { rows: 8, ..Trace::default() };
        assert!(fault(&one_table, output(&one_table).into_iter().rev().collect()).to_string().contains("out of order"));
        let layouts = Trace { rows: 64, tables: 2, layouts: 2, ..Trace::default() };
        assert!(fault(&layouts, output(&layouts)).to_string().contains("missing columns"));
    }

    #[test]
    fn only_the_whole_trace_passes() {
        let trace = Trace { rows: 8, tables: 3, regions_per_table: 2, ..Trace::default() };
        let verdict = |edit: &dyn Fn(&mut Vec<String>)| {
            let mut lines = output(&trace);
            edit(&mut lines);
            check(&trace, 1, lines.join("\n").as_bytes()).map_or_else(|error| error.to_string(), |_| "whole".into())
        };
        assert_eq!(verdict(&|_| {}), "whole");
        assert!(verdict(&|lines| drop(lines.pop())).contains("7 of 8 rows"));
        assert!(verdict(&|lines| lines[1] = lines[0].clone()).contains("repeated"));
        let edits = [
            (r#""pad":""#, r#""pad":"x"#, "wrong values"),
            ("UPDATE", "DELETE", "wrong values"),
            ("sbtest1", "sbtest2", "wrong place"),
            (":7004", ":7005", "wrong commit ts"),
        ];
        for (from, to, fault) in edits {
            assert!(verdict(&|lines| lines[5] = lines[5].replace(from, to)).contains(fault), "{to}");
        }
    }
}
