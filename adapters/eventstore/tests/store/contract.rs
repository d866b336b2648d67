//! The suite that every `EventStore` has to pass.

use tiderace_common::MemoryBudget;
use tiderace_common::contract::Contract;
use tiderace_eventstore::{Options, SegmentStore};

use crate::rig::{KIB, MIB};

/// Returns how many of the suite's stores have spilled.
async fn check(memory: usize) -> usize {
    let (parent, mut opened) = (tempfile::tempdir().unwrap(), 0);
    let open = async |source| {
        opened += 1;
        let dir = parent.path().join(opened.to_string());
        let store = SegmentStore::open(source, Options::new(&dir).with_memory(MemoryBudget::new(memory)));
        // A spill makes it again, which outlasts the store's files.
        std::fs::remove_dir(dir).unwrap();
        store
    };
    assert!(!Contract::new().check_event_store(open).await.unwrap().is_empty());
    parent.path().read_dir().unwrap().count()
}

#[tokio::test]
async fn store_keeps_the_contract_in_memory() {
    assert_eq!(check(256 * MIB).await, 0);
}

#[tokio::test]
async fn store_keeps_the_contract_while_it_spills() {
    assert!(check(64 * KIB).await > 0);
}
