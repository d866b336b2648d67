//! The product's PD and TiKV clients against the testbed's cluster, over gRPC.

#![cfg(test)]

mod connect;
mod feed;
mod locks;
mod pd;
mod rig;
mod snapshot;
mod spill;
mod stand_in;
