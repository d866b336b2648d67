//! Jobs that alter or drop a table, or exchange a partition.

use std::sync::Arc;

use tiderace_common::job::ActionType;
use tiderace_common::schema::{IndexInfo, TableInfo};
use tiderace_common::{DdlStatement, Result};

use super::{Reducer, render, render_for};
use crate::catalog::Table;
use crate::effect::{Candidate, Reach, Subject};
use crate::text::NewIndex;

impl Reducer<'_> {
    pub(super) fn alter(&mut self) -> Result<()> {
        let info = self.table_info()?;
        // The snapshot may already have shown the table under its new id.
        let before = self.catalog.logical(self.job.table_id).or_else(|| self.catalog.logical(info.id));
        let after = self.redefine(before, info)?;
        let mut text = self.text();
        text.name_indexes(self.new_indexes(before, info));
        self.state(render_for(text, after.name()), before.cloned(), Some(after));
        Ok(())
    }

    fn new_indexes<'i>(&self, before: Option<&Table>, info: &'i TableInfo) -> Vec<NewIndex<'i>> {
        let old = before.map_or(&[][..], |table| table.layout().indexes());
        let added = self.job.added_index_ids();
        let is_new = |index: &&IndexInfo| added.contains(&index.id) || old.iter().all(|old| old.id() != index.id);
        let mut indexes: Vec<_> = info.indexes.iter().filter(|index| !index.is_primary).filter(is_new).collect();
        // Changing a column gives its indexes new ids under their old names.
        indexes.sort_by_key(|index| (old.iter().any(|old| index.name.matches(old.name())), index.id));
        indexes.into_iter().map(|index| new_index(info, index)).collect()
    }

    pub(super) fn drop(&mut self) -> Result<()> {
        let known = self.catalog.logical(self.job.table_id).cloned();
        // A snapshot taken during the job lacks the table, but the downstream still has it.
        let table = match (&known, &self.job.binlog.table_info) {
            (Some(table), _) => table.clone(),
            (None, Some(info)) => self.build(self.job.schema_id, info)?,
            (None, None) => return Ok(()),
        };
        // Each job of a statement that drops several objects carries the whole text.
        let object = if self.job.action == ActionType::DROP_VIEW { "VIEW" } else { "TABLE" };
        self.change(known, None);
        self.state(format!("DROP {object} {}", table.name()), Some(table), None);
        Ok(())
    }

    /// The job names the plain table and holds the partitioned one. The two trade a physical id.
    pub(super) fn exchange(&mut self) -> Result<()> {
        let (catalog, info) = (self.catalog, self.table_info()?);
        let mut text = self.text();
        let typed = text.exchanged_table();
        let named = || catalog.named_in(self.job.schema_id, &typed.as_ref()?.table);
        let (plain, before) = (catalog.logical(self.job.table_id).or_else(named), catalog.logical(info.id));
        let (Some(plain), Some(before), Some(typed)) = (plain, before, &typed) else {
            self.effect.reach = Reach::Refused("one side of the exchange is unknown");
            return self.swap_partition(plain, before, info).map(drop);
        };
        let after = self.swap_partition(Some(plain), Some(before), info)?;

        let name = before.name();
        text.pin_name(typed, "", plain.name());
        if let Some(target) = text.target() {
            text.pin_name(&target, "", name);
        }
        let mut statement = DdlStatement::new(name.clone(), render(text));
        statement.other = Some(plain.name().clone());
        (statement.before, statement.after) = (Some(before.clone()), after);
        self.effect.statements.push(Candidate { statement, subject: Subject::Exchange(plain.clone()) });
        Ok(())
    }

    /// Returns the partitioned table as it is afterwards.
    fn swap_partition(
        &mut self,
        plain: Option<&Table>,
        before: Option<&Table>,
        info: &TableInfo,
    ) -> Result<Option<Table>> {
        let after = before.map(|before| self.redefine(Some(before), info)).transpose()?;
        if let Some(plain) = plain {
            let kept = info.physical_ids();
            let freed = match before {
                Some(before) => before.physical_ids().iter().copied().find(|id| !kept.contains(id)),
                None => Some(self.job.exchange()?.partition_id),
            };
            // None is freed if the snapshot already showed the exchange.
            let moved = plain.with_id(freed.unwrap_or(plain.id()), self.effect.commit_ts);
            self.change(Some(plain.clone()), Some(Arc::new(moved)));
        }
        Ok(after)
    }
}

pub(super) fn new_index<'i>(table: &'i TableInfo, index: &'i IndexInfo) -> NewIndex<'i> {
    let is_hidden = |name: &str| table.columns.iter().any(|column| column.hidden && column.name.matches(name));
    let columns = index.columns.iter().map(|part| Some(part.name.as_str()).filter(|name| !is_hidden(name)));
    NewIndex { name: &index.name, unique: index.is_unique, columns: columns.collect() }
}
