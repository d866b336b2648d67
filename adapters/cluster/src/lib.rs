//! Changefeed metadata and the transport between maintainers and dispatchers, for a single node.

mod data_dir;
mod local_transport;

pub use data_dir::DataDir;
pub use local_transport::LocalTransport;
