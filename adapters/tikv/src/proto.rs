//! The wire messages, clients and servers generated from `proto/`.

macro_rules! packages {
    ($($name:ident),*) => {$(
        #[allow(clippy::all, reason = "generated code")]
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}

packages!(cdcpb, errorpb, kvrpcpb, metapb, pdpb, tikvpb);

/// Every `.proto` file of this crate, as an encoded `google.protobuf.FileDescriptorSet`.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
