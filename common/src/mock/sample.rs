//! Tables with generated rows, for benchmarks, property tests and fuzzing.

use std::sync::Arc;

use fastrand::Rng;

use super::{row_batch, row_texts};
use crate::codec::mock::{encode_row, encode_row_v1};
use crate::codec::{Handle, RowFormat, record_key};
use crate::rows::RowBatch;
use crate::schema::{Column, ColumnType, TableBuilder, TableSchema};
use crate::value::OwnedValue;
use crate::{RawChange, TableId, Ts};

const WORDS: [&str; 8] = ["变更数据", "データ", "naïve", "Привет", "l'été", "🌊", "한국어", "\"größer\""];

/// The table `shop.<name>`, whose first column is the integer primary key `id`.
#[derive(Clone)]
pub struct Sample {
    /// Says what its columns are like.
    pub name: &'static str,
    /// Its definition.
    pub table: TableBuilder,
    /// The same, built.
    pub schema: Arc<TableSchema>,
}

impl Sample {
    /// The id of every sample table.
    pub const TABLE: TableId = TableId(100);

    fn new(name: &'static str, columns: &[&str]) -> Self {
        let table = TableBuilder::new(Self::TABLE.0, "shop", name).column("id bigint").columns(columns);
        let table = table.primary_key(&["id"]);
        Self { name, schema: table.build(), table }
    }

    /// The table that sysbench writes to.
    pub fn sysbench() -> Self {
        Self::new("sysbench", &["k int not null", "c char(120) not null", "pad char(60) not null"])
    }

    /// A column of each way of storing a value.
    pub fn every_type() -> Self {
        let numbers = ["i int", "u bigint unsigned", "y year", "f float", "r double", "d decimal(20,6)", "b bit(9)"];
        let times = ["day date", "at datetime(3)", "stamp timestamp(6)", "span time(2)"];
        let others = ["s varchar(99)", "raw blob", "e enum('x','y')", "m set('x','y')", "j json", "v vector"];
        Self::new("every_type", &[&numbers[..], &times, &others].concat())
    }

    /// Sysbench's table, and one for each thing that it lacks.
    pub fn all() -> Vec<Self> {
        let wide: Vec<_> = (1..100).map(|n| format!("c{n} {}", ["int", "char(24)", "double"][n % 3])).collect();
        vec![
            Self::sysbench(),
            Self::new("wide", &wide.iter().map(String::as_str).collect::<Vec<_>>()),
            Self::new("non_ascii", &["title varchar(255)", "body text"]),
            Self::new("decimal", &["price decimal(10,2)", "rate decimal(20,8)", "total decimal(65,30)"]),
            Self::new("json", &["document json"]),
            Self::new("temporal", &["day date", "at datetime(6)", "stamp timestamp(3)", "span time(2)"]),
        ]
    }

    /// Table documents that between them have a default of each type, each kind of key, and the rarer fields.
    pub fn documents() -> Vec<serde_json::Value> {
        let table = || TableBuilder::new(Self::TABLE.0, "shop", "item").column("id int");
        let defaults = [
            "int default '-3.5'",
            "year default '69'",
            "decimal(6,2) default '1.555'",
            "binary(3) default 'a'",
            "bit(9) default 'a'",
            "set('x','y') default 'x,y'",
            "timestamp(2) default '2020-01-02 03:04:05.6'",
            "date default 'CURRENT_DATE'",
            "time default '-1:02:03'",
            "json default '{\"a\": [1]}'",
            "vector default '[1,2]'",
        ];
        let keyed = table().columns(&["s varchar(9) not null", "v int as (id)", "h int as (v) hidden"]);
        let tables = [
            Self::every_type().table,
            keyed.clone().primary_key(&["s(3)", "id"]).unique("u", &["h"]).partitions(&[101, 102]),
            keyed.unique("u", &["s"]).index("i", &["v"]).references("shop", "parent"),
            table().view("SELECT 1"),
        ];
        let defaults = defaults.map(|column| table().column(&format!("c {column}")).primary_key(&["id"]));
        tables.iter().chain(&defaults).map(TableBuilder::json).collect()
    }

    /// One version of the row `id`, as [`row_texts`] gives it.
    pub fn texts(&self, id: i64, version: u64) -> Vec<String> {
        let mut random = Rng::with_seed(id as u64 ^ version << 48);
        let others = self.schema.columns()[1..].iter().map(|column| text(column, &mut random));
        [id.to_string()].into_iter().chain(others).collect()
    }

    /// The same row as it is stored. The id is only in the key.
    pub fn stored(&self, id: i64, version: u64, format: RowFormat) -> Vec<u8> {
        let columns = self.schema.columns().iter().zip(self.texts(id, version)).skip(1);
        let parse = |(column, text)| (Column::id(column), OwnedValue::parse(column, text).expect("a valid value"));
        let values: Vec<_> = columns.map(parse).collect();
        let values: Vec<_> = values.iter().map(|(id, value)| (*id, value.as_value())).collect();
        match format {
            RowFormat::V1 => encode_row_v1(&values),
            RowFormat::V2 => encode_row(&values),
        }
    }

    /// One change to each row below `count`, in the order of reading, from version 0 to version 1.
    ///
    /// As in sysbench's `oltp_write_only`, a transaction is a delete, two updates and an insert. All commit above 1.
    pub fn changes(&self, count: usize, format: RowFormat) -> Vec<RawChange> {
        let change = |id: i64| {
            let image = |version, exists| if exists { self.stored(id, version, format) } else { Vec::new() };
            let start_ts = Ts(id as u64 / 4 * 2 + 1);
            RawChange {
                commit_ts: start_ts.next(),
                start_ts,
                key: record_key(Self::TABLE, Handle::Int(id)).into(),
                value: image(1, id % 4 != 0).into(),
                old_value: image(0, id % 4 != 3).into(),
            }
        };
        (0..count as i64).map(change).collect()
    }

    /// Those changes, decoded.
    pub fn batch(&self, count: usize) -> RowBatch {
        row_batch(&self.schema, &self.changes(count, RowFormat::V2))
    }

    /// Panics unless `batches` hold the first `count` of [`Sample::changes`].
    pub fn assert_decoded<'a>(&self, batches: impl IntoIterator<Item = &'a RowBatch>, count: usize) {
        let changes: Vec<_> = batches.into_iter().flat_map(RowBatch::iter).collect();
        assert_eq!(changes.len(), count);
        for (id, change) in (0..).zip(changes) {
            assert_eq!(change.before().map(row_texts), (id % 4 != 3).then(|| self.texts(id, 0)));
            assert_eq!(change.after().map(row_texts), (id % 4 != 0).then(|| self.texts(id, 1)));
        }
    }
}

fn text(column: &Column, random: &mut Rng) -> String {
    let (length, scale) = (column.length().unwrap_or(0) as usize, usize::from(column.scale().unwrap_or(0)));
    let mut digits = |count| (0..count).map(|_| random.char('1'..='9')).collect::<String>();
    let fraction = if scale > 0 { format!(".{}", digits(scale)) } else { String::new() };
    let date = format!("20{}-0{}-1{}", digits(2), digits(1), digits(1));
    let time = format!("1{}:3{}:5{}{fraction}", digits(1), digits(1), digits(1));
    match column.column_type() {
        ColumnType::Year => date[..4].into(),
        ColumnType::Bit => digits(2),
        ColumnType::Float | ColumnType::Double => format!("{}.{}", digits(3), digits(2)),
        ColumnType::Decimal => format!("-{}{fraction}", digits(length - scale)),
        ColumnType::Date => date,
        ColumnType::DateTime | ColumnType::Timestamp => format!("{date} {time}"),
        ColumnType::Time => time,
        ColumnType::Char => (0..length / 12).map(|_| digits(11)).collect::<Vec<_>>().join("-"),
        ColumnType::VarChar | ColumnType::Blob => [(); 8].map(|()| WORDS[random.usize(..WORDS.len())]).join(" "),
        ColumnType::Enum | ColumnType::Set => column.elements()[random.usize(..column.elements().len())].to_string(),
        ColumnType::Json => {
            let [id, price, zip] = [9, 2, 5].map(digits);
            let buyer = format!(r#"{{"name": "Zoë \"Z\"", "zip": "{zip}"}}"#);
            format!(r#"{{"buyer": {buyer}, "id": {id}, "lines": [[{price}.5, true], null], "placed": "{date}"}}"#)
        }
        ColumnType::Vector => format!("[{}.5,-{}]", digits(2), digits(1)),
        _ => digits(6),
    }
}
