//! The downstream's index along which a table is cut into ranges, and the SQL for a place in it.
//!
//! Only the downstream ever compares these values, so its types and collations count here, and the upstream's do not.

use std::collections::BTreeMap;

use tiderace_common::sql::{SqlMode, Token, TokenKind, tokenize};

use super::catalog::{ShownColumn, ShownPart};
use super::form::Form;
use crate::mysql::quote::identifier;

const NO_ROW: &str = "FALSE";

/// A unique index on NOT NULL columns, in which every row therefore has a place of its own.
#[derive(PartialEq, Eq)]
pub(super) struct Index {
    pub(super) quoted: String,
    parts: Vec<Part>,
    /// Set if SQL cannot seek in it, and MySQL's `HANDLER` has to. Where that statement's rows have the parts.
    pub(super) handler_fields: Option<Vec<usize>>,
    /// Its columns are those of the upstream's key.
    pub(super) is_on_key: bool,
}

/// A row's place in an [`Index`]: a constant for each part.
#[derive(PartialEq, Eq)]
pub(super) struct Place(Vec<String>);

#[derive(PartialEq, Eq)]
struct Part {
    quoted: String,
    kind: Kind,
    /// For MySQL's text, which is given back in its own bytes, since not all of them survive a conversion.
    charset: Option<String>,
    /// Its type, collation and prefix. Where any of them differs, a constant can stand for another place.
    definition: [String; 3],
    is_descending: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Integer,
    Bit,
    Enum { members: usize },
    Set,
    Other(Form),
}

impl Index {
    /// The best of a table's indexes, if any will do. `key` are the places in `columns` of the upstream's key.
    pub(super) fn choose(columns: &[ShownColumn], parts: &[ShownPart], key: &[usize], is_tidb: bool) -> Option<Self> {
        let mut indexes = BTreeMap::<_, Vec<_>>::new();
        parts.iter().for_each(|part| indexes.entry(&part.index).or_default().push(part));
        let usable = indexes.into_iter().filter_map(|(name, parts)| Self::new(name, &parts, columns, key, is_tidb));
        // An update cannot move a row along the key without making it another row.
        usable.min_by_key(|index| (!index.is_on_key, index.handler_fields.is_some(), index.quoted != "`PRIMARY`"))
    }

    fn new(name: &str, shown: &[&ShownPart], columns: &[ShownColumn], key: &[usize], is_tidb: bool) -> Option<Self> {
        let place = |part: &&ShownPart| {
            columns.iter().position(|column| column.name == part.column).filter(|_| part.orders_uniquely)
        };
        let places = shown.iter().map(place).collect::<Option<Vec<_>>>()?;
        let part = |(part, &place): (&&ShownPart, &usize)| Part::new(&columns[place], part, is_tidb);
        let parts = shown.iter().zip(&places).map(part).collect::<Option<Vec<_>>>()?;

        // A condition is on the whole value, which need not sort as its prefix does. And no range of a SET is sought.
        let has_prefix = shown.iter().any(|part| !part.prefix.is_empty());
        let needs_handler = has_prefix || parts.iter().any(|part| part.kind == Kind::Set);
        let field = |(part, &place): (&Part, &usize)| {
            let is_shown = !is_tidb && !columns[place].is_invisible && part.prints_exactly(&columns[place]);
            is_shown.then(|| columns[..place].iter().filter(|column| !column.is_invisible).count())
        };
        let handler_fields =
            if needs_handler { Some(parts.iter().zip(&places).map(field).collect::<Option<_>>()?) } else { None };
        let is_on_key = places.len() == key.len() && places.iter().all(|place| key.contains(place));
        Some(Self { quoted: identifier(name), parts, handler_fields, is_on_key })
    }

    /// The quoted name of its first column, if that is an integer and SQL can seek in it.
    pub(super) fn leading_integer(&self) -> Option<&str> {
        let first = self.parts.first().filter(|part| part.kind == Kind::Integer && self.handler_fields.is_none());
        first.map(|part| part.quoted.as_str())
    }

    /// The expressions from whose values [`place`](Self::place) is made.
    pub(super) fn selected(&self) -> impl Iterator<Item = String> {
        self.parts.iter().map(|Part { quoted, kind, charset, .. }| match kind {
            Kind::Bit | Kind::Enum { .. } | Kind::Set => Form::Bits.select(quoted),
            _ if charset.is_some() => format!("CAST({quoted} AS BINARY)"),
            Kind::Integer => quoted.clone(),
            Kind::Other(form) => form.select(quoted),
        })
    }

    /// `values` are those of [`selected`](Self::selected), or else of the `handler_fields`, unconverted.
    pub(super) fn place<'v>(&self, values: impl IntoIterator<Item = Option<&'v [u8]>>) -> Place {
        let is_raw = self.handler_fields.is_some();
        let constant = |(part, value): (&Part, Option<&[u8]>)| match value {
            Some(value) => part.constant(value, is_raw),
            None => "NULL".to_owned(),
        };
        Place(self.parts.iter().zip(values).map(constant).collect())
    }

    /// What follows `ORDER BY` for the rows after a place.
    pub(super) fn order(&self, after: Option<&Place>) -> String {
        // At its last member an ENUM is constant. Ordered by it all the same, MySQL would sort every row that is left.
        let constants = self.parts.iter().zip(after.iter().flat_map(|place| &place.0));
        let fixed = constants.take(self.parts.len() - 1).take_while(|(part, at)| part.after(at) == NO_ROW).count();
        let term = |part: &Part| format!("{}{}", part.quoted, if part.is_descending { " DESC" } else { "" });
        self.parts[fixed..].iter().map(term).collect::<Vec<_>>().join(",")
    }

    /// The condition for the row at `place`.
    pub(super) fn at(&self, place: &Place) -> String {
        format!("({})", self.equalities(place).collect::<Vec<_>>().join(" AND "))
    }

    /// The condition for the rows after `place`. It is spelled out, since MySQL does not seek for `(a, b) > (1, 2)`.
    pub(super) fn after(&self, place: &Place) -> String {
        let branch = |(nth, (part, constant)): (usize, (&Part, &String))| {
            self.equalities(place).take(nth).chain([part.after(constant)]).collect::<Vec<_>>().join(" AND ")
        };
        format!("({})", self.parts.iter().zip(&place.0).enumerate().map(branch).collect::<Vec<_>>().join(" OR "))
    }

    fn equalities(&self, place: &Place) -> impl Iterator<Item = String> {
        self.parts.iter().zip(&place.0).map(|(part, constant)| format!("{}={constant}", part.quoted))
    }
}

impl Place {
    /// Its constants, with commas between them.
    pub(super) fn list(&self) -> String {
        self.0.join(",")
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(String::len).sum()
    }
}

impl Part {
    fn new(column: &ShownColumn, shown: &ShownPart, is_tidb: bool) -> Option<Self> {
        let kind = match column.declared.split(['(', ' ']).next()? {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Kind::Integer,
            "bit" => Kind::Bit,
            "enum" => Kind::Enum { members: members(column).count() },
            "set" => Kind::Set,
            "decimal" | "year" => Kind::Other(Form::Number),
            "float" | "double" => Kind::Other(Form::Double),
            "date" | "datetime" | "timestamp" | "time" => Kind::Other(Form::Temporal),
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Kind::Other(Form::Binary),
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                Kind::Other(Form::Text { is_padded: false, is_latin1: false })
            }
            _ => return None,
        };
        let is_text = matches!(kind, Kind::Enum { .. } | Kind::Set | Kind::Other(Form::Text { .. }));
        let charset: String = column.collation.chars().take_while(char::is_ascii_alphanumeric).collect();
        let charset = (is_text && !is_tidb).then(|| if charset.is_empty() { "binary".to_owned() } else { charset });
        Some(Self {
            quoted: identifier(&column.name),
            kind,
            charset,
            definition: [column.declared.clone(), column.collation.clone(), shown.prefix.clone()],
            is_descending: shown.is_descending,
        })
    }

    /// Whether the column's plain text tells all of its values apart.
    fn prints_exactly(&self, column: &ShownColumn) -> bool {
        self.kind != Kind::Other(Form::Double) && members(column).all(|member| member.text != "''")
    }

    fn constant(&self, value: &[u8], is_raw: bool) -> String {
        let form = match (self.kind, &self.charset) {
            (Kind::Bit, _) if is_raw => {
                return value.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)).to_string();
            }
            (Kind::Enum { .. }, _) if !is_raw => Form::Number,
            // The column's collation wins over a constant's.
            (_, Some(charset)) => return format!("_{charset} x'{}'", hex::encode(value)),
            (Kind::Other(form), None) => form,
            (_, None) => Form::Number,
        };
        let mut spelled = Vec::new();
        form.spell(value, &mut spelled);
        form.literal(Some(&spelled)).into_owned()
    }

    fn after(&self, constant: &str) -> String {
        let (Kind::Enum { members }, Ok(number)) = (self.kind, constant.parse::<u16>().map(usize::from)) else {
            return format!("{}{}{constant}", self.quoted, if self.is_descending { '<' } else { '>' });
        };
        // MySQL seeks in an ENUM only for an equality.
        let later = if self.is_descending { 0..number } else { number + 1..members + 1 };
        let later: Vec<_> = later.map(|number| number.to_string()).collect();
        if later.is_empty() { NO_ROW.to_owned() } else { format!("{} IN ({})", self.quoted, later.join(",")) }
    }
}

/// Those of an ENUM or a SET. MySQL shows one that is not text in hexadecimal, which has a string too.
fn members(column: &ShownColumn) -> impl Iterator<Item = Token<'_>> {
    tokenize(&column.declared, SqlMode::default()).filter(|token| token.kind == TokenKind::String)
}
