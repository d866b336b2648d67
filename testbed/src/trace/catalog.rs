//! The tables and DDL jobs of a trace.
//!
//! Ids have a fixed number of digits, so the order of the tables' meta keys is the order of their positions.

use bytes::Bytes;
use tiderace_common::{KeyRange, SchemaId, TableId, Ts};

use super::{Result, Trace};
use crate::cluster::Mutation;
use crate::tidb::{Action, Column, Ddl, Index, Recorder, Table, TableName};

const FIRST_TABLE: i64 = 100_000_000;
const FIRST_DATABASE: i64 = 200_000_000;
const TABLES_PER_DATABASE: u64 = 10_000;
/// Stands in a template for the id, in the table's name too.
const PLACEHOLDER: u64 = 99_999_999;
const EXTRA_TYPES: [&str; 5] = ["int", "varchar(64)", "datetime", "decimal(12,2)", "json"];

pub(super) fn table_id(position: u64) -> TableId {
    TableId(FIRST_TABLE + position.cast_signed())
}

pub(super) fn table_name(position: u64) -> TableName {
    let database = format!("sbtest{}", position / TABLES_PER_DATABASE);
    TableName::new(database, format!("sbtest{}", table_id(position)))
}

fn database_id(position: u64) -> SchemaId {
    SchemaId(FIRST_DATABASE + (position / TABLES_PER_DATABASE).cast_signed())
}

/// Every layout but the first has up to eight columns more than sysbench's table, which the rows leave NULL.
pub(super) fn extra_columns(layout: u64) -> impl Iterator<Item = String> {
    let count = if layout == 0 { 0 } else { layout % 8 + 1 };
    (0..count).map(move |extra| format!("attribute_{layout}_{extra}"))
}

fn definition(trace: &Trace, position: u64, layout: u64) -> Result<Table> {
    let text = if trace.text_bytes <= 120 { "char(120)" } else { "varchar(16000)" };
    let mut columns = Vec::new();
    for (name, of) in [("id", "bigint"), ("k", "int"), ("c", text), ("pad", "char(60)")] {
        columns.push(Column::new(name, of)?.not_null());
    }
    for (name, of) in extra_columns(layout).zip(EXTRA_TYPES.iter().cycle()) {
        columns.push(Column::new(&name, of)?);
    }
    let mut table = Table::new(columns).with_primary_key(&["id"]);
    table.indexes.push(Index::new("k_1", &["k"]));
    Ok(Table { id: table_id(position), ..table })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum DdlKind {
    Create,
    Alter,
    Drop,
}

/// What each DDL does, and the position of its table. No two touch the same one.
pub(super) fn ddls(trace: &Trace) -> impl Iterator<Item = (DdlKind, u64)> {
    let stride = trace.tables / trace.ddls.div_ceil(3).max(1);
    (0..trace.ddls).map(move |number| match (number % 3, number / 3) {
        (0, turn) => (DdlKind::Create, trace.tables + turn),
        (1, turn) => (DdlKind::Alter, turn * stride),
        (_, turn) => (DdlKind::Drop, turn * stride + 1),
    })
}

/// The tables that exist at some time.
pub(super) fn all_tables(trace: &Trace) -> u64 {
    trace.tables + trace.ddls.div_ceil(3)
}

/// The meta keys of the first tables, which are rendered when they are read.
pub(super) struct Catalog {
    tables: u64,
    /// For each layout, a table's document cut at its ids.
    templates: Vec<Vec<String>>,
}

/// A catalog, and what goes with it.
pub(super) struct Recorded {
    pub(super) catalog: Catalog,
    /// The meta keys of the databases and the system tables.
    pub(super) bootstrap: Vec<Mutation>,
    /// Every write to the job table, in order.
    pub(super) jobs: Vec<Mutation>,
}

pub(super) fn record(trace: &Trace, ts: Ts) -> Result<Recorded> {
    let mut recorder = Recorder::new(ts)?;
    for position in (0..all_tables(trace)).step_by(TABLES_PER_DATABASE as usize) {
        recorder.add_database(&table_name(position).database, database_id(position));
    }
    let bootstrap = recorder.publish();

    let mut templates = Vec::new();
    for layout in 0..trace.layouts {
        let document = recorder.document(&table_name(PLACEHOLDER).table, definition(trace, PLACEHOLDER, layout)?);
        // The quote or comma that follows an id keeps a timestamp from being taken for one.
        let id = table_id(PLACEHOLDER);
        let marked = document.replace(&format!("{id}\""), "\0\"").replace(&format!(":{id},"), ":\0,");
        templates.push(marked.split('\0').map(str::to_owned).collect());
    }

    let mut jobs = Vec::new();
    for (kind, position) in ddls(trace) {
        let layout = if kind == DdlKind::Create { 0 } else { position % trace.layouts };
        let (name, table) = (table_name(position), definition(trace, position, layout)?);
        let (query, ddl) = match kind {
            DdlKind::Create => {
                let columns = "id BIGINT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL";
                (format!("CREATE TABLE {name} ({columns}, KEY k_1 (k))"), Ddl::CreateTable(name, table))
            }
            DdlKind::Alter => {
                let mut table = recorder.add_table(&name, table)?;
                table.columns.push(Column::new("added", "int")?);
                let query = format!("ALTER TABLE {name} ADD COLUMN added INT");
                (query, Ddl::AlterTable { name, actions: vec![Action::AddColumn], table, backfill: Default::default() })
            }
            DdlKind::Drop => {
                recorder.add_table(&name, table)?;
                (format!("DROP TABLE {name}"), Ddl::DropTable(name))
            }
        };
        jobs.extend(recorder.execute(&query, ddl)?);
    }
    Ok(Recorded { catalog: Catalog { tables: trace.tables, templates }, bootstrap, jobs })
}

impl Catalog {
    pub(super) fn scan(&self, range: &KeyRange, limit: usize) -> Vec<(Bytes, Bytes)> {
        let key = |position| Recorder::table_key(database_id(position), table_id(position));
        let (mut low, mut high) = (0, self.tables);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if *key(middle) < *range.start { (middle + 1, high) } else { (low, middle) };
        }
        let keys = (low..self.tables).map(|position| (key(position), position));
        let pair = |(key, position): (Vec<u8>, u64)| {
            let template = &self.templates[position as usize % self.templates.len()];
            (key.into(), template.join(&table_id(position).to_string()).into())
        };
        keys.take_while(|(key, _)| range.contains(key)).take(limit).map(pair).collect()
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::codec::tables_range;

    use super::*;

    #[test]
    fn database_lists_its_own_tables_with_their_ids_names_and_layouts() {
        let trace = Trace { tables: TABLES_PER_DATABASE + 3, layouts: 2, ..Trace::default() };
        let catalog = record(&trace, Ts(1)).unwrap().catalog;
        let pairs = catalog.scan(&tables_range(database_id(TABLES_PER_DATABASE)), 10);
        let tables = pairs.iter().map(|(_, json)| {
            let table: serde_json::Value = serde_json::from_slice(json).unwrap();
            format!("{} {} {}", table["id"], table["name"]["L"], table["cols"].as_array().unwrap().len())
        });
        let expected = [
            r#"100010000 "sbtest100010000" 4"#,
            r#"100010001 "sbtest100010001" 6"#,
            r#"100010002 "sbtest100010002" 4"#,
        ];
        assert_eq!(Vec::from_iter(tables), expected);
    }
}
