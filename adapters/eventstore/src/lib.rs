#![doc = include_str!("../README.md")]
//!
//! ## How it works
//!
//! Subscriptions are spread over shards. A change passes through up to three places in its shard:
//!
//! 1. It is copied to its subscription's unsorted *tail*.
//! 2. A tail that is full, or about to be read, becomes a sorted *run* in memory. A reader that keeps up releases
//!    the run, and the disk is never touched.
//! 3. Once half the memory budget is in use, all runs of the shard are written to one *segment*: a file sorted by
//!    subscription and change, whose index is on disk too.
//!
//! A scan merges the runs and segments that can hold its changes. In the background, segments are merged where a
//! scan would have to visit many, and deleted or rewritten as they are released.

#![deny(missing_docs)]

mod block;
mod compact;
mod disk;
mod held;
mod ingest;
mod merge;
mod options;
mod record;
mod scan;
mod segment;
mod shard;
mod shared;
mod spill;
mod store;
mod subscription;
mod writer;

pub use disk::DiskUsage;
pub use options::Options;
pub use store::SegmentStore;
