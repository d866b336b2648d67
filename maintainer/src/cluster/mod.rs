//! Several nodes that share changefeeds, and carry on when one of them is lost.
//!
//! The nodes meet in a [`KeyValueStore`](tiderace_common::KeyValueStore), under TiCDC's keys. Each runs a [`Member`],
//! which holds a lease and stands for election as the coordinator. A [`Directory`] reads and changes the changefeeds,
//! from anywhere.
//!
//! A node writes to a changefeed's sink only while it has a *seat*: a key under its lease. The coordinator begins a
//! term by raising the changefeed's epoch and seating its *home* node, which runs the maintainer and seats *guests*
//! for more dispatchers. It does so only when no seat is left, and a seat goes only when its node has stopped writing
//! or has lost its lease. So two terms never write at once.

mod checkpoints;
mod coordinator;
mod directory;
mod format;
mod guests;
mod host;
mod infos;
mod keys;
mod lease;
mod member;
mod record;
mod roster;
mod session;
mod snapshots;
mod store;
mod tenancy;

pub use directory::Directory;
pub use host::{Host, Setup};
pub use member::{Member, MemberOptions, SafePoints};
pub use record::{ChangefeedInfo, Record, RunningError, State};
pub use roster::{Liveness, NodeInfo};
