//! Which tables belong to a changefeed.

use crate::{EventFilter, Routes, TableMatcher};

/// Schemas of TiDB and of its tools. No rule can select them.
const SYSTEM_SCHEMAS: [&str; 9] = [
    "mysql",
    "sys",
    "information_schema",
    "performance_schema",
    "metrics_schema",
    "inspection_schema",
    "workload_schema",
    "tidb_cdc",
    "lightning_task_info",
];

/// Decides a changefeed's table set, as a pure function of each table's name and definition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableFilter {
    /// The names to replicate.
    pub rules: TableMatcher,
    /// Replicates tables that have neither a primary key nor a not-null unique key.
    pub force_replicate: bool,
    /// Lets such a table be left out, where otherwise losing its rows would stop the changefeed.
    pub ignore_ineligible: bool,
    /// The statements and rows to leave out. They do not affect the table set.
    pub events: EventFilter,
    /// The names that its tables have downstream. Everything else here goes by their names upstream.
    pub routes: Routes,
}

impl TableFilter {
    /// The eligible tables that `rules` accept. The default accepts them all.
    pub fn new(rules: TableMatcher) -> Self {
        Self { rules, ..Self::default() }
    }

    /// Sets [`force_replicate`](Self::force_replicate).
    #[must_use]
    pub fn with_force_replicate(self, force_replicate: bool) -> Self {
        Self { force_replicate, ..self }
    }

    /// Sets [`ignore_ineligible`](Self::ignore_ineligible).
    #[must_use]
    pub fn with_ignore_ineligible(self, ignore_ineligible: bool) -> Self {
        Self { ignore_ineligible, ..self }
    }

    /// Sets [`events`](Self::events).
    #[must_use]
    pub fn with_events(self, events: EventFilter) -> Self {
        Self { events, ..self }
    }

    /// Sets [`routes`](Self::routes).
    #[must_use]
    pub fn with_routes(self, routes: Routes) -> Self {
        Self { routes, ..self }
    }

    /// Whether `schema` belongs to TiDB or to one of its tools.
    pub fn is_system_schema(schema: &str) -> bool {
        SYSTEM_SCHEMAS.iter().any(|system| system.eq_ignore_ascii_case(schema))
    }

    /// Whether the DDL of a schema is replicated.
    pub fn selects_schema(&self, schema: &str) -> bool {
        !Self::is_system_schema(schema) && self.rules.matches_schema(schema)
    }

    /// Whether the rules select a name, whatever the table's definition.
    pub fn selects_name(&self, schema: &str, table: &str) -> bool {
        !Self::is_system_schema(schema) && self.rules.matches(schema, table)
    }
}
