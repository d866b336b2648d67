//! What surrounds the product: each fake keeps its trait's contract, and is as awkward as that allows.

mod metadata;
mod network;
mod sink;
mod stores;
mod upstream;

pub(super) use network::{LossyEvents, LossyTransport};
pub(super) use sink::{Ledger, ModelSink};
pub(super) use stores::{FlakySchemas, ModelStore};
pub(super) use upstream::Upstream;
