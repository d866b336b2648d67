//! A stand-in TiDB cluster that speaks PD's and TiKV's gRPC protocols.

pub mod cluster;
pub mod encode;
pub mod follow;
pub mod tidb;
pub mod trace;
pub mod workload;
