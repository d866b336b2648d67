//! The message of a DDL statement, after those of Debezium's schema change topic.

use tiderace_common::job::ActionType;
use tiderace_common::schema::{Column, ColumnType, TableName, TableSchema};
use tiderace_common::sql::{SqlMode, tokenize};
use tiderace_common::value::Value;
use tiderace_common::{DdlEvent, DdlStatement};

use super::connect::{Order, Schema};
use super::envelope::{self, KEY, SOURCE};
use super::options::Options;
use super::text::{Object, array, json};
use crate::codec::announced;
use crate::codec::avro::scalar::bit_count;
use crate::codec::canal::shape::holds_bytes;

/// The schemas of the key and the value.
pub(super) fn schemas(options: &Options) -> [Schema; 2] {
    const FIELD: Order = "field optional type name version items fields";
    let declare = |fields: &'static str| fields.split(", ").map(|field| Schema::declared(field).ordered(FIELD));
    let list = |field, items| Schema::array(items).field(field).ordered(FIELD);
    let strings = |field| list(field, Schema::new("string")).optional();
    let part = |name: &str, fields: Vec<Schema>| {
        let part = Schema::structure(format!("io.debezium.connector.schema.{name}"), fields);
        part.versioned().ordered("name optional type version fields")
    };
    let column = declare(
        "name string, jdbcType int32, nativeType int32?, typeName string, typeExpression string?, \
         charsetName string?, length int32?, scale int32?, position int32, optional boolean?, \
         autoIncremented boolean?, generated boolean?, comment string?, defaultValueExpression string?",
    );
    let column = part("Column", column.chain([strings("enumValues")]).collect());
    let table =
        declare("defaultCharsetName string?").chain([strings("primaryKeyColumnNames"), list("columns", column)]);
    let table = part("Table", table.chain(declare("comment string?")).collect());
    let change = declare("type string, id string").chain([table.optional().field("table").ordered(FIELD)]);
    let fields = std::iter::once(envelope::source_schema(SOURCE, options))
        .chain(declare("ts_ms int64, databaseName string?, schemaName string?, ddl string?"))
        .chain([list("tableChanges", part("Change", change.collect()))]);
    let key = Schema::structure("io.debezium.connector.mysql.SchemaChangeKey", declare("databaseName string"));
    let value = Schema::structure("io.debezium.connector.mysql.SchemaChangeValue", fields);
    [key.versioned().ordered(KEY), value.versioned().ordered("optional type version name fields")]
}

/// The payloads of the key and the value, as JSON, if the protocol has a message for the statement.
pub(super) fn payloads(cluster: &str, ddl: &DdlEvent, statement: &DdlStatement, now_ms: i64) -> Option<[Vec<u8>; 2]> {
    let (action, name) = announced(ddl, statement);
    let kind = change_type(action)?;
    let quoted = |name: &TableName| format!("\"{}\".\"{}\"", name.schema, name.table);
    let id = match &statement.other {
        Some(old) if action == ActionType::RENAME_TABLE => format!("{},{}", quoted(old), quoted(&statement.name)),
        _ => quoted(&statement.name),
    };
    let change = (!name.table.is_empty() && action != ActionType::TRUNCATE_TABLE).then(|| {
        let change = Object::new().with("type", kind).with("id", &*id);
        match statement.after.as_ref().or(statement.before.as_ref()).filter(|_| action != ActionType::DROP_TABLE) {
            Some(definition) => change.raw("table", &table(definition, &statement.query, SqlMode(ddl.sql_mode))).end(),
            None => change.null("table").end(),
        }
    });
    let value = envelope::payload(cluster, name, ddl.commit_ts, ddl.is_snapshot, now_ms)
        .with("databaseName", &*name.schema)
        .null("schemaName")
        .with("ddl", &*statement.query)
        .raw("tableChanges", &array(change));
    Some([Object::new().with("databaseName", &*name.schema).end(), value.end()])
}

fn change_type(action: ActionType) -> Option<&'static str> {
    use ActionType as A;
    match action {
        A::CREATE_SCHEMA | A::CREATE_TABLE | A::CREATE_VIEW => Some("CREATE"),
        A::DROP_SCHEMA | A::DROP_TABLE | A::DROP_VIEW | A::DROP_INDEX | A::TRUNCATE_TABLE => Some("DROP"),
        A::MODIFY_SCHEMA_CHARSET | A::MODIFY_TABLE_CHARSET | A::MODIFY_TABLE_COMMENT | A::REBASE_AUTO_ID => {
            Some("ALTER")
        }
        A::ADD_COLUMN | A::DROP_COLUMN | A::MODIFY_COLUMN | A::SET_DEFAULT_VALUE => Some("ALTER"),
        A::ADD_INDEX | A::RENAME_INDEX | A::ALTER_INDEX_VISIBILITY => Some("ALTER"),
        A::ADD_PRIMARY_KEY | A::DROP_PRIMARY_KEY | A::RENAME_TABLE | A::MULTI_SCHEMA_CHANGE => Some("ALTER"),
        A::ADD_PARTITION | A::DROP_PARTITION | A::TRUNCATE_PARTITION | A::EXCHANGE_PARTITION => Some("ALTER"),
        A::REORGANIZE_PARTITION | A::PARTITION_BY | A::REMOVE_PARTITIONING => Some("ALTER"),
        _ => None,
    }
}

fn table(table: &TableSchema, query: &str, mode: SqlMode) -> Vec<u8> {
    let key = table.layout().primary_key().into_iter().flat_map(|key| key.positions());
    let key = key.filter_map(|position| table.columns().get(position)).map(|column| json(column.name()));
    let bare = declared_bare(table, query, mode);
    let columns = table.columns().iter().enumerate().map(|(at, it)| column(it, at, bare.contains(&at)));
    Object::new()
        .with("defaultCharsetName", table.charset())
        .raw("primaryKeyColumnNames", &array(key))
        .raw("columns", &array(columns))
        .null("comment")
        .end()
}

/// The positions of the columns that `query` declares with a temporal type and no digits, which then have no length.
fn declared_bare(table: &TableSchema, query: &str, mode: SqlMode) -> Vec<usize> {
    let tokens: Vec<_> = tokenize(query, mode).filter(|token| !token.is_trivia()).collect();
    let declared = (1..tokens.len()).filter(|&at| {
        ["DATETIME", "TIMESTAMP", "TIME", "YEAR"].iter().any(|name| tokens[at].is_keyword(name))
            && !tokens.get(at + 1).is_some_and(|next| next.is_symbol('('))
    });
    declared.filter_map(|at| table.layout().position_of(&tokens[at - 1].identifier()?)).collect()
}

fn column(column: &Column, position: usize, is_bare: bool) -> Vec<u8> {
    use ColumnType as T;
    let kind = column.column_type();
    let [name, expression] = type_names(column);
    let members = column.elements().iter().map(|member| json(&*format!("'{member}'")));
    let members = if column.elements().is_empty() { b"null".to_vec() } else { array(members) };
    let has = |flag| column.flags() & flag != 0;
    let is_automatic = has(Column::AUTO_INCREMENT) || (has(Column::ON_UPDATE_NOW) && kind == T::Timestamp);
    let scale = column.scale().filter(|_| matches!(kind, T::Decimal | T::Float | T::Double));
    Object::new()
        .with("name", column.name())
        .with("jdbcType", jdbc_type(column))
        .null("nativeType")
        .with("comment", Some(column.comment()).filter(|comment| !comment.is_empty()))
        .with("defaultValueExpression", default_expression(column).as_deref())
        .raw("enumValues", &members)
        .with("typeName", &*name)
        .with("typeExpression", &*expression)
        .with("charsetName", Some(column.charset()).filter(|charset| !matches!(*charset, "binary" | "")))
        .with("length", length(column).filter(|_| !is_bare))
        .with("scale", scale.map(i64::from))
        .with("position", position as i64 + 1)
        .with("optional", column.is_nullable())
        .with("autoIncremented", is_automatic)
        .with("generated", is_automatic)
        .end()
}

/// The constant of `java.sql.Types`.
fn jdbc_type(column: &Column) -> i64 {
    use ColumnType as T;
    match (column.column_type(), holds_bytes(column)) {
        (T::TinyInt | T::SmallInt, _) => 5,
        (T::MediumInt | T::Int | T::Year, _) => 4,
        (T::BigInt, _) => -5,
        (T::Float, _) => 6,
        (T::Double, _) => 8,
        (T::Decimal, _) => 3,
        (T::Bit, _) => -7,
        (T::Date, _) => 91,
        (T::Time, _) => 92,
        (T::DateTime, _) => 93,
        (T::Timestamp, _) => 2014,
        (T::Json, _) => 1111,
        (T::Enum | T::Set, _) | (T::Char, false) => 1,
        (T::Char, true) => -2,
        (T::VarChar, true) => -3,
        (T::TinyBlob | T::Blob | T::MediumBlob | T::LongBlob, true) => 2004,
        _ => 12,
    }
}

/// `typeName` and `typeExpression`.
fn type_names(column: &Column) -> [String; 2] {
    use ColumnType as T;
    let name = column.type_name().to_uppercase();
    let arguments = match (column.column_type(), column.length(), column.scale()) {
        (T::Double, length, Some(scale @ 1..)) => format!("({},{scale})", length.unwrap_or(22)),
        (T::Vector, Some(dimensions), _) => format!("({dimensions})"),
        _ => String::new(),
    };
    let sign = match column.column_type() {
        T::Year | T::Bit | T::Decimal => "",
        _ if column.flags() & Column::ZEROFILL != 0 => " UNSIGNED ZEROFILL",
        _ if column.is_unsigned() => " UNSIGNED",
        _ => "",
    };
    [format!("{name}{sign}"), format!("{name}{arguments}{sign}")]
}

/// A length that is TiDB's default for the type counts as not declared.
fn length(column: &Column) -> Option<i64> {
    use ColumnType as T;
    let declared = column.length().map(i64::from);
    let unsigned = i64::from(column.is_unsigned());
    let usual = match column.column_type() {
        T::DateTime | T::Timestamp | T::Time => return column.scale().map(i64::from),
        T::Year | T::Decimal | T::Vector => return declared,
        T::Enum => return Some(1),
        T::Set => return Some(2 * column.elements().len() as i64 - 1),
        T::TinyInt => 4 - unsigned + i64::from(column.flags() & Column::ZEROFILL != 0),
        T::SmallInt => 6 - unsigned,
        T::MediumInt => 9 - unsigned,
        T::Int => 11 - unsigned,
        T::BigInt => 20,
        T::Float => 12,
        T::Double => 22,
        T::Bit | T::Char => 1,
        T::VarChar => 5,
        _ => return None,
    };
    declared.filter(|&length| length != usual)
}

fn default_expression(column: &Column) -> Option<String> {
    let text = column.default()?;
    Some(match column.default_value().as_ref().map(|value| value.as_value()) {
        Some(Value::Bit(bits)) => {
            // The digits fill whole bytes, except that the first has only those that the width leaves over.
            let width = 8 * text.len().saturating_sub(1) + bit_count(column) % 8;
            format!("{bits:0width$b}", width = width.min(bit_count(column)))
        }
        _ if text.eq_ignore_ascii_case(b"CURRENT_TIMESTAMP") => "1970-01-01 00:00:00".to_owned(),
        _ => String::from_utf8_lossy(text).into_owned(),
    })
}
