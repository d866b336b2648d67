//! The event broker: merges rows, DDL and syncpoints into one ordered stream per span.
