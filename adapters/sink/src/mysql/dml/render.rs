//! The statements of a transaction's operations.

use tiderace_common::rows::Row;
use tiderace_common::schema::{Column, ColumnType};
use tiderace_common::value::Value;
use tiderace_common::{Error, ErrorKind, Result};

use super::literal::{self, Vectors};
use super::plan::{Kind, Op, Piece, Table};
use super::script::Script;
use crate::mysql::quote::{write_bytes, write_identifier};

/// The forms of statement that the downstream is to get.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) max_packet: usize,
    pub(super) multi_statement: bool,
    pub(super) multi_row: bool,
    /// Whether `(a,b) IN ((1,2),(3,4))` may be used.
    pub(super) row_constructors: bool,
    pub(super) vectors: Vectors,
}

/// Renders one transaction. A statement is a head, items with a separator between them, and a tail.
pub(super) struct Renderer {
    pub(super) script: Script,
    /// The first UTF-8 column that has held other bytes.
    pub(super) invalid_text: Option<String>,
    style: Style,
    /// Whether the statements have to be harmless if they have been applied before.
    safe: bool,
    head: Vec<u8>,
    tail: Vec<u8>,
    items: Vec<u8>,
    /// Set while a row that fits no packet is rendered.
    upload: Option<Upload>,
}

/// The strings of one row, which go ahead of its statement into user variables.
#[derive(Default)]
struct Upload {
    variables: usize,
    largest: usize,
}

#[derive(Clone, Copy)]
enum Shape {
    /// `(1,'a')`
    Values,
    /// `(1,2)`, or `1` for a key of one column.
    KeyValues,
    /// `(a=1 AND b=2)`
    KeyCondition,
    /// `a=1 AND b IS NULL`
    WholeRow,
    /// `a=2,b=3 WHERE a=1 AND b IS NULL`
    Assignment,
}

impl Renderer {
    pub(super) fn new(style: Style, safe: bool) -> Self {
        let script = Script::new(style.max_packet, style.multi_statement);
        let (head, tail, items) = Default::default();
        Self { script, invalid_text: None, style, safe, head, tail, items, upload: None }
    }

    pub(super) fn piece(&mut self, piece: &Piece<'_>) -> Result<()> {
        let table = piece.table;
        let safe = self.safe || table.may_repeat;
        let has_unique_key = table.schema.layout().unique_keys().next().is_some();
        for ops in piece.ops.chunk_by(|one, next| one.kind == next.kind) {
            match (ops[0].kind, table.key) {
                (Kind::Delete, _) => self.delete(table, ops)?,
                (Kind::Insert, _) | (Kind::Update, Some(_)) => self.insert(table, ops, safe)?,
                (Kind::Rewrite, Some(_)) => self.insert(table, ops, true)?,
                (kind, None) if kind == Kind::Rewrite || (safe && has_unique_key) => {
                    for op in ops.chunks(1) {
                        self.delete(table, op)?;
                        self.insert(table, op, safe)?;
                    }
                }
                (_, None) => {
                    self.start("UPDATE ", table, " SET ", " LIMIT 1");
                    self.statements(table, ops, Shape::Assignment)?;
                }
            }
        }
        Ok(())
    }

    fn delete(&mut self, table: Table<'_>, ops: &[Op<'_>]) -> Result<()> {
        let Some(key) = table.key else {
            self.start("DELETE FROM ", table, " WHERE ", " LIMIT 1");
            return self.statements(table, ops, Shape::WholeRow);
        };
        self.start("DELETE FROM ", table, " WHERE ", "");
        // In a row constructor MySQL converts no constant to its column's type, and may then scan the table.
        let is_list = key.parts().len() == 1
            || (self.style.row_constructors && key_columns(table).all(|(_, column)| is_integer(column)));
        if !is_list || ops.len() == 1 || !self.style.multi_row {
            return self.statements(table, ops, Shape::KeyCondition);
        }
        write_names(key_columns(table), &mut self.head);
        self.head.extend_from_slice(b" IN (");
        self.tail.push(b')');
        self.statements(table, ops, Shape::KeyValues)
    }

    fn insert(&mut self, table: Table<'_>, ops: &[Op<'_>], safe: bool) -> Result<()> {
        self.start(if safe { "REPLACE INTO " } else { "INSERT INTO " }, table, " ", "");
        write_names(written_columns(table), &mut self.head);
        self.head.extend_from_slice(b" VALUES ");
        if !safe && ops[0].kind == Kind::Update {
            // Key columns too: one that is left out takes its ON UPDATE value.
            for (nth, (_, column)) in written_columns(table).enumerate() {
                let lead = if nth == 0 { " ON DUPLICATE KEY UPDATE " } else { "," };
                self.tail.extend_from_slice(lead.as_bytes());
                write_identifier(&mut self.tail, column.name());
                self.tail.extend_from_slice(b"=VALUES(");
                write_identifier(&mut self.tail, column.name());
                self.tail.push(b')');
            }
        }
        self.statements(table, ops, Shape::Values)
    }

    fn start(&mut self, verb: &str, table: Table<'_>, after_name: &str, tail: &str) {
        self.head.clear();
        self.head.extend_from_slice(verb.as_bytes());
        write_identifier(&mut self.head, &table.schema.name().schema);
        self.head.push(b'.');
        write_identifier(&mut self.head, &table.schema.name().table);
        self.head.extend_from_slice(after_name.as_bytes());
        self.tail.clear();
        self.tail.extend_from_slice(tail.as_bytes());
    }

    /// Adds as few statements as hold an item for each of `ops`.
    fn statements(&mut self, table: Table<'_>, ops: &[Op<'_>], shape: Shape) -> Result<()> {
        let separator: Option<&[u8]> = match shape {
            Shape::Values | Shape::KeyValues if self.style.multi_row => Some(b","),
            Shape::KeyCondition if self.style.multi_row => Some(b" OR "),
            _ => None,
        };
        let frame = self.head.len() + self.tail.len();
        for op in ops {
            let full = self.items.len();
            let gap = separator.filter(|_| full > 0).unwrap_or_default();
            self.items.extend_from_slice(gap);
            self.item(table, op, shape);
            if full > 0 && frame + self.items.len() > self.script.target() {
                self.script.push(&[&self.head, &self.items[..full], &self.tail]);
                self.items.drain(..full + gap.len());
            }
            if frame + self.items.len() > self.script.limit {
                self.oversized(table, op, shape)?;
            } else if separator.is_none() {
                self.finish();
            }
        }
        self.finish();
        Ok(())
    }

    fn finish(&mut self) {
        if !self.items.is_empty() {
            self.script.push(&[&self.head, &self.items, &self.tail]);
            self.items.clear();
        }
    }

    /// The server limits each value to `max_allowed_packet`, but not a row that is sent in parts.
    fn oversized(&mut self, table: Table<'_>, op: &Op<'_>, shape: Shape) -> Result<()> {
        self.items.clear();
        self.upload = Some(Upload::default());
        self.item(table, op, shape);
        let Upload { variables, largest } = self.upload.take().unwrap_or_default();
        let statement = self.head.len() + self.items.len() + self.tail.len();
        if largest > self.style.max_packet || statement > self.script.limit {
            let message = format!(
                "a row of {} committed at {} needs {} bytes, but the downstream's max_allowed_packet is {}",
                table.schema.name(),
                op.change.commit_ts(),
                largest.max(statement),
                self.style.max_packet
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.finish();
        for variable in 0..variables {
            self.script.push(&[format!("SET @v{variable}=NULL").as_bytes()]);
        }
        Ok(())
    }

    fn item(&mut self, table: Table<'_>, op: &Op<'_>, shape: Shape) {
        match (shape, op.change.before(), op.change.after()) {
            (Shape::Values, _, Some(new)) => self.tuple(written_columns(table), new),
            (Shape::KeyValues, Some(old), _) => {
                let mut columns = key_columns(table);
                match (columns.next(), columns.next()) {
                    (Some((position, column)), None) => self.value(old.get(position), column),
                    _ => self.tuple(key_columns(table), old),
                }
            }
            (Shape::KeyCondition, Some(old), _) => {
                self.put("(");
                self.equalities(key_columns(table), old, " AND ");
                self.put(")");
            }
            (Shape::WholeRow, Some(old), _) => self.whole_row(table, old),
            // A table of nothing but generated columns has nothing to update.
            (Shape::Assignment, Some(old), Some(new)) if written_columns(table).next().is_some() => {
                self.equalities(written_columns(table), new, ",");
                self.put(" WHERE ");
                self.whole_row(table, old);
            }
            _ => {}
        }
    }

    fn tuple<'c>(&mut self, columns: impl Iterator<Item = (usize, &'c Column)>, row: Row<'_>) {
        self.put("(");
        for (nth, (position, column)) in columns.enumerate() {
            self.put(if nth > 0 { "," } else { "" });
            self.value(row.get(position), column);
        }
        self.put(")");
    }

    fn equalities<'c>(&mut self, columns: impl Iterator<Item = (usize, &'c Column)>, row: Row<'_>, separator: &str) {
        for (nth, (position, column)) in columns.enumerate() {
            self.put(if nth > 0 { separator } else { "" });
            self.compare("", column, "=", row.get(position), "");
        }
    }

    /// A condition that only rows identical to `row` meet.
    fn whole_row(&mut self, table: Table<'_>, row: Row<'_>) {
        self.put("TRUE");
        for (position, column) in written_columns(table) {
            let value = row.get(position);
            match value {
                // `IS NULL` would also match a zero date.
                Value::Null => self.compare(" AND ", column, "<=>", value, ""),
                Value::Text(text) if literal::is_characters(text, column) => {
                    // The plain comparison lets an index narrow the search. It ignores case and trailing spaces.
                    if text.len() <= 255 {
                        self.compare(" AND ", column, "=", value, "");
                    }
                    let as_bytes = " USING utf8mb4) AS BINARY)=CAST(";
                    self.compare(" AND CAST(CONVERT(", column, as_bytes, value, " AS BINARY)");
                }
                Value::Text(_) => self.compare(" AND CAST(", column, " AS BINARY)=", value, ""),
                // As text, because as JSON 1 equals 1.0.
                Value::Json(_) => {
                    let as_bytes = " AS BINARY)=CAST(CAST(";
                    self.compare(" AND CAST(", column, as_bytes, value, " AS JSON) AS BINARY)");
                }
                _ => self.compare(" AND ", column, "=", value, ""),
            }
        }
    }

    fn compare(&mut self, lead: &str, column: &Column, middle: &str, value: Value<'_>, end: &str) {
        self.put(lead);
        write_identifier(&mut self.items, column.name());
        self.put(middle);
        self.value(value, column);
        self.put(end);
    }

    #[inline]
    fn put(&mut self, text: &str) {
        self.items.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn value(&mut self, value: Value<'_>, column: &Column) {
        let is_uploaded = self.upload.is_some() && self.upload_value(value, column);
        if !is_uploaded && !literal::write(value, column, self.style.vectors, &mut self.items) {
            self.invalid_text.get_or_insert_with(|| column.name().to_owned());
        }
    }

    /// Sends a long string ahead in parts and refers to it. Returns false for any other value.
    fn upload_value(&mut self, value: Value<'_>, column: &Column) -> bool {
        let mut document = Vec::new();
        let (bytes, is_characters) = match value {
            Value::Text(text) => (text, literal::is_characters(text, column)),
            Value::Binary(bytes) => (bytes, false),
            Value::Json(json) => {
                json.write_text(&mut document);
                (document.as_slice(), true)
            }
            _ => return false,
        };
        let Some(upload) = self.upload.as_mut().filter(|_| bytes.len() > 64) else { return false };
        let name = format!("@v{}", upload.variables);
        upload.variables += 1;
        upload.largest = upload.largest.max(bytes.len());
        let (first, next) = (format!("SET {name}=CONCAT(_binary"), format!("SET {name}=CONCAT({name},_binary"));
        for (nth, part) in bytes.chunks((self.script.limit - next.len() - 3) / 2).enumerate() {
            let mut quoted = Vec::new();
            write_bytes(&mut quoted, part);
            self.script.push(&[if nth == 0 { &first } else { &next }.as_bytes(), &quoted, b")"]);
        }
        self.put(&if is_characters { format!("CONVERT({name} USING utf8mb4)") } else { name });
        true
    }
}

fn written_columns(table: Table<'_>) -> impl Iterator<Item = (usize, &Column)> {
    table.schema.columns().iter().enumerate().filter(|(_, column)| !column.is_generated())
}

fn key_columns(table: Table<'_>) -> impl Iterator<Item = (usize, &Column)> {
    let positions = table.key.into_iter().flat_map(|key| key.positions());
    positions.filter_map(move |position| Some((position, table.schema.columns().get(position)?)))
}

fn write_names<'c>(columns: impl Iterator<Item = (usize, &'c Column)>, out: &mut Vec<u8>) {
    out.push(b'(');
    for (nth, (_, column)) in columns.enumerate() {
        if nth > 0 {
            out.push(b',');
        }
        write_identifier(out, column.name());
    }
    out.push(b')');
}

fn is_integer(column: &Column) -> bool {
    use ColumnType::{BigInt, Int, MediumInt, SmallInt, TinyInt};
    matches!(column.column_type(), TinyInt | SmallInt | MediumInt | Int | BigInt)
}

#[cfg(test)]
mod tests;
