//! TiDB's schema history, from a snapshot and the DDL jobs after it.
