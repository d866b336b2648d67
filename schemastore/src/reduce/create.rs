//! Jobs that bring tables and views into being.

use tiderace_common::Result;
use tiderace_common::job::ActionType;
use tiderace_common::schema::{TableInfo, TableKind, TableName};

use super::table::new_index;
use super::{Reducer, render_for};
use crate::catalog::Table;
use crate::text::{Statement, TypedName, same_name};

impl<'a> Reducer<'a> {
    pub(super) fn create(&mut self) -> Result<()> {
        let infos = match &*self.job.binlog.multiple_table_infos {
            [] => std::slice::from_ref(self.table_info()?),
            several => several,
        };
        for (place, info) in infos.iter().enumerate() {
            // The snapshot already held it.
            if self.catalog.logical(info.id).is_some() {
                continue;
            }
            let table = self.build(self.job.schema_id, info)?;
            let replaced = self.catalog.named_in(table.schema_id(), &info.name);
            let replaced = replaced.filter(|old| old.kind() == TableKind::View).cloned();
            let query = self.create_query(self.text_of(info, place, infos.len()), info, &table);
            self.change(replaced.clone(), Some(table.clone()));
            self.state(query, replaced, Some(table));
        }
        Ok(())
    }

    fn text_of(&self, info: &TableInfo, place: usize, count: usize) -> Statement<'a> {
        let creates = |text: &&Statement<'a>| text.target().is_some_and(|typed| info.name.matches(&typed.table));
        let in_place = self.texts.get(place);
        let named = in_place.filter(creates).or_else(|| self.texts.iter().find(creates));
        named.or(in_place.filter(|_| self.texts.len() == count)).cloned().unwrap_or_default()
    }

    fn create_query(&mut self, mut text: Statement<'_>, info: &TableInfo, table: &Table) -> String {
        let name = table.name();
        if self.job.action == ActionType::RECOVER_TABLE && text.says("BY JOB") {
            // The number would mean another job downstream.
            return format!("RECOVER TABLE {name}");
        }
        if let Some(stored) = table.view_select() {
            text.qualify_view_sources(&name.schema, stored);
            let sources = Statement::stored_view_sources(stored);
            let known = sources.iter().filter_map(|typed| self.catalog.named(typed.schema.as_ref()?, &typed.table));
            self.effect.witnesses.extend(known.cloned());
        } else if let Some(typed) = text.like_source() {
            let source = self.like_source(&text, &typed, name);
            let known = self.catalog.named(&source.schema, &source.table);
            text.pin_name(&typed, &name.schema, known.map_or(&source, |table| table.name()));
            self.effect.witnesses.extend(known.cloned());
        } else {
            // MySQL and TiDB choose the same names here, except for indexes on expressions.
            let indexes = info.indexes.iter().map(|index| new_index(info, index));
            text.name_indexes(indexes.filter(|index| index.columns.contains(&None)).collect());
        }
        render_for(text, name)
    }

    fn like_source(&self, text: &Statement<'_>, typed: &TypedName, created: &TableName) -> TableName {
        let table = typed.table.as_str();
        let mut read = self.job.involving_schema_info.iter().filter(|object| object.mode == 1);
        let read = read.find(|object| same_name(&object.table, table)).map(|object| &object.database);
        if let Some(schema) = typed.schema.as_ref().or(read) {
            return TableName::new(schema.as_str(), table);
        }
        // Older jobs do not say. The session's database was the new table's, unless that had to be qualified.
        let is_own = text.target().is_some_and(|target| target.schema.is_none())
            || self.catalog.named(&created.schema, table).is_some();
        let mut elsewhere = self.catalog.schema_ids().filter_map(|schema| self.catalog.named_in(schema, table));
        match (!is_own).then(|| (elsewhere.next(), elsewhere.next())) {
            Some((Some(only), None)) => only.name().clone(),
            _ => TableName::new(created.schema.clone(), table),
        }
    }
}
