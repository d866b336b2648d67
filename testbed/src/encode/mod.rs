//! Writes keys and rows the way TiDB does.
//!
//! This module shares no code with the product's decoders, so that one mistake cannot hide behind its mirror image.

mod collation;
mod datum;
mod decimal;
mod json;
mod key;
pub mod primitive;
mod row;
mod time;

pub use collation::{needs_restored_data, sort_key};
pub use datum::Datum;
pub use decimal::Decimal;
pub use json::Json;
pub use key::{Handle, index_key, meta_hash_key, meta_string_key, record_key, table_prefix};
pub use row::{Checksum, RowFormat, column_checksum, row_value};
pub use time::{Duration, Time, TimeKind};

/// Text that does not spell a value of the type asked for.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a valid {kind}")]
pub struct InvalidValue {
    kind: &'static str,
    text: String,
}

impl InvalidValue {
    pub(crate) fn new(kind: &'static str, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }
}
