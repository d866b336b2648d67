//! The cluster's behaviour on the wire, seen through the generated clients.
#![cfg(test)]

mod chaos;
mod feed;
mod kv;
mod pd;
mod scans;
mod servers;
mod wire;
