#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod data_dir;
mod dial;
mod etcd;
mod grpc;
mod local_transport;
mod lock;
#[doc(hidden)]
mod proto;

pub use data_dir::DataDir;
pub use local_transport::LocalTransport;

/// For Tiderace's own crates. It can change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::etcd::Etcd;
    pub use crate::grpc::{GrpcTransport, MAX_MESSAGE_SIZE, orders_size, reports_size};
    pub use crate::lock::lock_directory;

    pub mod proto {
        pub use crate::proto::{control, etcd};
    }
}
