//! An upstream table: it makes events for a sink, and knows what they must leave downstream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Durable, Record};
use crate::contract::verdict::{Verdict, same};
use crate::mock::row_change;
use crate::rows::RowBatch;
use crate::schema::{TableBuilder, TableName, TableSchema};
use crate::{ActionType, DdlEvent, DdlStatement, KeyRange, RawChange, RowWrite, Scope, Span, TableId, Ts};

pub(super) const DATABASE: &str = "contract";
const COLUMNS: [&str; 3] = ["id bigint NOT NULL", "name varchar(32) NOT NULL", "stock int NOT NULL"];
const DEFAULT_WEIGHT: &str = "7";

type Row = Vec<String>;

/// Each names a row by its id. A transaction lists its deletes, then its updates, then its inserts.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Delete(i64),
    Update(i64),
    Insert(i64),
    /// Inserts the first, under the name that the second had when it was inserted.
    InsertNamedAs(i64, i64),
}

/// No two records of its log are equal, provided that no row is deleted twice. That is how repeats are recognised.
#[derive(Clone)]
pub(super) struct Table {
    pub(super) schema: Arc<TableSchema>,
    definition: TableBuilder,
    rows: BTreeMap<i64, Row>,
    log: Vec<Record>,
}

impl Table {
    pub(super) fn new(id: i64, version: Ts) -> Self {
        let definition = TableBuilder::new(id, DATABASE, &format!("t{id}")).columns(&COLUMNS);
        let definition = definition.primary_key(&["id"]).unique("name", &["name"]).version(version);
        Self { schema: definition.build(), definition, rows: BTreeMap::new(), log: Vec::new() }
    }

    pub(super) fn id(&self) -> TableId {
        self.schema.id()
    }

    pub(super) fn name(&self) -> &TableName {
        self.schema.name()
    }

    pub(super) fn creation(&self) -> DdlEvent {
        let query = format!("CREATE TABLE {} ({}, PRIMARY KEY (id), UNIQUE (name))", self.name(), COLUMNS.join(", "));
        let mut statement = DdlStatement::new(self.name().clone(), query);
        statement.after = Some(self.schema.clone());
        let mut ddl = DdlEvent::new(self.schema.version(), ActionType::CREATE_TABLE, Scope::of([TableId::TRIGGER]));
        (ddl.added, ddl.new_names, ddl.statements) = (vec![self.id()], vec![self.name().clone()], vec![statement]);
        ddl
    }

    pub(super) fn add_column(&mut self, ts: Ts) -> DdlEvent {
        let column = format!("weight int NOT NULL DEFAULT {DEFAULT_WEIGHT}");
        let query = format!("ALTER TABLE {} ADD COLUMN {column}", self.name());
        let mut statement = DdlStatement::new(self.name().clone(), &query);
        self.definition = self.definition.clone().column(&column).version(ts);
        statement.before = Some(std::mem::replace(&mut self.schema, self.definition.build()));
        statement.after = Some(self.schema.clone());
        self.rows.values_mut().for_each(|row| row.push(DEFAULT_WEIGHT.to_owned()));
        self.log.push(Record::Ddl(query));
        let mut ddl = DdlEvent::new(ts, ActionType::ADD_COLUMN, Scope::of([self.id()]));
        ddl.statements.push(statement);
        ddl
    }

    /// One transaction.
    pub(super) fn commit(&mut self, ts: Ts, changes: &[Change]) -> RowWrite {
        let mut batch = self.batch();
        for change in changes {
            push(&mut batch, &self.apply(ts, *change));
        }
        self.write(batch)
    }

    /// A transaction in which two rows, in key order, trade their unique names. Each update is split.
    pub(super) fn swap_names(&mut self, ts: Ts, [one, other]: [i64; 2]) -> RowWrite {
        let update = |(id, giver): (i64, i64)| {
            let (before, mut after) = (self.rows[&id].clone(), self.rows[&id].clone());
            after[1].clone_from(&self.rows[&giver][1]);
            (id, self.encode(ts, Some(&before), Some(&after)), after)
        };
        let (updates, mut batch) = ([(one, other), (other, one)].map(update), self.batch());
        for (id, change, _) in &updates {
            push(&mut batch, change);
            batch.keep_before_of_last();
            self.set(*id, None);
        }
        for (id, change, after) in updates {
            push(&mut batch, &change);
            batch.keep_after_of_last();
            self.set(id, Some(after));
        }
        self.write(batch)
    }

    /// New rows with these ids, as the copy of their key range at `ts` reads them.
    pub(super) fn copy(&mut self, ts: Ts, ids: std::ops::Range<i64>) -> RowWrite {
        let key = |id| self.encode(ts, None, Some(&self.row(id, id))).key;
        let (range, mut batch) = (KeyRange::new(key(ids.start), key(ids.end)), self.batch());
        for id in ids {
            let mut change = self.apply(ts, Change::Insert(id));
            change.start_ts = ts;
            push(&mut batch, &change);
        }
        batch.mark_snapshot();
        RowWrite { span: Some(Span::part(self.id(), range)), ..self.write(batch) }
    }

    /// Checks that `durable` is what all events so far leave.
    pub(super) fn check(&self, durable: Durable) -> Verdict {
        match durable {
            Durable::Rows(mut found) => {
                let mut expected: Vec<_> = self.rows.values().cloned().collect();
                found.sort();
                expected.sort();
                same(&format!("the rows of {}", self.name()), found, expected)
            }
            Durable::Log(log) => self.check_log(&self.without_other_ddl(log)),
            Durable::Discarded => Ok(()),
        }
    }

    /// Checks that `durable` holds nothing twice.
    pub(super) fn check_once(&self, durable: Durable) -> Verdict {
        let Durable::Log(log) = durable else { return Err("only a Durable::Log can show it".to_owned()) };
        let log = self.without_other_ddl(log);
        same(&format!("the log of {}", self.name()), log.iter().collect(), first_of_each(log.iter()))
    }

    /// How a table is created is the sink's own business, and differs for a snapshot.
    fn without_other_ddl(&self, mut log: Vec<Record>) -> Vec<Record> {
        log.retain(|record| id_of(record).is_some() || self.log.contains(record));
        log
    }

    fn check_log(&self, log: &[Record]) -> Verdict {
        for id in log.iter().chain(&self.log).filter_map(id_of).collect::<BTreeSet<_>>() {
            let what = format!("the log of row {id} of {}", self.name());
            let concerns = |record: &&Record| id_of(record).is_none_or(|it| it == id);
            let [found, expected] = [log, &self.log].map(|log| first_of_each(log.iter().filter(concerns)));
            same(&format!("{what}, without repeats"), found, expected)?;
            let [found, expected] = [log, &self.log].map(|log| log.iter().rfind(|it| id_of(it) == Some(id)));
            same(&format!("the end of {what}"), found, expected)?;
        }
        Ok(())
    }

    fn apply(&mut self, ts: Ts, change: Change) -> RawChange {
        let (id, after) = match change {
            Change::Delete(id) => (id, None),
            Change::Update(id) => {
                let mut row = self.row(id, id);
                row[1].clone_from(&self.rows[&id][1]);
                (id, Some(row))
            }
            Change::Insert(id) => (id, Some(self.row(id, id))),
            Change::InsertNamedAs(id, namesake) => (id, Some(self.row(id, namesake))),
        };
        let change = self.encode(ts, self.rows.get(&id), after.as_ref());
        self.set(id, after);
        change
    }

    /// A row whose numbers no earlier one had.
    fn row(&self, id: i64, namesake: i64) -> Row {
        let mut row = vec![id.to_string(), format!("item-{namesake}")];
        row.resize(self.schema.columns().len(), (100 + self.log.len()).to_string());
        row
    }

    fn set(&mut self, id: i64, row: Option<Row>) {
        self.log.push(row.clone().map_or_else(|| Record::Delete(id.to_string()), Record::Put));
        match row {
            Some(row) => self.rows.insert(id, row),
            None => self.rows.remove(&id),
        };
    }

    fn encode(&self, ts: Ts, before: Option<&Row>, after: Option<&Row>) -> RawChange {
        let [before, after] = [before, after].map(|row| row.map(|row| Vec::from_iter(row.iter().map(String::as_str))));
        row_change(&self.schema, ts, before.as_deref(), after.as_deref())
    }

    fn batch(&self) -> RowBatch {
        RowBatch::new(self.schema.clone(), self.id())
    }

    fn write(&self, batch: RowBatch) -> RowWrite {
        RowWrite { span: Some(Span::whole(self.id())), ..RowWrite::new(Arc::new(batch), false) }
    }
}

fn push(batch: &mut RowBatch, change: &RawChange) {
    let (before, after) = change.images();
    batch.push_encoded(change.commit_ts, change.start_ts, &change.key, before, after).expect("a row of this table");
}

fn id_of(record: &Record) -> Option<&str> {
    match record {
        Record::Put(row) => Some(row.first().map_or("", String::as_str)),
        Record::Delete(id) => Some(id),
        Record::Ddl(_) => None,
    }
}

fn first_of_each<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<&'a Record> {
    let mut firsts = Vec::new();
    for record in records {
        if !firsts.contains(&record) {
            firsts.push(record);
        }
    }
    firsts
}
