//! Jobs that give no statement, but must leave the catalog right.

use std::collections::{BTreeMap, BTreeSet};

use tiderace_common::Result;
use tiderace_common::job::ActionType;

use super::Reducer;
use crate::catalog::Table;
use crate::snapshot::{Extent, Meta};

impl Reducer<'_> {
    pub(super) fn unreplicated(&mut self) -> Result<()> {
        let Some(info) = &self.job.binlog.table_info else { return Ok(()) };
        let known = self.catalog.logical(info.id);
        if self.job.action == ActionType::REPAIR_TABLE {
            self.redefine(known.or_else(|| self.catalog.named_in(self.job.schema_id, &info.name)), info)?;
        } else if known.is_some() {
            self.redefine(known, info)?;
        }
        Ok(())
    }

    /// Takes every table that the job holds or locks as touched.
    pub(super) fn unknown(&mut self) -> Result<()> {
        let (catalog, job) = (self.catalog, self.job);
        let mut seen = BTreeSet::new();
        for info in self.table_infos().rev() {
            let replaced = || catalog.logical(job.table_id).filter(|old| info.name.matches(&old.name().table));
            let before = catalog.logical(info.id).or_else(replaced);
            if !seen.insert(before.map_or(info.id, |table| table.id())) {
                continue;
            }
            if !info.state.is_public() {
                self.change(before.cloned(), None);
            } else if before.is_some() || self.schema_name(job.schema_id).is_ok() {
                self.redefine(before, info)?;
            }
        }
        let locked = job.involving_schema_info.iter().filter(|object| object.mode == 0);
        let locked = locked.filter_map(|object| catalog.named(&object.database, &object.table));
        for table in locked.chain(catalog.logical(job.table_id)).filter(|table| seen.insert(table.id())) {
            self.change(Some(table.clone()), Some(table.clone()));
        }
        Ok(())
    }

    /// Replaces a part of the catalog with what the upstream holds there.
    pub(super) fn reload(&mut self, meta: Meta) {
        let catalog = self.catalog;
        let (schemas, only) = match meta.extent {
            Extent::Cluster => (catalog.schema_ids().collect(), None),
            Extent::Schema(schema) => (vec![schema], None),
            Extent::Table(_, table) => (Vec::new(), catalog.logical(table)),
        };
        let old = schemas.iter().flat_map(|schema| catalog.tables_of(*schema)).chain(only);
        let mut old: BTreeMap<_, _> = old.map(|table| (table.id(), table.clone())).collect();
        self.effect.schemas.extend(schemas.iter().map(|id| (*id, None)));
        self.effect.schemas.extend(meta.schemas.into_iter().map(|(id, name)| (id, Some(name))));

        // A flashback rewrites rows even where it leaves the definition alone.
        let touches_all = self.job.action == ActionType::FLASHBACK_CLUSTER;
        for after in meta.tables {
            let before = old.remove(&after.id()).or_else(|| catalog.logical(after.id()).cloned());
            if touches_all || !before.as_ref().is_some_and(|before| reads_alike(before, &after)) {
                self.change(before, Some(after));
            }
        }
        old.into_values().for_each(|gone| self.change(Some(gone), None));
    }
}

fn reads_alike(one: &Table, other: &Table) -> bool {
    (one.name(), one.layout(), one.physical_ids()) == (other.name(), other.layout(), other.physical_ids())
}
