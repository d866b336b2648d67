//! What Tiderace's own program, tests and benchmarks use. It can change in any release.

pub use crate::codec::Form;
#[cfg(feature = "mysql")]
pub use crate::mysql::{mysql_requests, readback};
pub use crate::uri::has_mask;
#[cfg(feature = "kafka")]
pub use crate::{
    codec::avro::{SchemaRegistry, namespace, sanitize_name, with_registry},
    codec::{Codec, CodecConfig, Message, Protocol, RowEncoder},
    kafka::{Dispatch, Partitioner},
};
#[cfg(feature = "storage")]
pub use crate::{
    codec::csv::{CsvEncoder, CsvFormat},
    https::tls as tls_client,
    selection::Selection,
    storage::{SchemaColumn, SchemaFile},
};
