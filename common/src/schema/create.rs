//! The statement that creates a table or a view as TiDB has it, in a form that both MySQL and TiDB run.
//!
//! Placement is left out and TTL is switched off, as in a replicated DDL. So are the indexes that live in TiFlash,
//! and the defaults that draw on a sequence, since neither is replicated.

use jiff::tz::TimeZone;

use super::declared::View;
use super::{Column, ColumnType, HandleKind, Index, TableSchema};
use crate::sql::{SqlMode, Token, quote_identifier, tokenize};
use crate::value::{DateTime, Value};

/// The names that a table's foreign keys and checks are created under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConstraintNames {
    /// The upstream's, which later DDL uses.
    Kept,
    /// Those, with the table's id at the end. MySQL wants them unique within a database, and TiDB only within a table.
    Unique,
}

impl TableSchema {
    /// `CREATE TABLE IF NOT EXISTS` or `CREATE OR REPLACE VIEW`, for a session in `zone` whose backslashes escape.
    pub fn create_statement(&self, zone: &TimeZone, names: ConstraintNames) -> String {
        if let Some(view) = self.view() {
            return self.create_view(view);
        }
        let columns = self.columns().iter().enumerate().map(|(at, column)| self.column(at, column, zone));
        let indexes = self.layout().indexes().iter().filter_map(|index| self.index(index));
        let constraints = self.constraints().iter().map(|constraint| {
            let name = match names {
                ConstraintNames::Kept => constraint.name.to_string(),
                ConstraintNames::Unique => format!("{:.44}_{}", constraint.name, self.id()),
            };
            let parent = constraint.parent.as_ref().map(ToString::to_string).unwrap_or_default();
            format!("CONSTRAINT {} {}{parent}{}", quote_identifier(&name), constraint.head, constraint.tail)
        });
        let parts = columns.chain(indexes).chain(constraints).collect::<Vec<_>>().join(",\n  ");
        let partitioning = match self.partitioning() {
            None => String::new(),
            // MySQL gets a table without partitions, whose unique keys hold across all rows as these do.
            Some((clause, is_portable)) if !is_portable || self.layout().unique_keys().any(Index::is_global) => {
                for_tidb("", clause)
            }
            Some((clause, _)) => format!("\n{clause}"),
        };
        format!("CREATE TABLE IF NOT EXISTS {} (\n  {parts}\n){}{partitioning}", self.name(), self.options())
    }

    /// The column called `name`, as that statement declares it.
    #[doc(hidden)]
    pub fn column_definition(&self, name: &str, zone: &TimeZone) -> Option<String> {
        let position = self.layout().position_of(name)?;
        Some(self.column(position, self.columns().get(position)?, zone))
    }

    fn create_view(&self, View { algorithm, security, select }: &View) -> String {
        let names = || self.columns().iter().map(Column::name);
        let list = match aliases(select).is_some_and(|aliases| aliases.iter().eq(names())) {
            true => String::new(),
            false => format!(" ({})", names().map(quote_identifier).collect::<Vec<_>>().join(",")),
        };
        format!(
            "CREATE OR REPLACE ALGORITHM={algorithm} SQL SECURITY {security} VIEW {}{list} AS {select}",
            self.name()
        )
    }

    fn column(&self, position: usize, column: &Column, zone: &TimeZone) -> String {
        let mut text = format!("{} {}", quote_identifier(column.name()), column_type(column));
        let is_own = (column.charset(), column.collation()) != (self.charset(), self.collation());
        if is_own && has_charset(column) && !column.charset().is_empty() {
            text += &charset_clause(column.charset(), column.collation());
        }
        if let Some(expression) = column.expression() {
            let kind = if column.is_virtual() { "VIRTUAL" } else { "STORED" };
            text += &format!(" GENERATED ALWAYS AS ({expression}) {kind}");
        }
        if !column.is_nullable() {
            text += " NOT NULL";
        } else if column.column_type() == ColumnType::Timestamp {
            text += " NULL";
        }
        text += &default_clause(column, zone).unwrap_or_default();
        if column.flags() & Column::ON_UPDATE_NOW != 0 {
            text += &format!(" ON UPDATE CURRENT_TIMESTAMP{}", digits(column));
        }
        let leads = |index: &Index| index.leading_position() == Some(position);
        if column.flags() & Column::AUTO_INCREMENT != 0 {
            // MySQL counts only in a column that an index starts with.
            let is_portable = self.layout().indexes().iter().any(leads);
            text += &if is_portable { " AUTO_INCREMENT".to_owned() } else { for_tidb("", "AUTO_INCREMENT") };
        }
        let auto_random = self.layout().tidb_options().map(|options| options.auto_random);
        match auto_random.filter(|_| self.layout().primary_key().is_some_and(leads)) {
            None | Some((0, _)) => {}
            Some((shard, 0 | 64)) => text += &for_tidb("auto_rand", &format!("AUTO_RANDOM({shard})")),
            Some((shard, range)) => text += &for_tidb("auto_rand", &format!("AUTO_RANDOM({shard}, {range})")),
        }
        text + &comment(column.comment())
    }

    fn index(&self, index: &Index) -> Option<String> {
        let plain = Default::default();
        let details = Some(index.details().unwrap_or(&plain)).filter(|details| !details.is_columnar)?;
        let part = |part: &super::IndexPart| {
            let prefix = part.prefix.map(|length| format!("({length})")).unwrap_or_default();
            Some(quote_identifier(self.columns().get(part.position)?.name()) + &prefix)
        };
        let mut parts: Vec<_> = index.parts().iter().filter_map(part).collect();
        for (place, expression) in &details.expressions {
            parts.insert(parts.len().min(*place), format!("({expression})"));
        }
        let (name, parts) = (quote_identifier(index.name()), parts.join(","));
        let mut text = match (index.is_primary(), index.is_unique(), &*details.condition) {
            (true, ..) => format!("PRIMARY KEY ({parts})"),
            (_, true, "") => format!("UNIQUE KEY {name} ({parts})"),
            // Without its condition it would refuse rows that the upstream holds.
            (_, true, _) => format!("/*T! UNIQUE */ KEY {name} ({parts})"),
            (_, false, _) => format!("KEY {name} ({parts})"),
        };
        if !details.condition.is_empty() {
            text += &for_tidb("", &format!("WHERE {}", details.condition));
        }
        if details.is_invisible {
            text += " /*!80000 INVISIBLE */";
        }
        text += &comment(&details.comment);
        if index.is_primary() {
            let is_clustered = self.layout().handle_kind() != HandleKind::RowId;
            text += &for_tidb("clustered_index", if is_clustered { "CLUSTERED" } else { "NONCLUSTERED" });
        }
        if index.is_global() {
            text += &for_tidb("global_index", "GLOBAL");
        }
        Some(text)
    }

    fn options(&self) -> String {
        let mut text = format!(" DEFAULT{}", charset_clause(self.charset(), self.collation()));
        if let base @ 2.. = self.auto_increment_base() {
            text += &format!(" AUTO_INCREMENT={base}");
        }
        text += &comment(self.comment());
        let Some(options) = self.layout().tidb_options() else { return text };
        let is_sharded = options.shard_row_id_bits > 0 || options.auto_random.0 > 0;
        for (feature, name, value) in [
            ("auto_id_cache", "AUTO_ID_CACHE", options.auto_id_cache.unsigned_abs()),
            ("", "SHARD_ROW_ID_BITS", options.shard_row_id_bits),
            ("", "PRE_SPLIT_REGIONS", if is_sharded { options.pre_split_regions } else { 0 }),
        ] {
            if value > 0 {
                text += &for_tidb(feature, &format!("{name}={value}"));
            }
        }
        if let Some((rule, interval)) = &options.ttl {
            let job =
                if interval.is_empty() { String::new() } else { format!(" TTL_JOB_INTERVAL={}", string(interval)) };
            text += &for_tidb("ttl", &format!("TTL={rule} TTL_ENABLE='OFF'{job}"));
        }
        text
    }
}

/// ` CHARACTER SET c COLLATE d`. The oldest TiDB names neither, and means its defaults.
pub(crate) fn charset_clause(charset: &str, collation: &str) -> String {
    let word = |name: &str| match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        true => name.to_ascii_lowercase(),
        false => quote_identifier(name),
    };
    match (charset, collation) {
        ("", "") => " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin".to_owned(),
        ("", collation) => format!(" COLLATE {}", word(collation)),
        (charset, "" | "binary") => format!(" CHARACTER SET {}", word(charset)),
        (charset, collation) => format!(" CHARACTER SET {} COLLATE {}", word(charset), word(collation)),
    }
}

pub(super) fn comment(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" COMMENT {}", string(text)) }
}

fn string(text: &str) -> String {
    let escapes = [('\\', r"\\"), ('\'', "''"), ('\0', r"\0"), ('\n', r"\n"), ('\r', r"\r")];
    format!("'{}'", escapes.iter().fold(text.to_owned(), |text, (letter, escape)| text.replace(*letter, escape)))
}

/// `clause` in a comment that only TiDB runs. One whose text would end that comment, or open another within it, stays
/// bare for MySQL to refuse.
fn for_tidb(feature: &str, clause: &str) -> String {
    match feature {
        _ if clause.contains("*/") || clause.contains("/*") => format!(" {clause}"),
        "" => format!(" /*T! {clause} */"),
        _ => format!(" /*T![{feature}] {clause} */"),
    }
}

fn has_charset(column: &Column) -> bool {
    use ColumnType as T;
    match column.column_type() {
        T::Enum | T::Set => true,
        T::Char | T::VarChar | T::TinyBlob | T::Blob | T::MediumBlob | T::LongBlob => !column.is_binary(),
        _ => false,
    }
}

fn digits(column: &Column) -> String {
    column.scale().filter(|&scale| scale > 0).map(|scale| format!("({scale})")).unwrap_or_default()
}

fn column_type(column: &Column) -> String {
    use ColumnType as T;
    let (kind, is_zerofill) = (column.column_type(), column.flags() & Column::ZEROFILL != 0);
    let sign = u32::from(!column.is_unsigned());
    let usual_width = match kind {
        T::TinyInt => Some(3 + sign),
        T::SmallInt => Some(5 + sign),
        T::MediumInt => Some(8 + sign),
        T::Int => Some(10 + sign),
        T::BigInt => Some(20),
        _ => None,
    };
    let arguments = match (kind, column.length(), column.scale()) {
        (T::Enum | T::Set, ..) => {
            format!("({})", column.elements().iter().map(|member| string(member)).collect::<Vec<_>>().join(","))
        }
        (T::DateTime | T::Timestamp | T::Time, ..) => digits(column),
        (T::Decimal, Some(length), scale) => format!("({length},{})", scale.unwrap_or(0)),
        (T::Float | T::Double, Some(length), Some(scale @ ..=30)) => format!("({length},{scale})"),
        (T::Char | T::VarChar | T::Bit | T::Vector, Some(length), _) => format!("({length})"),
        (_, Some(width), _) if usual_width.is_some_and(|usual| usual != width) => format!("({width})"),
        _ => String::new(),
    };
    let attributes = match usual_width.is_some() || matches!(kind, T::Decimal | T::Float | T::Double) {
        true if is_zerofill => " unsigned zerofill",
        true if column.is_unsigned() => " unsigned",
        _ => "",
    };
    format!("{}{arguments}{attributes}", column.type_name())
}

fn default_clause(column: &Column, zone: &TimeZone) -> Option<String> {
    use ColumnType as T;
    let bytes = column.default().filter(|_| !column.is_generated())?;
    let (kind, text) = (column.column_type(), String::from_utf8_lossy(bytes));
    let starts_with = |word: &str| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let hex = || bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let value = match kind {
        T::DateTime | T::Timestamp if starts_with("CURRENT_TIMESTAMP") => {
            format!("CURRENT_TIMESTAMP{}", digits(column))
        }
        T::DateTime | T::Timestamp | T::Date if starts_with("CURRENT_") => format!("({text})"),
        _ if column.default_is_expression() => match kind {
            _ if starts_with("nextval(") || starts_with("next value for") => return None,
            T::Vector => return Some(for_tidb("", &format!("DEFAULT ({text})"))),
            _ => format!("({text})"),
        },
        // TiDB notes an empty value for these outside strict mode. MySQL takes no literal.
        T::TinyBlob | T::Blob | T::MediumBlob | T::LongBlob | T::Json | T::Vector => return None,
        T::Bit => format!("x'{}'", hex()),
        // TiDB stores it as JSON text, which has lost any byte that is not UTF-8.
        T::Char | T::VarChar if column.is_binary() && text.contains(char::REPLACEMENT_CHARACTER) => return None,
        T::Char | T::VarChar if column.is_binary() => format!("x'{}'", hex()),
        T::Timestamp => {
            let mut local = Vec::new();
            Value::Timestamp(DateTime::parse(&text)?).write_text(column, zone, &mut local);
            string(&String::from_utf8_lossy(&local))
        }
        _ => string(&text),
    };
    Some(format!(" DEFAULT {value}"))
}

/// The names that a query gives its columns, if it gives each one with `AS`.
fn aliases(select: &str) -> Option<Vec<String>> {
    let mut depth = 0_usize;
    let is_outermost = |token: &Token<'_>| {
        depth = (depth + usize::from(token.is_symbol('('))).saturating_sub(token.is_symbol(')').into());
        depth == 0 && !token.is_trivia()
    };
    let ends = |token: &Token<'_>| ["FROM", "UNION", "EXCEPT", "INTERSECT"].iter().any(|word| token.is_keyword(word));
    let tokens = tokenize(select, SqlMode::default()).filter(is_outermost);
    let list: Vec<_> = tokens.skip_while(|token| !token.is_keyword("SELECT")).take_while(|it| !ends(it)).collect();
    let alias = |item: &[Token<'_>]| match item {
        [.., keyword, name] if keyword.is_keyword("AS") => name.identifier().map(String::from),
        _ => None,
    };
    list.split(|token| token.is_symbol(',')).map(alias).collect()
}

#[cfg(test)]
mod tests;
