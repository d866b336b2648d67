//! The file that holds one version of a table's columns, and the DDL that led to it.

use serde::{Deserialize, Serialize};
use serde_json::ser::PrettyFormatter;
use tiderace_common::schema::{Column, ColumnType, TableName, TableSchema};
use tiderace_common::{TableId, Ts};

use super::layout;

/// The content of a `schema_<version>_<checksum>.json`. It deserializes from that too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SchemaFile {
    table: String,
    schema: String,
    version: u64,
    table_version: u64,
    query: String,
    #[serde(rename = "Type")]
    action: u8,
    table_columns: Option<Vec<SchemaColumn>>,
    table_columns_total: usize,
}

/// One entry of a [`SchemaFile`]'s `TableColumns`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SchemaColumn {
    #[serde(rename = "ColumnId", skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(rename = "ColumnName")]
    name: String,
    #[serde(rename = "ColumnType")]
    type_name: String,
    #[serde(rename = "ColumnDefault", skip_serializing_if = "Option::is_none")]
    default: Option<serde_json::Value>,
    #[serde(rename = "ColumnPrecision", skip_serializing_if = "Option::is_none")]
    precision: Option<String>,
    #[serde(rename = "ColumnScale", skip_serializing_if = "Option::is_none")]
    scale: Option<String>,
    #[serde(rename = "ColumnNullable", skip_serializing_if = "Option::is_none")]
    nullable: Option<String>,
    #[serde(rename = "ColumnIsPk", skip_serializing_if = "Option::is_none")]
    is_primary: Option<String>,
    #[serde(rename = "ColumnElems", default, skip_serializing_if = "Vec::is_empty")]
    elements: Vec<String>,
}

/// What the checksum covers.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Shape<'a> {
    table: &'a str,
    schema: &'a str,
    version: u64,
    table_columns: Vec<&'a SchemaColumn>,
    table_columns_total: usize,
}

impl SchemaFile {
    /// A file without a statement. That of a database has an empty table name and no columns.
    pub fn new(name: &TableName, version: Ts, columns: Vec<SchemaColumn>) -> Self {
        Self {
            table: name.table.to_string(),
            schema: name.schema.to_string(),
            version: 1,
            table_version: version.0,
            query: String::new(),
            action: 0,
            table_columns_total: columns.len(),
            table_columns: Some(columns).filter(|columns| !columns.is_empty()),
        }
    }

    /// The same file with the statement that made this version, and TiDB's number for its kind.
    #[must_use]
    pub fn with_statement(self, query: &str, action: u8) -> Self {
        Self { query: query.to_owned(), action, ..self }
    }

    /// Its bytes.
    pub fn content(&self) -> Vec<u8> {
        indented(self)
    }

    /// Covers the names and the columns, in any order, but not the version or the statement.
    pub fn checksum(&self) -> u32 {
        let mut table_columns: Vec<_> = self.table_columns.iter().flatten().collect();
        table_columns.sort_by_key(|column| &column.name);
        let Self { table, schema, table_columns_total, .. } = self;
        let shape = Shape { table, schema, version: 0, table_columns, table_columns_total: *table_columns_total };
        crc32fast::hash(&indented(&shape))
    }

    /// Its key under the prefix of a bucket. `id` is the table's under `use-table-id-as-path`.
    pub fn path(&self, id: Option<TableId>) -> String {
        self.key_in(&layout::table_directory(&TableName::new(&*self.schema, &*self.table), id, false))
    }

    pub(super) fn key_in(&self, table_directory: &str) -> String {
        layout::schema_key(table_directory, Ts(self.table_version), self.checksum())
    }
}

impl SchemaColumn {
    /// Describes every column of `table`, whatever the column selectors say.
    pub fn all(table: &TableSchema, has_ids: bool) -> Vec<Self> {
        table.columns().iter().map(|column| Self::new(column, has_ids)).collect()
    }

    /// Describes `column`, with its id if `has_id`.
    pub fn new(column: &Column, has_id: bool) -> Self {
        use ColumnType as Type;
        let (type_name, default_length) = type_name_and_length(column);
        let scale = match column.column_type() {
            Type::Decimal => Some(column.scale().unwrap_or(0)),
            Type::Float | Type::Double | Type::Time | Type::DateTime | Type::Timestamp => {
                column.scale().filter(|&scale| scale > 0)
            }
            _ => None,
        };
        // A consumer checks the checksum of what it has parsed, so the text has to survive parsing.
        let lossy = |bytes: &[u8]| {
            let chunks = bytes.utf8_chunks();
            chunks.map(|chunk| chunk.valid().to_owned() + &"\u{fffd}".repeat(chunk.invalid().len())).collect::<String>()
        };
        Self {
            id: has_id.then(|| column.id().to_string()),
            name: column.name().to_owned(),
            type_name: format!("{type_name}{}", if column.is_unsigned() { " UNSIGNED" } else { "" }),
            default: column.default().map(|bytes| lossy(bytes).into()),
            precision: default_length.map(|default| column.length().unwrap_or(default).to_string()),
            scale: scale.map(|scale| scale.to_string()),
            nullable: (!column.is_nullable()).then(|| "false".to_owned()),
            is_primary: (column.flags() & Column::PRIMARY_KEY != 0).then(|| "true".to_owned()),
            elements: column.elements().iter().map(ToString::to_string).collect(),
        }
    }
}

/// The length is the one to show if none is declared. A type without one never shows a length.
fn type_name_and_length(column: &Column) -> (&'static str, Option<u32>) {
    use ColumnType as Type;
    const VAR_STRING: u8 = 253;
    let string = |text, binary, length| (if column.is_binary() { binary } else { text }, Some(length));
    match column.column_type() {
        Type::TinyInt => ("TINYINT", Some(4)),
        Type::SmallInt => ("SMALLINT", Some(6)),
        Type::MediumInt => ("MEDIUMINT", Some(9)),
        Type::Int => ("INT", Some(11)),
        Type::BigInt => ("BIGINT", Some(20)),
        Type::Year => ("YEAR", Some(4)),
        Type::Bit => ("BIT", Some(1)),
        Type::Float => ("FLOAT", Some(12)),
        Type::Double => ("DOUBLE", Some(22)),
        Type::Decimal => ("DECIMAL", Some(10)),
        Type::Char => string("CHAR", "BINARY", 1),
        Type::VarChar if column.type_code() == VAR_STRING => ("VAR_STRING", Some(5)),
        Type::VarChar => string("VARCHAR", "VARBINARY", 5),
        Type::TinyBlob => string("TINYTEXT", "TINYBLOB", 0xff),
        Type::Blob => string("TEXT", "BLOB", 0xffff),
        Type::MediumBlob => string("MEDIUMTEXT", "MEDIUMBLOB", 0xff_ffff),
        Type::LongBlob => string("LONGTEXT", "LONGBLOB", u32::MAX),
        Type::Date => ("DATE", None),
        Type::DateTime => ("DATETIME", None),
        Type::Timestamp => ("TIMESTAMP", None),
        Type::Time => ("TIME", None),
        Type::Enum => ("ENUM", None),
        Type::Set => ("SET", None),
        Type::Json => ("JSON", None),
        Type::Vector => ("VECTOR", None),
        // The columns of a view have no type.
        _ => ("UNSPECIFIED", None),
    }
}

/// JSON as Go indents and escapes it. The characters that Go escapes besides can only stand in strings.
fn indented(value: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::new();
    // Cannot fail: every key is a string, and the output is a vector.
    _ = value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, PrettyFormatter::with_indent(b"    ")));
    let escape = |json: String, letter: char| json.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(String::from_utf8_lossy(&json).into(), escape).into_bytes()
}

#[cfg(test)]
mod tests {
    use tiderace_common::schema::TableBuilder;

    use super::*;

    fn file(columns: &[&str], version: u64) -> SchemaFile {
        let table = TableBuilder::new(1, "d", "t").columns(columns).primary_key(&["id"]).build();
        SchemaFile::new(table.name(), Ts(version), SchemaColumn::all(&table, false))
    }

    #[test]
    fn content_has_go_s_indentation_and_escapes() {
        let expected = r#"{
    "Table": "t",
    "Schema": "d",
    "Version": 1,
    "TableVersion": 7,
    "Query": "a \u003c b",
    "Type": 3,
    "TableColumns": [
        {
            "ColumnName": "id",
            "ColumnType": "DECIMAL",
            "ColumnPrecision": "5",
            "ColumnScale": "0",
            "ColumnNullable": "false",
            "ColumnIsPk": "true"
        }
    ],
    "TableColumnsTotal": 1
}"#;
        let content = file(&["id decimal(5,0)"], 7).with_statement("a < b", 3).content();
        assert_eq!(String::from_utf8(content).unwrap(), expected);
    }

    #[test]
    fn checksum_follows_the_columns_but_not_their_order_the_version_or_the_statement() {
        let checksum = file(&["id int", "a text"], 1).checksum();
        assert_eq!(file(&["a text", "id int"], 2).with_statement("x", 3).checksum(), checksum);
        assert_ne!(file(&["id int", "a blob"], 1).checksum(), checksum);
    }
}
