//! Tiderace's vocabulary, TiDB's data formats and the traits between its crates.
