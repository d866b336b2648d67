//! Tables for tests.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Column, LayoutCache, TableInfo, TableSchema};
use crate::sql::{SqlMode, Token, TokenKind, tokenize};
use crate::{SchemaId, Ts};

/// Writes a table's JSON as TiDB would. It is for tests, and panics on a definition that it cannot read.
///
/// ```
/// use tiderace_common::schema::TableBuilder;
///
/// let item = TableBuilder::new(100, "shop", "item").columns(&["id int", "name varchar(20) not null"]);
/// let item = item.primary_key(&["id"]).unique("by_name", &["name(5)"]).build();
/// assert_eq!(item.layout().unique_keys().count(), 2);
/// ```
#[derive(Clone, Debug)]
pub struct TableBuilder {
    schema_id: SchemaId,
    schema_name: String,
    version: Ts,
    table: Value,
}

/// Name, type code, whether it is text, default length, default scale.
const TYPES: [(&str, u8, bool, i64, i64); 30] = [
    ("tinyint", 1, false, 4, 0),
    ("smallint", 2, false, 6, 0),
    ("mediumint", 9, false, 9, 0),
    ("int", 3, false, 11, 0),
    ("bigint", 8, false, 20, 0),
    ("year", 13, false, 4, 0),
    ("float", 4, false, 12, -1),
    ("double", 5, false, 22, -1),
    ("decimal", 246, false, 10, 0),
    ("date", 10, false, 10, 0),
    ("datetime", 12, false, 19, 0),
    ("timestamp", 7, false, 19, 0),
    ("time", 11, false, 10, 0),
    ("char", 254, true, 1, 0),
    ("binary", 254, false, 1, 0),
    ("varchar", 15, true, 255, 0),
    ("varbinary", 15, false, 255, 0),
    ("tinytext", 249, true, 255, 0),
    ("tinyblob", 249, false, 255, 0),
    ("text", 252, true, 65_535, 0),
    ("blob", 252, false, 65_535, 0),
    ("mediumtext", 250, true, 16_777_215, 0),
    ("mediumblob", 250, false, 16_777_215, 0),
    ("longtext", 251, true, 4_294_967_295, 0),
    ("longblob", 251, false, 4_294_967_295, 0),
    ("enum", 247, true, -1, 0),
    ("set", 248, true, -1, 0),
    ("bit", 16, false, 1, 0),
    ("json", 245, false, 4_294_967_295, 0),
    ("vector", 225, false, -1, 0),
];

fn name(name: &str) -> Value {
    json!({"O": name, "L": name.to_lowercase()})
}

fn add_flags(column: &mut Value, flags: u32) {
    let flag = &mut column["type"]["Flag"];
    *flag = json!(flag.as_u64().unwrap_or(0) | u64::from(flags));
}

/// Takes tokens up to the closing bracket, leaving out punctuation.
fn bracketed<'a>(tokens: &mut impl Iterator<Item = Token<'a>>) -> Vec<Token<'a>> {
    let inside = tokens.take_while(|token| !token.is_symbol(')'));
    inside.filter(|token| token.kind != TokenKind::Symbol).collect()
}

impl TableBuilder {
    /// A table without columns, in the database with id 1, at version 0.
    pub fn new(id: i64, schema: &str, table: &str) -> Self {
        let table = json!({
            "id": id, "name": name(table), "charset": "utf8mb4", "collate": "utf8mb4_bin", "state": 5,
            "cols": [], "index_info": [], "fk_info": [],
        });
        Self { schema_id: SchemaId(1), schema_name: schema.to_owned(), version: Ts::ZERO, table }
    }

    /// Sets the id of its database.
    #[must_use]
    pub fn schema_id(self, id: i64) -> Self {
        Self { schema_id: SchemaId(id), ..self }
    }

    /// Sets the timestamp from which it holds.
    #[must_use]
    pub fn version(self, version: Ts) -> Self {
        Self { version, ..self }
    }

    /// Adds a column with the next id, from 1.
    ///
    /// The definition is a name, a type, and any of `unsigned`, `not null`, `auto_increment`, `default 'text'`
    /// (the origin default too), `charset c`, `collate c`, `as (columns)`, `stored`, `virtual` and `hidden`.
    #[must_use]
    pub fn column(mut self, definition: &str) -> Self {
        let mut tokens = tokenize(definition, SqlMode::default()).filter(|token| !token.is_trivia()).peekable();
        let column_name = tokens.next().and_then(|token| token.identifier()).expect("a name");
        let type_name = tokens.next().expect("a type");
        let &(_, code, is_text, length, scale) =
            TYPES.iter().find(|known| type_name.is_keyword(known.0)).expect("a known type");
        let (charset, collation) = if is_text { ("utf8mb4", "utf8mb4_bin") } else { ("binary", "binary") };
        let offset = self.list("cols").len();
        let mut column = json!({
            "id": offset + 1, "name": name(&column_name), "offset": offset, "state": 5,
            "type": {
                "Tp": code, "Flag": 0, "Flen": length, "Decimal": scale, "Charset": charset, "Collate": collation,
            },
        });
        if !is_text && matches!(code, 7 | 10..=12 | 15 | 245 | 249..=254) {
            add_flags(&mut column, Column::BINARY);
        }
        if tokens.next_if(|token| token.is_symbol('(')).is_some() {
            let arguments = bracketed(&mut tokens);
            let fields: &[&str] = match code {
                247 | 248 => &[],
                7 | 11 | 12 => &["Decimal"],
                _ => &["Flen", "Decimal"],
            };
            for (field, argument) in fields.iter().zip(&arguments) {
                column["type"][field] = json!(argument.text.parse::<i64>().expect("a number"));
            }
            let elements = arguments.iter().filter_map(|token| token.string(SqlMode::default()));
            column["type"]["Elems"] = elements.collect();
        }
        while let Some(token) = tokens.next() {
            match token.text.to_lowercase().as_str() {
                "unsigned" => add_flags(&mut column, Column::UNSIGNED),
                "not" => add_flags(&mut column, Column::NOT_NULL),
                "auto_increment" => add_flags(&mut column, Column::AUTO_INCREMENT),
                "null" | "virtual" => {}
                "stored" => column["generated_stored"] = json!(true),
                "hidden" => column["hidden"] = json!(true),
                "charset" => column["type"]["Charset"] = json!(tokens.next().expect("a name").text),
                "collate" => column["type"]["Collate"] = json!(tokens.next().expect("a name").text),
                "default" => {
                    let value = tokens.next().expect("a default");
                    let text = value.string(SqlMode::default()).unwrap_or(value.text.into());
                    column["default"] = json!(text);
                    column["origin_default"] = json!(text);
                }
                "as" => {
                    let expression = bracketed(&mut tokens);
                    let inputs = expression.iter().filter_map(Token::identifier);
                    column["generated_expr_string"] = json!(&definition[token.range().end..]);
                    column["dependences"] = inputs.map(|input| (input.to_lowercase(), json!({}))).collect();
                }
                other => panic!("unknown column option `{other}` in `{definition}`"),
            }
        }
        self.list("cols").push(column);
        self
    }

    /// Adds several columns.
    #[must_use]
    pub fn columns(self, definitions: &[&str]) -> Self {
        definitions.iter().fold(self, |table, definition| table.column(definition))
    }

    /// Adds a clustered primary key: an integer handle if it is one integer column, else a common handle.
    #[must_use]
    pub fn primary_key(self, columns: &[&str]) -> Self {
        let mut this = self.nonclustered_primary_key(columns);
        let index = this.list("index_info").last().expect("the index just added");
        let offset = index["idx_cols"][0]["offset"].as_u64().expect("a column") as usize;
        let code = this.table["cols"][offset]["type"]["Tp"].as_u64();
        if columns.len() == 1 && matches!(code, Some(1..=3 | 8 | 9)) {
            this.list("index_info").pop();
            this.set("pk_is_handle", json!(true))
        } else {
            this.set("is_common_handle", json!(true))
        }
    }

    /// Adds a primary key that is an ordinary index, over a hidden row id.
    #[must_use]
    pub fn nonclustered_primary_key(self, columns: &[&str]) -> Self {
        self.add_index("PRIMARY", columns, Column::PRIMARY_KEY | Column::NOT_NULL)
    }

    /// Adds a unique index. A column may have a prefix length, as in `name(5)`.
    #[must_use]
    pub fn unique(self, index: &str, columns: &[&str]) -> Self {
        self.add_index(index, columns, Column::UNIQUE_KEY)
    }

    /// Adds an index that is not unique.
    #[must_use]
    pub fn index(self, index: &str, columns: &[&str]) -> Self {
        self.add_index(index, columns, Column::MULTIPLE_KEY)
    }

    fn add_index(mut self, index: &str, columns: &[&str], flags: u32) -> Self {
        let is_primary = flags & Column::PRIMARY_KEY != 0;
        let mut parts = Vec::new();
        for part in columns {
            let (column, length) = part.trim_end_matches(')').split_once('(').unwrap_or((part, "-1"));
            let length: i64 = length.parse().expect("a prefix length");
            let all = self.list("cols");
            let offset = all.iter().position(|c| c["name"]["O"] == column).expect("a known column");
            if is_primary || columns.len() == 1 {
                add_flags(&mut all[offset], flags);
            } else if parts.is_empty() {
                add_flags(&mut all[offset], Column::MULTIPLE_KEY);
            }
            parts.push(json!({"name": name(column), "offset": offset, "length": length}));
        }
        let indexes = self.list("index_info");
        indexes.push(json!({
            "id": indexes.len() + 1, "idx_name": name(index), "idx_cols": parts, "state": 5,
            "is_unique": flags != Column::MULTIPLE_KEY, "is_primary": is_primary,
        }));
        self
    }

    /// Adds a foreign key to the table `schema`.`table`.
    #[must_use]
    pub fn references(mut self, schema: &str, table: &str) -> Self {
        let key = json!({"ref_schema": name(schema), "ref_table": name(table), "state": 5});
        self.list("fk_info").push(key);
        self
    }

    /// Partitions the table. The partitions have these ids, and the names `p0`, `p1` and so on.
    #[must_use]
    pub fn partitions(self, ids: &[i64]) -> Self {
        let definition = |(n, id)| json!({"id": id, "name": name(&format!("p{n}"))});
        let definitions: Value = ids.iter().enumerate().map(definition).collect();
        self.set("partition", json!({"type": 2, "enable": true, "definitions": definitions}))
    }

    /// Makes it a view.
    #[must_use]
    pub fn view(self, select: &str) -> Self {
        self.set("view", json!({"view_select": select}))
    }

    /// Makes it a sequence.
    #[must_use]
    pub fn sequence(self) -> Self {
        self.set("sequence", json!({"sequence_start": 1, "sequence_increment": 1}))
    }

    /// Sets any field of the document, by a path such as `comment` or `cols/1/state`.
    #[must_use]
    pub fn set(mut self, path: &str, value: Value) -> Self {
        let field = path.split('/').fold(&mut self.table, |parent, step| match step.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[step],
        });
        *field = value;
        self
    }

    fn list(&mut self, field: &str) -> &mut Vec<Value> {
        self.table[field].as_array_mut().expect("a list")
    }

    /// The document.
    pub fn json(&self) -> Value {
        self.table.clone()
    }

    /// The document, parsed.
    #[doc(hidden)]
    pub fn info(&self) -> TableInfo {
        TableInfo::deserialize(&self.table).expect("a valid document")
    }

    /// The table.
    pub fn build(&self) -> Arc<TableSchema> {
        let (name, layouts) = (self.schema_name.as_str(), &mut LayoutCache::new());
        let schema = TableSchema::new(self.schema_id, name, &self.info(), self.version, layouts);
        Arc::new(schema.expect("a valid table"))
    }
}
