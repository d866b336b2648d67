//! Compiles the `.proto` files without a system `protoc`.

use std::path::PathBuf;

const PACKAGES: [&str; 6] = ["cdcpb", "errorpb", "kvrpcpb", "metapb", "pdpb", "tikvpb"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.open_files(PACKAGES.map(|package| format!("{package}.proto")))?;
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out_dir.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure().bytes(".").compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
