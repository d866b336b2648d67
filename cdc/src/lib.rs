//! Change data capture for TiDB.
