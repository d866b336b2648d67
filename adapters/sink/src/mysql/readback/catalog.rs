//! What the downstream shows of a table's definition.

use tiderace_common::schema::Column;

/// A row of `SHOW FULL COLUMNS`.
pub(super) struct ShownColumn {
    pub(super) name: String,
    /// Its type, in lower case.
    pub(super) declared: String,
    /// Empty if it has none.
    pub(super) collation: String,
    pub(super) is_generated: bool,
    pub(super) is_invisible: bool,
}

/// A row of `SHOW INDEX`. An index's rows come in the order of its parts.
pub(super) struct ShownPart {
    pub(super) index: String,
    /// Empty for an expression.
    pub(super) column: String,
    /// The index is unique, sorted and visible, and the column is NOT NULL.
    pub(super) orders_uniquely: bool,
    pub(super) is_descending: bool,
    /// Its length. Empty if the whole value is indexed.
    pub(super) prefix: String,
}

impl ShownColumn {
    pub(super) fn new(row: &[String]) -> Self {
        let [name, declared, collation, _, _, _, extra] = first(row);
        let extra = extra.to_ascii_lowercase();
        Self {
            name: name.to_owned(),
            declared: declared.to_ascii_lowercase(),
            collation: collation.to_ascii_lowercase(),
            is_generated: extra.contains(" generated"),
            is_invisible: extra.contains("invisible"),
        }
    }

    /// What it would show for a column that was created from the upstream's.
    pub(super) fn like(column: &Column) -> Self {
        Self {
            name: column.name().to_owned(),
            declared: column.type_name().to_ascii_lowercase(),
            collation: column.collation().to_ascii_lowercase(),
            is_generated: column.is_generated(),
            is_invisible: false,
        }
    }
}

impl ShownPart {
    pub(super) fn new(row: &[String]) -> Self {
        let [_, non_unique, index, _, column, order, _, prefix, _, nullable, _, _, _, visible] = first(row);
        Self {
            index: index.to_owned(),
            column: column.to_owned(),
            orders_uniquely: non_unique == "0" && !order.is_empty() && nullable != "YES" && visible != "NO",
            is_descending: order == "D",
            prefix: prefix.to_owned(),
        }
    }
}

/// A field that an older server lacks is empty, like a NULL.
fn first<const N: usize>(row: &[String]) -> [&str; N] {
    std::array::from_fn(|at| row.get(at).map_or("", String::as_str))
}
