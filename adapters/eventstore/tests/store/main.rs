//! The store through its public interface.

#![cfg(test)]

mod backlog;
mod contract;
mod damaged;
mod faults;
mod model;
mod readers;
mod rig;
