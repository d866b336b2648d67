//! TiDB's byte formats: keys, rows and row checksums.
//!
//! No input makes a decoder panic or allocate more than a small multiple of its length. Whole rows are decoded by
//! [`RowBatch::push_encoded`](crate::rows::RowBatch::push_encoded).

mod checksum;
mod comparable;
mod datum;
mod key;
#[cfg(feature = "mock")]
pub mod mock;
mod reader;
mod row;
mod stored;
#[cfg(test)]
mod tests;

pub use checksum::{ChecksumStatus, column_checksum, verify_checksum};
pub use comparable::{decode_comparable, decode_comparable_prefix, encode_comparable};
pub use datum::decode_datums;
pub use key::{Handle, Key, MetaKey, database_key, databases_range, record_key, table_key, tables_range};
pub(crate) use reader::Reader;
pub(crate) use row::decode_row;
pub use stored::{RowFormat, stored_bytes, stored_column_ids};

use crate::{Error, ErrorKind};

/// Why bytes could not be decoded. It never holds the bytes, which are users' data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes are not in the named format.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// One column of a row cannot be read.
    #[error("column with id {id}: malformed {what}")]
    #[non_exhaustive]
    Column {
        /// The column's id.
        id: i64,
        /// What it should have held.
        what: &'static str,
    },
    /// The row's checksum is of a version newer than this program.
    #[error("unknown row checksum version {0}")]
    ChecksumVersion(u8),
    /// A batch holds at most 4 GiB of keys and strings.
    #[error("the batch is full")]
    BatchFull,
}

impl DecodeError {
    #[cold]
    fn in_column(self, id: i64) -> Self {
        match self {
            Self::Malformed(what) => Self::Column { id, what },
            other => other,
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::new(ErrorKind::Corrupt, error)
    }
}
