//! The changefeeds' filters, and the tables that each admits.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tiderace_common::TableFilter;
use tiderace_common::schema::TableSchema;

use crate::catalog::is_tracked;
use crate::routing::Conflicts;

/// The filters in use. Equal ones become the same allocation, so that effects can compare them by address.
#[derive(Default)]
pub(crate) struct Filters(Mutex<Vec<Weak<Interned>>>);

/// A filter, and what is worked out once for all who use it.
pub(crate) struct Interned {
    pub(crate) filter: TableFilter,
    pub(crate) conflicts: Conflicts,
}

impl Filters {
    pub(crate) fn intern(&self, filter: &TableFilter) -> Arc<Interned> {
        let mut known = self.0.lock();
        if let Some(same) = known.iter().filter_map(Weak::upgrade).find(|known| known.filter == *filter) {
            return same;
        }
        let filter = Arc::new(Interned { filter: filter.clone(), conflicts: Conflicts::default() });
        known.retain(|known| known.strong_count() > 0);
        known.push(Arc::downgrade(&filter));
        filter
    }
}

/// Whether the rules ask for `table`, whatever its keys.
pub(crate) fn selects(filter: &TableFilter, table: &TableSchema) -> bool {
    is_tracked(table) && filter.selects_name(&table.name().schema, &table.name().table)
}

/// The one definition of the table set. Events are differences of it, so the two cannot drift apart.
pub(crate) fn replicates(filter: &TableFilter, table: &TableSchema) -> bool {
    selects(filter, table) && (filter.force_replicate || table.is_eligible())
}
