use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use crate::schema::{TableKind, TableSchema};
use crate::{DdlEvent, Error, HistoryPin, NextDdls, Result, SchemaStore, TableFilter, TableId, TableSet, Ts};

/// A [`HistoryPin`] that holds nothing, for a store that forgets nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unpinned;

impl HistoryPin for Unpinned {
    fn advance(&mut self, _: Ts) {}
}

/// A [`SchemaStore`] of tables that have always existed and never change.
#[derive(Clone)]
pub struct FakeSchemaStore {
    tables: Arc<[Arc<TableSchema>]>,
    resolved: watch::Sender<Ts>,
}

impl FakeSchemaStore {
    /// A store of `tables`, resolved up to [`Ts::ZERO`].
    pub fn new(tables: impl IntoIterator<Item = Arc<TableSchema>>) -> Self {
        Self { tables: tables.into_iter().collect(), resolved: watch::Sender::new(Ts::ZERO) }
    }

    /// Raises its resolved ts to `ts`.
    pub fn resolve(&self, ts: Ts) {
        self.resolved.send_modify(|resolved| *resolved = ts.max(*resolved));
    }

    fn check_resolved(&self, ts: Ts) -> Result<()> {
        match *self.resolved.borrow() {
            resolved if ts <= resolved => Ok(()),
            resolved => Err(Error::unavailable(format_args!("the schema is resolved up to {resolved}, not {ts}"))),
        }
    }
}

#[async_trait]
impl SchemaStore for FakeSchemaStore {
    async fn wait_resolved_above(&self, ts: Ts) -> Result<Ts> {
        let mut resolved = self.resolved.subscribe();
        resolved.wait_for(|resolved| *resolved > ts).await.map(|resolved| *resolved).map_err(Error::unavailable)
    }

    async fn pin(&self, _: Ts) -> Result<Box<dyn HistoryPin>> {
        Ok(Box::new(Unpinned))
    }

    async fn tables(&self, filter: &TableFilter, at: Ts) -> Result<TableSet> {
        self.check_resolved(at)?;
        let mut set = TableSet::default();
        for table in self.tables.iter().filter(|table| table.kind() == TableKind::Table) {
            if !filter.selects_name(&table.name().schema, &table.name().table) {
                continue;
            }
            match filter.force_replicate || table.is_eligible() {
                true => set.replicated.extend(table.physical_ids()),
                false => set.ineligible.push(table.name().clone()),
            }
        }
        set.replicated.sort_unstable();
        Ok(set)
    }

    async fn table_schemas(&self, tables: &[(TableId, Ts)]) -> Result<Vec<Option<Arc<TableSchema>>>> {
        let find = |id| self.tables.iter().find(|table| table.physical_ids().contains(id)).cloned();
        tables.iter().map(|(id, at)| self.check_resolved(*at).map(|()| find(id))).collect()
    }

    async fn next_ddls(&self, _: &TableFilter, tables: &[(TableId, Ts)]) -> Result<NextDdls> {
        Ok(NextDdls::new(*self.resolved.borrow(), vec![None; tables.len()]))
    }

    async fn table_changes(&self, _: &TableFilter, _: Ts, until: Ts) -> Result<Vec<Arc<DdlEvent>>> {
        self.check_resolved(until).map(|()| Vec::new())
    }
}
